//! Finds the cause of a failure in what kubeadm printed.

use super::control_plane::Command;
use crate::{Problem, Reason, text};

const MAX_QUOTE_CHARS: usize = 700;

/// `how` completes "`kubeadm join` …". `lines` are the last that it printed.
pub fn failure(command: Command, how: &str, lines: &[String]) -> Problem {
    let mut message = format!("`kubeadm {command}` {how}");
    let cause = cause(lines).join(" ");
    if !cause.is_empty() {
        message += &format!(": {}", text::one_line(&cause, MAX_QUOTE_CHARS));
    }
    // Of a kubelet that exits, kubeadm knows only that its health port does not answer.
    let remedy = if lines.iter().any(|line| line.starts_with("[kubelet-check]")) {
        "see `journalctl -u kubelet`, and mend what it names; the join is tried again"
    } else if cause.contains("already exists in the cluster") {
        "wait a minute if an earlier attempt made that Node; `journalctl -u nodekeeper-join` says \
         why that attempt failed"
    } else {
        "mend what kubeadm names, and the join is tried again; `journalctl -u nodekeeper-join` \
         has all its output"
    };
    Problem::new(Reason::KubeadmFailed, message, remedy)
}

/// The preflight checks that failed; else the closing error; else the last line.
fn cause(lines: &[String]) -> Vec<&str> {
    let mut lines: Vec<&str> = lines.iter().map(|line| line.trim()).collect();
    lines.retain(|line| !line.is_empty() && !line.starts_with("To see the stack trace"));
    if lines.iter().any(|line| line.starts_with("[ERROR ")) {
        lines.retain(|line| line.starts_with("[ERROR "));
        return lines;
    }
    let error = lines.iter().rposition(|line| line.starts_with("error"));
    lines.split_off(error.unwrap_or(lines.len().saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(output: &str) -> String {
        failure(Command::Join, "failed", &Vec::from_iter(output.lines().map(str::to_owned))).message
    }

    #[test]
    fn failed_preflight_checks_are_quoted_without_the_advice_to_ignore_them() {
        let output = "[preflight] Some fatal errors occurred:\n\t[ERROR CRI]: down\n\
            \t[ERROR Port-10250]: in use\n[preflight] If you know what you are doing\n\
            error: error execution phase preflight: preflight checks failed\n";
        let expected = "`kubeadm join` failed: [ERROR CRI]: down [ERROR Port-10250]: in use";
        assert_eq!(message(output), expected);
    }

    #[test]
    fn kubelets_journal_is_named_once_kubeadm_has_waited_for_kubelet() {
        for (line, journal) in [
            ("[kubelet-check] Waiting", "-u kubelet"),
            ("[preflight] Running", "-u nodekeeper-join"),
        ] {
            assert!(
                failure(Command::Join, "failed", &[line.into(), "error: no".into()])
                    .remedy
                    .contains(journal)
            );
        }
    }

    #[test]
    fn a_ready_node_that_may_be_from_the_last_attempt_is_waited_for() {
        let error =
            r#"error: a Node with name "a" and status "Ready" already exists in the cluster."#;
        assert!(failure(Command::Join, "failed", &[error.into()]).remedy.starts_with("wait"));
    }

    #[test]
    fn otherwise_the_closing_error_or_the_last_line_is_quoted() {
        let output =
            "[kubelet-start] Starting\nerror: no kubelet\n  at all\nTo see the stack trace";
        assert_eq!(message(output), "`kubeadm join` failed: error: no kubelet at all");
        assert_eq!(message("one\ntwo\n\n"), "`kubeadm join` failed: two");
        assert_eq!(message(""), "`kubeadm join` failed");
    }
}
