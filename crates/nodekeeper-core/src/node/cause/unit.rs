//! Why kubelet or the container runtime does not work, from its unit's state and journal.

use std::time::Duration;

use super::error_line::{self, last_fatal};
use super::journal::Journal;
use super::quote::quote;
use crate::node::readiness::NO_POD_NETWORK;
use crate::{Problem, Reason, Time, text};

/// What [`UnitState::parse`] reads.
pub const PROPERTIES: &str = "LoadState,ActiveState,SubState,Result,Job,UnitFileState,InvocationID";

/// A fault that lasts is logged again within this time.
const RECENT: Duration = Duration::from_secs(90);
/// How systemd says that it could not start the program. Its other lines may quote the unit's
/// variables.
const NOT_STARTED: [&str; 2] = ["Failed at step ", "Failed to load environment files"];
/// How containerd begins to say what is wrong with the pod network's files.
const CNI_FAILURE: &str = "cni config load failed";
const KUBEADMS_CONFIG: &str = "/var/lib/kubelet/config.yaml";

#[derive(Debug, PartialEq)]
pub enum UnitState {
    Masked,
    Stopped {
        is_disabled: bool,
    },
    /// Its last `run` has failed with this `result`, in systemd's word.
    Failed {
        run: String,
        result: String,
    },
    Running {
        run: String,
    },
}

impl UnitState {
    /// Reads the output of `systemctl show`. `None` for a unit that is absent, stopping or about to
    /// start.
    pub fn parse(shown: &str) -> Option<Self> {
        let value = |name: &str| {
            let mut lines = shown.lines();
            lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
        };
        let run = value("InvocationID").to_owned();
        let waits_to_restart = value("SubState").starts_with("auto-restart");
        match value("ActiveState") {
            "failed" | "inactive" if value("LoadState") == "masked" => Some(Self::Masked),
            _ if value("LoadState") == "not-found" => None,
            "inactive" if value("Job").is_empty() => {
                Some(Self::Stopped { is_disabled: value("UnitFileState") == "disabled" })
            }
            state if state == "failed" || waits_to_restart => {
                Some(Self::Failed { run, result: text::one_line(value("Result"), 40) })
            }
            "active" | "activating" => Some(Self::Running { run }),
            _ => None,
        }
    }
}

/// `fault` in the words of its cause, if the state or the `journal` of `unit` shows one.
pub fn explain(
    fault: &Problem,
    unit: &str,
    state: &UnitState,
    journal: &Journal,
    now: Time,
) -> Option<Problem> {
    if fault.reason == Reason::NodeNotReady {
        return without_pod_network(fault, state, journal);
    }
    let (message, remedy) = match state {
        UnitState::Masked => {
            is_off(fault, unit, "masked", &format!("unmask {unit} && systemctl start"))
        }
        UnitState::Stopped { is_disabled: true } => {
            is_off(fault, unit, "stopped and disabled", "enable --now")
        }
        UnitState::Stopped { is_disabled: false } => is_off(fault, unit, "stopped", "start"),
        UnitState::Failed { run, result } => match error_of(run, journal) {
            Some(error) => (format!("{unit} exits: {}", quote(&error)), remedy_for(&error, unit)),
            None => (
                format!("{unit} has ended with systemd's result \"{result}\""),
                format!("see `journalctl -u {unit}` for why"),
            ),
        },
        UnitState::Running { run } => while_running(fault, unit, run, journal, now)?,
    };
    Some(Problem::new(fault.reason, message, remedy))
}

/// Kubelet knows only that the runtime has no pod network. The runtime has logged why.
fn without_pod_network(fault: &Problem, runtime: &UnitState, journal: &Journal) -> Option<Problem> {
    let UnitState::Running { run } = runtime else { return None };
    if !fault.message.contains(NO_POD_NETWORK) {
        return None;
    }
    let error = error_about(&[CNI_FAILURE], &journal.printed_by(run))?;
    let message = format!("the Node is NotReady: {}", quote(&error[error.find(CNI_FAILURE)?..]));
    let remedy = "restore the pod network's file, usually by restarting its pod on this node";
    Some(Problem::new(fault.reason, message, remedy))
}

/// The runtime's unit is known only by its socket, so that is still named.
fn is_off(fault: &Problem, unit: &str, state: &str, command: &str) -> (String, String) {
    let mut message = format!("{unit} is {state}");
    if fault.reason == Reason::RuntimeUnreachable {
        message += &format!(", and {}", fault.message);
    }
    (message, format!("run `systemctl {command} {unit}`"))
}

fn error_of(run: &str, journal: &Journal) -> Option<String> {
    for line in journal.by_systemd_about(run) {
        if let Some(start) = NOT_STARTED.iter().find_map(|words| line.find(words)) {
            return Some(line[start..].to_owned());
        }
    }
    last_fatal(&journal.printed_by(run))
}

fn remedy_for(error: &str, unit: &str) -> String {
    let is_lost = error.contains("was empty") || error.contains("no such file");
    if is_lost && error.contains(KUBEADMS_CONFIG) {
        return format!(
            "have kubeadm write it again, adding your --patches if you use any: \
             `touch {KUBEADMS_CONFIG} && kubeadm upgrade node phase kubelet-config`"
        );
    }
    format!("correct that, and restart the unit; `journalctl -u {unit}` has the whole error")
}

/// A program that runs logs many errors that do no harm, so only one on the fault's subject counts.
fn while_running(
    fault: &Problem,
    unit: &str,
    run: &str,
    journal: &Journal,
    now: Time,
) -> Option<(String, String)> {
    let recent = journal.since(now - RECENT);
    match fault.reason {
        Reason::RuntimeUnreachable => {
            let error = error_about(&["failed to load plugin", ".cri"], &journal.printed_by(run))?;
            Some((
                format!("{unit} runs without its CRI: {}", quote(&error)),
                remedy_for(&error, unit),
            ))
        }
        Reason::LeaseStale => {
            let error = error_about(&["Failed to", " lease"], &recent)?;
            Some(request_fails("renew its Lease", &error))
        }
        Reason::NodeNotRegistered => {
            let error = error_about(&["Unable to register node"], &recent)?;
            Some(request_fails("register its Node", &error))
        }
        // This is a crash loop, or the first start after one was mended.
        _ => {
            let error = quote(&last_fatal(&recent)?);
            let remedy = "if it keeps exiting, correct that".to_owned();
            Some((format!("{unit} has just started again, after it exited: {error}"), remedy))
        }
    }
}

/// Go puts the method and a long URL ahead of the cause. That may be in the cluster, where a
/// restart does not help.
fn request_fails(purpose: &str, error: &str) -> (String, String) {
    let cause = match error.split_once("\": ") {
        Some((request, cause)) if request.contains(" \"https://") => cause,
        _ => error,
    };
    let remedy = "correct that; if it is in kubelet's own files or variables, restart kubelet too";
    (format!("kubelet cannot {purpose}: {}", quote(cause)), remedy.to_owned())
}

/// The latest error whose line has all of these `words`.
fn error_about(words: &[&str], lines: &[&str]) -> Option<String> {
    let mut errors = error_line::latest_first(lines);
    errors.find(|error| words.iter().all(|word| error.line.contains(word))).map(|error| error.text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::samples::NOW;

    const FAILING: &str = "ActiveState=activating SubState=auto-restart Result=exit-code";
    const RUNNING: &str = "ActiveState=active SubState=running Result=success";
    const BAD_FLAG: &str = r#"E1231 08:34:33.9 830 run.go:72] "command failed" err="unknown flag""#;

    fn explained(reason: Reason, shown: &str, journal: &Journal) -> Option<Problem> {
        let state = UnitState::parse(&format!("{shown} InvocationID=new").replace(' ', "\n"))?;
        explain(&Problem::new(reason, "", ""), "u.service", &state, journal, NOW)
    }

    fn message(reason: Reason, shown: &str, lines: &[(&str, &str)]) -> Option<String> {
        explained(reason, shown, &Journal::sample(NOW, lines)).map(|problem| problem.message)
    }

    #[test]
    fn a_unit_that_someone_has_stopped_is_not_blamed_on_an_old_error() {
        for (shown, command) in [
            ("ActiveState=inactive Job=", "systemctl start"),
            ("ActiveState=inactive UnitFileState=disabled", "systemctl enable --now"),
            ("ActiveState=inactive LoadState=masked", "systemctl unmask"),
        ] {
            let journal = Journal::sample(NOW, &[("new", BAD_FLAG)]);
            let problem = explained(Reason::KubeletNotRunning, shown, &journal).unwrap();
            assert!(problem.remedy.contains(command), "{problem}");
            assert!(!problem.message.contains("flag"), "{problem}");
        }
    }

    #[test]
    fn nothing_is_said_of_a_unit_that_is_absent_or_between_states() {
        for shown in [
            "",
            "ActiveState=inactive LoadState=not-found",
            "ActiveState=inactive Job=12",
            "ActiveState=deactivating",
        ] {
            assert_eq!(message(Reason::KubeletNotRunning, shown, &[]), None, "{shown}");
        }
    }

    #[test]
    fn a_failed_unit_is_explained_by_its_last_run_alone() {
        let of = |lines: &[_]| message(Reason::KubeletNotRunning, FAILING, lines).unwrap();
        assert_eq!(of(&[("new", BAD_FLAG)]), "u.service exits: unknown flag");
        assert_eq!(
            of(&[("old", BAD_FLAG)]),
            "u.service has ended with systemd's result \"exit-code\""
        );
        let lines = [
            ("new", "u.service: Invalid environment assignment: KEY=hunter"),
            ("new", "u.service: Failed at step EXEC spawning /u: Permission denied"),
        ];
        assert_eq!(
            of(&lines),
            "u.service exits: Failed at step EXEC spawning /u: Permission denied"
        );
    }

    #[test]
    fn the_remedy_for_kubeadms_file_says_how_to_get_it_back() {
        let line = BAD_FLAG.replace("unknown flag", "/var/lib/kubelet/config.yaml was empty");
        let journal = Journal::sample(NOW, &[("new", &line)]);
        let problem = explained(Reason::KubeletNotRunning, FAILING, &journal).unwrap();
        assert!(problem.remedy.contains("kubeadm upgrade node phase kubelet-config"), "{problem}");
    }

    #[test]
    fn a_crash_loop_is_explained_while_the_unit_runs_but_only_by_a_recent_exit() {
        let lines = [("old", BAD_FLAG)];
        let recent = message(Reason::KubeletUnhealthy, RUNNING, &lines);
        assert!(recent.unwrap().ends_with("started again, after it exited: unknown flag"));
        let long_ago = Journal::sample(NOW - RECENT * 2, &lines);
        assert_eq!(explained(Reason::KubeletUnhealthy, RUNNING, &long_ago), None);
    }

    #[test]
    fn only_a_node_that_lacks_its_pod_network_is_explained_by_the_runtimes_error_about_that() {
        let line = r#"time="1" level=error msg="reload" error="cni config load failed: bad file""#;
        let (running, journal) =
            (UnitState::Running { run: "new".into() }, Journal::sample(NOW, &[("new", line)]));
        let of = |message| {
            let fault = Problem::new(Reason::NodeNotReady, message, "");
            explain(&fault, "u.service", &running, &journal, NOW).map(|cause| cause.message)
        };
        assert_eq!(
            of(NO_POD_NETWORK).unwrap(),
            "the Node is NotReady: cni config load failed: bad file"
        );
        assert_eq!(of("PLEG is not healthy"), None);
    }

    #[test]
    fn of_a_running_program_only_an_error_on_the_faults_subject_is_quoted() {
        let lines = [
            ("new", r#"time="1" level=warning msg="failed to load plugin io.v1.cri" error="bad""#),
            ("new", r#"time="1" level=warning msg="failed to load plugin io.v1.zfs" error="none""#),
            (
                "new",
                r#"E1231 08:35:37.6 990 a.go:1] "Failed to update lease" err="Put \"https://a/b\": no proxy""#,
            ),
            ("new", r#"E1231 08:35:37.7 990 a.go:1] "Failed to get status for pod" err="other""#),
        ];
        let of = |reason| message(reason, RUNNING, &lines);
        assert!(of(Reason::RuntimeUnreachable).unwrap().ends_with("io.v1.cri: bad"));
        assert!(of(Reason::LeaseStale).unwrap().ends_with("Lease: no proxy"));
        assert_eq!(of(Reason::NodeNotRegistered), None);
    }
}
