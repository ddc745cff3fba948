//! Checks installed files against the ledger, and proposes to put back those that were changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::{Certificates, Entry};
use nodekeeper_core::assets::wrapping::Wrapped;
use nodekeeper_core::backoff::FlapDamper;
use nodekeeper_core::{Problem, Reason, Secret};

use super::change::{NewFile, Purpose};
use super::proposal::Proposal;
use super::tracked_file::{CacheBudget, ExpectedFile, Found, Inspector, Remedy, TrackedFile};
use crate::host::Host;
use crate::host::files::Stamp;
use crate::host::files::writers::RECHECK;
use crate::runtime::jitter;
use crate::sources;

#[derive(Default)]
pub struct DriftDetector {
    files: BTreeMap<PathBuf, TrackedFile>,
    budget: CacheBudget,
}

/// Whether a repair that has failed waits for its backoff.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retries {
    WhenDue,
    /// Fetched files are about to be installed, and may be what a refused repair was waiting for.
    AtOnce,
}

/// What one check calls for.
#[derive(Default)]
pub struct Drift {
    pub repairs: Vec<Proposal>,
    /// Assets with a file that has just been found wrong, and whose content is not at hand.
    pub lacking_content: BTreeSet<String>,
    /// The size of the content in `repairs`.
    bytes: usize,
}

impl DriftDetector {
    /// Whether a reader of `path` gets what it should.
    pub fn is_in_place(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| !matches!(file.found, Found::Wrong))
    }

    pub fn is_wrong(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| matches!(file.found, Found::Wrong))
    }

    /// Whether only its source can put `path` right, and the damper allows that now.
    pub fn needs_source(&self, path: &Path) -> bool {
        let Some(file) = self.files.get(path) else { return false };
        match file.found {
            Found::Wrong => file.cached.is_none() && file.repair.is_some(),
            Found::Sound => file.is_unfit,
            Found::Overridden(_) => false,
        }
    }

    /// The certificates in the file that is at `path`, whose record is `entry`.
    pub fn certificates<'a>(&'a self, path: &Path, entry: &'a Entry) -> Option<&'a Certificates> {
        match self.files.get(path).map(|file| &file.found) {
            Some(Found::Overridden(certificates)) => certificates.as_ref(),
            _ => entry.certificates.as_ref(),
        }
    }

    pub fn wrapped(&self, path: &Path) -> Option<&Wrapped> {
        self.files.get(path)?.wrapped.as_ref()
    }

    pub fn problem(&self, path: &Path, now: Instant) -> Option<Problem> {
        let file = self.files.get(path)?;
        if file.problem.is_none() && file.damper.is_flapping(now) {
            return Some(Problem::new(
                Reason::KeepsChanging,
                format!("something keeps changing {}, so repairs are slowed", path.display()),
                "stop the other program from managing this file",
            ));
        }
        file.problem.clone()
    }

    /// The stamp of every file. `None` unless all are verified, and none has anything to report.
    pub fn verified_stamps(&self, now: Instant) -> Option<Vec<(&Path, Stamp)>> {
        let mut stamps = Vec::new();
        for (path, file) in &self.files {
            if file.repair.is_some() || file.problem.is_some() || file.damper.is_flapping(now) {
                return None;
            }
            stamps.push((path.as_path(), file.verified?));
        }
        Some(stamps)
    }

    /// How long until a repair is due.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let due = self.files.values().filter_map(|file| file.due).min()?;
        Some(due.saturating_duration_since(now))
    }

    pub fn installed(&mut self, host: &Host, path: &Path, entry: &Entry, content: &Arc<Secret>) {
        let file = self.files.entry(path.to_owned()).or_default();
        file.expect(entry, &mut self.budget);
        file.cache(content, &mut self.budget);
        file.wrapped = sources::content::wrapped(path, content.expose());
        file.mark_written(host);
    }

    pub fn repaired(&mut self, host: &Host, path: &Path) {
        if let Some(file) = self.files.get_mut(path) {
            file.mark_written(host);
        }
    }

    pub fn repair_failed(&mut self, path: &Path, problem: Problem, now: Instant) {
        let Some(file) = self.files.get_mut(path) else { return };
        let Some(retries) = &mut file.repair else { return };
        if problem.reason == Reason::FileBeingWritten {
            // There is no backoff, so that the writer's close is acted on at once.
            file.due = Some(now + RECHECK);
        } else {
            retries.failed(problem.reason, now, jitter());
            file.due = Some(now + retries.wait(now));
        }
        file.problem = Some(problem);
    }

    pub fn forget_backoffs(&mut self) {
        for file in self.files.values_mut() {
            file.damper = FlapDamper::default();
            file.repair = None;
        }
    }

    /// Inspects `expected_files`, and forgets every other file.
    pub fn check(
        &mut self,
        inspector: &Inspector,
        expected_files: &[ExpectedFile],
        retries: Retries,
        now: Instant,
    ) -> Drift {
        let mut drift = Drift::default();
        let mut unexpected = std::mem::take(&mut self.files);
        for expected in expected_files {
            let mut file = unexpected.remove(expected.path).unwrap_or_default();
            file.expect(expected.entry, &mut self.budget);
            file.due = None;
            match file.inspect(inspector, expected, &mut self.budget) {
                Ok(Remedy::Nothing) => {}
                Ok(Remedy::Rewrite(content)) => {
                    if is_repair_due(&mut file, retries, now) {
                        drift.add_repair(&mut file, expected, content, now);
                    }
                }
                Ok(Remedy::Refetch) => {
                    // It is requested once. After that, the asset's own retries apply.
                    let is_new_damage = file.repair.is_none();
                    if is_repair_due(&mut file, retries, now) && is_new_damage {
                        drift.lacking_content.insert(expected.asset.to_owned());
                    }
                }
                Err(problem) => {
                    file.problem = Some(problem);
                    file.due = Some(now + RECHECK);
                }
            }
            self.files.insert(expected.path.to_owned(), file);
        }
        for file in unexpected.values_mut() {
            file.uncache(&mut self.budget);
        }
        drift
    }
}

/// If it is not, sets the time at which it will be.
fn is_repair_due(file: &mut TrackedFile, retries: Retries, now: Instant) -> bool {
    if retries == Retries::AtOnce && file.repair.is_some() {
        return true;
    }
    let wait = file.request_repair(now);
    if !wait.is_zero() {
        file.due = Some(now + wait);
    }
    wait.is_zero()
}

impl Drift {
    fn add_repair(
        &mut self,
        file: &mut TrackedFile,
        expected: &ExpectedFile,
        content: Arc<Secret>,
        now: Instant,
    ) {
        let Some(spec) = expected.spec else { return };
        if self.bytes >= MAX_FILE_BYTES {
            // The rest follow in the next run, so that memory stays bounded.
            file.due = Some(now);
            return;
        }
        self.bytes += content.expose().len();
        let path = expected.path.to_owned();
        self.repairs.push(Proposal {
            asset: expected.asset.to_owned(),
            purpose: Purpose::Repair,
            files: vec![NewFile { path, entry: expected.entry.clone(), content, spec }],
        });
    }
}
