//! The renewal machine: it takes events and returns actions, and does no I/O.
//!
//! One machine looks after one certificate. Its caller performs the actions in order. Only the last
//! of them has an answer, which is the next event; [`Action::WakeAfter`] ends the exchange.

mod acceptance;
mod condition;
mod consumer;
mod decide;
mod early;
mod protocol;
mod request;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::acceptance::Acceptance;
pub use self::condition::{RenewalStatus, SET_CLOCK};
use self::consumer::Restart;
use self::decide::Inputs;
use self::early::EarlyRenewals;
pub use self::protocol::{Action, Answer, Event, NewKey, Now, RestartMethod, Snapshot};
use self::request::Attempt;
use super::assess::Assessment;
use super::info::CertInfo;
use super::issuer::IssuerKind;
use super::state::RenewalState;
use crate::Problem;
use crate::backoff::FlapDamper;

/// For when nothing is planned. The caller still reports changes, and the clock, as it sees them.
const A_DAY: Duration = Duration::from_secs(86400);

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
    /// It is good, and goes into the store unless that has changed meanwhile.
    Installing { issuer: IssuerKind, certificate: Box<CertInfo> },
    /// Something failed, and is tried again at `until`.
    Backoff { until: Instant, why: Problem },
}

#[derive(Default)]
pub struct Renewal {
    state: RenewalState,
    phase: Phase,
    /// The last snapshot, and the verdict on it.
    seen: Option<Seen>,
    inputs: Option<Inputs>,
    attempt: Attempt,
    acceptance: Acceptance,
    restart: Restart,
    /// A renewal was asked for, and has neither begun nor been found impossible.
    is_requested: bool,
    /// Someone has acted since the last look, so no pause is worth keeping.
    is_prompted: bool,
    early_renewals: EarlyRenewals,
    repairs: FlapDamper,
    renewals: u64,
}

#[derive(Clone)]
struct Seen {
    snapshot: Snapshot,
    verdict: Assessment,
}

/// One event's worth of what every transition needs.
struct Moment<'a> {
    snapshot: &'a Snapshot,
    verdict: &'a Assessment,
    now: Now,
    jitter: f64,
}

impl Renewal {
    pub fn new(state: RenewalState) -> Self {
        Self { state, ..Self::default() }
    }

    /// To be saved after each exchange, and wherever an action says so.
    pub fn state(&self) -> &RenewalState {
        &self.state
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    /// The last snapshot, and the verdict on it.
    pub fn last_seen(&self) -> Option<(&Snapshot, &Assessment)> {
        self.seen.as_ref().map(|seen| (&seen.snapshot, &seen.verdict))
    }

    /// How many certificates it has obtained, not counting temporary ones.
    pub fn renewals(&self) -> u64 {
        self.renewals
    }

    /// Whether the server has refused a certificate, so that earlier pairs may be needed.
    pub fn has_refusals(&self) -> bool {
        !self.acceptance.is_empty()
    }

    /// `jitter` is a fresh number in `0..1`.
    pub fn handle(&mut self, event: Event, now: Now, jitter: f64) -> Vec<Action> {
        match event {
            Event::RenewRequested => (self.is_requested, self.is_prompted) = (true, true),
            Event::Reloaded => self.is_prompted = true,
            Event::RenewalPermitted => self.state.approved = None,
            Event::Presented { fingerprint, accepted } => {
                self.acceptance.note(&fingerprint, accepted, now.monotonic);
            }
            Event::Observed(snapshot) => {
                self.seen = Some(self.judge(*snapshot, now));
                return self.at(now, jitter, Self::observed);
            }
            answer => return self.at(now, jitter, |this, at| this.answered(answer, at)),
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

    fn at(
        &mut self,
        now: Now,
        jitter: f64,
        transition: impl FnOnce(&mut Self, &Moment) -> Vec<Action>,
    ) -> Vec<Action> {
        let Some(seen) = self.seen.take() else { return vec![Action::Observe] };
        let Seen { snapshot, verdict } = &seen;
        let actions = transition(self, &Moment { snapshot, verdict, now, jitter });
        self.seen = Some(seen);
        actions
    }

    fn answered(&mut self, answer: Event, at: &Moment) -> Vec<Action> {
        match (std::mem::take(&mut self.phase), answer) {
            (Phase::Repairing, Event::Stored(outcome)) => self.repaired(outcome, at),
            (Phase::Verifying { certificate }, Event::Verified(outcome)) => {
                self.verified_stored(&certificate, outcome, at)
            }
            (Phase::Requesting { issuer }, Event::KeyCreated(key)) => {
                self.key_created(issuer, key, at)
            }
            (Phase::Requesting { issuer }, Event::KeySaved(outcome)) => {
                self.key_saved(issuer, outcome, at)
            }
            (Phase::Requesting { issuer }, Event::Answered(answer)) => {
                self.issuer_answered(issuer, answer, at)
            }
            (Phase::Issued { issuer, certificate }, Event::Verified(outcome)) => {
                self.verified_new(issuer, certificate, outcome, at)
            }
            (Phase::Installing { issuer, certificate }, Event::Stored(outcome)) => {
                self.installed(issuer, &certificate, outcome, at)
            }
            (phase, Event::ConsumerReloaded(outcome)) => {
                self.phase = phase;
                self.consumer_reloaded(outcome, at)
            }
            // An answer to nothing that was asked.
            _ => vec![Action::Observe],
        }
    }

    /// Waits out a failure. The next try starts from the first issuer, whose refusal may pass
    /// sooner than this will.
    fn back_off(&mut self, why: Problem, at: &Moment) -> Vec<Action> {
        let (now, schedule) = (at.now.monotonic, &mut self.attempt.schedule);
        schedule.failed_with(&why, now, at.jitter);
        self.phase = Phase::Backoff { until: now + schedule.wait(now), why };
        self.attempt.spent.clear();
        self.rest(at)
    }

    /// Ends the exchange, after a restart of the consumer if one is owed now.
    fn rest(&mut self, at: &Moment) -> Vec<Action> {
        let own = match &self.phase {
            Phase::Pending { until, .. } | Phase::Backoff { until, .. } => {
                until.saturating_duration_since(at.now.monotonic)
            }
            _ => self.next_request(at).map_or(A_DAY, |time| at.now.until(time)),
        };
        let expiry = at.verdict.certificate().map(|current| current.dates.not_after);
        let expiry = expiry.filter(|end| *end > at.now.wall).map(|end| at.now.until(end));
        match self.restart_if_due(at) {
            Ok(action) => vec![action],
            Err(restart) => {
                vec![Action::WakeAfter([expiry, restart].into_iter().flatten().fold(own, Ord::min))]
            }
        }
    }
}

#[cfg(test)]
mod tests;
