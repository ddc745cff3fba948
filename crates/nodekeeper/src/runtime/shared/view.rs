//! What the commands, the routes and the watchdog read from the shared state, or wait for on it.

use std::time::{Duration, Instant};

use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::status::systemd::is_wedged;
use nodekeeper_core::status::{Status, StepStatus};
use nodekeeper_core::{Problem, Reason, Result, Time};
use tokio::sync::watch;

use super::{Inner, Notice, SharedState};
use crate::lock;
use crate::runtime::state::StepState;
use crate::runtime::{Facts, Gauges, Report};

/// How far `nodekeeper renew` has come.
enum RenewalProgress {
    UnderWay,
    Renewed,
    Stopped(Problem),
}

impl SharedState {
    /// Renews kubelet's certificate now, or says what stands in the way.
    pub async fn renew(&self) -> Result<()> {
        if !self.has_step(StepName::Certificate) {
            let message = "no step here renews a certificate";
            return Err(Problem::new(Reason::CertificateNotManaged, message, ""));
        }
        let renewals_before = self.renewals();
        let mut changes = self.changes();
        self.signal(StepName::Certificate, |state| {
            state.renew = true;
            state.woken = true;
        });
        loop {
            let progress = lock(&self.inner).renewal_progress(renewals_before);
            match progress {
                RenewalProgress::UnderWay => {}
                RenewalProgress::Renewed => return Ok(()),
                RenewalProgress::Stopped(problem) => return Err(problem),
            }
            let _ = changes.changed().await;
        }
    }

    /// Returns once only errors that need an operator remain.
    pub async fn settled(&self) {
        let mut changes = self.changes();
        while !lock(&self.inner).steps.values().all(StepState::is_settled) {
            let _ = changes.changed().await;
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// A step that has neither finished a run nor begun a request for too long.
    pub fn wedged(&self, now: Instant) -> Option<StepName> {
        let inner = lock(&self.inner);
        let wedged = inner.steps.iter().find(|(_, state)| is_wedged(state.heartbeat, now));
        wedged.map(|(step, _)| *step)
    }

    pub fn has_notice(&self, notice: Notice) -> bool {
        lock(&self.inner).notices.contains_key(&notice)
    }

    pub fn facts(&self) -> Facts {
        lock(&self.inner).facts.clone()
    }

    pub fn gauges(&self, step: StepName) -> Gauges {
        match lock(&self.inner).steps.get(&step) {
            Some(state) => state.report.gauges.clone(),
            None => Gauges::default(),
        }
    }

    /// How many client certificates this process has obtained by CSR.
    pub fn renewals(&self) -> u64 {
        lock(&self.inner).renewals
    }

    /// How long it took to be ready for the first time.
    pub fn ready_after(&self) -> Option<Duration> {
        lock(&self.inner).ready_after
    }

    pub fn status(&self) -> Status {
        let mut inner = lock(&self.inner);
        let steps =
            inner.steps.iter_mut().map(|(name, state)| (*name, step_status(state))).collect();
        let fault = inner.notices.get(&Notice::Fallback).cloned();
        let has_alarm = inner.reports().any(|report| report.condition.state.is_alarm());
        let is_withheld = inner.reports().any(|report| report.withholds_health);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node_name: inner.facts.name.as_ref().map(|pin| pin.name.clone()),
            instance_id: inner.facts.instance_id().cloned(),
            ready: inner.is_ready(),
            healthy: inner.is_ready() && fault.is_none() && !has_alarm && !is_withheld,
            fault,
            warnings: inner.warnings(),
            steps,
            certificate: inner.reports().find_map(|report| report.gauges.client.clone()),
        }
    }
}

impl Inner {
    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.steps.values().map(|state| &state.report)
    }

    /// The agent's own and the steps', each once.
    fn warnings(&self) -> Vec<Problem> {
        let mut warnings: Vec<Problem> = self.notices.values().cloned().collect();
        for warning in self.reports().flat_map(|report| &report.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        warnings
    }

    fn renewal_progress(&self, renewals_before: u64) -> RenewalProgress {
        let report = match self.steps.get(&StepName::Certificate) {
            Some(state) if state.is_current() => &state.report,
            _ => return RenewalProgress::UnderWay,
        };
        if self.renewals > renewals_before {
            return RenewalProgress::Renewed;
        }
        if report.condition.is_blocked() {
            // It waits for another step. That is the end only if that step has failed.
            let failed =
                self.reports().find(|other| !other.ready && other.condition.state.is_alarm());
            return match failed {
                Some(failed) => RenewalProgress::Stopped(failed.condition.detail.clone()),
                None => RenewalProgress::UnderWay,
            };
        }
        if report.working {
            return RenewalProgress::UnderWay;
        }
        RenewalProgress::Stopped(report.condition.detail.clone())
    }
}

fn step_status(state: &mut StepState) -> StepStatus {
    let since = state.since.time(Instant::now(), Time::now_utc());
    StepStatus { condition: state.report.condition.clone(), since }
}
