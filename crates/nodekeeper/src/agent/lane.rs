//! One step's place on the board: when it runs next, and what it last said.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::condition::{Condition, State, StepName};
use nodekeeper_core::config::Config;
use nodekeeper_core::journal::{Folder, Line};
use nodekeeper_core::reason::Cure;
use nodekeeper_core::{Problem, Reason, Time};

use super::{POLL, Report};

/// How long `waiting` may last before it is an alarm.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Lane {
    pub config: Arc<Config>,
    pub report: Report,
    pub since: Time,
    pub due: Instant,
    /// Something happened that the step has not seen yet.
    pub woken: bool,
    pub reloaded: bool,
    pub renew: bool,
    pub busy: bool,
    pub heartbeat: Instant,
    waiting_since: Option<Instant>,
    folder: Folder,
}

/// What a report adds to the journal.
pub(super) struct News {
    pub line: Option<(Line, Condition)>,
    pub warnings: Vec<Problem>,
}

impl Lane {
    pub fn new(step: StepName, config: Arc<Config>) -> Self {
        let starting = Problem::new(Reason::Starting, format!("the {step} step is starting"), "");
        Self {
            config,
            report: Report::new(Condition::waiting(starting), false),
            since: Time::now_utc(),
            due: Instant::now(),
            woken: true,
            reloaded: false,
            renew: false,
            busy: false,
            heartbeat: Instant::now(),
            waiting_since: None,
            folder: Folder::default(),
        }
    }

    pub fn accept(&mut self, mut report: Report, now: Instant, wall: Time) -> News {
        let condition = &mut report.condition;
        // An echo stays `waiting`: its cause raises the alarm.
        let waits = condition.state == State::Waiting && !is_echo(condition);
        self.waiting_since = waits.then(|| self.waiting_since.unwrap_or(now));
        if self.waiting_since.is_some_and(|since| now - since >= PATIENCE) {
            condition.state = State::Degraded;
        }
        let before = &self.report.condition;
        if (before.state, before.detail.reason) != (condition.state, condition.detail.reason) {
            self.since = wall;
        }
        let line = self.folder.see(condition, now).map(|line| (line, condition.clone()));
        let is_new = |warning: &&Problem| {
            self.report.warnings.iter().all(|old| old.reason != warning.reason)
        };
        let warnings = report.warnings.iter().filter(is_new).cloned().collect();

        self.due = self.due.min(now + report.again.min(POLL));
        (self.report, self.busy, self.heartbeat) = (report, false, now);
        News { line, warnings }
    }

    /// The last report takes in everything that has happened.
    pub fn is_current(&self) -> bool {
        !self.busy && !self.woken
    }

    /// More time would change nothing.
    pub fn is_settled(&self) -> bool {
        let condition = &self.report.condition;
        let is_final = condition.detail.reason.cure() != Cure::Retry || is_echo(condition);
        self.is_current() && !self.report.working && is_final
    }
}

pub(super) fn is_echo(condition: &Condition) -> bool {
    condition.detail.reason == Reason::WaitingForStep
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_degrades_after_fifteen_minutes_but_an_echo_does_not() {
        let not_joined = Condition::waiting(Problem::new(Reason::NotJoined, "", ""));
        let echo = Condition::waiting_for(StepName::Identity);
        for (condition, in_the_end) in [(not_joined, State::Degraded), (echo, State::Waiting)] {
            let (mut lane, start) =
                (Lane::new(StepName::Certificate, Arc::default()), Instant::now());
            for (minutes, state) in [(0, State::Waiting), (14, State::Waiting), (15, in_the_end)] {
                let now = start + Duration::from_secs(minutes * 60);
                lane.accept(Report::new(condition.clone(), true), now, Time::now_utc());
                assert_eq!(lane.report.condition.state, state);
            }
        }
    }
}
