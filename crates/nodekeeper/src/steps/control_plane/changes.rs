//! Makes the changes that the plan asks for, and backs off from one that fails.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{FlapDamper, RepairTime, Schedule};
use nodekeeper_core::control_plane::plan::{Change, LeafSigning};
use nodekeeper_core::control_plane::readers::PodRestart;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result};

use super::record::StateRecord;
use super::restarts::Restarts;
use super::sign::sign;
use crate::pki::control_plane::Observed;
use crate::runtime::{Context, POLL, jitter};

/// These obstacles go away by themselves, so the step waits and raises no alarm.
const TRANSIENT: [Reason; 2] = [Reason::KubeadmRunning, Reason::FileBeingWritten];

/// What is remembered from one run to the next.
#[derive(Default)]
pub struct Changes {
    pub restarts: Restarts,
    /// By what was being done, as in `restarting kube-scheduler`.
    failures: BTreeMap<String, Failure>,
    /// By the leaf's name. They keep us from a fight with a program that puts an old file back.
    dampers: BTreeMap<String, FlapDamper>,
}

struct Failure {
    why: Problem,
    schedule: Schedule,
}

/// What has come of one plan.
pub struct Progress {
    /// The names of the leaves that were signed, or that a dry run would have.
    pub signed: Vec<String>,
    pub conditions: Vec<Condition>,
    /// How soon a change that is held back may be tried again.
    pub again: Duration,
}

impl Changes {
    pub fn forget_failures(&mut self) {
        self.failures.clear();
        self.dampers.clear();
    }

    pub fn make(
        &mut self,
        cx: &Context,
        observed: &Observed,
        plan: Vec<Change>,
        record: &mut StateRecord,
    ) -> Progress {
        let mut progress = Progress::default();
        for change in plan {
            match change {
                Change::Sign(signing) => self.sign(cx, observed, &signing, record, &mut progress),
                Change::Restart(restart) => {
                    self.restart(cx, observed, &restart, record, &mut progress)
                }
                Change::Report(condition) => progress.add(condition),
            }
        }
        progress
    }

    fn sign(
        &mut self,
        cx: &Context,
        observed: &Observed,
        signing: &LeafSigning,
        record: &mut StateRecord,
        progress: &mut Progress,
    ) {
        let leaf = &observed.files.inventory.leaves[signing.leaf];
        let doing = format!("renewing the control plane's {}", leaf.name);
        if self.is_backing_off(&doing, progress) {
            return;
        }
        let is_ours = leaf
            .dates()
            .is_some_and(|dates| record.state.has_signed(&leaf.name, &dates.fingerprint));
        if !is_ours
            && !self.failures.contains_key(&doing)
            && let RepairTime::After(pause) =
                self.dampers.entry(leaf.name.clone()).or_default().admit(Instant::now())
        {
            let message = format!(
                "another program keeps putting an old certificate in {}",
                leaf.path.display()
            );
            let remedy = "have that program leave the file alone, or give it a new certificate";
            progress.add(Condition::degraded(Problem::new(
                Reason::ControlPlaneNotRenewable,
                message,
                remedy,
            )));
            progress.again = progress.again.min(pause);
            return;
        }
        let outcome = sign(cx, &observed.files, signing, record);
        if self.note(doing, outcome, progress).is_some() {
            progress.signed.push(leaf.name.clone());
        }
    }

    fn restart(
        &mut self,
        cx: &Context,
        observed: &Observed,
        restart: &PodRestart,
        record: &mut StateRecord,
        progress: &mut Progress,
    ) {
        let doing = format!("restarting {}", observed.files.inventory.pods[restart.pod].name);
        if self.is_backing_off(&doing, progress) {
            return;
        }
        let outcome = self.restarts.begin(cx, observed, restart, record);
        if let Some(Some(under_way)) = self.note(doing, outcome, progress) {
            progress.add(under_way);
        }
    }

    /// If so, the last failure is reported again.
    fn is_backing_off(&self, doing: &str, progress: &mut Progress) -> bool {
        let Some(failure) = self.failures.get(doing) else { return false };
        if failure.schedule.is_due(Instant::now()) {
            return false;
        }
        progress.add_failure(doing, failure);
        true
    }

    /// Remembers and reports a failure, or forgets the last one.
    fn note<T>(&mut self, doing: String, outcome: Result<T>, progress: &mut Progress) -> Option<T> {
        let earlier = self.failures.remove(&doing);
        let why = match outcome {
            Ok(value) => return Some(value),
            Err(why) => why,
        };
        let mut schedule = earlier.map(|failure| failure.schedule).unwrap_or_default();
        schedule.failed(why.reason, Instant::now(), jitter());
        let failure = Failure { why, schedule };
        progress.add_failure(&doing, &failure);
        self.failures.insert(doing, failure);
        None
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self { signed: Vec::new(), conditions: Vec::new(), again: POLL }
    }
}

impl Progress {
    /// The certificates often share one obstacle, so each reason is reported only once.
    fn add(&mut self, condition: Condition) {
        if !self.conditions.iter().any(|known| known.detail.reason == condition.detail.reason) {
            self.conditions.push(condition);
        }
    }

    fn add_failure(&mut self, doing: &str, failure: &Failure) {
        self.again = self.again.min(failure.schedule.wait(Instant::now()));
        let why = failure.why.clone();
        if TRANSIENT.contains(&why.reason) {
            self.add(Condition::waiting(why));
        } else {
            self.add(Condition::degraded(why.about(doing)));
        }
    }
}
