//! What the approver does next with one CSR, given what it has looked up so far.
//!
//! [`next_step`] runs the checks from the start each time, the cheapest first. A check that lacks a
//! fact stops with a [`Lookup`]; the queue makes that call, adds the answer to the [`Evidence`], and
//! asks again. To add a check, write a function that returns `ControlFlow<NextStep>` and call it
//! from `client.rs` or `serving.rs`.

mod client;
mod ec2;
mod evidence;
mod kubelet;
mod node;
#[cfg(test)]
mod node_tests;
mod replacement;
mod request;
mod serving;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{self, Break, Continue};

pub use self::evidence::{Answer, Evidence, Lookup, StsAnswer};
pub use self::replacement::NodeDeletion;
pub(crate) use self::replacement::has_inherited_address;
use super::csr::{CLIENT_SIGNER, Csr, SERVING_SIGNER};
use super::ticket;
use crate::config::approver::ApproverConfig;
use crate::identity::InstanceId;
use crate::name::NodeName;
use crate::{Problem, Reason, Time};

const NODES_GROUP: &str = "system:nodes";
/// The holds of a request that has been proven and allowed, and waits only for its name.
pub const NODE_HOLDS: [Reason; 3] =
    [Reason::NodeReady, Reason::ProviderIdMismatch, Reason::NodeTerminating];

/// When a check is made.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub now: Time,
    /// When the API server's latest outage ended. The approver's own start counts as one, since it
    /// cannot know what came before.
    pub api_server_back: Option<Time>,
}

impl Timing {
    /// With no outage known.
    pub fn at(now: Time) -> Self {
        Self { now, api_server_back: None }
    }
}

/// The two kinds of CSR that the approver decides on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CsrKind {
    Client,
    Serving,
}

impl CsrKind {
    /// The kind of `csr`, or `None` if it is decided already or is not for this approver to decide.
    pub fn of(csr: &Csr, config: &ApproverConfig) -> Option<Self> {
        if csr.is_decided {
            return None;
        }
        let has_ticket = csr.is_from_group(ticket::GROUP);
        let is_node = csr.is_from_group(NODES_GROUP) && csr.requester.starts_with("system:node:");
        match csr.signer.as_str() {
            CLIENT_SIGNER if has_ticket => Some(Self::Client),
            SERVING_SIGNER if config.serving && (is_node || has_ticket) => Some(Self::Serving),
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Serving => "serving",
        }
    }
}

/// What the approver does to a CSR. When several wait to be written, they go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Approve,
    /// Leave it pending, with a condition that says why, and check it again later.
    Hold,
    Deny,
    Delete,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approved",
            Self::Hold => "held",
            Self::Deny => "denied",
            Self::Delete => "deleted",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum NextStep {
    /// The CSR is not for this approver to decide.
    Ignore,
    /// The checks cannot go on without this fact.
    LookUp(Lookup),
    /// Delete the Node that has the name, and check again.
    DeleteNode(NodeDeletion),
    /// Write this decision, with this explanation.
    Decide(Decision, Problem),
}

/// What a CSR that has passed every check is approved for.
struct Verified {
    instance: InstanceId,
    name: NodeName,
}

/// Checks `csr` as far as `evidence` allows.
pub fn next_step(
    csr: &Csr,
    evidence: &Evidence,
    config: &ApproverConfig,
    timing: Timing,
) -> NextStep {
    match CsrKind::of(csr, config) {
        None => NextStep::Ignore,
        Some(CsrKind::Client) => conclude(client::check(csr, evidence, config, timing)),
        Some(CsrKind::Serving) => conclude(serving::check(csr, evidence, config, timing.now)),
    }
}

/// As [`next_step`], for a well-formed client CSR that `instance` has proven, in the name that its
/// rule gives it.
pub fn next_step_for_instance(
    instance: &InstanceId,
    evidence: &Evidence,
    config: &ApproverConfig,
    timing: Timing,
) -> NextStep {
    let every_rule: Vec<_> = config.nodes.iter().collect();
    conclude(client::check_instance(instance, None, &every_rule, evidence, config, timing))
}

fn conclude(checked: ControlFlow<NextStep, Verified>) -> NextStep {
    match checked {
        Break(step) => step,
        Continue(Verified { instance, name }) => {
            let message = format!("{instance} may be the node {name}");
            NextStep::Decide(Decision::Approve, Problem::new(Reason::InstanceVerified, message, ""))
        }
    }
}

/// Ends the checks with a denial.
fn deny<T>(reason: Reason, message: impl AsRef<str>, remedy: &str) -> ControlFlow<NextStep, T> {
    Break(NextStep::Decide(Decision::Deny, Problem::new(reason, message, remedy)))
}

/// Ends the checks by deleting a CSR that nobody waits for, or that its node will file again.
fn abandon<T>(message: &str) -> ControlFlow<NextStep, T> {
    Break(NextStep::Decide(Decision::Delete, Problem::new(Reason::RequestAbandoned, message, "")))
}

/// Ends the checks with a hold.
fn hold<T>(reason: Reason, message: impl AsRef<str>, remedy: &str) -> ControlFlow<NextStep, T> {
    Break(NextStep::Decide(Decision::Hold, Problem::new(reason, message, remedy)))
}
