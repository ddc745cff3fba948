//! `status`, `doctor`, `apply` and `wait`, as a person at a terminal sees them.

use nodekeeper_sim::{Denial, Fault};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::BUCKET;

use crate::joined;

#[test]
fn status_fits_on_a_screen_with_the_worst_first_and_relative_times() {
    let node = joined();
    node.s3.deny(BUCKET, "", Denial::GetObject);
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "s3-access-denied");
    agent.wait_for("certificate", "ok", "certificate-valid");
    let output = node.run("status").exits(1).says("expires in 363d").says("nodekeeper doctor");
    let lines: Vec<_> = output.stdout.lines().collect();
    assert!(
        lines[0].ends_with("is not ready") && lines[2].starts_with("failed   assets"),
        "{output}"
    );
    assert!(lines[3].trim_start().starts_with("remedy: "), "{output}");
    let rows: usize = lines.iter().map(|line| line.len().div_ceil(100).max(1)).sum();
    assert!(rows <= 24, "{rows} rows of 100 columns in {output}");
}

#[test]
fn apply_and_wait_say_what_they_are_waiting_for_while_they_wait() {
    let node = joined();
    node.s3.inject(Fault::reply(503, "busy"));
    node.spawn("apply").wait_for_log("[service-unavailable]");
    let _agent = node.daemon();
    node.spawn("wait --timeout 5m").wait_for_log("waiting: assets failed");
}

#[test]
fn wait_takes_an_absent_daemon_for_one_that_is_starting_until_its_time_is_up() {
    let node = joined();
    let wait = node.spawn("wait --timeout 5m");
    wait.wait_for_log("the daemon has yet to start");
    let agent = node.daemon();
    wait.finish().exits(0).never_says("not running").never_says("Remedy");
    agent.stop();
    node.run("wait --timeout 1s").exits(1).says("is not running").says("systemctl start");
}
