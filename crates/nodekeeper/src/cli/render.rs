//! The status as people read it: one screen, worst first.

use std::io::IsTerminal;

use nodekeeper_core::condition::State;
use nodekeeper_core::status::Status;
use nodekeeper_core::{Problem, Time, text};

/// Colours words, if they go to a terminal whose user has not said no.
#[derive(Clone, Copy)]
pub struct Palette(bool);

impl Palette {
    pub fn for_stdout() -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self(std::io::stdout().is_terminal() && !refused && !dumb)
    }

    pub fn paint(self, state: State, word: impl std::fmt::Display) -> String {
        let colour = match state {
            State::Ok => 32,
            State::Waiting => 36,
            State::Degraded => 33,
            State::Failed => 31,
        };
        if self.0 { format!("\x1b[{colour}m{word}\x1b[0m") } else { word.to_string() }
    }
}

pub fn status(status: &Status, now: Time, palette: Palette) -> String {
    let steps = status.worst_first();
    let worst = steps.first().map_or(State::Ok, |(_, step)| step.condition.state);
    let verdict = match (status.healthy, status.ready) {
        (true, _) => palette.paint(State::Ok, "healthy"),
        (false, true) => palette.paint(worst, "ready, but not healthy"),
        (false, false) => palette.paint(worst.max(State::Waiting), "not ready"),
    };
    let name = status.node_name.as_ref().map_or("this node", |name| name.as_str());
    let instance = status.instance_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
    let mut out = format!("{name}{instance} is {verdict}\n\n");

    for (name, step) in steps {
        let (state, detail) = (step.condition.state, &step.condition.detail);
        let age = text::span((now - step.since).unsigned_abs());
        out += &format!("{} {name:12} {age:>7}  ", palette.paint(state, format!("{state:8}")));
        out += &if state == State::Ok { format!("{}\n", detail.message) } else { explain(detail) };
    }
    for warning in &status.warnings {
        out += &format!("{}  {}", palette.paint(State::Degraded, "warning"), explain(warning));
    }
    if let Some(certificate) = &status.certificate {
        let verb = if certificate.not_after > now { "expires" } else { "expired" };
        let (end, due) =
            (text::relative(certificate.not_after, now), text::relative(certificate.renew_at, now));
        out += &format!("\nclient certificate: {verb} {end}, renewal due {due}\n");
    }
    out
}

/// The message and reason, and the remedy on a line of its own.
pub fn explain(problem: &Problem) -> String {
    let line = format!("{} [{}]\n", problem.message, problem.reason);
    match problem.remedy.is_empty() || problem.reason == nodekeeper_core::Reason::WaitingForStep {
        true => line,
        false => format!("{line}         remedy: {}\n", problem.remedy),
    }
}
