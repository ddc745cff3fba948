//! What a step says about itself.

use serde::{Deserialize, Serialize};

use crate::{Problem, Reason};

/// The steps, in the order in which a cause precedes its consequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepName {
    Identity,
    Hostname,
    CloudConfig,
    Assets,
    Kubelet,
    ControlPlane,
    Certificate,
    Node,
}

impl StepName {
    pub const ALL: [Self; 8] = [
        Self::Identity,
        Self::Hostname,
        Self::CloudConfig,
        Self::Assets,
        Self::Kubelet,
        Self::ControlPlane,
        Self::Certificate,
        Self::Node,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Hostname => "hostname",
            Self::CloudConfig => "cloud-config",
            Self::Assets => "assets",
            Self::Kubelet => "kubelet",
            Self::ControlPlane => "control-plane",
            Self::Certificate => "certificate",
            Self::Node => "node",
        }
    }
}

impl std::fmt::Display for StepName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a step is doing, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Ok,
    /// Nothing is wrong, but something has yet to happen.
    Waiting,
    /// Works now, and will not stay so.
    Degraded,
    Failed,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Ok, Self::Waiting, Self::Degraded, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Waiting => "waiting",
            Self::Degraded => "degraded",
            Self::Failed => "failed",
        }
    }

    /// Whether the state makes the agent unhealthy.
    pub fn is_alarm(self) -> bool {
        self >= Self::Degraded
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}

/// A step's state, with the reason, message and remedy that go with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub state: State,
    #[serde(flatten)]
    pub detail: Problem,
}

impl Condition {
    pub fn ok(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { state: State::Ok, detail: Problem::new(reason, message, "") }
    }

    pub fn waiting(detail: Problem) -> Self {
        Self { state: State::Waiting, detail }
    }

    pub fn waiting_for(step: StepName) -> Self {
        let message = format!("waiting for the {step} step");
        Self::waiting(Problem::new(Reason::WaitingForStep, message, format!("see the {step} step")))
    }

    /// Whether the step only waits for another, whose trouble is the cause.
    pub fn is_blocked(&self) -> bool {
        self.detail.reason == Reason::WaitingForStep
    }

    /// Whether the wait may last for any time with nothing wrong: the step is blocked, and another
    /// raises the alarm, or the instance is in a warm pool.
    pub fn may_wait_for_ever(&self) -> bool {
        self.is_blocked() || self.detail.reason == Reason::WaitingForService
    }

    /// The message and the reason. Only an alarm has its remedy, since a wait needs none.
    pub fn describe(&self) -> String {
        if self.state.is_alarm() {
            return self.detail.to_string();
        }
        format!("{} [{}]", self.detail.message, self.detail.reason)
    }

    pub fn degraded(detail: Problem) -> Self {
        Self { state: State::Degraded, detail }
    }

    pub fn failed(detail: Problem) -> Self {
        Self { state: State::Failed, detail }
    }

    /// The condition of a step that has a problem: degraded if the node `works` regardless, because
    /// what kubelet needs is in place, and otherwise failed.
    pub fn troubled(detail: Problem, works: bool) -> Self {
        if works { Self::degraded(detail) } else { Self::failed(detail) }
    }
}
