//! What the cluster is told: the Node condition, and Events.

use super::Status;
use crate::{Problem, Time};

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
            return Some(Self {
                is_healthy: true,
                reason: "Healthy".into(),
                message: "nodekeeper finds no fault".into(),
            });
        }
        let cause = first_cause(status)?;
        Some(Self {
            is_healthy: false,
            reason: camel_case(cause.reason.as_str()),
            message: cause.to_string(),
        })
    }
}

/// The problem of the earliest of the worst steps or, if no step has one, the agent's own fault.
pub fn first_cause(status: &Status) -> Option<&Problem> {
    match status.worst_first().first() {
        Some((_, step)) if step.condition.state.is_alarm() => Some(&step.condition.detail),
        _ => status.fault.as_ref(),
    }
}

/// A reason in Kubernetes' style: `kubelet-not-running` becomes `KubeletNotRunning`.
pub fn camel_case(reason: &str) -> String {
    let mut joined = String::new();
    for word in reason.split('-') {
        if let Some((initial, rest)) = word.split_at_checked(1) {
            joined.push_str(&initial.to_ascii_uppercase());
            joined.push_str(rest);
        }
    }
    joined
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The node has got the certificate that it joins with.
    Issued,
    Renewed,
    /// The certificate came from a recovery credential, or is an earlier pair from the store.
    Recovered,
    Restarted,
}

impl EventKind {
    /// The Event's `type` and `reason`, which are interface.
    pub fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Issued => ("Normal", "CertificateIssued"),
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
    use crate::Reason;
    use crate::status::condition::{Condition, StepName};
    use crate::status::{StepStatus, sample};

    #[test]
    fn the_condition_gives_the_earliest_of_the_worst_faults_with_its_remedy() {
        let mut status = sample([]);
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
