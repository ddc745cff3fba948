//! Renames staged files into place, so that those which belong together all change or none does.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use nodekeeper_core::Result;

use super::assets::Stamp;
use super::deadline::WRITE_TIMEOUT;
use super::files::is_absent;
use super::flush::is_volatile;
use super::stage::{Staged, remove_if_there, sibling};
use super::writers::being_written;
use super::{Host, unwritable};

#[derive(Clone)]
pub(super) struct Rename {
    /// As the node sees it. The other paths are real.
    pub path: PathBuf,
    pub staged: PathBuf,
    pub target: PathBuf,
    /// What was at the target when the change was decided on, if that matters.
    pub expected: Option<Option<Stamp>>,
}

impl Host {
    /// Renames each group of flushed files, in order, and gives each group's outcome. The second
    /// result is that of flushing the directories, after which the renames outlast a power cut.
    pub fn commit(&self, groups: Vec<Vec<Staged>>) -> (Vec<Result<()>>, Result<()>) {
        let _writing = self.writing();
        let mut dirs = BTreeSet::new();
        let commit = |mut group: Vec<Staged>| {
            let renames: Vec<_> = group.iter().filter_map(|file| file.rename.clone()).collect();
            let lasting = renames.iter().filter(|one| !is_volatile(&one.path));
            dirs.extend(lasting.filter_map(|one| Some(one.target.parent()?.to_owned())));
            dirs.extend(group.iter().flat_map(|file| file.changed_dirs.iter().cloned()));
            self.rename_together(renames)?;
            group.iter_mut().for_each(|file| file.rename = None);
            Ok(())
        };
        let outcomes = groups.into_iter().map(commit).collect();
        (outcomes, self.flush_dirs(&Vec::from_iter(dirs)))
    }

    /// In one call, so that a group which a hung mount interrupts is still finished or undone.
    fn rename_together(&self, renames: Vec<Rename>) -> Result<()> {
        let is_reopened =
            |one: &&Rename| one.expected.is_some() && self.unclosed.contains(&one.target);
        if let Some(one) = renames.iter().find(is_reopened) {
            return Err(being_written(&one.path));
        }
        let may_hang = renames.iter().find(|one| self.mount_that_may_hang(&one.target).is_some());
        let Some(Rename { path, target, .. }) = may_hang.or(renames.first()).cloned() else {
            return Ok(());
        };
        let outcome = self.on_disk(target, WRITE_TIMEOUT, move |_| Ok(rename_all(&renames)));
        outcome.map_err(|error| unwritable(&path, &error))?
    }
}

fn rename_all(renames: &[Rename]) -> Result<()> {
    for one in renames {
        let found = || fs::symlink_metadata(&one.target).ok().as_ref().map(Stamp::of);
        if one.expected.is_some_and(|expected| expected != found()) {
            return Err(being_written(&one.path));
        }
    }
    // Nothing can fail after the last rename, so that one needs no way back.
    let all_but_last = renames.iter().take(renames.len().saturating_sub(1));
    let keep = |one: &Rename| Previous::keep(&one.target).map_err(|e| unwritable(&one.path, &e));
    let previous = all_but_last.map(keep).collect::<Result<Vec<_>>>()?;
    for (done, one) in renames.iter().enumerate() {
        if let Err(error) = replace(&one.staged, &one.target) {
            previous.iter().take(done).rev().for_each(Previous::restore);
            return Err(unwritable(&one.path, &error));
        }
    }
    Ok(())
}

/// What was at a target, under a second name until the change is through.
struct Previous {
    target: PathBuf,
    /// `None` if there was no file.
    kept: Option<PathBuf>,
}

impl Previous {
    fn keep(target: &Path) -> io::Result<Self> {
        let old = match fs::symlink_metadata(target) {
            Err(error) if !is_absent(&error) => return Err(error),
            found => found.ok().filter(|old| !old.is_dir()),
        };
        let kept = old.as_ref().map(|_| sibling(target, ".was~"));
        let previous = Self { target: target.to_owned(), kept };
        if let (Some(old), Some(kept)) = (old, &previous.kept) {
            remove_if_there(kept)?;
            // Not every file system has hard links.
            fs::hard_link(target, kept).or_else(|_| copy(target, &old, kept))?;
        }
        Ok(previous)
    }

    /// If this fails too, the next check finds the file wrong.
    fn restore(&self) {
        let _ = match &self.kept {
            Some(kept) => fs::rename(kept, &self.target),
            None => fs::remove_file(&self.target),
        };
    }
}

impl Drop for Previous {
    fn drop(&mut self) {
        self.kept.iter().for_each(|kept| drop(fs::remove_file(kept)));
    }
}

fn copy(from: &Path, old: &fs::Metadata, to: &Path) -> io::Result<()> {
    if old.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(to)?;
    io::copy(&mut fs::File::open(from)?, &mut file)?;
    fchown(&file, Some(old.uid()), Some(old.gid()))?;
    file.set_permissions(old.permissions())?;
    file.sync_all()
}

/// A container runtime makes an empty directory of a missing host path; that gives way.
pub(super) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            fs::remove_dir(to)?;
            fs::rename(from, to)
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use nodekeeper_core::Reason;

    use super::*;
    use crate::host::{FileSpec, scratch};

    #[test]
    fn a_failed_rename_undoes_its_own_group_and_no_other() {
        let (root, host) = scratch();
        let stage = |path: &str| host.stage(path.as_ref(), b"new", &FileSpec::PRIVATE).unwrap();
        fs::write(root.path().join("key"), "old").unwrap();
        let groups = vec![Vec::from(["/key", "/added", "/last"].map(stage)), vec![stage("/other")]];
        fs::create_dir_all(root.path().join("last/in-the-way")).unwrap();

        let (outcomes, _) = host.commit(groups);
        assert!(matches!(outcomes[..], [Err(_), Ok(())]));
        assert_eq!(fs::read(root.path().join("key")).unwrap(), b"old");
        assert_eq!(host.list("/".as_ref()).unwrap(), ["/key", "/last", "/other"].map(Path::new));
    }

    #[test]
    fn a_file_that_changed_after_it_was_judged_is_not_replaced() {
        let (root, host) = scratch();
        let staged = host.stage("/a".as_ref(), b"ours", &FileSpec::PRIVATE).unwrap();
        fs::write(root.path().join("a"), "theirs").unwrap();
        let problem = host.commit_one(staged.in_place_of(None)).unwrap_err();
        assert_eq!(problem.reason, Reason::FileBeingWritten);
        assert_eq!(fs::read(root.path().join("a")).unwrap(), b"theirs");
    }
}
