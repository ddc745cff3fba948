//! The five HTTP routes.

use std::net::TcpListener;

use nodekeeper_sim::{
    BOOTSTRAP_TOKEN, Denial, Fault, ReservedPort, SECRET_ACCESS_KEY, SESSION_TOKEN, Validity,
};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, CONFIG, Daemon, NAME, Node, Status, eventually, request};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::{SECRET, with_secret};

const ROUTES: [&str; 5] = ["/livez", "/readyz", "/healthz", "/status", "/metrics"];

fn codes(agent: &Daemon) -> [u16; 5] {
    ROUTES.map(|route| agent.get(route).code)
}

#[test]
fn ready_and_healthy_part_ways_as_a_node_boots_and_degrades() {
    let node = with_secret();
    node.s3.deny(BUCKET, "", Denial::GetObject);
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "s3-access-denied");
    assert_eq!(codes(&agent), [200, 503, 503, 200, 200]);

    node.s3.allow(BUCKET);
    agent.reload();
    agent.wait_healthy();
    agent.wait_for("certificate", "waiting", "not-joined");
    assert_eq!(codes(&agent), [200; 5]);

    node.s3.deny(BUCKET, "", Denial::GetObject);
    agent.reload();
    agent.wait_for("assets", "degraded", "s3-access-denied");
    assert_eq!(codes(&agent), [200, 200, 503, 200, 200]);
}

#[test]
fn healthz_names_each_step_in_trouble() {
    let node = with_secret();
    node.s3.deny(BUCKET, "", Denial::GetObject);
    node.join(Validity::expired());
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "s3-access-denied");
    agent.wait_for("certificate", "failed", "certificate-expired");
    let body = agent.get("/healthz").body;
    assert!(body.contains("assets failed") && body.contains("certificate failed"), "{body}");
    assert!(!body.contains("hostname"), "{body}");
}

#[test]
fn status_has_the_documented_fields() {
    let node = Node::new();
    let validity = node.join(Validity::fresh()).info().validity;
    let agent = node.daemon();
    let status = agent.wait_healthy();
    let steps: Vec<_> = status.steps().into_iter().map(|(name, _)| name).collect();
    for step in ["identity", "hostname", "cloud-config", "assets", "kubelet", "certificate"] {
        assert!(steps.contains(&step), "{status}");
    }
    let Status(json) = &status;
    let time = |value: &serde_json::Value| OffsetDateTime::parse(value.as_str().unwrap(), &Rfc3339);
    assert_eq!(json["node_name"], NAME);
    assert_eq!(json["instance_id"], node.imds.instance().id);
    assert!(json["warnings"].is_array());
    for step in json["steps"].as_object().unwrap().values() {
        assert!(["state", "reason", "message", "remedy"].iter().all(|key| step[key].is_string()));
        assert!(time(&step["since"]).unwrap() <= OffsetDateTime::now_utc());
    }
    assert_eq!(time(&json["certificate"]["not_before"]), Ok(validity.not_before));
    assert_eq!(time(&json["certificate"]["not_after"]), Ok(validity.not_after));
    assert_eq!(agent.get("/status").header("content-type"), Some("application/json"));
}

#[test]
fn metrics_share_one_prefix_and_give_the_certificates_expiry() {
    let node = Node::new();
    let end = node.join(Validity::fresh()).info().validity.not_after.unix_timestamp();
    let agent = node.daemon();
    agent.wait_healthy();
    let body = agent.get("/metrics").body;
    let series: Vec<_> = body.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(series.iter().all(|line| line.starts_with("nodekeeper_")), "{body}");
    assert_eq!(agent.metric(&["expir", "client"]), Some(end as f64), "{body}");
}

#[test]
fn http_is_read_only() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    let ask = |method, path| request(node.health(), method, path).unwrap();
    assert_eq!(ask("POST", "/status").code, 405);
    assert_eq!(ask("GET", "/renew").code, 404);
    assert_eq!(ask("GET", "/healthz?verbose").code, 200);
    let head = ask("HEAD", "/healthz");
    assert_eq!((head.code, head.body.as_str()), (200, ""));
}

#[test]
fn the_routes_answer_from_memory_even_while_every_request_hangs() {
    let node = with_secret();
    let agent = node.daemon();
    agent.wait_healthy();
    node.imds.clear_requests();
    (0..20).for_each(|_| assert_eq!(codes(&agent), [200; 5]));
    assert_eq!(node.imds.requests().len(), 0);

    node.s3.clear_requests();
    node.s3.inject(Fault::Hang);
    agent.reload();
    eventually("a request that hangs", || node.s3.requests().pop().ok_or("none"));
    assert_eq!(codes(&agent)[..2], [200, 200]);
}

#[test]
fn a_failed_bind_is_a_warning_and_the_port_is_taken_once_it_is_free() {
    let node = Node::new();
    let squatter = TcpListener::bind(node.health()).unwrap();
    let agent = node.spawn("run");
    node.run("wait --timeout 50s").exits(0);
    let warning = eventually("the warning", || {
        let status = Status(node.run("status --json").exits(0).json());
        status.warning("health-bind-failed").ok_or(status)
    });
    warning.says(&node.health().to_string());

    drop(squatter);
    agent.signal(nodekeeper_tests::quick::Signal::SIGHUP);
    eventually("the port", || request(node.health(), "GET", "/healthz"));
}

#[test]
fn a_reload_moves_the_listener() {
    let (node, other) = (Node::new(), ReservedPort::loopback());
    let agent = node.daemon();
    node.configure(format!("health.listen = '{}'", other.addr()));
    agent.reload();
    eventually("the new port", || request(other.addr(), "GET", "/livez"));
    eventually("the old one to close", || {
        request(node.health(), "GET", "/livez").err().ok_or("it answers")
    });
}

#[test]
fn no_secret_reaches_a_route_a_command_or_the_most_detailed_log() {
    let node = with_secret();
    let token = node.upload("token.enc", BOOTSTRAP_TOKEN);
    let rest = format!("[log]\nlevel = 'trace'\n[certificate.bootstrap_token]\nsource = '{token}'");
    node.write(CONFIG, node.read(CONFIG) + &rest);
    node.join(Validity::expired());
    let agent = node.daemon();
    agent.wait_healthy();
    let mut seen = ROUTES.map(|route| agent.get(route).body).concat();
    seen += &["status", "status --json", "config show"].map(|c| node.run(c).text()).concat();
    seen += &agent.stop().text();
    let imds_token = node.imds.requests().pop().unwrap();
    let imds_token = imds_token.header("x-aws-ec2-metadata-token").unwrap();
    let secrets = [SECRET, BOOTSTRAP_TOKEN, SECRET_ACCESS_KEY, SESSION_TOKEN, "PRIVATE KEY"];
    for secret in secrets.into_iter().chain([imds_token]) {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
}
