//! What the commands, the routes and the watchdog read from the shared state, or wait for on it.

use std::time::Duration;

use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::status::{Status, StepStatus};
use nodekeeper_core::{Problem, Reason, Result};
use tokio::sync::watch;

use super::{Notice, SharedState};
use crate::lock;
use crate::runtime::state::StepState;
use crate::runtime::{Facts, Gauges, Report, Role};

/// Far above the poll, and above any one request.
const WEDGED_AFTER: Duration = Duration::from_secs(90);

impl SharedState {
    /// Renews kubelet's certificate now, or says what stands in the way.
    pub async fn renew(&self) -> Result<()> {
        let step = self.step_that(Role::Renews).ok_or_else(|| {
            Problem::new(Reason::CertificateNotManaged, "no step here renews a certificate", "")
        })?;
        let before = self.gauges(step).renewals;
        self.signal(step, |state| (state.renew, state.woken) = (true, true));
        let outcome = || {
            let inner = lock(&self.inner);
            let state = inner.steps.get(&step).filter(|state| state.is_current())?;
            let Report { condition, gauges, working, .. } = &state.report;
            if gauges.renewals > before {
                Some(Ok(()))
            } else if condition.is_blocked() {
                let mut causes = inner.steps.values().map(|state| &state.report);
                let cause =
                    causes.find(|report| !report.ready && report.condition.state.is_alarm())?;
                Some(Err(cause.condition.detail.clone()))
            } else {
                (!working).then(|| Err(condition.detail.clone()))
            }
        };
        self.until(outcome).await
    }

    /// Returns once only errors that need an operator remain.
    pub async fn settled(&self) {
        self.until(|| lock(&self.inner).steps.values().all(StepState::is_settled).then_some(()))
            .await;
    }

    async fn until<T>(&self, outcome: impl Fn() -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(outcome) = outcome() {
                return outcome;
            }
            let _ = changes.changed().await;
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// A step that has neither finished a run nor begun a request for too long.
    pub fn wedged(&self) -> Option<StepName> {
        let inner = lock(&self.inner);
        let wedged = inner.steps.iter().find(|(_, state)| state.heartbeat.elapsed() > WEDGED_AFTER);
        wedged.map(|(step, _)| *step)
    }

    pub fn has_notice(&self, notice: Notice) -> bool {
        lock(&self.inner).notices.contains_key(&notice)
    }

    pub fn facts(&self) -> Facts {
        lock(&self.inner).facts.clone()
    }

    pub fn gauges(&self, step: StepName) -> Gauges {
        lock(&self.inner)
            .steps
            .get(&step)
            .map(|state| state.report.gauges.clone())
            .unwrap_or_default()
    }

    /// How long it took to be ready for the first time.
    pub fn ready_after(&self) -> Option<Duration> {
        lock(&self.inner).ready_after
    }

    pub fn status(&self) -> Status {
        let inner = lock(&self.inner);
        let reports = || inner.steps.values().map(|state| &state.report);
        let mut warnings: Vec<_> = inner.notices.values().cloned().collect();
        for warning in reports().flat_map(|report| &report.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        let step = |state: &StepState| StepStatus {
            condition: state.report.condition.clone(),
            since: state.since,
        };
        let fault = inner.notices.get(&Notice::Fallback).cloned();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node_name: inner.facts.name.as_ref().map(|pin| pin.name.clone()),
            instance_id: inner.facts.identity.as_ref().map(|identity| identity.instance_id.clone()),
            ready: inner.is_ready(),
            healthy: inner.is_ready()
                && fault.is_none()
                && !reports().any(|report| report.condition.state.is_alarm()),
            fault,
            warnings,
            steps: inner.steps.iter().map(|(name, state)| (*name, step(state))).collect(),
            certificate: reports().find_map(|report| report.gauges.client.clone()),
        }
    }
}
