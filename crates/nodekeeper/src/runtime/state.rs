//! One step's part of the shared state: when it runs next, and what it last said.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::reason::RetryClass;
use nodekeeper_core::status::condition::{Condition, State, StepName};
use nodekeeper_core::status::journal::{Line, LogDeduplicator, WarningLog};
use nodekeeper_core::{Problem, Reason, Time};

use super::{POLL, Report};

/// How long `waiting` may last before it is an alarm.
const WAITING_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct StepState {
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
    deduplicator: LogDeduplicator,
    warned: WarningLog,
}

/// What a report adds to the journal.
pub struct News {
    pub line: Option<(Line, Condition)>,
    pub warnings: Vec<Problem>,
    pub cleared: Vec<Problem>,
}

impl StepState {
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
            deduplicator: LogDeduplicator::default(),
            warned: WarningLog::default(),
        }
    }

    pub fn accept(&mut self, mut report: Report, now: Instant, wall: Time) -> News {
        let condition = &mut report.condition;
        // A blocked step stays `waiting`: its cause raises the alarm.
        let waits = condition.state == State::Waiting && !condition.is_blocked();
        self.waiting_since = waits.then(|| self.waiting_since.unwrap_or(now));
        if self.waiting_since.is_some_and(|since| now - since >= WAITING_TIMEOUT) {
            condition.state = State::Degraded;
        }
        let before = &self.report.condition;
        if (before.state, before.detail.reason) != (condition.state, condition.detail.reason) {
            self.since = wall;
        }
        let line = self.deduplicator.see(condition, now).map(|line| (line, condition.clone()));
        let (warnings, cleared) = self.warned.see(&report.warnings, now);

        self.due = self.due.min(now + report.again.min(POLL));
        (self.report, self.heartbeat) = (report, now);
        News { line, warnings, cleared }
    }

    /// The last report takes in everything that has happened.
    pub fn is_current(&self) -> bool {
        !self.busy && !self.woken
    }

    /// More time would change nothing.
    pub fn is_settled(&self) -> bool {
        let condition = &self.report.condition;
        let is_final =
            condition.detail.reason.retry_class() != RetryClass::Retry || condition.is_blocked();
        self.is_current() && !self.report.working && is_final
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_that_alternate_are_logged_once_each_and_again_after_a_quiet_spell() {
        let (mut state, start) =
            (StepState::new(StepName::Certificate, Arc::default()), Instant::now());
        let logged = (0..=90).filter(|minute| {
            let reason = [Reason::ConnectFailed, Reason::RequestTimedOut][minute % 2];
            let mut report = Report::new(Condition::ok(Reason::CertificateValid, ""), true);
            report
                .warnings
                .extend((!(60..90).contains(minute)).then(|| Problem::new(reason, "", "")));
            let now = start + Duration::from_secs(*minute as u64 * 60);
            !state.accept(report, now, Time::now_utc()).warnings.is_empty()
        });
        assert_eq!(logged.collect::<Vec<_>>(), [0, 1, 90]);
    }

    #[test]
    fn waiting_degrades_after_fifteen_minutes_but_being_blocked_does_not() {
        let not_joined = Condition::waiting(Problem::new(Reason::NotJoined, "", ""));
        let blocked = Condition::waiting_for(StepName::Identity);
        for (condition, in_the_end) in [(not_joined, State::Degraded), (blocked, State::Waiting)] {
            let (mut state, start) =
                (StepState::new(StepName::Certificate, Arc::default()), Instant::now());
            for (minutes, expected) in [(0, State::Waiting), (14, State::Waiting), (15, in_the_end)]
            {
                let now = start + Duration::from_secs(minutes * 60);
                state.accept(Report::new(condition.clone(), true), now, Time::now_utc());
                assert_eq!(state.report.condition.state, expected);
            }
        }
    }
}
