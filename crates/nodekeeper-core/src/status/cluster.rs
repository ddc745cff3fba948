//! What the cluster is told: the Node condition, and Events.

use super::Status;
use crate::Time;

pub const CONDITION_TYPE: &str = "NodekeeperHealthy";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    pub is_healthy: bool,
    /// In Kubernetes' style: `KubeletNotRunning`.
    pub reason: String,
    pub message: String,
}

impl NodeCondition {
    /// `None` while the node is not ready yet and nothing is wrong.
    pub fn of(status: &Status) -> Option<Self> {
        if status.healthy {
            let (reason, message) = ("Healthy".into(), "nodekeeper finds no fault".into());
            return Some(Self { is_healthy: true, reason, message });
        }
        let alarms =
            status.steps.values().map(|step| &step.condition).filter(|one| one.state.is_alarm());
        let worst = alarms.min_by_key(|condition| std::cmp::Reverse(condition.state));
        let cause = worst.map(|condition| &condition.detail).or(status.fault.as_ref())?;
        Some(Self {
            is_healthy: false,
            reason: camel_case(cause.reason.as_str()),
            message: cause.to_string(),
        })
    }
}

/// A reason in Kubernetes' style.
pub fn camel_case(reason: &str) -> String {
    let words = reason.split('-').filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_ascii_uppercase() + rest).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Renewed,
    /// By a recovery credential, or from an earlier pair.
    Recovered,
    Restarted,
}

impl EventKind {
    /// The Event's `type` and `reason`, which are interface.
    pub fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Renewed => ("Normal", "CertificateRenewed"),
            Self::Recovered => ("Warning", "CertificateRecovered"),
            Self::Restarted => ("Normal", "UnitRestarted"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeEvent {
    pub kind: EventKind,
    pub message: String,
    pub time: Time,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::StepStatus;
    use crate::status::condition::{Condition, StepName};
    use crate::{Problem, Reason};

    #[test]
    fn the_condition_gives_the_earliest_of_the_worst_faults_with_its_remedy() {
        let mut status = Status {
            version: String::new(),
            node_name: None,
            instance_id: None,
            ready: false,
            healthy: false,
            fault: None,
            warnings: Vec::new(),
            steps: Default::default(),
            certificate: None,
        };
        assert_eq!(NodeCondition::of(&status), None);
        for (step, works, reason) in [
            (StepName::Identity, true, Reason::Throttled),
            (StepName::Assets, false, Reason::S3NoSuchObject),
            (StepName::Certificate, false, Reason::CsrDenied),
        ] {
            let condition = Condition::troubled(Problem::new(reason, "what", "mend it"), works);
            status.steps.insert(step, StepStatus { condition, since: Time::UNIX_EPOCH });
        }
        let condition = NodeCondition::of(&status).unwrap();
        assert_eq!((condition.is_healthy, &*condition.reason), (false, "S3NoSuchObject"));
        assert!(condition.message.contains("mend it"));
    }
}
