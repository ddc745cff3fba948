//! What each step's report adds to the journal.

use nodekeeper_core::status::condition::{State, StepName};
use nodekeeper_core::status::journal::Line;
use nodekeeper_core::{Reason, text};

use crate::runtime::log::{self, span};
use crate::runtime::{Facts, News};

/// Logs what a step's report adds to what was known.
pub fn tell(step: StepName, facts: &Facts, news: News) {
    if news.line.is_none() && news.warnings.is_empty() && news.cleared.is_empty() {
        return;
    }
    let _context = span(Some(step), facts).entered();
    if let Some((line, condition)) = news.line {
        let (state, detail) = (condition.state, &condition.detail);
        let what = if state.is_alarm() {
            detail.to_string()
        } else {
            format!("{} [{}]", detail.message, detail.reason)
        };
        let message = match line {
            Line::Changed => format!("{step} {state}: {what}"),
            Line::Still { lasted, count } => {
                format!(
                    "{step} still {state} after {} and {count} checks: {what}",
                    text::span(lasted)
                )
            }
            Line::Recovered { lasted } => {
                format!("{step} {state} again after {}: {what}", text::span(lasted))
            }
        };
        macro_rules! say {
            ($level:ident) => {{
                let (reason, aws_request_id) =
                    (detail.reason.as_str(), detail.request_id.as_deref());
                tracing::$level!(state = state.as_str(), reason, aws_request_id, "{message}")
            }};
        }
        match (state, line) {
            (State::Failed, _) => say!(error),
            // The end of an alarm goes with it, so that `journalctl -p warning` shows both.
            (State::Degraded, _) | (_, Line::Recovered { .. }) => say!(warn),
            _ if condition.is_blocked() || detail.reason == Reason::NoControlPlane => say!(debug),
            _ => say!(info),
        }
    }
    news.warnings.iter().for_each(log::warn);
    news.cleared.iter().for_each(log::all_clear);
}
