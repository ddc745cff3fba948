//! The text of `nodekeeper doctor`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_core::status::condition::State;

use super::Palette;
use crate::doctor::{CheckState, Diagnosis, Finding};

/// The width of a line's label, by which a remedy is indented.
const REMEDY_INDENT: usize = 9;

/// A line for each check, the worst first, and led by that of the first cause. Its remedy comes last,
/// next to the shell's prompt.
pub fn diagnosis(diagnosis: &Diagnosis, palette: Palette) -> String {
    let first_cause = diagnosis.first_cause.as_ref();
    let mut out = String::new();
    let mut others = String::new();
    let mut groups = group_alike(&diagnosis.checks);
    groups.sort_by_key(|group| Reverse(group.first.state));
    let has_warning = groups.iter().any(|group| group.first.state == CheckState::Warning);
    for group in groups {
        match first_cause {
            Some(cause) if is_alike(cause, group.first) => {
                out += &group_line(&Group { first: cause, ..group }, palette);
            }
            _ => others += &(group_line(&group, palette) + &remedy_line(group.first)),
        }
    }
    out += &others;
    out += &skipped_lines(&diagnosis.checks, palette);
    match first_cause {
        Some(cause) => out += &first_cause_lines(cause, palette),
        None if has_warning => {
            let verdict = "No fault found, but each warning above can become one.";
            out += &format!("\n{}\n", palette.paint(State::Waiting, verdict));
        }
        None => out += &format!("\n{}\n", palette.paint(State::Ok, "No fault found.")),
    }
    out
}

/// Findings that share a line, so that a hundred assets with one fault do not fill the screen.
struct Group<'a> {
    first: &'a Finding,
    others: usize,
}

/// Groups the findings of the checks that were not skipped, in their order.
fn group_alike(findings: &[Finding]) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for finding in findings {
        if finding.state == CheckState::Skipped {
            continue;
        }
        match groups.iter_mut().find(|group| is_alike(group.first, finding)) {
            Some(group) => group.others += 1,
            None => groups.push(Group { first: finding, others: 0 }),
        }
    }
    groups
}

fn is_alike(left: &Finding, right: &Finding) -> bool {
    left.check == right.check && left.state == right.state && left.reason == right.reason
}

fn group_line(group: &Group, palette: Palette) -> String {
    let finding = group.first;
    let start = format!("{} {:16}", label(finding.state, palette), finding.check.as_str());
    let more = match group.others {
        0 => String::new(),
        count => format!(" (and {count} more alike)"),
    };
    match finding.reason {
        Some(reason) => format!("{start} {} [{reason}]{more}\n", finding.message),
        None => format!("{start} {}{more}\n", finding.message),
    }
}

fn remedy_line(finding: &Finding) -> String {
    if finding.reason.is_none() || finding.remedy.is_empty() {
        return String::new();
    }
    format!("{:REMEDY_INDENT$}remedy: {}\n", "", finding.remedy)
}

/// One line for each check that kept others from running.
fn skipped_lines(findings: &[Finding], palette: Palette) -> String {
    let mut skipped_by_cause = BTreeMap::<_, BTreeSet<_>>::new();
    for finding in findings {
        if let Some(cause) = finding.blocked_by {
            skipped_by_cause.entry(cause).or_default().insert(finding.check);
        }
    }
    let label = label(CheckState::Skipped, palette);
    let mut lines = String::new();
    for (cause, skipped) in skipped_by_cause {
        let names: Vec<&str> = skipped.iter().map(|check| check.as_str()).collect();
        lines += &format!("{label} {} (until {} is right)\n", names.join(", "), cause.as_str());
    }
    lines
}

fn first_cause_lines(cause: &Finding, palette: Palette) -> String {
    let reason = cause.reason.map(|reason| reason.as_str()).unwrap_or_default();
    let headline = format!("FIRST CAUSE: {reason} ({})", cause.check.as_str());
    let mut lines = format!("\n{}\n  {}\n", palette.paint(State::Failed, &headline), cause.message);
    if let Some(request_id) = &cause.request_id {
        lines += &format!("  AWS request ID: {request_id}\n");
    }
    if !cause.remedy.is_empty() {
        let heading = palette.paint(State::Waiting, "WHAT TO DO");
        lines += &format!("\n{heading}\n  {}\n", cause.remedy);
    }
    lines
}

/// Faults are in capitals, so that they stand out without colour too.
fn label(state: CheckState, palette: Palette) -> String {
    let (colour_of, word) = match state {
        CheckState::Ok => (State::Ok, "ok"),
        CheckState::Skipped => (State::Waiting, "skipped"),
        CheckState::Waiting => (State::Waiting, "waiting"),
        CheckState::Warning => (State::Degraded, "warning"),
        CheckState::Degraded => (State::Degraded, "DEGRADED"),
        CheckState::Failed => (State::Failed, "FAILED"),
    };
    palette.paint(colour_of, &format!("{word:8}"))
}
