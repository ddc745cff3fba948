//! `status`, `doctor`, `apply` and `wait`, as a person at a terminal sees them.

use std::process::Command;

use nodekeeper_sim::{Denial, Fault};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{self, Need};
use nodekeeper_tests::quick::{BUCKET, NAME, Node, Process};

use crate::joined;

/// What the command writes to a pseudo-terminal, which util-linux's `script` provides.
fn on_a_terminal(node: &Node, words: &str, variables: &[(&str, &str)]) -> String {
    let inner = node.command(words);
    let line = [inner.get_program()].into_iter().chain(inner.get_args());
    let line: Vec<_> = line.map(|word| format!("'{}'", word.display())).collect();
    let mut script = Command::new(lab::program("script"));
    script.args(["--quiet", "--command", &line.join(" "), "/dev/null"]).env_clear();
    script.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::start(script.envs(variables.iter().copied())).finish().stdout
}

#[test]
fn there_is_colour_only_on_a_terminal_that_has_not_refused_it() {
    if !lab::require(&[Need::Program("script")]) {
        return;
    }
    let node = joined();
    let agent = node.daemon();
    agent.wait_healthy();
    for command in ["status", "doctor"] {
        let is_coloured = |variables| {
            let text = on_a_terminal(&node, command, variables);
            assert!(text.contains(NAME), "{text}");
            text.contains("\x1b[32m")
        };
        assert!(is_coloured(&[]) && is_coloured(&[("NO_COLOR", "")]));
        assert!(!is_coloured(&[("NO_COLOR", "1")]) && !is_coloured(&[("TERM", "dumb")]));
        node.run(command).exits(0).never_says("\x1b");
        assert!(on_a_terminal(&node, &format!("{command} --json"), &[]).starts_with('{'));
    }
}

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
