//! Changing files so that each is wholly old or wholly new, also after power loss: write beside
//! the target, fsync, rename, fsync the directory.

use std::cell::Cell;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLockReadGuard, RwLockWriteGuard};

use nodekeeper_core::Result;

use super::commit::replace;
use super::deadline::WRITE_TIMEOUT;
use super::flush::is_volatile;
use super::stage::{Staged, remove_if_there};
use super::{Host, STATE_DIR, unwritable};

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

thread_local! {
    static IS_WRITING: Cell<bool> = const { Cell::new(false) };
}

/// While one lives, the process does not exit. Only a thread's outermost one holds the lock, since
/// a second would wait behind an exit that waits for the first.
pub struct Writing<'a>(Option<RwLockReadGuard<'a, ()>>);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_WRITING.set(false);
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
        let _writing = self.writing();
        self.commit_one(self.stage(path, content, spec)?)?;
        Ok(true)
    }

    /// Flushes one staged file and renames it into place, durably.
    pub fn commit_one(&self, file: Staged) -> Result<()> {
        file.flush()?;
        let (renamed, flushed) = self.commit(vec![vec![file]]);
        renamed.into_iter().chain([flushed]).collect()
    }

    /// Renames within one directory, durably.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.check_replaceable(to)?;
        let source = self.real(from);
        self.change(to, format_args!("rename {} to", from.display()), move |real| {
            replace(&source, real)
        })
    }

    /// Makes a link at `path` to its sibling `target`, in place of the file or link that was there.
    pub fn link(&self, path: &Path, target: &Path) -> Result<()> {
        // Kubelet's links are absolute. Under a root, only a relative one is right from both sides.
        let text =
            if self.is_live() { target } else { Path::new(target.file_name().unwrap_or_default()) };
        let text = text.to_owned();
        self.check_replaceable(path)?;
        self.change(path, format_args!("link {} at", target.display()), move |real| {
            remove_if_there(real)?;
            symlink(text, real)
        })
    }

    /// Removes a file or link, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.entry(path)? {
            Some(_) => self.change(path, format_args!("remove"), remove_if_there),
            None => Ok(()),
        }
    }

    pub fn remove_tree(&self, path: &Path) -> Result<()> {
        match self.entry(path)? {
            Some(_) => self.change(path, format_args!("remove"), |real| fs::remove_dir_all(real)),
            None => Ok(()),
        }
    }

    fn change(
        &self,
        path: &Path,
        verb: std::fmt::Arguments,
        act: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        if let Some(plan) = &self.plan {
            plan.note(format!("{verb} {}", path.display()));
            return Ok(());
        }
        let _writing = self.writing();
        let real = self.real(path);
        self.on_disk(real.clone(), WRITE_TIMEOUT, act).map_err(|e| unwritable(path, &e))?;
        real.parent()
            .filter(|_| !is_volatile(path))
            .map_or(Ok(()), |dir| self.flush_real(dir, path))
    }

    /// Creates `dir` and its parents: 0755, or 0700 in the state directory, whatever the umask.
    /// Returns the real directories to flush for them to last.
    pub(super) fn make_dir(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let followed = self.follow(dir);
        if self.plan.is_some() || self.metadata(&followed).is_some_and(|found| found.is_dir()) {
            return Ok(Vec::new());
        }
        let mut changed = dir.parent().map_or(Ok(Vec::new()), |parent| self.make_dir(parent))?;
        let mode = if dir.starts_with(STATE_DIR) { 0o700 } else { 0o755 };
        let make = move |real: &Path| match DirBuilder::new().mode(mode).create(real) {
            Err(_) if real.is_dir() => Ok(()),
            made => made.and_then(|()| fs::set_permissions(real, Permissions::from_mode(mode))),
        };
        let real = self.real(&followed);
        changed.extend(real.parent().filter(|_| !is_volatile(dir)).map(Path::to_owned));
        self.on_disk(real, WRITE_TIMEOUT, make).map_err(|e| unwritable(dir, &e))?;
        Ok(changed)
    }

    /// Keeps an exit from falling between the writes that make up one change.
    pub fn writing(&self) -> Writing<'_> {
        let lock = || self.writing.read().unwrap_or_else(PoisonError::into_inner);
        Writing((!IS_WRITING.replace(true)).then(lock))
    }

    /// Waits for writes in progress and blocks new ones, for as long as the guard lives.
    pub fn quiesce(&self) -> RwLockWriteGuard<'_, ()> {
        self.writing.write().unwrap_or_else(PoisonError::into_inner)
    }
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
    fn a_pipe_is_replaced_by_no_write_link_or_rename() {
        let (root, host) = scratch();
        let (pipe, file) = (Path::new("/pipe"), Path::new("/file"));
        nix::unistd::mkfifo(&root.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        host.write(file, b"x", &FileSpec::PUBLIC).unwrap();
        let written = host.write(pipe, b"x", &FileSpec::PUBLIC).map(drop);
        for outcome in [written, host.link(pipe, file), host.rename(file, pipe)] {
            assert!(outcome.unwrap_err().message.contains("a pipe"));
        }
        assert_eq!(host.list(Path::new("/")).unwrap(), [file, pipe]);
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
