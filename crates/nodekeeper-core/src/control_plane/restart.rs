//! Follows the restart of a static pod until the pod has come back.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::node::liveness::GracePeriod;
use crate::status::condition::Condition;
use crate::{Problem, Reason};

/// A component that cannot use its kubeconfig exits sooner than this.
const SETTLED_AFTER: Duration = Duration::from_secs(3);

/// A restart that is under way. It is saved before the manifest changes, so that a crash cannot let
/// two pods be down at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub pod: String,
    /// The process that is to be replaced, if one was found.
    pub process: Option<String>,
}

impl Restart {
    pub fn replaces(&self, process: &str) -> bool {
        self.process.as_deref() == Some(process)
    }

    /// What is reported while this restart is waited for.
    pub fn under_way(&self) -> Problem {
        let message = format!("{} is restarting, to take its new certificate", self.pod);
        Problem::new(Reason::ControlPlaneRestarting, message, "")
    }

    /// What is reported once it has taken too long.
    fn failure(&self, running: Option<RunningProcess>) -> Problem {
        let restarted = format!("{} was restarted for its new certificate", self.pod);
        if running.is_some_and(|running| self.replaces(running.id)) {
            return Problem::new(
                Reason::ControlPlaneRestartFailed,
                format!("{restarted}, and kubelet has not replaced the pod"),
                "check that kubelet runs, and that no copy of the manifest lies in its directory",
            );
        }
        Problem::new(
            Reason::ControlPlaneRestartFailed,
            format!("{restarted}, and the new pod does not stay up"),
            "see `crictl ps -a` and `crictl logs`",
        )
    }
}

/// The process that runs for a pod.
#[derive(Clone, Copy)]
pub struct RunningProcess<'a> {
    pub id: &'a str,
    /// It answers on its TLS port, or has none.
    pub is_serving: bool,
}

pub enum RestartOutcome {
    Done,
    /// The pod has had no process that we can find, before or since.
    Unknown,
    /// The condition is `waiting` at first, and `degraded` once the restart has taken too long.
    Unfinished(Condition),
}

/// Follows one restart until the new process has served for a while.
#[derive(Default)]
pub struct RestartCheck {
    grace: GracePeriod,
    new_process: Option<NewProcess>,
}

struct NewProcess {
    id: String,
    serving_since: Instant,
}

impl RestartCheck {
    /// Says how `restart` stands, given the pod's process as it is now.
    pub fn judge(
        &mut self,
        restart: &Restart,
        running: Option<RunningProcess>,
        now: Instant,
    ) -> RestartOutcome {
        self.track_new_process(restart, running, now);
        if self.new_process.as_ref().is_some_and(|new| now >= new.serving_since + SETTLED_AFTER) {
            *self = Self::default();
            return RestartOutcome::Done;
        }
        if !self.grace.is_over(now) {
            RestartOutcome::Unfinished(Condition::waiting(restart.under_way()))
        } else if restart.process.is_none() && running.is_none() {
            RestartOutcome::Unknown
        } else {
            RestartOutcome::Unfinished(Condition::degraded(restart.failure(running)))
        }
    }

    /// Notes since when one and the same new process has been serving without a break.
    fn track_new_process(
        &mut self,
        restart: &Restart,
        running: Option<RunningProcess>,
        now: Instant,
    ) {
        match running {
            Some(running) if running.is_serving && !restart.replaces(running.id) => {
                let is_known = self.new_process.as_ref().is_some_and(|new| new.id == running.id);
                if !is_known {
                    let id = running.id.to_owned();
                    self.new_process = Some(NewProcess { id, serving_since: now });
                }
            }
            _ => self.new_process = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::condition::State;

    fn restart() -> Restart {
        Restart { pod: "kube-scheduler".into(), process: Some("old".into()) }
    }

    #[test]
    fn the_restart_of_a_pod_that_is_never_found_is_neither_done_nor_failed() {
        let (mut check, start) = (RestartCheck::default(), Instant::now());
        let restart = Restart { process: None, ..restart() };
        assert!(matches!(check.judge(&restart, None, start), RestartOutcome::Unfinished(_)));
        let later = start + Duration::from_secs(120);
        assert!(matches!(check.judge(&restart, None, later), RestartOutcome::Unknown));
    }

    #[test]
    fn a_restart_is_over_only_when_one_new_process_has_served_for_a_while() {
        let (mut check, start) = (RestartCheck::default(), Instant::now());
        let mut at = |seconds, process: Option<(&str, bool)>| {
            let running = process.map(|(id, is_serving)| RunningProcess { id, is_serving });
            match check.judge(&restart(), running, start + Duration::from_secs(seconds)) {
                RestartOutcome::Done | RestartOutcome::Unknown => None,
                RestartOutcome::Unfinished(condition) => Some(condition.state),
            }
        };
        assert_eq!(at(0, Some(("old", true))), Some(State::Waiting));
        assert_eq!(at(10, Some(("old", true))), Some(State::Waiting));
        assert_eq!(at(20, Some(("a", false))), Some(State::Waiting));
        assert_eq!(at(30, Some(("a", true))), Some(State::Waiting));
        assert_eq!(at(120, None), Some(State::Degraded));
        assert_eq!(at(130, Some(("b", true))), Some(State::Degraded));
        assert_eq!(at(133, Some(("b", true))), None);
    }
}
