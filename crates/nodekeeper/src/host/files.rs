//! Reading files and directories, always within a limit.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nodekeeper_core::{Problem, Reason, Result, Secret};

use super::deadline::{LOOKUP_TIMEOUT, read_timeout};
use super::{Host, unreadable};

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

impl Host {
    /// The content of a file, following links; `None` if there is no such file.
    pub fn read(&self, path: &Path, limit: usize) -> Result<Option<Secret>> {
        let read = move |real: &Path| {
            // Non-blocking, so that a FIFO at this path cannot wedge a step.
            let file =
                File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(real)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            if metadata.len() > limit as u64 {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            // Sized up front: growing the buffer would leave unwiped copies behind.
            let size = usize::try_from(metadata.len()).unwrap_or(limit).min(limit);
            let mut bytes = Vec::with_capacity(size + 1);
            file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
            Ok(Secret::new(bytes))
        };
        let (followed, mut timeout) = (self.follow(path), LOOKUP_TIMEOUT);
        let real = self.under_root(&followed);
        if self.mount_that_may_hang(&real).is_some() {
            let size = self.entry(&followed)?.map_or(0, |file| file.len());
            timeout = read_timeout(size.min(limit as u64));
        }
        match self.on_disk(real, timeout, read) {
            Ok(content) if content.expose().len() > limit => Err(too_large(path, limit)),
            Ok(content) => Ok(Some(content)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(too_large(path, limit))
            }
            Err(error) => Err(unreadable(path, &error)),
        }
    }

    /// Like [`Host::read`], for a file that must be there.
    pub fn read_required(&self, path: &Path, limit: usize) -> Result<Secret> {
        self.read(path, limit)?.ok_or_else(|| {
            let message = format!("{} does not exist", path.display());
            Problem::new(Reason::SourceMissing, message, "put the file there, or correct the path")
        })
    }

    /// The first line of a small file, if it has one.
    pub fn read_line(&self, path: &Path) -> Option<String> {
        let content = self.read(path, 64 << 10).ok()??;
        let text = nodekeeper_core::text::decode(content.expose()).ok()?;
        let mut lines = text.lines().map(str::trim);
        lines.find(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned)
    }

    /// Of the entry itself, even if it is a link.
    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.entry(path).ok().flatten()
    }

    /// The same, for a caller that must tell a missing entry from one that cannot be looked at.
    pub fn entry(&self, path: &Path) -> Result<Option<Metadata>> {
        match self.on_disk(self.real(path), LOOKUP_TIMEOUT, |real| fs::symlink_metadata(real)) {
            Ok(entry) => Ok(Some(entry)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(unreadable(path, &error)),
        }
    }

    /// Whether `path` leads to a regular file.
    pub fn is_file(&self, path: &Path) -> bool {
        self.metadata(&self.follow(path)).is_some_and(|metadata| metadata.is_file())
    }

    /// The entries of a directory, sorted; none if there is no such directory.
    pub fn list(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let names = |real: &Path| -> io::Result<Vec<_>> {
            fs::read_dir(real)?.map(|entry| Ok(entry?.file_name())).collect()
        };
        let real = self.under_root(&self.follow(dir));
        let mut entries: Vec<_> = match self.on_disk(real, 2 * LOOKUP_TIMEOUT, names) {
            Ok(names) => names.into_iter().map(|name| dir.join(name)).collect(),
            Err(error) if is_absent(&error) => Vec::new(),
            Err(error) => return Err(unreadable(dir, &error)),
        };
        entries.sort();
        Ok(entries)
    }
}

pub(super) fn too_large(path: &Path, limit: usize) -> Problem {
    let message = format!("{} is larger than the limit of {limit} bytes", path.display());
    Problem::new(Reason::LimitExceeded, message, "check that this is the right file")
}
