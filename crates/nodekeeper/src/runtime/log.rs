//! The fields that every log line carries.

use nodekeeper_core::Problem;
use nodekeeper_core::status::condition::StepName;
use tracing::Span;

use super::Facts;

/// Gives every line logged inside it the fields that say whose line it is.
pub fn span(step: Option<StepName>, facts: &Facts) -> Span {
    tracing::error_span!(
        "step",
        step = step.map(StepName::as_str),
        instance_id = facts.identity.as_ref().map(|identity| identity.instance_id.as_str()),
        node_name = facts.name.as_ref().map(|pin| pin.name.as_str()),
    )
}

pub fn warn(problem: &Problem) {
    let (reason, aws_request_id) = (problem.reason.as_str(), problem.request_id.as_deref());
    tracing::warn!(reason, aws_request_id, "{problem}");
}

/// At the warning's own level, so that `journalctl -p warning` shows both.
pub fn all_clear(problem: &Problem) {
    let reason = problem.reason.as_str();
    tracing::warn!(state = "ok", reason, "no longer the case: {}", problem.message);
}
