//! The checks that content passes before it takes a file's place, whichever step brings it and
//! whether it is a first install, a refresh, a repair or the rest of a change that was killed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use nodekeeper_core::assets::ledger::{Entry, Files};
use nodekeeper_core::assets::replacement::{self, Intent, Summary};
use nodekeeper_core::assets::{MAX_FILE_BYTES, names, pairs};
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::sha256_hex;

use super::content;
use crate::host::assets::Stamp;
use crate::host::writers::Writers;
use crate::host::{FileSpec, Host};

pub struct Candidate<'a> {
    pub path: &'a Path,
    pub content: &'a [u8],
    pub spec: FileSpec,
    /// The directory that no link on the way to `path` may leave.
    pub within: Option<&'a Path>,
    pub intent: Intent,
}

/// What the candidate may replace.
pub struct Admitted {
    pub stamp: Option<Stamp>,
    /// Of what a reader of the path gets now.
    pub old_sha256: Option<String>,
}

/// A change that would part a key from its certificate.
pub struct BrokenPair {
    pub problem: Problem,
    pub paths: BTreeSet<PathBuf>,
}

/// Good for one run of a step.
pub struct Admission<'a> {
    host: &'a Host,
    now: Time,
    writers: Writers,
}

impl<'a> Admission<'a> {
    pub fn new(host: &'a Host, now: Time) -> Self {
        Self { host, now, writers: Writers::default() }
    }

    /// `None` if the file is that way already.
    pub fn admit(&self, candidate: &Candidate) -> Result<Option<Admitted>> {
        let (host, &Candidate { path, content, spec, within, intent }) = (self.host, candidate);
        let entry = host.entry(path)?;
        if let Some((dir, parent)) = within.zip(path.parent())
            && parent != dir
            && !host.follow(parent).starts_with(host.follow(dir))
        {
            let message = format!("{} is behind a link that leaves `dir`", path.display());
            return Err(Problem::new(Reason::UnsafeName, message, "remove the link"));
        }
        let old = self.current(path)?;
        let is_same = old.as_ref().is_some_and(|old| old.expose() == content);
        if is_same && entry.as_ref().is_some_and(|entry| spec.is_met_by(entry)) {
            return Ok(None);
        }
        host.check_replaceable(path)?;
        if host.plan().is_none() {
            self.writers.check_target(host, path)?;
        }
        if !is_same {
            let summary = |content: &[u8]| content::summary(path, content, self.now);
            let before = match &old {
                Some(old) => summary(old.expose()),
                None => Summary { has_content: host.is_file(path), ..Summary::default() },
            };
            replacement::check(path, &before, &summary(content), intent, self.now)?;
        }
        let old_sha256 = old.map(|old| sha256_hex(old.expose()));
        Ok(Some(Admitted { stamp: entry.as_ref().map(Stamp::of), old_sha256 }))
    }

    /// `None` unless `path` leads to a file that could be an asset.
    pub fn current(&self, path: &Path) -> Result<Option<Secret>> {
        let read = || match self.host.entry(&self.host.follow(path))? {
            Some(file) if file.is_file() => self.host.read(path, MAX_FILE_BYTES),
            _ => Ok(None),
        };
        read().or_else(|p| if p.reason == Reason::DiskUnresponsive { Err(p) } else { Ok(None) })
    }

    /// Judges `changes` together, against the files of the same names that lie beside them.
    pub fn broken_pairs(&self, changes: &[(&Path, &Entry)]) -> Vec<BrokenPair> {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(path, entry) in changes.iter().filter(|(_, entry)| entry.is_half()) {
            if let Some(name) = names::pair(path) {
                by_name.entry(name).or_default().push((path.to_owned(), entry.clone()));
            }
        }
        let dirs: BTreeSet<_> = by_name.keys().flat_map(|(dir, _)| names::pair_dirs(dir)).collect();
        let neighbours: Vec<_> =
            dirs.iter().flat_map(|dir| self.host.list(dir).unwrap_or_default()).collect();
        let mut on_disk: BTreeMap<_, Files> = BTreeMap::new();
        for path in &neighbours {
            if let Some(name) = names::pair(path).filter(|name| by_name.contains_key(name)) {
                on_disk
                    .entry(name)
                    .or_default()
                    .extend(self.half(path).map(|half| (path.clone(), half)));
            }
        }
        let judge = |(name, new)| {
            let before = on_disk.get(&name)?;
            let mut after = before.clone();
            after.extend::<Vec<_>>(new);
            let problem = pairs::check_on_disk(before, &after).err()?;
            Some(BrokenPair { problem, paths: after.into_keys().collect() })
        };
        by_name.into_iter().filter_map(judge).collect()
    }

    fn half(&self, path: &Path) -> Option<Entry> {
        let (certificates, key) =
            content::examine(path, self.current(path).ok()??.expose()).ok()?;
        Some(Entry { certificates, key, ..Entry::default() }).filter(Entry::is_half)
    }
}
