//! The fields that every log line carries.

use nodekeeper_core::status::condition::StepName;
pub use nodekeeper_service::journal::{all_clear, warn};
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
