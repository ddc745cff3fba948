//! The renewal machine: it takes events and returns actions, and does no I/O.
//!
//! One machine looks after one certificate. Its caller performs the actions in order. Only the last
//! of them has an answer, which is the next event; [`Action::WakeAfter`] ends the exchange.

mod acceptance;
mod condition;
mod consumer;
mod decide;
mod early;
mod install;
mod pace;
mod progress;
mod protocol;
mod repair;
mod request;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::acceptance::Acceptance;
pub use self::condition::{RenewalStatus, SET_CLOCK};
use self::consumer::{RestartAttempt, RestartDecision};
use self::decide::RetryTriggers;
use self::early::EarlyRenewals;
pub use self::progress::Progress;
pub use self::protocol::{Action, Answer, Event, NewKey, Now, RestartMethod, Snapshot};
use self::request::Attempt;
use super::assess::Assessment;
use super::info::CertInfo;
use super::issuer::IssuerKind;
use super::state::RenewalState;
use crate::Problem;
use crate::backoff::FlapDamper;

/// The sleep when nothing is planned. The caller still reports changes, and the clock, as it sees them.
const IDLE_SLEEP: Duration = Duration::from_secs(86400);

/// What the machine is doing or waiting for.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    /// Nothing is needed, or a cooldown is running.
    #[default]
    Idle,
    /// The store is being put right from what is on the disk.
    Repairing,
    /// The server is being asked about a certificate that is on the disk.
    Verifying { certificate: Box<CertInfo> },
    /// A key is being made or saved, or an issuer is being asked.
    Requesting { issuer: IssuerKind },
    /// The CSR is out, and is polled again at `until`.
    Pending { until: Instant, is_approved: bool },
    /// A new certificate is in hand, and the server is being asked about it.
    Issued { issuer: IssuerKind, certificate: Box<CertInfo> },
    /// The new certificate is good, and goes into the store unless that has changed meanwhile.
    Installing { issuer: IssuerKind, certificate: Box<CertInfo> },
    /// Something failed, and is tried again at `until`.
    Backoff { until: Instant, why: Problem },
}

impl Phase {
    /// When the wait ends, in the two phases that wait for time to pass.
    fn waits_until(&self) -> Option<Instant> {
        match self {
            Self::Pending { until, .. } | Self::Backoff { until, .. } => Some(*until),
            _ => None,
        }
    }
}

/// The renewal of one certificate.
#[derive(Default)]
pub struct Renewal {
    state: RenewalState,
    phase: Phase,
    last_snapshot: Option<AssessedSnapshot>,
    retry_triggers: Option<RetryTriggers>,
    attempt: Attempt,
    acceptance: Acceptance,
    restart: RestartAttempt,
    /// A renewal was asked for, and has neither begun nor been found impossible.
    is_requested: bool,
    /// An operator has asked for a renewal or a reload since the last snapshot, which ends every pause.
    should_skip_pauses: bool,
    early_renewals: EarlyRenewals,
    repairs: FlapDamper,
    renewals: u64,
}

struct AssessedSnapshot {
    snapshot: Snapshot,
    assessment: Assessment,
}

/// What every transition reads: the last snapshot, its assessment, and the time of the event.
struct TransitionContext<'a> {
    snapshot: &'a Snapshot,
    assessment: &'a Assessment,
    now: Now,
    /// A fresh number in `0..1`, which spreads retries.
    jitter: f64,
}

impl Renewal {
    pub fn new(state: RenewalState) -> Self {
        Self { state, ..Self::default() }
    }

    /// The state, which the caller saves after each exchange, and wherever an action says so.
    pub fn state(&self) -> &RenewalState {
        &self.state
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    /// The last snapshot, and its assessment.
    pub fn last_seen(&self) -> Option<(&Snapshot, &Assessment)> {
        let last = self.last_snapshot.as_ref()?;
        Some((&last.snapshot, &last.assessment))
    }

    /// How many certificates it has obtained, not counting temporary ones.
    pub fn renewals(&self) -> u64 {
        self.renewals
    }

    /// Whether the server has refused a certificate.
    pub fn has_refusals(&self) -> bool {
        !self.acceptance.is_empty()
    }

    /// Whether an earlier pair may be better than one that is in date.
    pub fn needs_spares(&self) -> bool {
        let is_temporary =
            self.state.temporary.is_some() && self.state.temporary == self.state.installed;
        is_temporary || self.has_refusals()
    }

    /// Takes one event, and returns the actions that follow from it. `jitter` is a fresh number in
    /// `0..1`.
    pub fn handle(&mut self, event: Event, now: Now, jitter: f64) -> Vec<Action> {
        match event {
            Event::RenewRequested => {
                self.is_requested = true;
                self.should_skip_pauses = true;
            }
            Event::Reloaded => self.should_skip_pauses = true,
            Event::RenewalPermitted => self.state.approved = None,
            Event::Presented { fingerprint, accepted } => {
                self.acceptance.note(&fingerprint, accepted, now.monotonic);
            }
            Event::Observed(snapshot) => {
                self.last_snapshot = Some(self.assess_snapshot(*snapshot, now));
                return self.transition(now, jitter, Self::observed);
            }
            Event::ObservationFailed(_) if self.last_snapshot.is_none() => {
                return vec![Action::WakeAfter(IDLE_SLEEP)];
            }
            Event::ObservationFailed(why) => {
                return self.transition(now, jitter, |machine, cx| machine.back_off(why, cx));
            }
            answer => {
                return self.transition(now, jitter, |machine, cx| machine.answered(answer, cx));
            }
        }
        Vec::new()
    }

    /// One whole exchange, from a look at the store. `perform` returns an action's answer, and
    /// `None` for an action that has none or to break the exchange off. Returns when to run again.
    pub fn run(
        &mut self,
        now: impl Fn() -> Now,
        mut jitter: impl FnMut() -> f64,
        mut perform: impl FnMut(Action, &Self) -> Option<Event>,
    ) -> Option<Duration> {
        let mut actions = VecDeque::from([Action::Observe]);
        while let Some(action) = actions.pop_front() {
            if let Action::WakeAfter(pause) = action {
                return Some(pause);
            }
            if let Some(event) = perform(action, self) {
                actions.extend(self.handle(event, now(), jitter()));
            }
        }
        None
    }

    /// Calls `transition` with the context of the last snapshot, or asks for a first snapshot.
    fn transition(
        &mut self,
        now: Now,
        jitter: f64,
        transition: impl FnOnce(&mut Self, &TransitionContext) -> Vec<Action>,
    ) -> Vec<Action> {
        // It is taken out and put back, so that `transition` can read it while it changes `self`.
        let Some(last) = self.last_snapshot.take() else { return vec![Action::Observe] };
        let cx = TransitionContext {
            snapshot: &last.snapshot,
            assessment: &last.assessment,
            now,
            jitter,
        };
        let actions = transition(self, &cx);
        self.last_snapshot = Some(last);
        actions
    }

    /// Hands an answer to the transition that was waiting for it. The phase is `Idle` unless that
    /// transition sets another.
    fn answered(&mut self, answer: Event, cx: &TransitionContext) -> Vec<Action> {
        match (std::mem::take(&mut self.phase), answer) {
            (Phase::Repairing, Event::Stored(outcome)) => self.repaired(outcome, cx),
            (Phase::Verifying { certificate }, Event::Verified(outcome)) => {
                self.verified_stored(&certificate, outcome, cx)
            }
            (Phase::Requesting { issuer }, Event::KeyCreated(key)) => {
                self.key_created(issuer, key, cx)
            }
            (Phase::Requesting { issuer }, Event::KeySaved(outcome)) => {
                self.key_saved(issuer, outcome, cx)
            }
            (Phase::Requesting { issuer }, Event::Answered(answer)) => {
                self.issuer_answered(issuer, answer, cx)
            }
            (Phase::Issued { issuer, certificate }, Event::Verified(outcome)) => {
                self.verified_new(issuer, certificate, outcome, cx)
            }
            (Phase::Installing { issuer, certificate }, Event::Stored(outcome)) => {
                self.installed(issuer, &certificate, outcome, cx)
            }
            (phase, Event::ConsumerReloaded(outcome)) => {
                self.phase = phase;
                self.consumer_reloaded(outcome, cx)
            }
            // An answer to nothing that was asked.
            _ => vec![Action::Observe],
        }
    }

    /// Waits out a failure. The next try starts from the first issuer, whose refusal may pass
    /// sooner than this will.
    fn back_off(&mut self, why: Problem, cx: &TransitionContext) -> Vec<Action> {
        let now = cx.now.monotonic;
        self.attempt.schedule.failed_with(&why, now, cx.jitter);
        self.attempt.refused_issuers.clear();
        let mut pause = self.attempt.schedule.wait(now);
        let elapsed = now - *self.attempt.failing_since.get_or_insert(now);
        if let Some(limit) =
            pace::outage_pause_limit(cx.assessment.health, &why, elapsed, cx.jitter)
        {
            pause = pause.min(limit);
        }
        self.phase = Phase::Backoff { until: now + pause, why };
        self.end_exchange(cx)
    }

    /// Restarts the reader if that is due, and otherwise sleeps until there is something to do.
    fn end_exchange(&mut self, cx: &TransitionContext) -> Vec<Action> {
        let sleep = self.time_to_next_step(cx);
        match self.decide_restart(cx) {
            RestartDecision::Now(why) => vec![Action::ReloadConsumer(Some(why))],
            RestartDecision::After(wait) => vec![Action::WakeAfter(sleep.min(wait))],
            RestartDecision::NothingToDo => vec![Action::WakeAfter(sleep)],
        }
    }

    /// How long it is until the next poll, retry or request, or until the certificate expires if
    /// that comes first.
    fn time_to_next_step(&self, cx: &TransitionContext) -> Duration {
        let wait = if let Some(until) = self.phase.waits_until() {
            until.saturating_duration_since(cx.now.monotonic)
        } else if let Some(time) = self.next_request_time(cx) {
            cx.now.until(time)
        } else {
            IDLE_SLEEP
        };
        match cx.assessment.certificate() {
            Some(current) if !current.dates.is_expired(cx.now.wall) => {
                wait.min(cx.now.until(current.dates.not_after))
            }
            _ => wait,
        }
    }
}

#[cfg(test)]
mod tests;
