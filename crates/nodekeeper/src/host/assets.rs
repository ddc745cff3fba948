//! What assets need of the host beyond reading and writing: globs, ownership and change stamps.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use nix::unistd::{getegid, geteuid};
use nodekeeper_core::assets::names::MAX_DEPTH;
use nodekeeper_core::config::Asset;
use nodekeeper_core::{Problem, Reason, Result, Time};

use super::{FileSpec, Host};

/// Stops a pattern such as `/**` from walking the whole disk.
const MAX_ENTRIES_WALKED: usize = 50_000;

/// Differs after any change to a file, so an unchanged one need not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: (u64, u64),
    size: u64,
    changed_nanos: i128,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let changed_nanos =
            i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec());
        Self { inode: (file.dev(), file.ino()), size: file.len(), changed_nanos }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// File times come from a coarse clock, so a second change within its tick would not show.
    pub fn is_settled(&self, now: Time) -> bool {
        (now.unix_timestamp_nanos() - self.changed_nanos).abs() > 50_000_000
    }
}

/// Selects the members of a set by their names below its base.
pub struct Glob(Pattern);

impl Glob {
    /// The part of `source` before its first wildcard, and the rest. With no wildcard, all that
    /// lies below `source` is selected.
    pub fn split<'a>(source: &'a str, wildcards: &[char]) -> Result<(&'a str, Self)> {
        let (base, pattern) = match source.find(wildcards) {
            Some(first) => source.split_at(source[..first].rfind('/').map_or(0, |at| at + 1)),
            None => (source, "**/*"),
        };
        let pattern = Pattern::new(pattern).map_err(|error| {
            let message = format!("it is not a valid pattern: {}", error.msg);
            Problem::new(Reason::ConfigInvalid, message, "correct the asset's source")
        })?;
        Ok((base, Self(pattern)))
    }

    /// As in a shell, a wildcard matches neither a slash nor a leading dot.
    pub fn matches(&self, name: &str) -> bool {
        let options = MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        self.0.matches_with(name, options)
    }

    fn depth(&self) -> usize {
        let text = self.0.as_str();
        if text.contains("**") { MAX_DEPTH } else { text.split('/').count() }
    }
}

#[derive(Default)]
pub struct Matches {
    /// Each file, and its name below the base.
    pub files: Vec<(PathBuf, String)>,
    /// The directories that were searched.
    pub dirs: Vec<PathBuf>,
}

impl Host {
    /// Links to files are matched; links to directories are not entered, and nor is `skip`.
    pub fn glob(&self, base: &Path, glob: &Glob, skip: &Path) -> Result<Matches> {
        let (mut found, mut walked) = (Matches::default(), 0);
        let mut pending = vec![(base.to_owned(), glob.depth())];
        while let Some((dir, depth)) = pending.pop() {
            let entries = self.list(&dir)?;
            walked += entries.len();
            if walked > MAX_ENTRIES_WALKED {
                let message = format!("it takes more than {MAX_ENTRIES_WALKED} entries to search");
                return Err(Problem::new(Reason::LimitExceeded, message, "narrow the source"));
            }
            for entry in entries {
                let name =
                    entry.strip_prefix(base).unwrap_or(&entry).to_string_lossy().into_owned();
                // A member that cannot be looked at must not pass for one that has left the set.
                let is_file = || match self.entry(&self.follow(&entry)) {
                    Err(problem) if problem.reason == Reason::DiskUnresponsive => Err(problem),
                    found => Ok(found.ok().flatten().is_some_and(|file| file.is_file())),
                };
                if glob.matches(&name) && is_file()? {
                    found.files.push((entry, name));
                } else if depth > 1
                    && entry != skip
                    && self.metadata(&entry).is_some_and(|entry| entry.is_dir())
                {
                    pending.push((entry, depth - 1));
                }
            }
            found.dirs.push(dir);
        }
        Ok(found)
    }

    /// The asset's mode, owner and group. By default a file belongs to the agent's own user.
    pub fn spec_of(&self, asset: &Asset) -> Result<FileSpec> {
        let uid = asset.owner.as_ref().map(|owner| self.uid(owner)).transpose()?;
        let gid = asset.group.as_ref().map(|group| self.gid(group)).transpose()?;
        Ok(FileSpec {
            mode: Some(asset.mode.0),
            uid: uid.or(Some(geteuid().as_raw())),
            gid: gid.or(Some(getegid().as_raw())),
            secret: true,
        })
    }
}
