//! The wall clock jumps under a running daemon. libfaketime moves it for that process alone, and
//! leaves the monotonic clock as a real jump does.

use std::process::Command;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, CertInfo, Login, Signer, Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, program, require, run};
use nodekeeper_tests::quick::{
    BOOTSTRAP_KUBECONFIG, CURRENT_PAIR, Daemon, KUBECONFIG, Node, Signal, eventually, holds_for,
};
use time::Duration;

const STEP: &str = "certificate";
const OFFSET: &str = "/clock";

/// A joined node that has a recovery credential, and its daemon.
fn start(validity: Validity, signer: Signer) -> Option<(Node, Daemon, CertInfo)> {
    require(&[Need::Program("faketime")]).then(|| {
        let mut ask = Command::new(program("faketime"));
        let library = run(ask.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
        let node = Node::new();
        let certificate = node.join(validity).info();
        node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token(BOOTSTRAP_TOKEN));
        node.api.set_signer(signer);
        set_clock(&node, Duration::ZERO);
        let agent = node.daemon_with(&[
            ("LD_PRELOAD", &library),
            ("FAKETIME_TIMESTAMP_FILE", node.path(OFFSET).to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("NO_FAKE_STAT", "1"),
        ]);
        agent.wait_ready();
        (node, agent, certificate)
    })
}

fn set_clock(node: &Node, offset: Duration) {
    node.write(OFFSET, format!("{:+}\n", offset.whole_seconds()));
}

/// Sets the clock, and wakes the step through a file so as not to wait for its poll.
fn jump(node: &Node, offset: Duration) {
    set_clock(node, offset);
    node.write(KUBECONFIG, node.read(KUBECONFIG));
}

#[track_caller]
fn assert_renewed_once(node: &Node, agent: &Daemon, old: &CertInfo) {
    agent.wait_until("a renewal", |_| node.certificate() != *old);
    agent.wait_for(STEP, "ok", "certificate-valid");
    assert_stays_at(node, 1);
    assert_eq!(node.api.csrs()[0].certificate(), Some(node.certificate()));
}

#[track_caller]
fn assert_stays_at(node: &Node, csrs: usize) {
    let second = std::time::Duration::from_secs(1);
    holds_for(second, &format!("there are {csrs} CSRs"), || node.api.csrs().len() == csrs);
}

#[test]
fn a_node_that_wakes_past_its_renewal_time_renews_with_nothing_to_prompt_it() {
    let Some((node, agent, old)) = start(Validity::fresh(), Signer::Working) else { return };
    agent.wait_healthy();
    assert_stays_at(&node, 0);
    node.api.set_skew(Duration::days(250));
    // Not `jump`: this file is in a directory that no step watches.
    set_clock(&node, Duration::days(250));
    assert_renewed_once(&node, &agent, &old);
    assert!(node.certificate().validity.not_before > Time::now_utc() + Duration::days(249));
}

#[test]
fn a_renewal_time_that_passes_while_the_agent_is_frozen_is_noticed() {
    let Some((node, agent, old)) = start(Validity::fresh(), Signer::Working) else { return };
    agent.wait_healthy();
    // As in hibernation: the monotonic clock hardly moves, so no timer that is set comes due.
    agent.signal(Signal::SIGSTOP);
    node.api.set_skew(Duration::days(250));
    set_clock(&node, Duration::days(250));
    agent.signal(Signal::SIGCONT);
    assert_renewed_once(&node, &agent, &old);
}

#[test]
fn a_node_that_wakes_past_its_expiry_recovers() {
    let week = Validity::issued_now(Duration::days(7));
    let Some((node, agent, old)) = start(week, Signer::Working) else { return };
    agent.wait_healthy();
    node.api.set_skew(Duration::days(30));
    jump(&node, Duration::days(30));
    assert_renewed_once(&node, &agent, &old);
    assert_eq!(node.api.csrs()[0].requester(), "system:bootstrap:abcdef");
}

#[test]
fn a_clock_that_runs_far_ahead_and_comes_back_costs_one_csr_and_no_good_certificate() {
    let week = Validity::issued_now(Duration::days(7));
    let Some((node, agent, old)) = start(week, Signer::Working) else { return };
    agent.wait_healthy();
    node.api.set_signing_duration(Duration::days(7));
    jump(&node, Duration::days(30));
    agent.wait_for_reason(STEP, "issued-certificate-invalid").says("clock");
    assert_stays_at(&node, 1);

    jump(&node, Duration::ZERO);
    agent.wait_for(STEP, "ok", "certificate-valid");
    assert_stays_at(&node, 1);
    assert_eq!(node.certificate(), old);
}

#[test]
fn a_clock_set_back_by_years_is_reported_with_nothing_to_prompt_it_and_changes_no_file() {
    let Some((node, agent, _)) = start(Validity::fresh(), Signer::Working) else { return };
    agent.wait_healthy();
    // The daemon may be healthy a moment before it has written this record.
    let files = || node.snapshot().without(OFFSET).without("/var/lib/nodekeeper/joined.json");
    let before = files();
    set_clock(&node, Duration::days(-3650));
    agent.wait_for(STEP, "degraded", "clock-skew").says("not valid until");
    // By that clock the API server's certificate is not valid yet either.
    agent.wait_for_warning("clock-skew");
    assert_stays_at(&node, 0);
    assert_eq!(agent.get("/readyz").code, 200);

    set_clock(&node, Duration::ZERO);
    agent.wait_until("the warning to go", |status| status.warning("clock-skew").is_none());
    agent.wait_for(STEP, "ok", "certificate-valid");
    before.assert_same(&files());
}

#[test]
fn a_clock_set_back_while_a_csr_is_out_is_named_and_the_answer_kept_for_later() {
    let Some((node, agent, old)) = start(Validity::due(), Signer::Unsigned) else { return };
    eventually("a CSR", || node.api.csrs().pop().ok_or("there is none"));
    jump(&node, Duration::hours(-6));
    // A cycle that began before the jump still goes by the old time.
    agent.wait_for(STEP, "degraded", "csr-unsigned");
    node.api.set_signer(Signer::Working);
    agent.wait_for(STEP, "degraded", "clock-skew");
    assert_eq!(node.certificate(), old);

    jump(&node, Duration::ZERO);
    assert_renewed_once(&node, &agent, &old);
}

#[test]
fn what_the_ca_key_signed_while_the_clock_ran_ahead_is_dropped_when_it_comes_back() {
    let week = Validity::issued_now(Duration::days(7));
    let Some((node, agent, old)) = start(week, Signer::Working) else { return };
    node.remove(BOOTSTRAP_KUBECONFIG);
    node.write("/etc/ca.key", node.ca.key_pem());
    node.configure("certificate.ca_key = '/etc/ca.key'");
    agent.reload();
    jump(&node, Duration::days(30));
    agent.wait_for_log("signed with the CA key");

    jump(&node, Duration::ZERO);
    let current = || node.try_read(CURRENT_PAIR).and_then(CertInfo::from_pem);
    agent.wait_until("the earlier certificate", |_| current().as_ref() == Some(&old));
    agent.wait_for(STEP, "ok", "certificate-valid");
}

#[test]
fn a_step_of_the_clock_makes_no_step_older() {
    let Some((node, agent, _)) = start(Validity::fresh(), Signer::Working) else { return };
    agent.wait_healthy();
    set_clock(&node, Duration::days(30));
    let status = agent.status();
    let since = status.0["steps"]["hostname"]["since"].as_str().unwrap();
    let since = Time::parse(since, &time::format_description::well_known::Rfc3339).unwrap();
    let age = Time::now_utc() + Duration::days(30) - since;
    assert!(age.abs() < Duration::minutes(10), "{age}");
}
