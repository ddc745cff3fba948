//! `nodekeeper nodes`, against lists that the tests put on the stand-in.

use base64::prelude::*;
use nodekeeper_sim::{Ca, Collection, Fault, Login, Time, Validity};
use nodekeeper_tests::quick::{Node, Output, Process};
use serde_json::{Value, json};
use time::Duration;
use time::format_description::well_known::Rfc3339;

const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

/// A machine with an administrator's kubeconfig, and a configuration that no command could load.
fn workstation() -> Node {
    let node = Node::new();
    let admin = node.ca.client("admin", "system:masters", Validity::fresh());
    node.write_kubeconfig(ADMIN_CONF, Login::Embedded(&admin));
    node.configure("not TOML");
    node
}

fn from_now(offset: Duration) -> String {
    (Time::now_utc() + offset).replace_nanosecond(0).unwrap().format(&Rfc3339).unwrap()
}

/// A healthy worker's. Each CA is named by a hex digit, and a higher one is newer.
fn report(days_left: i64, trusted: &str) -> Value {
    let ca = |digit: char| {
        let since = format!("202{digit}-01-01T00:00:00Z");
        json!({"key": digit.to_string().repeat(64), "not_before": since})
    };
    let cas: Vec<Value> = trusted.chars().map(ca).collect();
    json!({
        "version": 1, "healthy": true, "client_issuer": "1".repeat(64), "serving_issuer": "none",
        "next_expiry": {"certificate": "kubelet-client", "not_after": from_now(Duration::days(days_left))},
        "kubelet_cas": {"server": cas, "clients": cas},
    })
}

/// How many minutes ago a node's Lease was renewed, and its report sent.
struct Ages {
    lease: i64,
    report: i64,
}

const LIVE: Ages = Ages { lease: 0, report: 10 };

fn add_node(node: &Node, name: &str, report: Option<Value>, ages: Ages) {
    let ago = |minutes| from_now(-Duration::minutes(minutes));
    let mut metadata = json!({"name": name, "creationTimestamp": ago(9999)});
    let spec = json!({"renewTime": ago(ages.lease), "leaseDurationSeconds": 240});
    node.api.add_to_list(Collection::Leases, json!({"metadata": metadata, "spec": spec}));
    if let Some(report) = report {
        metadata["annotations"] = json!({"nodekeeper/report": report.to_string()});
        metadata["managedFields"] = json!([
            {"manager": "nodekeeper-report", "time": ago(ages.report)},
            {"manager": "kubelet", "time": ago(0)},
        ]);
    }
    node.api.add_to_list(Collection::Nodes, json!({"metadata": metadata}));
}

fn add_join(node: &Node, name: &str, minutes_ago: i64, condition: &str, message: &str) {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, format!("system:node:{name}"));
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
    let request = params.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap();
    let created = from_now(-Duration::minutes(minutes_ago));
    let csr = json!({
        "metadata": {"name": format!("csr-{minutes_ago}"), "creationTimestamp": created},
        "spec": {"username": "ticket", "request": BASE64_STANDARD.encode(request.pem().unwrap())},
        "status": {"conditions": [{"type": condition, "status": "True", "reason": "Why", "message": message}]},
    });
    node.api.add_to_list(Collection::Csrs, csr);
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn assert_fits_a_terminal(output: &Output) {
    for line in output.stdout.lines() {
        let is_text = line.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        assert!(line.len() <= 100 && is_text, "{line:?} in {output}");
    }
}

#[test]
fn a_fault_is_shown_with_its_message_unless_the_condition_is_about_another() {
    let node = workstation();
    for (name, message) in [
        ("told", format!("it \x1b[2Jexits: {} [lease-stale]. Remedy: mend it", "x".repeat(150))),
        ("changed", "another fault [csr-denied]".to_owned()),
    ] {
        let mut sick = report(3, "1");
        sick["healthy"] = false.into();
        sick["reason"] = "lease-stale".into();
        let created = from_now(Duration::ZERO);
        let mut metadata = json!({"name": name, "creationTimestamp": created});
        let spec = json!({"renewTime": created, "leaseDurationSeconds": 240});
        node.api.add_to_list(Collection::Leases, json!({"metadata": metadata, "spec": spec}));
        metadata["annotations"] = json!({"nodekeeper/report": sick.to_string()});
        let own =
            json!({"type": "NodekeeperHealthy", "message": message, "lastHeartbeatTime": created});
        let status = json!({"conditions": [own]});
        node.api.add_to_list(Collection::Nodes, json!({"metadata": metadata, "status": status}));
    }
    let output = node.run("nodes").exits(0).says("Remedy: mend it").says("\n  lease-stale\n");
    assert_fits_a_terminal(&output.never_says("another fault"));
}

#[test]
fn nodes_come_soonest_expiry_first_and_no_stale_report_is_shown_as_current() {
    let node = workstation();
    let mut sick = report(3, "1");
    sick["healthy"] = false.into();
    sick["reason"] = "csr-denied".into();
    add_node(&node, "bare", None, LIVE);
    add_node(&node, "dead", Some(report(1, "1")), Ages { lease: 10, report: 15 });
    add_node(&node, "later", Some(json!({"version": 2})), LIVE);
    add_node(&node, "silent", Some(report(2, "12")), Ages { lease: 0, report: 21 });
    add_node(&node, "well", Some(report(300, "12")), LIVE);
    add_node(&node, "worse", Some(sick.clone()), LIVE);

    let listed = node.run("nodes --json").exits(0).json();
    let nodes = &listed["nodes"];
    assert_eq!(column(nodes, "name"), json!(["worse", "well", "bare", "dead", "later", "silent"]));
    assert_eq!(column(nodes, "healthy"), json!([false, true, null, null, null, null]));
    let states = json!(["current", "current", "no-agent", "stale", "unknown", "stale"]);
    assert_eq!(column(nodes, "state"), states);
    assert_eq!(nodes[0]["next_expiry"], sick["next_expiry"]["not_after"]);
    assert!(nodes[3]["next_expiry"].is_null() && nodes[3]["stale_report"]["healthy"] == true);

    let rotation = &listed["rotation"];
    assert_eq!(rotation["next_stage"], "sign-with-new");
    assert_eq!((&rotation["may_begin"], &rotation["down"]), (&json!(false), &json!(["dead"])));
    let reasons = json!(["kubelet-lacks-ca", "no-agent", "report-unreadable", "agent-silent"]);
    assert_eq!(column(&rotation["waits_for"], "reason"), reasons);

    let output = node.run("nodes").exits(0).says("csr-denied").says("renewed 10m");
    assert_fits_a_terminal(&output.says("stage 2, sign with the new CA (B), waits for 4 nodes"));
}

#[test]
fn stage_2_is_for_the_ca_that_came_last_and_waits_until_both_config_maps_hold_it() {
    let node = workstation();
    let new = Ca::new("second");
    // The old CA, which signs, has the later dates.
    let mut ready = report(9, "01").to_string().replace(&"0".repeat(64), &new.key_hash());
    ready.insert_str(1, &format!(r#""latest_ca": "{}","#, new.key_hash()));
    add_node(&node, "a", Some(serde_json::from_str(&ready).unwrap()), LIVE);
    let rotation = || node.run("nodes --json").exits(0).json()["rotation"].clone();
    let both = [node.ca.cert_pem(), new.cert_pem()].concat();

    node.run("nodes").exits(0).says("stage 2").says("kube-root-ca.crt, kube-public/cluster-info");
    node.api.publish_root_cas(&both);
    assert_eq!(rotation()["waits_for_config_maps"], json!(["kube-public/cluster-info"]));
    assert_eq!(rotation()["may_begin"], false);
    node.api.publish_cas(&both);
    node.run("nodes").exits(0).says("new CA (B), may begin").never_says("came last");
    assert_eq!(rotation()["signer"], new.key_hash());

    node.api.inject(Fault::reply(403, "").on("kube-root-ca.crt"));
    assert_fits_a_terminal(&node.run("nodes").exits(0).says("not known").never_says("may begin"));
    assert_eq!(rotation()["config_maps_error"]["reason"], "api-forbidden");
}

#[test]
fn a_readiness_that_cannot_be_read_is_said_to_be_unknown() {
    let node = workstation();
    add_node(&node, "a", Some(report(9, "1")), LIVE);
    node.run("nodes").exits(0).never_says("not known");
    node.api.inject(Fault::reply(406, "").on("/nodes").with_query("includeObject"));
    node.run("nodes").exits(0).says("healthy").says("Which Nodes are Ready is not known");
    assert!(node.run("nodes --json").exits(0).json()["nodes"][0]["not_ready"].is_null());
}

#[test]
fn staleness_is_judged_by_the_api_servers_clock() {
    let node = workstation();
    add_node(&node, "a", Some(report(9, "1")), LIVE);
    node.run("nodes").exits(0).says("healthy").says("trust both, may begin");
    node.api.set_skew(Duration::HOUR);
    node.run("nodes").exits(0).says("stale").never_says("healthy").never_says("may begin");
}

#[test]
fn held_and_denied_joins_are_shown_with_the_reason_until_the_node_is_let_in() {
    let node = workstation();
    add_join(&node, "held", 1, "NodekeeperHeld", "EC2 does not show it yet");
    add_join(&node, "denied", 2, "Denied", "its role is not allowed");
    add_join(&node, "joined", 4, "Denied", "an earlier fault");
    add_join(&node, "joined", 3, "Approved", "");
    let joins = &node.run("nodes --json").exits(0).json()["joins"];
    assert_eq!(column(joins, "node"), json!(["held", "denied"]));
    assert_eq!(column(joins, "state"), json!(["held", "denied"]));
    node.run("nodes").exits(0).says("no Nodes").says("does not show it").says("is not allowed");

    node.api.inject(Fault::reply(403, "").on("certificatesigningrequests"));
    node.run("nodes").exits(0).says("joins are not known").says("may list CSRs");
    assert!(node.run("nodes --json").exits(0).json()["joins"].is_null());
}

#[test]
fn whatever_nodes_write_stays_text_within_100_columns() {
    let node = workstation();
    let long_name = "ip-10-100-200-250.ap-southeast-2.compute.internal";
    let mut wide = report(-999, "123456789");
    wide["reason"] = "r".repeat(64).into();
    wide["next_expiry"]["certificate"] = "c".repeat(64).into();
    let mut escape = report(1, "1");
    escape["next_expiry"]["certificate"] = "\x1b[2J".into();
    add_node(&node, long_name, Some(wide.clone()), LIVE);
    add_node(&node, &"n".repeat(253), Some(wide), LIVE);
    add_node(&node, "escape", Some(escape), LIVE);
    add_node(&node, "huge", Some("x".repeat(200_000).into()), LIVE);
    add_join(&node, "\x1b[2J\u{4e00}", 1, "Denied", &"\x07\u{202e}\u{4e00}".repeat(999));

    let output = node.run("nodes").exits(0).says(long_name).says("999d ago");
    assert_fits_a_terminal(&output);
    assert!(output.stdout.len() < 8000, "{output}");
    assert!(node.run("nodes --json").exits(0).never_says("\x1b").stdout.len() < 30_000);
}

#[test]
fn every_page_is_read_and_a_list_that_breaks_off_gives_no_verdict() {
    let node = workstation();
    for number in 0..1001 {
        add_node(&node, &format!("n{number}"), None, LIVE);
    }
    node.api.inject(Fault::Throttle(0).once().after(1));
    let output = node.run("nodes").exits(0).says("waits for 1001 nodes").says("991 more");
    assert_eq!(output.stdout.lines().filter(|line| line.ends_with("no agent")).count(), 1001);
    let mut of_nodes = node.api.requests();
    of_nodes.retain(|one| one.path == "/api/v1/nodes" && one.query("includeObject").is_none());
    assert_eq!(of_nodes.len(), 4);
    assert!(of_nodes[0].header("accept").unwrap().contains("PartialObjectMetadataList"));

    node.api.inject(Fault::reply(200, "{}").once().after(2));
    node.run("nodes").exits(1).says("no valid list of Nodes").never_says("rotation");
}

#[test]
fn the_kubeconfig_is_the_flags_or_the_variables_or_that_in_home_or_admin_conf() {
    let node = workstation();
    let with_token = node.kubeconfig(Login::Token("T"));
    node.write("/plugin", with_token.replace("token: T", "exec: {command: aws}"));
    node.write("/home/.kube/config", &with_token);
    let run = |words, variables: &[(&str, &str)]| {
        Process::start(node.command(words).envs(variables.iter().copied())).finish()
    };
    let home = ("HOME", "home");
    run("nodes", &[("HOME", "nowhere"), ("KUBECONFIG", "")]).exits(0);
    run("nodes", &[home]).exits(1).says("api-unauthorized");
    run("nodes", &[home, ("KUBECONFIG", "missing:plugin")]).exits(1).says("exec plugin");
    run("nodes", &[home, ("KUBECONFIG", "missing")]).exits(1).says("missing does not exist");
    run("nodes --kubeconfig etc/kubernetes/admin.conf", &[("KUBECONFIG", "plugin")]).exits(0);
    node.remove(ADMIN_CONF);
    run("nodes", &[]).exits(1).says("--kubeconfig");
}
