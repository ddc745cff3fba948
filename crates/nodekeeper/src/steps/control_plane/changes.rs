//! Makes the changes that the plan asks for, and backs off from one that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{FlapDamper, RepairTime, Schedule};
use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::control_plane::inventory::{Inventory, Leaf};
use nodekeeper_core::control_plane::plan::Change;
use nodekeeper_core::control_plane::readers::PodRestart;
use nodekeeper_core::control_plane::rotation::files::CaFileChange;
use nodekeeper_core::control_plane::turns::WaitReport;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result, Time};

use super::ca;
use super::record::StateRecord;
use super::restarts::Restarts;
use super::rotation::Rotation;
use super::sign::sign;
use super::turns::Turns;
use crate::node::control_plane::{ControlPlaneFiles, running};
use crate::pki::control_plane::Observed;
use crate::runtime::{Context, POLL, jitter};

/// These obstacles go away by themselves, so the step waits and raises no alarm.
const TRANSIENT: [Reason; 2] = [Reason::KubeadmRunning, Reason::FileBeingWritten];

/// What is remembered from one run to the next.
#[derive(Default)]
pub struct Changes {
    pub restarts: Restarts,
    pub turns: Turns,
    /// By what was being done, as in `restarting kube-scheduler`.
    failures: BTreeMap<String, Failure>,
    /// By the certificate. They keep us from a fight with a program that puts an old file back.
    dampers: BTreeMap<String, FlapDamper>,
}

struct Failure {
    file: PathBuf,
    why: Problem,
    schedule: Schedule,
}

/// The certificate that a change replaces.
struct Target<'a> {
    /// What the step's record knows it by.
    id: String,
    name: &'a str,
    path: &'a Path,
    dates: Option<&'a Dates>,
}

impl<'a> Target<'a> {
    fn leaf(leaf: &'a Leaf) -> Self {
        Self { id: leaf.name.clone(), name: &leaf.name, path: &leaf.path, dates: leaf.dates() }
    }

    fn ca_copy(inventory: &'a Inventory, place: usize) -> Self {
        let copy = &inventory.ca_copies[place];
        let name = inventory.authorities[copy.authority].name;
        Self { id: inventory.id_of(copy), name, path: &copy.file, dates: Some(&copy.dates) }
    }
}

/// What has come of one plan.
pub struct Progress {
    /// The names of the leaves, CAs and files that were written, or that a dry run would have.
    pub changed: Vec<String>,
    pub conditions: Vec<Condition>,
    pub warnings: Vec<Problem>,
    /// How soon a change that is held back may be tried again.
    pub again: Duration,
}

impl Changes {
    pub fn forget_failures(&mut self) {
        self.failures.clear();
        self.dampers.clear();
    }

    /// The files whose last write has failed, for a cause that does not pass by itself.
    pub fn unwritable(&self) -> BTreeSet<PathBuf> {
        let lasting = self.failures.values().filter(|one| !TRANSIENT.contains(&one.why.reason));
        lasting.map(|one| one.file.clone()).collect()
    }

    pub fn make(
        &mut self,
        cx: &Context,
        observed: &Observed,
        plan: Vec<Change>,
        record: &mut StateRecord,
    ) -> Progress {
        let files = &observed.files;
        let mut progress = Progress::default();
        for change in plan {
            match change {
                Change::Rotate(change) => self.rotate(cx, files, &change, record, &mut progress),
                Change::ReissueCa(reissue) => {
                    let target = Target::ca_copy(&files.inventory, reissue.copy);
                    self.write(&target, record, &mut progress, |record| {
                        ca::reissue(cx, files, &reissue, record)
                    });
                }
                Change::UpdateCopy(copy) => {
                    let target = Target::ca_copy(&files.inventory, copy);
                    self.write(&target, record, &mut progress, |record| {
                        ca::update_copy(cx, files, copy, record)
                    });
                }
                Change::Sign(signing) => {
                    let target = Target::leaf(&files.inventory.leaves[signing.leaf]);
                    self.write(&target, record, &mut progress, |record| {
                        sign(cx, files, &signing, record)
                    });
                }
                Change::Restart(restart) => {
                    self.restart(cx, observed, &restart, record, &mut progress)
                }
                Change::Report(condition) => progress.add(condition),
            }
        }
        progress
    }

    /// Calls `replace`, unless it has failed or been undone too recently.
    fn write(
        &mut self,
        target: &Target,
        record: &mut StateRecord,
        progress: &mut Progress,
        replace: impl FnOnce(&mut StateRecord) -> Result<()>,
    ) {
        let doing =
            format!("renewing the control plane's {} in {}", target.name, target.path.display());
        if self.is_backing_off(&doing, progress) {
            return;
        }
        let is_ours = target
            .dates
            .is_some_and(|dates| record.state.has_signed(&target.id, &dates.fingerprint));
        if !is_ours
            && !self.failures.contains_key(&doing)
            && let RepairTime::After(pause) =
                self.dampers.entry(target.id.clone()).or_default().admit(Instant::now())
        {
            progress.add(Condition::degraded(keeps_changing(target.path)));
            progress.again = progress.again.min(pause);
            return;
        }
        if self.note(doing, target.path, replace(record), progress).is_some() {
            progress.changed.push(target.name.to_owned());
        }
    }

    fn rotate(
        &mut self,
        cx: &Context,
        files: &ControlPlaneFiles,
        change: &CaFileChange,
        record: &mut StateRecord,
        progress: &mut Progress,
    ) {
        let (Some(shared), Some(own)) = (&files.shared_ca, files.inventory.own_ca()) else {
            return;
        };
        let path = change.file(own);
        let doing = format!("following shared_pki in {}", path.display());
        if self.is_backing_off(&doing, progress) {
            return;
        }
        let outcome = self
            .admit_rotation(&doing, path)
            .and_then(|()| Rotation { cx, files: shared, own }.make(change, record));
        if self.note(doing, path, outcome, progress).is_some() {
            progress.changed.push(path.display().to_string());
        }
    }

    /// Each change may restart the API server, so one that keeps being undone is slowed down.
    fn admit_rotation(&mut self, doing: &str, path: &Path) -> Result<()> {
        let is_retry =
            self.failures.get(doing).is_some_and(|last| last.why.reason != Reason::KeepsChanging);
        let damper = self.dampers.entry(doing.to_owned()).or_default();
        if is_retry || damper.admit(Instant::now()) == RepairTime::Now {
            return Ok(());
        }
        let message = format!("{} has had to change again and again", path.display());
        let remedy =
            "have the publishers of shared_pki agree, and stop whatever else writes that file";
        Err(Problem::new(Reason::KeepsChanging, message, remedy))
    }

    fn restart(
        &mut self,
        cx: &Context,
        observed: &Observed,
        restart: &PodRestart,
        record: &mut StateRecord,
        progress: &mut Progress,
    ) {
        let pod = &observed.files.inventory.pods[restart.pod];
        let doing = format!("restarting {}", pod.name);
        if self.is_backing_off(&doing, progress) {
            return;
        }
        if restart.waits_for_turn(Time::now_utc())
            && !cx.host.is_dry_run()
            && !self.has_turn(cx, observed, restart, progress)
        {
            return;
        }
        let outcome = self.restarts.begin(cx, observed, restart, record);
        // Or a node that cannot restart its pod would keep the turn by trying again.
        if outcome.is_err() && restart.needs_turn {
            self.turns.release(cx, &observed.files);
        }
        if let Some(Some(under_way)) = self.note(doing, &pod.manifest, outcome, progress) {
            progress.add(under_way);
        }
    }

    /// If not, the wait is reported.
    fn has_turn(
        &mut self,
        cx: &Context,
        observed: &Observed,
        restart: &PodRestart,
        progress: &mut Progress,
    ) -> bool {
        let pod = &observed.files.inventory.pods[restart.pod].name;
        match self.turns.ask(cx, &observed.files, pod, restart.is_urgent) {
            Some(WaitReport::Condition(condition)) => progress.add(condition),
            Some(WaitReport::Warning(warning)) => progress.warnings.push(warning),
            // The calls took time, and kubeadm may have started since.
            None => match running::kubeadm(cx.host) {
                Some(kubeadm) => progress.add(Condition::waiting(kubeadm.problem())),
                None => return true,
            },
        }
        false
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
    fn note<T>(
        &mut self,
        doing: String,
        file: &Path,
        outcome: Result<T>,
        progress: &mut Progress,
    ) -> Option<T> {
        let earlier = self.failures.remove(&doing);
        let why = match outcome {
            Ok(value) => return Some(value),
            Err(why) => why,
        };
        let mut schedule = earlier.map(|failure| failure.schedule).unwrap_or_default();
        schedule.failed(why.reason, Instant::now(), jitter());
        let failure = Failure { file: file.to_owned(), why, schedule };
        progress.add_failure(&doing, &failure);
        self.failures.insert(doing, failure);
        None
    }
}

fn keeps_changing(path: &Path) -> Problem {
    let message = format!("another program keeps putting an old certificate in {}", path.display());
    Problem::new(Reason::KeepsChanging, message, "have that program leave the file alone")
}

impl Default for Progress {
    fn default() -> Self {
        Self { changed: Vec::new(), conditions: Vec::new(), warnings: Vec::new(), again: POLL }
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
