//! New content, written beside its target and put on the disk before it takes that place.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use nodekeeper_core::{Problem, Reason, Result, Secret};

use super::assets::Stamp;
use super::commit::Rename;
use super::deadline::{LOOKUP_TIMEOUT, WRITE_TIMEOUT};
use super::files::is_absent;
use super::flush::is_volatile;
use super::mounts::MountTable;
use super::{FileSpec, Host, unwritable};

const STAGED_SUFFIX: &str = ".nodekeeper-tmp";

/// Dropping it removes it, unless an earlier run staged it.
pub struct Staged {
    host: Host,
    /// `None` in a dry run, and once renamed.
    pub(super) rename: Option<Rename>,
    /// The real directories in which one was made for it. The commit flushes them.
    pub(super) changed_dirs: Vec<PathBuf>,
    /// It may be the only copy of the second half of a change.
    is_leftover: bool,
}

impl Staged {
    /// Has the commit fail unless the target is still the one that was judged.
    pub fn in_place_of(mut self, old: Option<Stamp>) -> Self {
        self.rename.iter_mut().for_each(|rename| rename.expected = Some(old));
        self
    }

    pub(super) fn flush(&self) -> Result<()> {
        let lasting = self.rename.as_ref().filter(|rename| !is_volatile(&rename.path));
        lasting.map_or(Ok(()), |Rename { path, staged, .. }| self.host.flush_real(staged, path))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(rename) = self.rename.take().filter(|_| !self.is_leftover) {
            let _ = self.host.on_disk(rename.staged, LOOKUP_TIMEOUT, remove_if_there);
            // A later attempt will find them made.
            let _ = self.host.flush_dirs(&self.changed_dirs);
        }
    }
}

/// A hidden name beside `path`, which a sweep knows.
pub(super) fn sibling(path: &Path, mark: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), mark.as_ref(), STAGED_SUFFIX.as_ref()]);
    path.with_file_name(name)
}

impl Host {
    /// Where new content for `path` waits. The name is fixed, so that a later run finds it.
    pub fn staged_path(path: &Path) -> PathBuf {
        sibling(path, "")
    }

    /// Writes `content` beside `path`, leaving `path` as it is.
    pub fn stage(&self, path: &Path, content: &[u8], spec: &FileSpec) -> Result<Staged> {
        self.check_replaceable(path)?;
        let mut staged = Staged {
            host: self.clone(),
            rename: None,
            changed_dirs: Vec::new(),
            is_leftover: false,
        };
        if let Some(plan) = &self.plan {
            plan.note_write(self, path, content, spec);
            return Ok(staged);
        }
        staged.changed_dirs = self.make_dir(path.parent().unwrap_or(path))?;
        let target = self.real(path);
        let beside = Self::staged_path(&target);
        staged.is_leftover = spec.mode.and(spec.uid).is_some()
            && self.holds(&Self::staged_path(path), content, spec);
        let (path, expected) = (path.to_owned(), None);
        let rename = staged.rename.insert(Rename { path, staged: beside, target, expected });
        let written = match self.mount_that_may_hang(&rename.target) {
            _ if staged.is_leftover => Ok(()),
            None => write_new(&rename.staged, &rename.target, content, spec),
            Some(_) => {
                let (target, content, spec) = (rename.target.clone(), Secret::new(content), *spec);
                self.on_disk(rename.staged.clone(), WRITE_TIMEOUT, move |staged| {
                    write_new(staged, &target, content.expose(), &spec)
                })
            }
        };
        written.map_err(|error| unwritable(&rename.path, &error))?;
        Ok(staged)
    }

    /// Refuses what a rename must not replace, or could not.
    pub fn check_replaceable(&self, path: &Path) -> Result<()> {
        let refuse = |what: &str, remedy: &str| {
            let message = format!("cannot write {}: it is {what}", path.display());
            Err(Problem::new(Reason::FileUnwritable, message, remedy))
        };
        let Some(old) = self.entry(path)?.filter(|old| !old.is_symlink()) else { return Ok(()) };
        if old.is_dir() && !self.list(path)?.is_empty() {
            return refuse("a directory with files in it", "move it away");
        }
        if !old.is_dir() && !old.is_file() {
            return refuse("a device, a socket or a pipe", "name another path, or remove it");
        }
        let real = self.under_root(&self.follow(path));
        if MountTable::current().holding(&real).is_some_and(|mount| mount.point == real) {
            return refuse("a mount point", "mount its directory instead");
        }
        let is_immutable = |real: &Path| Ok(access(real, AccessFlags::W_OK) == Err(Errno::EPERM));
        match self.on_disk(real, LOOKUP_TIMEOUT, is_immutable) {
            Ok(true) => refuse("immutable", "run `chattr -i` on it"),
            outcome => outcome.map(drop).map_err(|error| unwritable(path, &error)),
        }
    }

    /// What a killed run left staged in `dir`.
    pub fn leftovers(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let mut entries = self.list(dir)?;
        entries.retain(|entry| entry.to_string_lossy().ends_with(STAGED_SUFFIX));
        Ok(entries)
    }

    /// Removes the leftovers in `dir`. Call it before anything is staged there.
    pub fn sweep(&self, dir: &Path) {
        if self.plan.is_none() {
            self.leftovers(dir).iter().flatten().for_each(|file| drop(self.remove(file)));
        }
    }
}

fn write_new(staged: &Path, target: &Path, content: &[u8], spec: &FileSpec) -> io::Result<()> {
    remove_if_there(staged)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(staged)?;
    file.write_all(content)?;

    let old = fs::symlink_metadata(target).ok().filter(Metadata::is_file);
    let new = file.metadata()?;
    let uid = spec.uid.or(old.as_ref().map(Metadata::uid)).filter(|uid| *uid != new.uid());
    let gid = spec.gid.or(old.as_ref().map(Metadata::gid)).filter(|gid| *gid != new.gid());
    if uid.is_some() || gid.is_some() {
        fchown(&file, uid, gid)?;
    }
    if old.is_some() {
        // The SELinux label lives here. Best effort, since not every file system has attributes.
        // An ACL is kept only along with the mode: it could open a secret to others.
        let keep = |name: &OsString| spec.mode.is_none() || name == "security.selinux";
        for name in xattr::list(target).into_iter().flatten().filter(keep) {
            if let Ok(Some(value)) = xattr::get(target, &name) {
                let _ = xattr::FileExt::set_xattr(&file, &name, &value);
            }
        }
    }
    let fresh = if spec.secret { 0o600 } else { 0o644 };
    let mode = spec.mode.or(old.map(|old| old.mode() & 0o777)).unwrap_or(fresh);
    file.set_permissions(Permissions::from_mode(mode))
}

pub(super) fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
}
