//! How `doctor` behaves, whatever it finds.

use std::time::{Duration, Instant};

use nodekeeper_sim::{Denial, Fault, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, BUCKET, Signal};

use crate::{CLOUD_CONFIG, Patient, assert_first_cause, checks};

#[test]
fn a_sound_node_passes_every_check_on_one_screen_and_is_not_touched() {
    let node = Patient::new();
    node.install_units();
    let before = node.snapshot();
    let report = node.run("doctor --json").exits(0).json();
    let all = "config imds clock instance-profile s3 kms assets cloud-config kubeconfig name ca \
               certificate api-server node right-to-renew recovery units files renewal";
    assert_eq!(checks(&report, &["ok"]).join(" "), all, "{report:#}");
    assert!(report["healthy"] == true && report["first_cause"].is_null());
    let text = node.run("doctor").exits(0).says("No fault found").never_says("\x1b").stdout;
    assert!(text.lines().count() <= 24, "{text}");
    before.assert_same(&node.snapshot());
    assert_eq!(node.api.csrs().len(), 0);
}

#[test]
fn a_node_that_has_yet_to_join_is_no_fault() {
    let node = Patient::new();
    node.unjoin();
    node.remove(CLOUD_CONFIG);
    node.configure("");
    node.imds.update(|instance| instance.role = None);
    let report = node.run("doctor --json").exits(0).json();
    assert_eq!(checks(&report, &["waiting"]), ["kubeconfig"]);
    assert_eq!(checks(&report, &["warning"]), ["instance-profile", "cloud-config", "daemon"]);
    assert_eq!(node.s3.requests().len() + node.kms.requests().len(), 0);
    let text = node.run("doctor").says("each warning above").stdout;
    assert!(text.starts_with("warning  instance-profile"), "{text}");
}

#[test]
fn the_first_cause_leads_and_its_remedy_comes_last_and_its_echoes_share_a_line() {
    let node = Patient::new();
    node.kms.stop();
    let text = node.run("doctor").exits(1).stdout;
    let (list, cause) = text.split_once("FIRST CAUSE: connect-failed (kms)\n").expect(&text);
    assert!(list.starts_with("FAILED   kms              TCP connection to KMS"), "{text}");
    assert!(list.contains("skipped  assets, recovery (until kms is right)\n"), "{text}");
    assert!(cause.contains("WHAT TO DO") && cause.lines().count() == 4, "{text}");
}

#[test]
fn independent_faults_are_all_shown_and_the_worst_is_first() {
    let node = Patient::new();
    node.join(Validity::expired());
    node.remove(CLOUD_CONFIG);
    node.also("cloud_config.global.KubernetesClusterID = 'prod'");
    let output = node.run("doctor --json");
    let report = assert_first_cause(output, "certificate certificate-expired", "1d ago");
    assert_eq!(checks(&report, &["degraded"]), ["cloud-config"]);
}

#[test]
fn a_hundred_assets_with_one_fault_take_one_line() {
    let node = Patient::new();
    node.also(
        (0..100).map(|n| node.asset(&format!("a{n}"), &format!("/a{n}"), "x")).collect::<String>(),
    );
    node.s3.deny(BUCKET, "a", Denial::GetObject);
    let output = node.run("doctor").exits(1).says("(and 99 more alike)").says("AWS request ID");
    assert!(output.stdout.lines().count() < 30, "{output}");
}

#[test]
fn an_invalid_configuration_is_a_finding_and_nothing_is_asked_of_anyone() {
    let node = Patient::new();
    node.also("[aws");
    let report = assert_first_cause(node.run("doctor --json"), "config config-invalid", "also");
    assert_eq!(checks(&report, &["ok"]), [""; 0]);
    for server in [&*node.imds, &node.s3, &node.kms, &node.api] {
        assert_eq!(server.requests().len(), 0);
    }
}

#[test]
fn requests_that_hang_are_cut_off_together_and_each_was_made_once() {
    let node = Patient::new();
    for server in [&*node.s3, &node.kms, &node.api] {
        server.inject(Fault::Hang);
    }
    let started = Instant::now();
    let output = node.run("doctor --json");
    // Left to itself, any one of them would wait this long.
    assert!(started.elapsed() < Duration::from_secs(15));
    let report = assert_first_cause(output, "s3 request-timed-out", "8s");
    assert_eq!(checks(&report, &["failed"]), ["s3", "kms", "api-server"]);
    assert_eq!(checks(&report, &["skipped"]), ["assets", "node", "right-to-renew", "recovery"]);
    let mut paths: Vec<_> = node.s3.requests().into_iter().map(|request| request.path).collect();
    paths.sort();
    assert_eq!(paths, ["/assets", "/assets/secret.enc", "/assets/token.enc"]);
}

#[test]
fn credentials_that_may_be_another_instances_are_never_presented() {
    let faults: [fn(&Patient); 2] =
        [|node| drop(node.join_as("ip-10-9-9-9", Validity::fresh())), |node| node.imds.stop()];
    for fault in faults {
        let node = Patient::new();
        fault(&node);
        node.run("doctor").exits(1);
        let requests = node.api.requests();
        assert!(!requests.is_empty() && requests.iter().all(|r| r.client_certificate.is_none()));
    }
}

#[test]
fn one_recovery_credential_that_works_is_enough() {
    let node = Patient::new();
    node.without_token();
    node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token("stale0.0123456789abcdef"));
    node.write("/etc/ca.key", node.ca.key_pem());
    node.also("certificate.ca_key = '/etc/ca.key'");
    node.run("doctor").exits(0).says("the CA key belongs").says("[recovery-credential-invalid]");
}

#[test]
fn a_set_of_plain_files_does_not_need_kms() {
    let node = Patient::new();
    node.s3.put(BUCKET, "plain/motd", "hello");
    node.write("/srv/motd", "hello");
    node.configure("assets.plain = { source = 's3://assets/plain/', dir = '/srv' }");
    node.kms.stop();
    node.run("doctor").exits(0).says("warning  kms");
}

#[test]
fn the_agents_own_flag_counts_towards_kubelets_name() {
    let node = Patient::new();
    node.join_as("worker", Validity::fresh());
    node.also("node.set_hostname = false");
    node.run("doctor").exits(1).says("FIRST CAUSE: name-mismatch");
    node.apply();
    node.run("doctor").exits(0);
}

#[test]
fn what_only_the_daemon_knows_is_passed_on_ahead_of_its_effect() {
    let node = Patient::new();
    node.join(Validity::due());
    node.api.inject(Fault::reply(503, "busy").on("certificatesigningrequests"));
    let agent = node.daemon();
    agent.wait_for("certificate", "degraded", "service-unavailable");
    let output = node.run("doctor --json");
    let report = assert_first_cause(output, "daemon service-unavailable", "certificate step");
    assert_eq!(checks(&report, &["degraded"]), ["daemon", "renewal"]);
}

#[test]
fn a_frozen_daemon_is_named() {
    let node = Patient::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.run("doctor").exits(0).says("is running");
    agent.signal(Signal::SIGSTOP);
    assert_first_cause(node.run("doctor --json"), "daemon request-timed-out", "daemon");
}
