//! One step's part of the shared state: when it runs next, and what it last said.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::reason::RetryClass;
use nodekeeper_core::status::condition::{Condition, State, StepName};
use nodekeeper_core::status::journal::{Line, LogDeduplicator, WarningChanges, WarningLog};
use nodekeeper_core::status::since::Since;
use nodekeeper_core::{Problem, Reason, Time};

use super::{POLL, Report, Request};

/// How long `waiting` may last before it is an alarm.
const WAITING_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct StepState {
    pub config: Arc<Config>,
    pub report: Report,
    /// When the report's state or reason last changed.
    pub since: Since,
    pub due: Instant,
    /// Something happened that the step has not seen yet.
    pub woken: bool,
    pub reloaded: bool,
    pub renew: bool,
    pub requests: Vec<Request>,
    pub is_running: bool,
    /// When the step last began or ended a run, or began a request to a server.
    pub heartbeat: Instant,
    waiting_since: Option<Instant>,
    logged_conditions: LogDeduplicator,
    logged_warnings: WarningLog,
}

/// What a report adds to the journal.
pub struct News {
    pub line: Option<(Line, Condition)>,
    pub warnings: Vec<Problem>,
    pub cleared: Vec<Problem>,
}

impl StepState {
    pub fn new(step: StepName, config: Arc<Config>, now: Instant, wall: Time) -> Self {
        let starting = Problem::new(Reason::Starting, format!("the {step} step is starting"), "");
        Self {
            config,
            report: Report::new(Condition::waiting(starting), false),
            since: Since::new(now, wall),
            due: now,
            woken: true,
            reloaded: false,
            renew: false,
            requests: Vec::new(),
            is_running: false,
            heartbeat: now,
            waiting_since: None,
            logged_conditions: LogDeduplicator::default(),
            logged_warnings: WarningLog::default(),
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.woken || self.due <= now
    }

    pub fn begin_run(&mut self, now: Instant) {
        self.woken = false;
        self.is_running = true;
        self.heartbeat = now;
        self.due = now + POLL;
    }

    /// Has the step run at once, with a configuration that has just been read.
    pub fn reload(&mut self, config: Arc<Config>) {
        self.config = config;
        self.reloaded = true;
        self.woken = true;
    }

    /// Takes `report` for the step's latest, and returns what the journal has yet to be told of it.
    pub fn accept(&mut self, mut report: Report, now: Instant, wall: Time) -> News {
        self.degrade_long_wait(&mut report.condition, now);
        let before = &self.report.condition;
        let condition = &report.condition;
        if before.state != condition.state || before.detail.reason != condition.detail.reason {
            self.since = Since::new(now, wall);
        }
        let line = self.logged_conditions.see(condition, now);
        let WarningChanges { new: warnings, cleared } =
            self.logged_warnings.see(&report.warnings, now);
        let news = News { line: line.map(|line| (line, condition.clone())), warnings, cleared };

        self.due = self.due.min(now + report.again.min(POLL));
        self.heartbeat = now;
        self.report = report;
        news
    }

    fn degrade_long_wait(&mut self, condition: &mut Condition, now: Instant) {
        if condition.state != State::Waiting || condition.may_wait_for_ever() {
            self.waiting_since = None;
            return;
        }
        let since = *self.waiting_since.get_or_insert(now);
        if now - since >= WAITING_TIMEOUT {
            condition.state = State::Degraded;
        }
    }

    /// Whether the last report takes in everything that has happened.
    pub fn is_current(&self) -> bool {
        !self.is_running && !self.woken
    }

    /// Whether more time would change nothing.
    pub fn is_settled(&self) -> bool {
        let condition = &self.report.condition;
        let is_final = condition.detail.reason.retry_class() != RetryClass::Retry
            || condition.may_wait_for_ever();
        self.is_current() && !self.report.working && is_final
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_at(start: Instant) -> StepState {
        StepState::new(StepName::Certificate, Arc::default(), start, Time::UNIX_EPOCH)
    }

    #[test]
    fn warnings_that_alternate_are_logged_once_each_and_again_after_a_quiet_spell() {
        let start = Instant::now();
        let mut state = state_at(start);
        let mut logged_in_minutes = Vec::new();
        for minute in 0..=90 {
            let mut report = Report::new(Condition::ok(Reason::CertificateValid, ""), true);
            if !(60..90).contains(&minute) {
                let reason = [Reason::ConnectFailed, Reason::RequestTimedOut][minute % 2];
                report.warnings.push(Problem::new(reason, "", ""));
            }
            let now = start + Duration::from_secs(minute as u64 * 60);
            if !state.accept(report, now, Time::UNIX_EPOCH).warnings.is_empty() {
                logged_in_minutes.push(minute);
            }
        }
        assert_eq!(logged_in_minutes, [0, 1, 90]);
    }

    #[test]
    fn waiting_degrades_after_fifteen_minutes_but_being_blocked_or_in_a_warm_pool_does_not() {
        let not_joined = Condition::waiting(Problem::new(Reason::NotJoined, "", ""));
        let blocked = Condition::waiting_for(StepName::Identity);
        let warm = Condition::waiting(Problem::new(Reason::WaitingForService, "", ""));
        for (condition, in_the_end) in
            [(not_joined, State::Degraded), (blocked, State::Waiting), (warm, State::Waiting)]
        {
            let start = Instant::now();
            let mut state = state_at(start);
            for (minutes, expected) in [(0, State::Waiting), (14, State::Waiting), (15, in_the_end)]
            {
                let now = start + Duration::from_secs(minutes * 60);
                state.accept(Report::new(condition.clone(), true), now, Time::UNIX_EPOCH);
                assert_eq!(state.report.condition.state, expected);
            }
        }
    }
}
