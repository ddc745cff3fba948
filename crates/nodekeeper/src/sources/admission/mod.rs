//! The checks that content passes before it takes a file's place. They are the same for every
//! step, and for a first install, a refresh, a repair and an install that a crash interrupted.

mod pairs;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekeeper_core::assets::replacement::{self, Intent, Summary};
use nodekeeper_core::assets::{MAX_FILE_BYTES, kubeconfig};
use nodekeeper_core::config::Source;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::sha256_hex;

pub use self::pairs::BrokenPair;
use super::content;
use super::locations::Locations;
use crate::host::files::writers::Writers;
use crate::host::{Expected, FileSpec, Host, unreadable_as_absent};

/// Content that is to be written.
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
    pub expected: Expected,
    /// The digest of what a reader of the path gets now.
    pub old_sha256: Option<String>,
}

/// Remembers what it looks up, so make a new one for each run of a step.
pub struct Admission<'a> {
    host: &'a Host,
    now: Time,
    writers: Writers<'a>,
    locations: Locations<'a>,
    /// For each directory, the location of the one that counts for pairing its files.
    pair_dirs: RefCell<BTreeMap<PathBuf, PathBuf>>,
}

impl<'a> Admission<'a> {
    pub fn new(host: &'a Host, now: Time) -> Self {
        Self {
            host,
            now,
            writers: Writers::new(&host.files),
            locations: Locations::new(&host.files),
            pair_dirs: RefCell::default(),
        }
    }

    /// `None` if the file has that content, mode and owner already.
    pub fn admit(&self, candidate: &Candidate) -> Result<Option<Admitted>> {
        let entry = self.host.files.entry(candidate.path)?;
        self.check_stays_within(candidate)?;
        let old = self.current(candidate.path)?;
        let is_same = old.as_ref().is_some_and(|old| old.expose() == candidate.content);
        if is_same && entry.as_ref().is_some_and(|entry| candidate.spec.is_met_by(entry)) {
            return Ok(None);
        }
        self.check_writable(candidate.path, entry.as_ref())?;
        if !is_same {
            self.check_content(candidate, old.as_ref())?;
        }
        Ok(Some(Admitted {
            expected: Expected::of(entry.as_ref()),
            old_sha256: old.map(|old| sha256_hex(old.expose())),
        }))
    }

    /// Refuses a wrapped key or certificate from an asset's `source`, unless that very content is
    /// installed already. Refusing it then would mend nothing, and would stop the rest of its set.
    pub fn check_wrapping(&self, candidate: &Candidate, source: &Source) -> Result<()> {
        if candidate.intent == Intent::Restore {
            return Ok(());
        }
        let Some(wrapped) = content::wrapped(candidate.path, candidate.content) else {
            return Ok(());
        };
        if self.current(candidate.path)?.is_some_and(|old| old.expose() == candidate.content) {
            return Ok(());
        }
        Err(wrapped.refusal(candidate.path, source))
    }

    /// The content at `path`. `None` unless that leads to a file which could be an asset.
    pub fn current(&self, path: &Path) -> Result<Option<Secret>> {
        if !unreadable_as_absent(self.host.files.is_file(path))? {
            return Ok(None);
        }
        unreadable_as_absent(self.host.files.read(path, MAX_FILE_BYTES))
    }

    fn check_stays_within(&self, candidate: &Candidate) -> Result<()> {
        let (Some(dir), Some(parent)) = (candidate.within, candidate.path.parent()) else {
            return Ok(());
        };
        let files = &self.host.files;
        if parent == dir || files.follow(parent)?.starts_with(files.follow(dir)?) {
            return Ok(());
        }
        let message = format!("{} is behind a link that leaves `dir`", candidate.path.display());
        Err(Problem::new(Reason::UnsafeName, message, "remove the link"))
    }

    /// Refuses to replace `entry`, which is at `path`, whatever the new content is.
    fn check_writable(&self, path: &Path, entry: Option<&Metadata>) -> Result<()> {
        self.host.files.check_replaceable(path)?;
        if entry.is_some_and(Metadata::is_symlink) {
            let target = unreadable_as_absent(self.host.files.target(path))?;
            if target.is_some_and(|target| target.is_dir()) {
                return Err(link_to_directory(path));
            }
        }
        if self.host.is_dry_run() {
            return Ok(());
        }
        self.writers.check_target(path, Instant::now())
    }

    /// Refuses content that would leave the file's reader worse off than `old` does.
    fn check_content(&self, candidate: &Candidate, old: Option<&Secret>) -> Result<()> {
        let path = candidate.path;
        let before = match old {
            Some(old) => content::summary(path, old.expose(), self.now),
            // A file that is unreadable or too large is taken to have content.
            None => Summary {
                has_content: unreadable_as_absent(self.host.files.is_file(path))?,
                ..Summary::default()
            },
        };
        let after = content::summary(path, candidate.content, self.now);
        replacement::check(path, &before, &after, candidate.intent, self.now)?;
        if candidate.intent != Intent::Restore
            && before.is_kubeconfig()
            && old.is_some_and(|old| kubeconfig::is_cut_from(old.expose(), candidate.content))
        {
            return Err(replacement::unusable_kubeconfig(path, "it is cut short"));
        }
        Ok(())
    }
}

fn link_to_directory(path: &Path) -> Problem {
    Problem::new(
        Reason::FileUnwritable,
        format!("cannot write {}: it is a link to a directory", path.display()),
        "name a file in that directory",
    )
}
