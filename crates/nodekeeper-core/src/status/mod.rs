//! The state of the agent and of each step, as `/status` and `status --json` give it.

pub mod cluster;
pub mod condition;
mod flapping;
pub mod journal;
pub mod obstacle;
pub mod reporter;
pub mod since;
pub mod systemd;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use crate::identity::InstanceId;
use crate::name::NodeName;
use crate::status::condition::{Condition, State, StepName};
use crate::{Fingerprint, Problem, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub node_name: Option<NodeName>,
    pub instance_id: Option<InstanceId>,
    /// Kubelet has what it needs.
    pub ready: bool,
    /// Ready, with no fault, no step degraded or failed, and no join of a control-plane node under way.
    pub healthy: bool,
    /// A fault of the agent itself, not of a step. It is among the warnings too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Problem>,
    pub warnings: Vec<Problem>,
    pub steps: BTreeMap<StepName, StepStatus>,
    pub certificate: Option<CertificateStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepStatus {
    #[serde(flatten)]
    pub condition: Condition,
    #[serde(with = "rfc3339")]
    pub since: Time,
}

/// Kubelet's client certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertificateStatus {
    pub fingerprint: Fingerprint,
    #[serde(with = "rfc3339")]
    pub not_before: Time,
    #[serde(with = "rfc3339")]
    pub not_after: Time,
    #[serde(with = "rfc3339")]
    pub renew_at: Time,
}

impl Status {
    /// The steps, with the worst state first. Among equals, a cause precedes its consequences.
    pub fn worst_first(&self) -> Vec<(StepName, &StepStatus)> {
        let mut steps: Vec<_> = self.steps.iter().map(|(name, step)| (*name, step)).collect();
        steps.sort_by_key(|(_, step)| std::cmp::Reverse(step.condition.state));
        steps
    }

    /// Returns a line for each thing whose state is `least` or worse: first the agent's own
    /// fault, which counts as degraded, and then the steps.
    pub fn complaints(&self, least: State) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(fault) = &self.fault
            && State::Degraded >= least
        {
            lines.push(format!("agent degraded: {fault}"));
        }
        for (name, step) in self.worst_first() {
            let Condition { state, detail } = &step.condition;
            if *state >= least {
                lines.push(format!("{name} {state}: {detail}"));
            }
        }
        lines
    }

    /// One line, for `systemctl status`.
    pub fn summary(&self) -> String {
        let mut line = match &self.node_name {
            Some(name) if self.ready => format!("ready as {name}"),
            _ => "not ready".to_owned(),
        };
        if let Some(alarm) = self.complaints(State::Degraded).first() {
            line += &format!("; {alarm}");
        } else if let Some((name, step)) = self.worst_first().first()
            && step.condition.state == State::Waiting
        {
            line += &format!("; {name} waiting: {}", step.condition.describe());
        } else if !self.warnings.is_empty() {
            let reasons: Vec<_> =
                self.warnings.iter().map(|warning| warning.reason.as_str()).collect();
            line += &format!("; warnings: {}", reasons.join(", "));
        }
        line
    }
}

/// The age of the CSR that was `created` then, or 0 without one. It is 0 too if the clock has been
/// set back since.
pub fn csr_pending_seconds(created: Option<Time>, now: Time) -> i64 {
    match created {
        Some(created) => (now - created).whole_seconds().max(0),
        None => 0,
    }
}

/// A node that is not ready, and has these steps.
#[cfg(test)]
fn sample<const N: usize>(conditions: [(StepName, Condition); N]) -> Status {
    let since = Time::UNIX_EPOCH;
    Status {
        version: String::new(),
        node_name: None,
        instance_id: None,
        ready: false,
        healthy: false,
        fault: None,
        warnings: Vec::new(),
        steps: conditions.map(|(name, condition)| (name, StepStatus { condition, since })).into(),
        certificate: None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_csrs_age_is_never_negative() {
        let earlier = Time::UNIX_EPOCH;
        let later = earlier + Duration::from_secs(90);
        assert_eq!(csr_pending_seconds(Some(earlier), later), 90);
        assert_eq!(csr_pending_seconds(Some(later), earlier), 0);
        assert_eq!(csr_pending_seconds(None, later), 0);
    }
}
