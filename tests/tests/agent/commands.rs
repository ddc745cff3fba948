//! `apply`, `status` and `wait`, and the exit codes of the command line.

use std::time::Duration;

use nodekeeper_sim::{Denial, Fault, Signer, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, NAME, Node, Status, eventually, holds_for};

use crate::{CLOUD_CONFIG, SECRET, SECRET_FILE, STATE_DIR, assert_named, with_secret};

#[test]
fn help_lists_every_command_and_version_is_the_packages() {
    let node = Node::new();
    let help = node.run("--help").exits(0).stdout;
    let commands = "run apply status wait prestart renew doctor config prepare-image";
    for command in commands.split(' ') {
        assert!(help.lines().any(|line| line.trim().starts_with(command)), "{command}: {help}");
    }
    node.run("--version").exits(0).says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_usage_error_exits_2_and_does_nothing() {
    let node = Node::new();
    let before = node.snapshot();
    node.run("").exits(2);
    node.run("aply").exits(2).says("apply");
    node.run("apply --dryrun").exits(2).says("--dry-run");
    node.run("apply --timeout soon").exits(2).says("--timeout");
    node.run("config").exits(2).says("check");
    before.assert_same(&node.snapshot());
    assert_eq!(node.imds.requests().len(), 0);
}

#[test]
fn apply_makes_a_blank_node_fit_for_kubelet() {
    let node = with_secret();
    node.apply().never_says(SECRET);
    assert_named(&node, NAME);
    assert_eq!((node.read(SECRET_FILE).as_str(), node.mode(SECRET_FILE)), (SECRET, 0o600));
    assert!(node.exists(CLOUD_CONFIG));
    assert_eq!(node.mode(STATE_DIR), 0o700);
}

#[test]
fn a_second_apply_rewrites_nothing_and_decrypts_nothing() {
    let node = with_secret();
    node.join(Validity::fresh());
    node.apply();
    let before = node.snapshot();
    node.kms.clear_requests();
    node.apply();
    before.assert_same(&node.snapshot());
    assert_eq!(node.kms.requests().len(), 0);
}

#[test]
fn apply_stops_early_when_only_a_permanent_error_remains() {
    let node = with_secret();
    node.s3.deny(BUCKET, "", Denial::GetObject);
    // Far longer than the harness waits.
    node.run("apply --timeout 1h").exits(1).says("s3-access-denied").says("s3:GetObject");
    assert_named(&node, NAME);
}

#[test]
fn apply_gives_up_on_an_outage_at_its_timeout_and_names_it() {
    let node = with_secret();
    node.s3.stop();
    node.run("apply --timeout 5s").exits(1).says("connect-failed");
    assert!(!node.exists(SECRET_FILE));
}

#[test]
fn apply_fails_if_its_timeout_comes_while_a_request_hangs() {
    let node = with_secret();
    node.s3.inject(Fault::Hang);
    node.run("apply --timeout 1s").exits(1);
}

#[test]
fn apply_outlasts_a_short_outage() {
    let node = with_secret();
    node.imds.inject(Fault::Close.times(2));
    node.s3.inject(Fault::reply(503, "").times(2));
    node.kms.inject(Fault::Nonsense.once());
    node.apply();
    assert_eq!(node.read(SECRET_FILE), SECRET);
}

#[test]
fn status_says_so_when_no_daemon_runs() {
    let node = Node::new();
    node.run("status").exits(1).says("agent-not-running");
    node.run("status --json").exits(1).says("agent-not-running");
    // A killed daemon leaves its socket behind.
    let agent = node.daemon();
    agent.wait_healthy();
    agent.kill();
    node.run("status").exits(1).says("agent-not-running");
}

#[test]
fn status_reports_what_the_daemon_knows() {
    let node = Node::new();
    node.join(Validity::fresh());
    let agent = node.daemon();
    agent.wait_healthy();
    let text = node.run("status").exits(0).says(NAME).never_says("\x1b[");
    let status = Status(node.run("status --json").exits(0).json());
    assert_eq!(status.node_name(), Some(NAME));
    assert_eq!(status.steps(), agent.status().steps());
    for (step, _) in status.steps() {
        text.clone().says(step);
    }
}

#[test]
fn a_failure_has_the_same_cause_and_remedy_everywhere() {
    let node = with_secret();
    node.s3.delete(BUCKET, "secret.enc");
    let agent = node.daemon();
    let failure = agent.wait_for("assets", "failed", "s3-no-such-object").says("secret.enc");
    assert_ne!(failure.remedy, "");
    let printed = node.run("status").exits(1).stdout;
    node.run("status --json").exits(1).says(&failure.reason);
    agent.wait_for_log(&failure.reason);
    for text in [printed, agent.get("/healthz").body, agent.log()] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [&failure.reason, &failure.message, &failure.remedy] {
            assert!(text.contains(part), "no {part:?} in {text}");
        }
    }
    assert_eq!(agent.metric(&["step=\"assets\"", "reason=\"s3-no-such-object\""]), Some(1.0));
}

#[test]
fn wait_blocks_until_the_node_is_ready_even_if_it_starts_before_the_daemon() {
    let node = with_secret();
    node.s3.stop();
    let waiter = node.spawn("wait --timeout 10m");
    let agent = node.daemon();
    agent.wait_for_reason("assets", "connect-failed");
    holds_for(Duration::from_millis(300), "wait blocks", || waiter.is_running());
    node.s3.restart();
    waiter.finish().exits(0);
    assert_eq!(node.read(SECRET_FILE), SECRET);
}

#[test]
fn wait_says_what_it_was_waiting_for_when_it_times_out() {
    let node = with_secret();
    node.run("wait --timeout 200ms").exits(1).says("agent-not-running");
    node.s3.deny(BUCKET, "", Denial::GetObject);
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "s3-access-denied");
    node.run("wait --timeout 1s").exits(1).says("s3-access-denied");
}

#[test]
fn wait_never_waits_for_a_certificate() {
    let node = Node::new();
    node.join(Validity::due());
    node.api.set_signer(Signer::Pending);
    let _agent = node.daemon();
    eventually("a CSR", || node.api.csrs().pop().ok_or("none"));
    node.run("wait --timeout 10m").exits(0);
}
