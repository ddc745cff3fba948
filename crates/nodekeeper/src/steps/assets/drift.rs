//! Checks installed files against the ledger, and proposes to put back those that were changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::{Certificates, Entry};
use nodekeeper_core::assets::replacement;
use nodekeeper_core::backoff::{FlapDamper, Schedule};
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::sha256_hex;

use super::proposal::{NewFile, Proposal};
use super::recover::staged_content;
use crate::host::assets::Stamp;
use crate::host::writers::RECHECK;
use crate::host::{FileSpec, Host};
use crate::runtime::jitter;
use crate::sources::admission::Admission;
use crate::sources::content;

/// How much content stays in memory, so that it can be put back during an outage. A file that
/// does not fit is fetched again instead.
const MEMORY: usize = 2 << 20;
const LARGEST_REMEMBERED: usize = MEMORY / 4;

#[derive(Default)]
pub struct DriftDetector {
    files: BTreeMap<PathBuf, TrackedFile>,
    remembered: usize,
}

#[derive(Default)]
enum Found {
    /// Missing, altered, or not seen yet.
    #[default]
    Wrong,
    /// The recorded content, whatever its mode and owner.
    Sound,
    /// Something better than the recorded content, with these certificates.
    Overridden(Option<Certificates>),
}

#[derive(Default)]
struct TrackedFile {
    /// What `content` and `verified` were checked against.
    sha256: String,
    content: Option<Arc<Secret>>,
    verified: Option<Stamp>,
    found: Found,
    /// PEM that was installed as it was published, although Go or OpenSSL cannot load it so.
    needs_cleaning: bool,
    /// In a dry run: taken to be written, although the disk does not show it.
    planned: bool,
    damper: FlapDamper,
    /// A repair has been let through, and is not done yet.
    repair: Option<Schedule>,
    /// When it is next worth a look, if no event says so sooner.
    due: Option<Instant>,
    problem: Option<Problem>,
}

/// One installed file, as it should be.
pub struct ExpectedFile<'a> {
    pub asset: &'a str,
    pub path: &'a Path,
    pub entry: &'a Entry,
    /// `None` while its owner is unknown: then it is only checked.
    pub spec: Option<FileSpec>,
}

pub struct Check<'a> {
    pub host: &'a Host,
    /// For a key's path, the certificate that its source has for it.
    pub certified_by: &'a dyn Fn(&Path) -> Option<Certificates>,
    /// Fetched files are about to be installed, and may be what a refused repair was waiting for.
    pub is_batch: bool,
}

#[derive(Default)]
pub struct CheckResult {
    pub repairs: Vec<Proposal>,
    /// Assets with a file that has just been found wrong, and whose content is not at hand.
    pub refetch: Vec<String>,
}

impl DriftDetector {
    /// Whether a reader of `path` gets what it should.
    pub fn is_in_place(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| !matches!(file.found, Found::Wrong))
    }

    pub fn is_wrong(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| matches!(file.found, Found::Wrong))
    }

    /// Whether only its source can put `path` right, and may now.
    pub fn needs_source(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| match file.found {
            Found::Wrong => file.content.is_none() && file.repair.is_some(),
            Found::Sound => file.needs_cleaning,
            Found::Overridden(_) => false,
        })
    }

    /// Of the file that is at `path`.
    pub fn certificates<'a>(&'a self, path: &Path, entry: &'a Entry) -> Option<&'a Certificates> {
        match self.files.get(path).map(|file| &file.found) {
            Some(Found::Overridden(certificates)) => certificates.as_ref(),
            _ => entry.certificates.as_ref(),
        }
    }

    pub fn problem(&self, path: &Path, now: Instant) -> Option<Problem> {
        let file = self.files.get(path)?;
        file.problem.clone().or_else(|| {
            file.damper.is_flapping(now).then(|| {
                Problem::new(
                    Reason::KeepsChanging,
                    format!("something keeps changing {}, so repairs are slowed", path.display()),
                    "stop the other program from managing this file, or remove the asset",
                )
            })
        })
    }

    /// How long until a repair is due.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.files
            .values()
            .filter_map(|file| file.due)
            .min()
            .map(|due| due.saturating_duration_since(now))
    }

    /// Notes content that has just been installed.
    pub fn wrote(&mut self, host: &Host, path: &Path, entry: &Entry, content: &Arc<Secret>) {
        let file = self.files.entry(path.to_owned()).or_default();
        file.expect(entry, &mut self.remembered);
        file.remember(content, &mut self.remembered);
        file.settle(Found::Sound);
        file.planned = host.plan().is_some();
    }

    /// Notes what came of a repair.
    pub fn repaired(&mut self, host: &Host, asset: &str, path: &Path, problem: Option<Problem>) {
        let (Some(file), now) = (self.files.get_mut(path), Instant::now()) else { return };
        let Some(problem) = problem else {
            file.settle(Found::Sound);
            file.planned = host.plan().is_some();
            if !file.planned {
                tracing::info!("asset {asset}: restored {}", path.display());
            }
            return;
        };
        let Some(schedule) = &mut file.repair else { return };
        file.due = Some(match problem.reason {
            // No backoff, so that the writer's close is acted on at once.
            Reason::FileBeingWritten => now + RECHECK,
            reason => {
                schedule.failed(reason, now, jitter());
                now + schedule.wait(now)
            }
        });
        file.problem = Some(problem);
    }

    pub fn forget_backoffs(&mut self) {
        for file in self.files.values_mut() {
            (file.damper, file.repair) = (FlapDamper::default(), None);
        }
    }

    pub fn check(
        &mut self,
        check: &Check,
        expected_files: &[ExpectedFile],
        now: Instant,
    ) -> CheckResult {
        let (mut result, mut held) = (CheckResult::default(), 0);
        let mut before = std::mem::take(&mut self.files);
        for expected in expected_files {
            let (path, mut file) = before
                .remove_entry(expected.path)
                .unwrap_or_else(|| (expected.path.into(), TrackedFile::default()));
            file.expect(expected.entry, &mut self.remembered);
            file.due = None;
            match file.inspect(check, expected, &mut self.remembered) {
                Ok(None) => {}
                Ok(Some(Damage { content })) => {
                    let was_let_through = file.repair.is_some();
                    let is_due = file.is_repair_due(check.is_batch, now);
                    match (content, expected.spec) {
                        (None, _) if file.repair.is_some() && !was_let_through => {
                            result.refetch.push(expected.asset.to_owned());
                        }
                        // The rest follow in the next run, so that memory stays bounded.
                        (Some(_), Some(_)) if is_due && held >= MAX_FILE_BYTES => {
                            file.due = Some(now)
                        }
                        (Some(content), Some(spec)) if is_due => {
                            held += content.expose().len();
                            let entry = expected.entry.clone();
                            let files = vec![NewFile { path: path.clone(), entry, content, spec }];
                            let asset = expected.asset.to_owned();
                            result.repairs.push(Proposal { asset, fetched: None, files });
                        }
                        _ => {}
                    }
                }
                Err(problem) => (file.problem, file.due) = (Some(problem), Some(now + RECHECK)),
            }
            self.files.insert(path, file);
        }
        let released = before.values().filter_map(|file| file.content.as_ref());
        self.remembered -= released.map(|content| content.expose().len()).sum::<usize>();
        result
    }
}

/// A file that must be written again.
struct Damage {
    /// What it should hold, where that is at hand.
    content: Option<Arc<Secret>>,
}

impl TrackedFile {
    fn expect(&mut self, entry: &Entry, remembered: &mut usize) {
        if self.sha256 != entry.sha256 {
            *remembered -= self.content.as_ref().map_or(0, |content| content.expose().len());
            let damper = std::mem::take(&mut self.damper);
            *self = Self { sha256: entry.sha256.clone(), damper, ..Self::default() };
        }
    }

    fn remember(&mut self, content: &Arc<Secret>, remembered: &mut usize) {
        let size = content.expose().len();
        if self.content.is_none() && size <= LARGEST_REMEMBERED && *remembered + size <= MEMORY {
            self.content = Some(Arc::clone(content));
            *remembered += size;
        }
    }

    fn settle(&mut self, found: Found) {
        (self.found, self.repair, self.due, self.problem) = (found, None, None, None);
    }

    fn is_repair_due(&mut self, is_batch: bool, now: Instant) -> bool {
        let wait = match &self.repair {
            Some(_) if is_batch => Duration::ZERO,
            Some(schedule) => schedule.wait(now),
            None => {
                let admitted = self.damper.admit(now);
                self.repair = admitted.is_ok().then(Schedule::default);
                admitted.err().unwrap_or_default()
            }
        };
        self.due = (!wait.is_zero()).then(|| now + wait);
        wait.is_zero()
    }

    /// Fails only if the disk does not answer. The file then counts as what it was last seen to be.
    fn inspect(
        &mut self,
        check: &Check,
        expected: &ExpectedFile,
        remembered: &mut usize,
    ) -> Result<Option<Damage>> {
        if self.planned {
            return Ok(None);
        }
        let (&ExpectedFile { path, entry, spec, .. }, host, now) =
            (expected, check.host, Time::now_utc());
        let file = match host.entry(path) {
            Err(problem) if problem.reason == Reason::DiskUnresponsive => return Err(problem),
            found => found.ok().flatten().filter(|file| file.is_file()),
        };
        let fits = file.as_ref().is_some_and(|file| spec.is_none_or(|spec| spec.is_met_by(file)));
        let stamp = file.as_ref().map(Stamp::of);
        if fits && stamp == self.verified {
            self.settle(Found::Sound);
            return Ok(None);
        }
        self.verified = None;
        self.problem.take_if(|problem| {
            matches!(problem.reason, Reason::DiskUnresponsive | Reason::AssetOverridden)
        });
        match Admission::new(host, now).current(path)? {
            Some(found) if stamp.is_some() && sha256_hex(found.expose()) == self.sha256 => {
                self.needs_cleaning = entry.published_sha256.is_none()
                    && matches!(content::cleaned(path, found.expose()), Ok(Some(_)));
                self.verified = stamp.filter(|stamp| stamp.is_settled(now));
                let found = Arc::new(found);
                self.remember(&found, remembered);
                if !fits {
                    self.found = Found::Sound;
                    return Ok(Some(Damage { content: Some(found) }));
                }
                self.settle(Found::Sound);
                return Ok(None);
            }
            Some(found) if entry.certificates.is_some() || entry.key.is_some() => {
                let summary = content::summary(path, found.expose(), now);
                let certified_by = entry.key.as_ref().and_then(|_| (check.certified_by)(path));
                if replacement::is_override(entry, certified_by.as_ref(), &summary, now) {
                    self.settle(Found::Overridden(summary.certificates));
                    self.problem = Some(replacement::overridden(path));
                    return Ok(None);
                }
            }
            _ => {}
        }
        self.found = Found::Wrong;
        Ok(Some(Damage {
            content: self.content.clone().or_else(|| staged_content(host, path, entry)),
        }))
    }
}
