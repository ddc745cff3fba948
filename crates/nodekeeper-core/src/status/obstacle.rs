//! What a command that waits on the agent names as the thing in its way.

use std::time::Duration;

use super::Status;
use super::condition::{Condition, State, StepName};
use crate::reason::RetryClass;
use crate::{Problem, Reason};

/// How long the daemon may take to listen, at a boot that starts a command beside it.
const DAEMON_START: Duration = Duration::from_secs(30);

/// A step that is not well, for a reason of its own.
#[derive(Clone, Copy)]
pub struct Obstacle<'a> {
    pub step: StepName,
    pub condition: &'a Condition,
}

impl Obstacle<'_> {
    /// A degraded step still works, so it is seldom what a command waits for.
    fn still_works(&self) -> bool {
        self.condition.state == State::Degraded
    }
}

/// What keeps the node from being ready. It is the first such step in order, since its trouble may
/// be the cause of the others'.
pub fn to_readiness(status: &Status) -> Option<Obstacle<'_>> {
    // Readiness never waits for the control plane's certificates, or for the join.
    let obstacles = obstacles(status, &[StepName::ControlPlane, StepName::Node]);
    let first_not_working = obstacles.iter().find(|obstacle| !obstacle.still_works());
    first_not_working.or(obstacles.first()).copied()
}

/// What keeps the node from getting its first certificate.
pub fn to_enrollment(status: &Status) -> Option<Obstacle<'_>> {
    let obstacles = obstacles(status, &[StepName::ControlPlane, StepName::Node]);
    obstacles.into_iter().find(|obstacle| !obstacle.still_works())
}

/// What it means that a command which has `waited` for this long gets no status, because of `why`.
pub fn without_status(why: Problem, waited: Duration) -> Condition {
    if why.reason == Reason::AgentNotRunning && waited < DAEMON_START {
        let message = "the daemon has yet to start";
        return Condition::waiting(Problem::new(Reason::Starting, message, why.remedy));
    }
    Condition::failed(why)
}

/// What it means that a join meets this problem. Control-plane nodes that start together wait for
/// their assets, for the first node and for one another. The node step raises the alarm if that lasts.
pub fn to_join(problem: Problem) -> Condition {
    match problem.reason {
        Reason::NotJoined | Reason::InitLockTaken | Reason::ControlPlaneWaitingForTurn => {
            Condition::waiting(problem)
        }
        _ => Condition::failed(problem),
    }
}

/// Whether `enroll` gives up on this problem at once, because only an operator can mend it.
pub fn ends_enrollment(problem: &Problem) -> bool {
    match problem.reason {
        // The daemon may be starting, or may not have seen the request yet.
        Reason::NotJoined | Reason::AgentNotRunning => false,
        // A cluster that is starting may refuse a good ticket. The approver's own refusal has
        // another reason.
        Reason::ApiUnauthorized | Reason::ApiForbidden => false,
        reason => reason.retry_class() == RetryClass::Operator,
    }
}

fn obstacles<'a>(status: &'a Status, ignored: &[StepName]) -> Vec<Obstacle<'a>> {
    let mut obstacles = Vec::new();
    for (&step, step_status) in &status.steps {
        let condition = &step_status.condition;
        if condition.state != State::Ok && !condition.is_blocked() && !ignored.contains(&step) {
            obstacles.push(Obstacle { step, condition });
        }
    }
    obstacles
}

#[cfg(test)]
mod tests {
    use super::StepName::*;
    use super::*;
    use crate::status::sample;

    fn problem(reason: Reason) -> Problem {
        Problem::new(reason, "", "")
    }

    #[test]
    fn the_first_step_that_does_not_work_for_a_reason_of_its_own_is_named() {
        let status = sample([
            (Identity, Condition::degraded(problem(Reason::DnsFailed))),
            (Hostname, Condition::waiting_for(Identity)),
            (Assets, Condition::waiting(problem(Reason::Fetching))),
            (Certificate, Condition::failed(problem(Reason::ApiForbidden))),
        ]);
        assert_eq!(to_readiness(&status).unwrap().step, Assets);
        assert_eq!(to_enrollment(&status).unwrap().step, Assets);
    }

    #[test]
    fn a_degraded_step_is_named_only_for_readiness_and_the_control_plane_and_node_never() {
        let status = sample([
            (Identity, Condition::degraded(problem(Reason::DnsFailed))),
            (ControlPlane, Condition::failed(problem(Reason::PemInvalid))),
            (Node, Condition::waiting(problem(Reason::NotJoined))),
        ]);
        assert_eq!(to_readiness(&status).unwrap().step, Identity);
        assert!(to_enrollment(&status).is_none());
    }

    #[test]
    fn a_daemon_that_is_absent_is_a_fault_only_once_it_has_had_time_to_start() {
        let state = |reason, waited| without_status(problem(reason), waited).state;
        assert_eq!(state(Reason::AgentNotRunning, Duration::ZERO), State::Waiting);
        assert_eq!(state(Reason::AgentNotRunning, DAEMON_START), State::Failed);
        assert_eq!(state(Reason::ConfigInvalid, Duration::ZERO), State::Failed);
    }

    #[test]
    fn enrollment_outlasts_an_outage_and_a_cluster_that_is_starting_but_not_a_mistake() {
        for reason in [Reason::DnsFailed, Reason::ApiUnauthorized, Reason::AgentNotRunning] {
            assert!(!ends_enrollment(&problem(reason)), "{reason}");
        }
        assert!(ends_enrollment(&problem(Reason::ConfigInvalid)));
    }
}
