//! Changing files so that each is wholly old or wholly new, also after power loss: write beside
//! the target, fsync, rename, fsync the directory.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink,
};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLockWriteGuard};

use nodekeeper_core::Result;

use super::files::is_absent;
use super::{Host, STATE_DIR, unwritable};

const STAGED_SUFFIX: &str = ".nodekeeper-tmp";
const SYNC_THREADS: usize = 8;

/// How a file should be. What is `None` is kept from the file being replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSpec {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// A secret is never shown in a diff.
    pub secret: bool,
}

impl FileSpec {
    pub const PUBLIC: Self = Self { mode: None, uid: None, gid: None, secret: false };
    pub const PRIVATE: Self = Self { mode: Some(0o600), uid: None, gid: None, secret: true };

    pub fn is_met_by(&self, file: &Metadata) -> bool {
        file.is_file()
            && self.mode.is_none_or(|mode| mode == file.mode() & 0o7777)
            && self.uid.is_none_or(|uid| uid == file.uid())
            && self.gid.is_none_or(|gid| gid == file.gid())
    }
}

/// New content waiting beside its target. Dropping it removes it.
pub struct Staged {
    path: PathBuf,
    /// Where it really waits and where it really goes; `None` in a dry run, and once renamed.
    real: Option<(PathBuf, PathBuf)>,
    synced: bool,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((staged, _)) = &self.real {
            let _ = fs::remove_file(staged);
        }
    }
}

impl Host {
    /// Whether `path` is a regular file with this content, mode and owner.
    pub fn holds(&self, path: &Path, content: &[u8], spec: &FileSpec) -> bool {
        self.metadata(path).is_some_and(|file| spec.is_met_by(&file))
            && matches!(self.read(path, content.len()), Ok(Some(old)) if old.expose() == content)
    }

    /// Makes `path` hold `content`, and says whether that took a change. A link at `path` is
    /// replaced; pass it through [`Host::follow`] to write its target instead.
    pub fn write(&self, path: &Path, content: &[u8], spec: &FileSpec) -> Result<bool> {
        if self.holds(path, content, spec) {
            return Ok(false);
        }
        let _writing = self.writing.read();
        self.commit(vec![self.stage(path, content, spec)?])?;
        Ok(true)
    }

    /// Where new content for `path` waits. The name is fixed, so that a later run finds it.
    pub fn staged_path(path: &Path) -> PathBuf {
        let mut name = OsString::from(".");
        name.push(path.file_name().unwrap_or_default());
        name.push(STAGED_SUFFIX);
        path.with_file_name(name)
    }

    /// Writes `content` beside `path`, leaving `path` as it is.
    pub fn stage(&self, path: &Path, content: &[u8], spec: &FileSpec) -> Result<Staged> {
        let mut staged = Staged { path: path.to_owned(), real: None, synced: false };
        if let Some(plan) = &self.plan {
            plan.note_write(self, path, content, spec);
            return Ok(staged);
        }
        self.make_dir(path.parent().unwrap_or(path))?;
        let target = self.real(path);
        let beside = Self::staged_path(&target);
        let written = write_new(&beside, &target, content, spec);
        staged.real = Some((beside, target));
        written.map_err(|error| unwritable(path, &error))?;
        Ok(staged)
    }

    /// Puts staged content on the disk. Side by side, so that the file system commits once.
    pub fn flush(&self, files: &mut [Staged]) -> Result<()> {
        let sync = |files: &mut [Staged]| {
            for file in files.iter_mut().filter(|file| !file.synced) {
                if let Some((staged, _)) = &file.real {
                    sync_path(staged).map_err(|error| unwritable(&file.path, &error))?;
                }
                file.synced = true;
            }
            Ok(())
        };
        if files.iter().filter(|file| !file.synced).count() < 2 {
            return sync(files);
        }
        std::thread::scope(|scope| {
            let chunks = files.chunks_mut(files.len().div_ceil(SYNC_THREADS));
            let threads: Vec<_> = chunks.map(|chunk| scope.spawn(move || sync(chunk))).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// Flushes every file, then renames each into place, in order.
    pub fn commit(&self, mut files: Vec<Staged>) -> Result<()> {
        self.flush(&mut files)?;
        let mut dirs = BTreeSet::new();
        for file in &mut files {
            let Some((staged, target)) = &file.real else { continue };
            replace(staged, target).map_err(|error| unwritable(&file.path, &error))?;
            dirs.extend(target.parent().map(Path::to_owned));
            file.real = None;
        }
        dirs.iter().try_for_each(|dir| sync_path(dir).map_err(|error| unwritable(dir, &error)))
    }

    /// Renames within one directory, durably.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change(to, format_args!("rename {} to", from.display()), |real| {
            replace(&self.real(from), real)
        })
    }

    /// Makes a link at `path` to its sibling `target`, in place of whatever was there.
    pub fn link(&self, path: &Path, target: &Path) -> Result<()> {
        // Kubelet's links are absolute. Under a root, only a relative one is right from both sides.
        let text =
            if self.is_live() { target } else { Path::new(target.file_name().unwrap_or_default()) };
        self.change(path, format_args!("link {} at", target.display()), |real| {
            remove_if_there(real)?;
            symlink(text, real)
        })
    }

    /// Removes a file or link, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.metadata(path) {
            Some(_) => self.change(path, format_args!("remove"), remove_if_there),
            None => Ok(()),
        }
    }

    pub fn remove_tree(&self, path: &Path) -> Result<()> {
        match self.metadata(path) {
            Some(_) => self.change(path, format_args!("remove"), |real| fs::remove_dir_all(real)),
            None => Ok(()),
        }
    }

    fn change(
        &self,
        path: &Path,
        verb: std::fmt::Arguments,
        act: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        if let Some(plan) = &self.plan {
            plan.note(format!("{verb} {}", path.display()));
            return Ok(());
        }
        let real = self.real(path);
        act(&real).and_then(|()| sync_parent(&real)).map_err(|error| unwritable(path, &error))
    }

    /// Removes what a killed run left staged in `dir`. Call it before anything is staged there.
    pub fn sweep(&self, dir: &Path) {
        if self.plan.is_some() {
            return;
        }
        for entry in self.list(dir).unwrap_or_default() {
            if entry.to_string_lossy().ends_with(STAGED_SUFFIX) {
                let _ = self.remove(&entry);
            }
        }
    }

    /// Creates `dir` and its parents: 0755, or 0700 in the state directory, whatever the umask.
    pub fn make_dir(&self, dir: &Path) -> Result<()> {
        let real = self.real(&self.follow(dir));
        if self.plan.is_some() || real.is_dir() {
            return Ok(());
        }
        dir.parent().map_or(Ok(()), |parent| self.make_dir(parent))?;
        let mode = if dir.starts_with(STATE_DIR) { 0o700 } else { 0o755 };
        let made = match DirBuilder::new().mode(mode).create(&real) {
            Err(_) if real.is_dir() => return Ok(()),
            made => made.and_then(|()| fs::set_permissions(&real, Permissions::from_mode(mode))),
        };
        made.and_then(|()| sync_parent(&real)).map_err(|error| unwritable(dir, &error))
    }

    /// Waits for writes in progress and blocks new ones, for as long as the guard lives.
    pub fn quiesce(&self) -> RwLockWriteGuard<'_, ()> {
        self.writing.write().unwrap_or_else(PoisonError::into_inner)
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

/// A container runtime makes an empty directory of a missing host path; that gives way.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            fs::remove_dir(to)?;
            fs::rename(from, to)
        }
        other => other,
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
}

fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), sync_path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::scratch;

    #[test]
    fn replacing_a_file_keeps_its_mode_and_attributes() {
        let (root, host) = scratch();
        let real = root.path().join("hosts");
        fs::write(&real, "old").unwrap();
        fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
        let labelled = xattr::set(&real, "user.label", b"net_conf_t").is_ok();

        assert_eq!(host.write(Path::new("/hosts"), b"new", &FileSpec::PUBLIC), Ok(true));
        assert_eq!(host.write(Path::new("/hosts"), b"new", &FileSpec::PUBLIC), Ok(false));
        assert_eq!(fs::read(&real).unwrap(), b"new");
        assert_eq!(real.metadata().unwrap().mode() & 0o777, 0o640);
        if labelled {
            assert_eq!(xattr::get(&real, "user.label").unwrap().unwrap(), b"net_conf_t");
        }
    }

    #[test]
    fn an_empty_directory_gives_way_and_a_full_one_is_left_with_nothing_staged() {
        let (root, host) = scratch();
        fs::create_dir_all(root.path().join("full/kept")).unwrap();
        fs::create_dir(root.path().join("empty")).unwrap();
        assert_eq!(host.write(Path::new("/empty"), b"x", &FileSpec::PRIVATE), Ok(true));
        assert!(host.write(Path::new("/full"), b"x", &FileSpec::PRIVATE).is_err());
        assert_eq!(host.list(Path::new("/")).unwrap(), [Path::new("/empty"), Path::new("/full")]);
    }
}
