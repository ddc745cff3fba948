//! Says what has become of a CSR.

use std::time::Duration;

use nodekeeper_core::cert::renewal::IssuerKind;
use nodekeeper_core::{Problem, Reason, Time};

use super::state::Pending;
use crate::node::access::{BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY};

/// A working cluster approves and signs within a second or two.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How the attempt to get a certificate stands.
#[derive(Clone)]
pub enum Progress {
    /// The CSR is young enough for nothing to be wrong.
    Waiting(Problem),
    Stuck(Problem),
}

/// For a CSR that has no answer yet.
pub fn open(pending: &Pending, is_approved: bool, now: Time) -> Progress {
    let (name, is_young) =
        (&pending.name, (now - pending.created).unsigned_abs() < APPROVAL_TIMEOUT);
    let (reason, state) = match (is_approved, is_young) {
        (true, _) => (Reason::CsrUnsigned, "is approved, but not signed"),
        (false, true) => (Reason::CsrPending, "is waiting to be approved"),
        (false, false) => (Reason::CsrNotApproved, "has not been approved"),
    };
    let binding = match pending.requester {
        IssuerKind::Certificate => BINDING_REMEDY,
        _ => BOOTSTRAP_BINDING_REMEDY,
    };
    let more = match is_approved {
        true => "with the CA's key in --cluster-signing-key-file".into(),
        false => format!("and {binding}; or run `kubectl certificate approve {name}`"),
    };
    let remedy = format!("check that kube-controller-manager runs, {more}");
    let problem = Problem::new(reason, format!("CSR {name} {state}"), remedy);
    if is_young { Progress::Waiting(problem) } else { Progress::Stuck(problem) }
}

pub fn denied(pending: &Pending, why: &str) -> Problem {
    let message = format!("CSR {} was denied: {why}", pending.name);
    Problem::new(Reason::CsrDenied, message, "find out who denied it, then run `nodekeeper renew`")
}

pub fn failed(pending: &Pending, why: &str) -> Problem {
    let remedy = "see kube-controller-manager's log, then run `nodekeeper renew`";
    Problem::new(Reason::CsrFailed, format!("CSR {} failed: {why}", pending.name), remedy)
}
