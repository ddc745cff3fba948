//! Each service down or talking nonsense: the cause is named, no file is harmed, and the agent
//! finishes by itself once the service is back.

use nodekeeper_sim::{Fault, Server, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, CERT_DIR, Node};

use crate::{SECRET, SECRET_FILE, with_secret};

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Imds,
    S3,
    Kms,
    Api,
}

/// `None` is down.
fn fail(server: &Server, fault: Option<Fault>) {
    fault.map_or_else(|| server.stop(), |fault| server.inject(fault));
}

fn mend(server: &Server) {
    server.heal();
    server.restart();
}

/// A joined node boots into the outage with a secret to fetch and a certificate to renew.
#[track_caller]
fn boots_through(service: Service, fault: Option<Fault>, reason: &str) {
    let node = with_secret();
    let old = node.join(Validity::due()).info();
    node.write(SECRET_FILE, "the earlier secret");
    let (server, step, at_stake): (&Server, _, _) = match service {
        Service::Imds => (&node.imds, "identity", "/etc/hostname"),
        Service::S3 => (&node.s3, "assets", SECRET_FILE),
        Service::Kms => (&node.kms, "assets", SECRET_FILE),
        Service::Api => (&node.api, "certificate", CERT_DIR),
    };
    fail(server, fault);
    let before = node.snapshot().under(at_stake);

    let agent = node.daemon();
    let trouble = agent.wait_for_reason(step, reason).says(&server.addr().to_string());
    assert_ne!(trouble.remedy, "");
    assert_eq!(agent.get("/livez").code, 200);
    before.assert_same(&node.snapshot().under(at_stake));
    if service == Service::Api {
        agent.wait_ready();
    }

    mend(server);
    agent.wait_until("the renewal", |_| node.certificate() != old);
    agent.wait_healthy();
    assert_eq!(node.read(SECRET_FILE), SECRET);
    assert_eq!(node.api.csrs().len(), 1);
    agent.stop();
}

macro_rules! outages {
    ($($test:ident: $service:ident, $fault:expr, $reason:literal;)*) => {
        $(#[test]
        fn $test() {
            boots_through(Service::$service, $fault, $reason);
        })*
    };
}

outages! {
    imds_is_down: Imds, None, "imds-unreachable";
    imds_answers_nonsense: Imds, Some(Fault::Nonsense), "bad-reply";
    imds_answers_without_end: Imds, Some(Fault::Endless), "bad-reply";
    imds_answers_500: Imds, Some(Fault::reply(500, "")), "service-unavailable";
    s3_is_down: S3, None, "connect-failed";
    s3_answers_nonsense: S3, Some(Fault::Nonsense), "bad-reply";
    s3_answers_503: S3, Some(Fault::reply(503, "<html>")), "service-unavailable";
    s3_stops_half_way: S3, Some(Fault::CutOff), "bad-reply";
    kms_is_down: Kms, None, "connect-failed";
    kms_answers_nonsense: Kms, Some(Fault::Nonsense), "bad-reply";
    kms_answers_without_a_plaintext: Kms, Some(Fault::reply(200, "{}")), "bad-reply";
    kms_answers_500: Kms, Some(Fault::reply(500, "")), "service-unavailable";
    the_api_server_is_down: Api, None, "connect-failed";
    the_api_server_answers_nonsense: Api, Some(Fault::Nonsense), "bad-reply";
    the_api_server_answers_without_end: Api, Some(Fault::Endless), "bad-reply";
    the_api_server_answers_503: Api, Some(Fault::reply(503, "")), "service-unavailable";
}

#[test]
fn a_page_that_is_not_from_s3_never_replaces_a_plain_asset() {
    let node = Node::new();
    node.s3.put(BUCKET, "motd", "good");
    node.configure("[assets.motd]\nsource = 's3://assets/motd'\npath = '/etc/motd'");
    node.apply();
    node.s3.inject(Fault::Nonsense);
    node.daemon().wait_for("assets", "degraded", "bad-reply");
    assert_eq!(node.read("/etc/motd"), "good");
}

#[test]
fn a_reboot_with_everything_down_is_ready_and_says_that_it_is_degraded() {
    let node = with_secret();
    node.join(Validity::fresh());
    node.apply();
    let servers: [&Server; 4] = [&node.imds, &node.s3, &node.kms, &node.api];
    servers.iter().for_each(|server| server.stop());
    node.reboot();
    let before = node.snapshot().under("/etc");

    let agent = node.daemon();
    agent.wait_ready();
    agent.wait_for("identity", "degraded", "imds-unreachable");
    assert_eq!((agent.get("/readyz").code, agent.get("/healthz").code), (200, 503));
    node.run("prestart").exits(0);

    servers.into_iter().for_each(mend);
    agent.wait_healthy();
    before.assert_same(&node.snapshot().under("/etc"));
}
