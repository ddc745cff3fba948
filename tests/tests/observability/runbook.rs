//! The runbook and the list of reasons stay in step.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::{in_repository, read};

/// Each as its variant and its name.
fn reasons() -> Vec<(String, String)> {
    let source = read("crates/nodekeeper-core/src/reason.rs");
    let table = source.split_once("\nreasons! {").expect("the table of reasons").1;
    let row = |line: &str| {
        let (variant, rest) = line.trim().split_once(" = \"")?;
        Some((variant.to_owned(), rest.split_once('"')?.0.to_owned()))
    };
    let reasons: Vec<_> = table.lines().filter_map(row).collect();
    assert!(reasons.len() > 50, "{reasons:?}");
    reasons
}

/// The source under `dir`, less its tests.
fn product_code(dir: &Path) -> String {
    let text = |path: &Path| match path.is_dir() {
        true if path.ends_with("tests") => String::new(),
        true => product_code(path),
        false => {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().to_owned()
        }
    };
    fs::read_dir(dir).unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

#[test]
fn every_reason_has_one_entry_and_every_entry_is_a_reason() {
    let (runbook, mut entries) = (read("docs/runbook.md"), BTreeSet::new());
    for row in runbook.lines().filter_map(|line| line.strip_prefix("| `")) {
        let cells: Vec<_> = row.trim_end_matches('|').split(" | ").map(str::trim).collect();
        assert!(cells.len() == 3 && !cells.contains(&""), "a meaning and an action: {row}");
        assert!(entries.insert(cells[0].trim_end_matches('`').to_owned()), "twice: {row}");
    }
    let names: BTreeSet<_> = reasons().into_iter().map(|(_, name)| name).collect();
    let odd: Vec<_> = names.symmetric_difference(&entries).collect();
    assert!(odd.is_empty(), "in only one of reason.rs and docs/runbook.md: {odd:?}");
}

#[test]
fn every_reason_is_used_by_the_product() {
    let code = product_code(&in_repository("crates"));
    let words: BTreeSet<_> = code.split(|c: char| !c.is_alphanumeric() && c != ':').collect();
    for (variant, _) in reasons() {
        assert!(words.contains(format!("Reason::{variant}").as_str()), "{variant} is never given");
    }
}

#[test]
fn every_reason_that_an_alert_looks_for_exists() {
    let (rules, reasons) = (read(crate::prometheus::RULES), reasons());
    let matchers = rules.split("reason=").skip(1).filter_map(|rest| rest.split('"').nth(1));
    let patterns: Vec<_> = matchers.flat_map(|matcher| matcher.split('|')).collect();
    assert!(patterns.len() > 10, "{patterns:?}");
    for pattern in patterns {
        let matches = |name: &str| match pattern.strip_suffix(".*") {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        };
        assert!(reasons.iter().any(|(_, name)| matches(name)), "{pattern}");
    }
}
