//! What every fault owes the person on call: one remedy, and a report that fits a terminal.

use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{Process, Status};
use serde_json::Value;

const COLUMNS: usize = 100;
const ROWS: usize = 24;
/// Five lines, since it may quote AWS's own explanation of a denial.
const LONGEST_MESSAGE: usize = 450;
/// Two lines, with the label.
const LONGEST_REMEDY: usize = 175;
/// The words with which a second remedy begins.
const ALTERNATIVES: [&str; 9] = [
    "; or ",
    ". Or ",
    ", or run ",
    ", or set ",
    ". If ",
    ". Also",
    "otherwise",
    "causes",
    "Remedy:",
];

/// Of every step and warning of the daemon.
pub fn assert_status_is_plain(status: &Status) {
    for (_, step) in status.steps() {
        assert_plain(&step.state, &step.message, &step.remedy);
    }
    for warning in status.warnings() {
        assert_plain("warning", &warning.message, &warning.remedy);
    }
}

/// Of every finding in the output of `doctor --json`.
pub fn assert_findings_are_plain(report: &Value) {
    for check in report["checks"].as_array().unwrap() {
        let field = |name: &str| check[name].as_str().unwrap();
        assert_plain(field("state"), field("message"), field("remedy"));
    }
}

fn assert_plain(state: &str, message: &str, remedy: &str) {
    assert!(message.len() <= LONGEST_MESSAGE, "a message of {}: {message}", message.len());
    assert!(remedy.len() <= LONGEST_REMEDY, "a remedy of {}: {remedy}", remedy.len());
    assert!(!ALTERNATIVES.iter().any(|words| remedy.contains(words)), "two remedies: {remedy}");
    assert!(!message.contains("Remedy:"), "a remedy in a message: {message}");
    if ["degraded", "failed"].contains(&state) {
        assert!(!remedy.is_empty(), "no remedy: {message}");
    }
}

/// All of `status` is on one screen.
pub fn assert_status_fits(node: &Patient) {
    let text = in_terminal(node, "status");
    assert!(text.lines().count() <= ROWS, "{text}");
}

/// The first cause and its one remedy end the report, and take at most half of the screen.
pub fn assert_diagnosis_fits(node: &Patient) {
    let text = in_terminal(node, "doctor");
    let Some((_checks, cause)) = text.split_once("FIRST CAUSE") else { return };
    assert!(cause.lines().count() <= ROWS / 2, "{text}");
    assert_eq!(cause.matches("WHAT TO DO").count(), 1, "{text}");
}

fn in_terminal(node: &Patient, words: &str) -> String {
    let mut command = node.command(words);
    let text = Process::start(command.env("COLUMNS", COLUMNS.to_string())).finish().stdout;
    for line in text.lines() {
        // A command stays whole, on a line of its own.
        let is_command = line.trim_start().starts_with('`');
        assert!(line.chars().count() <= COLUMNS || is_command, "too wide: {line}");
    }
    text
}
