//! Checks installed files against the ledger, and puts back those that were changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::{Entry, keys_first};
use nodekeeper_core::backoff::{FlapDamper, Schedule};
use nodekeeper_core::{Problem, Reason, Secret, Time};
use nodekeeper_crypto::pki::sha256_hex;

use crate::host::assets::Stamp;
use crate::host::{FileSpec, Host};
use crate::runtime::{POLL, jitter};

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
struct TrackedFile {
    /// What `content` and `verified` were checked against.
    sha256: String,
    content: Option<Arc<Secret>>,
    verified: Option<Stamp>,
    /// The content on the disk is right, whatever its mode and owner.
    sound: bool,
    /// In a dry run: taken to be written, although the disk does not show it.
    planned: bool,
    damper: FlapDamper,
    /// A repair has been let through, and is not done yet.
    repair: Option<Schedule>,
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

pub struct CheckResult<'a> {
    /// Assets with a file that has just been found wrong, and whose content is not at hand.
    pub refetch: Vec<&'a str>,
    pub again: Duration,
}

impl DriftDetector {
    pub fn is_sound(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|file| file.sound)
    }

    /// Whether only its source can put `path` right, and may now.
    pub fn needs_source(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|f| !f.sound && f.content.is_none() && f.repair.is_some())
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

    /// Notes content that has just been written.
    pub fn wrote(&mut self, host: &Host, path: &Path, entry: &Entry, content: &Arc<Secret>) {
        let file = self.files.entry(path.to_owned()).or_default();
        file.expect(entry, &mut self.remembered);
        file.remember(content, &mut self.remembered);
        (file.repair, file.planned) = (None, host.plan().is_some());
    }

    pub fn forget_backoffs(&mut self) {
        for file in self.files.values_mut() {
            (file.damper, file.repair) = (FlapDamper::default(), None);
        }
    }

    pub fn check<'a>(
        &mut self,
        host: &Host,
        expected_files: &[ExpectedFile<'a>],
        now: Instant,
    ) -> CheckResult<'a> {
        let mut result = CheckResult { refetch: Vec::new(), again: POLL };
        let (mut before, mut repairs) = (std::mem::take(&mut self.files), Vec::new());
        for expected in expected_files {
            let (path, mut file) = before
                .remove_entry(expected.path)
                .unwrap_or_else(|| (expected.path.into(), TrackedFile::default()));
            file.expect(expected.entry, &mut self.remembered);
            if let Err(content) = file.inspect(host, expected, &mut self.remembered) {
                if file.repair.is_none() {
                    match file.damper.admit(now) {
                        Ok(()) => {
                            file.repair = Some(Schedule::default());
                            result.refetch.extend(content.is_none().then_some(expected.asset));
                        }
                        Err(wait) => result.again = result.again.min(wait),
                    }
                }
                if let (Some(schedule), Some(content), Some(spec)) =
                    (&file.repair, content, expected.spec)
                {
                    match schedule.wait(now) {
                        Duration::ZERO => repairs.push((expected, content, spec)),
                        wait => result.again = result.again.min(wait),
                    }
                }
            }
            self.files.insert(path, file);
        }
        let released = before.values().filter_map(|file| file.content.as_ref());
        self.remembered -= released.map(|content| content.expose().len()).sum::<usize>();
        result.again = result.again.min(self.repair(host, repairs, now));
        result
    }

    /// Returns how soon a failed repair is due again.
    fn repair(
        &mut self,
        host: &Host,
        mut repairs: Vec<(&ExpectedFile, Arc<Secret>, FileSpec)>,
        now: Instant,
    ) -> Duration {
        repairs.sort_by_key(|(expected, ..)| keys_first(expected.entry));
        let staged = repairs
            .iter()
            .map(|(expected, content, spec)| host.stage(expected.path, content.expose(), spec));
        let together = staged.collect::<Result<_, _>>().and_then(|staged| host.commit(staged));
        let mut again = POLL;
        for (ExpectedFile { asset, path, .. }, content, spec) in repairs {
            let Some(file) = self.files.get_mut(*path) else { continue };
            // One by one after a failure, so that it is blamed on its own file and stops no other.
            let alone = |_| host.write(path, content.expose(), &spec).map(drop);
            file.problem = together.clone().or_else(alone).err();
            if let (Some(problem), Some(schedule)) = (&file.problem, &mut file.repair) {
                schedule.failed(problem.reason, now, jitter());
                again = again.min(schedule.wait(now));
                continue;
            }
            (file.sound, file.repair, file.planned) = (true, None, host.plan().is_some());
            if !file.planned {
                tracing::info!("asset {asset}: restored {}", path.display());
            }
        }
        again
    }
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

    /// If the file must be written again, the error holds its content where that is at hand.
    fn inspect(
        &mut self,
        host: &Host,
        expected: &ExpectedFile,
        remembered: &mut usize,
    ) -> Result<(), Option<Arc<Secret>>> {
        if self.planned {
            self.sound = true;
            return Ok(());
        }
        let now = Time::now_utc();
        let found = host.metadata(expected.path).filter(|file| file.is_file());
        let fits = found
            .as_ref()
            .is_some_and(|file| expected.spec.is_none_or(|spec| spec.is_met_by(file)));
        let stamp = found.as_ref().map(Stamp::of);
        if !(fits && stamp == self.verified) {
            let content = stamp.and_then(|_| host.read(expected.path, MAX_FILE_BYTES).ok()?);
            let content =
                content.filter(|content| sha256_hex(content.expose()) == self.sha256).map(Arc::new);
            self.sound = content.is_some();
            self.verified = stamp.filter(|stamp| self.sound && stamp.is_settled(now));
            content.iter().for_each(|content| self.remember(content, remembered));
            if !(fits && self.sound) {
                return Err(content.or_else(|| self.content.clone()));
            }
        }
        (self.repair, self.problem) = (None, None);
        Ok(())
    }
}
