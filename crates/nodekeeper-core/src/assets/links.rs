//! Which links a write may follow: those that were there when the file was first installed.

use std::net::IpAddr;
use std::path::Path;

use crate::{Problem, Reason, Result, text};

/// Whether a link has appeared or changed on the way to `path`, which led to `first_target` when it
/// was installed. A link that has been removed does not count.
pub fn is_redirected(path: &Path, first_target: &Path, current_target: &Path) -> bool {
    current_target != first_target && current_target != path
}

/// The refusal to write through a link that [`is_redirected`].
pub fn redirected(path: &Path, current_target: &Path) -> Problem {
    Problem::new(
        Reason::UnsafeName,
        format!(
            "{} leads to {} through a link that was not there at first, so nothing is written",
            path.display(),
            current_target.display()
        ),
        "remove the link",
    )
}

/// Refuses to write through a link of unknown age, unless its `target`, which holds `old`, is blank
/// or the same kind of file as `sample`.
pub fn check_target(link: &Path, target: &Path, old: &[u8], sample: &[u8]) -> Result<()> {
    match (Kind::of(old), Kind::of(sample)) {
        (Kind::Blank, _) | (Kind::Ini, Kind::Blank) => Ok(()),
        (found, wanted) if found == wanted => Ok(()),
        _ => Err(Problem::new(
            Reason::UnsafeName,
            format!(
                "{} is a link to {}, which is another kind of file, so nothing is written",
                link.display(),
                target.display()
            ),
            "remove the link",
        )),
    }
}

#[derive(PartialEq)]
enum Kind {
    Blank,
    Hostname,
    Hosts,
    Ini,
    Other,
}

impl Kind {
    fn of(content: &[u8]) -> Self {
        let text = text::decode_lossy(content);
        let lines = text.lines().map(str::trim);
        let lines: Vec<_> =
            lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])).collect();
        match lines[..] {
            [] => Self::Blank,
            [line] if is_hostname(line) => Self::Hostname,
            [first, ..] if first.starts_with('[') => Self::Ini,
            _ if lines.iter().any(|line| starts_with_address(line)) => Self::Hosts,
            _ => Self::Other,
        }
    }
}

fn is_hostname(line: &str) -> bool {
    line.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
}

fn starts_with_address(line: &str) -> bool {
    line.split_whitespace().next().is_some_and(|word| word.parse::<IpAddr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_stay_or_go_but_neither_appear_nor_turn() {
        let moved =
            |before: &str, now: &str| is_redirected("/p".as_ref(), before.as_ref(), now.as_ref());
        assert!(!moved("/p", "/p") && !moved("/data", "/data") && !moved("/data", "/p"));
        assert!(moved("/p", "/data") && moved("/data", "/other"));
    }

    #[test]
    fn a_link_of_unknown_age_must_lead_to_a_file_of_the_same_kind() {
        let fits = |old: &str, sample: &str| {
            check_target("/a".as_ref(), "/b".as_ref(), old.as_bytes(), sample.as_bytes()).is_ok()
        };
        let samples = ["node-1\n", "# hosts\n::1 localhost\n", "; ours\n[Global]\n"];
        for sample in samples {
            assert!(fits("# nothing yet\n", sample) && !fits("root:x:0:0::/:/bin/sh\n", sample));
            samples.iter().for_each(|old| assert_eq!(fits(old, sample), *old == sample));
        }
    }
}
