//! New content, written beside its target and put on the disk before it takes that place.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use xattr::FileExt;

use super::commit::Rename;
use super::deadline::{LOOKUP_TIMEOUT, WRITE_TIMEOUT};
use super::mounts::MountTable;
use super::write::is_volatile;
use super::{Expected, FileSpec, FileSystem};
use crate::host::errors::{is_absent, unwritable};

const TEMPORARY_SUFFIX: &str = ".nodekeeper-tmp";

/// A file that waits beside its target. Dropping it removes it, unless an earlier run staged it.
pub struct Staged {
    files: FileSystem,
    /// `None` in a dry run, and once it has been made.
    pub(super) rename: Option<Rename>,
    /// The real directories in which a directory was made for it. The commit flushes them.
    pub(super) changed_dirs: Vec<PathBuf>,
    /// A run that was killed staged it, so it may be the only copy of the second half of a change.
    is_leftover: bool,
}

impl Staged {
    /// The file has been renamed into place, so there is nothing left for `drop` to remove.
    pub(super) fn mark_committed(&mut self) {
        self.rename = None;
    }

    /// Puts the content on the disk. Call it before the commit.
    pub fn flush(&self) -> Result<()> {
        let Some(rename) = &self.rename else { return Ok(()) };
        if is_volatile(&rename.path) {
            return Ok(());
        }
        self.files.fsync(&rename.source).map_err(|error| unwritable(&rename.path, &error))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let Some(rename) = self.rename.take() else { return };
        if self.is_leftover {
            return;
        }
        let _ = self.files.with_deadline(rename.source, LOOKUP_TIMEOUT, remove_if_there);
        // A later attempt will find the new directories there, and so will not flush them.
        let _ = self.files.flush_dirs(&self.changed_dirs);
    }
}

/// Where new content for `path` waits. The name is fixed, so that a later run finds it.
pub fn staged_path(path: &Path) -> PathBuf {
    temporary_sibling(path, "")
}

/// A hidden name beside `path`, which [`FileSystem::leftovers`] knows.
pub(super) fn temporary_sibling(path: &Path, mark: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(mark);
    name.push(TEMPORARY_SUFFIX);
    path.with_file_name(name)
}

impl FileSystem {
    /// Writes `content` beside `path`, leaving `path` as it is. The commit fails unless `path` is
    /// then still as `expected`.
    pub fn stage(
        &self,
        path: &Path,
        content: &[u8],
        spec: &FileSpec,
        expected: Expected,
    ) -> Result<Staged> {
        self.check_replaceable(path)?;
        let mut staged = Staged {
            files: self.clone(),
            rename: None,
            changed_dirs: Vec::new(),
            is_leftover: false,
        };
        if let Some(plan) = self.plan() {
            plan.note_write(self, path, content, spec)?;
            return Ok(staged);
        }
        staged.changed_dirs = self.make_dir(path.parent().unwrap_or(path))?;
        // Without a mode and an owner of its own, a leftover's may be those of an earlier target.
        if spec.mode.is_some() && spec.uid.is_some() {
            staged.is_leftover = self.holds(&staged_path(path), content, spec)?;
        }
        let target = self.real_to_write(path)?;
        let rename =
            Rename { path: path.to_owned(), source: staged_path(&target), target, expected };
        // Set first, so that a write which fails halfway is removed.
        staged.rename = Some(rename.clone());
        if !staged.is_leftover {
            self.create_staged(rename, content, *spec).map_err(|error| unwritable(path, &error))?;
        }
        Ok(staged)
    }

    fn create_staged(&self, rename: Rename, content: &[u8], spec: FileSpec) -> io::Result<()> {
        let Rename { source, target, .. } = rename;
        if !self.may_hang(&target) {
            return create_beside(&source, &target, content, &spec);
        }
        // The thread that makes the call may outlive this one, so it needs a copy.
        let content = Secret::new(content);
        self.with_deadline(source, WRITE_TIMEOUT, move |source| {
            create_beside(source, &target, content.expose(), &spec)
        })
    }

    /// Refuses what a rename must not replace, or could not.
    pub fn check_replaceable(&self, path: &Path) -> Result<()> {
        let Some(entry) = self.entry(path)? else { return Ok(()) };
        if entry.is_symlink() {
            return Ok(());
        }
        if entry.is_dir() && !self.list(path)?.is_empty() {
            return Err(irreplaceable(path, "a directory with files in it", "move it away"));
        }
        if !entry.is_dir() && !entry.is_file() {
            let remedy = "name another path";
            return Err(irreplaceable(path, "a device, a socket or a pipe", remedy));
        }
        let real = self.real_target(path)?;
        if MountTable::current().holding(&real).is_some_and(|mount| mount.point == real) {
            return Err(irreplaceable(path, "a mount point", "mount its directory instead"));
        }
        let is_immutable = self
            .with_deadline(real, LOOKUP_TIMEOUT, |real| Ok(is_immutable(real)))
            .map_err(|error| unwritable(path, &error))?;
        if is_immutable {
            return Err(irreplaceable(path, "immutable", "run `chattr -i` on it"));
        }
        Ok(())
    }

    /// What a killed run left staged in `dir`.
    pub fn leftovers(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let mut entries = self.list(dir)?;
        entries.retain(|entry| entry.to_string_lossy().ends_with(TEMPORARY_SUFFIX));
        Ok(entries)
    }

    /// Removes the leftovers in `dir`. Call it before anything is staged there. One that cannot be
    /// removed does no harm, and is tried again at the next start.
    pub fn remove_leftovers(&self, dir: &Path) {
        if self.plan().is_some() {
            return;
        }
        for leftover in self.leftovers(dir).unwrap_or_default() {
            let _ = self.remove(&leftover);
        }
    }
}

fn irreplaceable(path: &Path, what: &str, remedy: &str) -> Problem {
    let message = format!("cannot write {}: it is {what}", path.display());
    Problem::new(Reason::FileUnwritable, message, remedy)
}

/// access(2) gives `EPERM` for the immutable attribute alone.
fn is_immutable(real: &Path) -> bool {
    access(real, AccessFlags::W_OK) == Err(Errno::EPERM)
}

/// Creates `staged` with mode 0600, fills it, and then gives it the owner and mode that `spec` asks
/// for or that `target` has.
fn create_beside(staged: &Path, target: &Path, content: &[u8], spec: &FileSpec) -> io::Result<()> {
    remove_if_there(staged)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(staged)?;
    file.write_all(content)?;

    let old = fs::symlink_metadata(target).ok().filter(Metadata::is_file);
    set_owner(&file, spec, old.as_ref())?;
    if old.is_some() {
        copy_attributes(target, &file, spec);
    }
    let mode = match (spec.mode, old) {
        (Some(mode), _) => mode,
        (None, Some(old)) => old.mode() & 0o777,
        (None, None) if spec.secret => 0o600,
        (None, None) => 0o644,
    };
    file.set_permissions(Permissions::from_mode(mode))
}

fn set_owner(file: &File, spec: &FileSpec, old: Option<&Metadata>) -> io::Result<()> {
    let created = file.metadata()?;
    let uid = spec.uid.or(old.map(Metadata::uid)).unwrap_or(created.uid());
    let gid = spec.gid.or(old.map(Metadata::gid)).unwrap_or(created.gid());
    if uid == created.uid() && gid == created.gid() {
        return Ok(());
    }
    fchown(file, Some(uid), Some(gid))
}

/// Copies the extended attributes, among them the SELinux label. Not every file system has any, so
/// a failure is no error.
fn copy_attributes(from: &Path, to: &File, spec: &FileSpec) {
    let Ok(names) = xattr::list(from) else { return };
    for name in names {
        // An ACL is kept only along with the old mode: it could open a secret to others.
        if spec.mode.is_some() && name != "security.selinux" {
            continue;
        }
        if let Ok(Some(value)) = xattr::get(from, &name) {
            let _ = to.set_xattr(&name, &value);
        }
    }
}

pub(super) fn remove_if_there(real: &Path) -> io::Result<()> {
    match fs::remove_file(real) {
        Err(error) if is_absent(&error) => Ok(()),
        outcome => outcome,
    }
}
