//! Reading files and directories, always within a limit of size and of time.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time, text};

use super::deadline::{LOOKUP_TIMEOUT, read_timeout};
use super::{FileSpec, FileSystem};
use crate::host::errors::{is_absent, too_large, unreadable, unreadable_as_absent};

const MAX_ONE_LINE_FILE_BYTES: usize = 64 << 10;

impl FileSystem {
    /// The content of the file that `path` leads to; `None` if there is no such file.
    pub fn read(&self, path: &Path, limit: usize) -> Result<Option<Secret>> {
        let followed = self.follow(path)?;
        let timeout = self.time_to_read(&followed, limit)?;
        let real = self.under_root(&followed);
        match self.with_deadline(real, timeout, move |real| read_regular_file(real, limit)) {
            Ok(content) => Ok(Some(content)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(too_large(path, limit))
            }
            Err(error) => Err(unreadable(path, &error)),
        }
    }

    /// Like [`Self::read`], for a file that must be there.
    pub fn read_required(&self, path: &Path, limit: usize) -> Result<Secret> {
        self.read(path, limit)?.ok_or_else(|| {
            let message = format!("{} does not exist", path.display());
            Problem::new(Reason::SourceMissing, message, "put the file there")
        })
    }

    /// The first line of a small text file that is neither blank nor a comment.
    pub fn read_line(&self, path: &Path) -> Result<Option<String>> {
        let Some(content) = self.read(path, MAX_ONE_LINE_FILE_BYTES)? else { return Ok(None) };
        let Ok(text) = text::decode(content.expose()) else { return Ok(None) };
        let mut lines = text.lines().map(str::trim);
        Ok(lines.find(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned))
    }

    /// The last `bytes` of a log, as text.
    pub fn read_tail(&self, path: &Path, bytes: u64) -> Result<String> {
        let real = self.real_target(path)?;
        self.with_deadline(real, read_timeout(bytes), move |real| read_end(real, bytes))
            .map_err(|error| unreadable(path, &error))
    }

    /// The metadata of the entry at `path`, even if it is a link; `None` if there is none.
    pub fn entry(&self, path: &Path) -> Result<Option<Metadata>> {
        let real = self.real(path)?;
        match self.with_deadline(real, LOOKUP_TIMEOUT, |real| fs::symlink_metadata(real)) {
            Ok(entry) => Ok(Some(entry)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(unreadable(path, &error)),
        }
    }

    /// The metadata of what `path` leads to; `None` if there is nothing.
    pub fn target(&self, path: &Path) -> Result<Option<Metadata>> {
        self.entry(&self.follow(path)?)
    }

    /// When the file that `path` leads to was last written, if that can be told.
    pub fn modified(&self, path: &Path) -> Option<Time> {
        Some(self.target(path).ok()??.modified().ok()?.into())
    }

    /// Whether there is any entry at `path`, even a link that leads nowhere.
    pub fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.entry(path)?.is_some())
    }

    /// Whether `path` leads to a regular file.
    pub fn is_file(&self, path: &Path) -> Result<bool> {
        Ok(self.target(path)?.is_some_and(|target| target.is_file()))
    }

    /// Whether the entry at `path` is a regular file with this content, mode and owner. One that
    /// cannot be read is not, so that it is written again.
    pub fn holds(&self, path: &Path, content: &[u8], spec: &FileSpec) -> Result<bool> {
        let entry = unreadable_as_absent(self.entry(path))?;
        if !entry.is_some_and(|entry| spec.is_met_by(&entry)) {
            return Ok(false);
        }
        let found = unreadable_as_absent(self.read(path, content.len()))?;
        Ok(found.is_some_and(|found| found.expose() == content))
    }

    /// The entries of a directory, sorted; none if there is no such directory.
    pub fn list(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let real = self.real_target(dir)?;
        let mut names = match self.with_deadline(real, 2 * LOOKUP_TIMEOUT, names_in) {
            Ok(names) => names,
            Err(error) if is_absent(&error) => Vec::new(),
            Err(error) => return Err(unreadable(dir, &error)),
        };
        names.sort();
        Ok(names.iter().map(|name| dir.join(name)).collect())
    }

    /// A large file is given longer. Its size is looked up only where a deadline applies.
    fn time_to_read(&self, followed: &Path, limit: usize) -> Result<Duration> {
        if !self.may_hang(&self.under_root(followed)) {
            return Ok(LOOKUP_TIMEOUT);
        }
        let size = self.entry(followed)?.map_or(0, |file| file.len());
        Ok(read_timeout(size.min(limit as u64)))
    }
}

fn open_regular_file(real: &Path) -> io::Result<(File, Metadata)> {
    // Non-blocking, so that opening a FIFO at this path does not wait for its writer.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(real)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, metadata))
}

fn read_end(real: &Path, bytes: u64) -> io::Result<String> {
    let (mut file, metadata) = open_regular_file(real)?;
    file.seek(SeekFrom::Start(metadata.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into_owned())
}

fn read_regular_file(real: &Path, limit: usize) -> io::Result<Secret> {
    let (file, metadata) = open_regular_file(real)?;
    let size = usize::try_from(metadata.len()).unwrap_or(usize::MAX);
    if size > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // Sized up front: growing the buffer would leave unwiped copies behind.
    let mut bytes = Vec::with_capacity(size + 1);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    let content = Secret::new(bytes);
    // The file may have grown since, and those in /proc give no size.
    if content.expose().len() > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

fn names_in(real: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(real)? {
        names.push(entry?.file_name());
    }
    Ok(names)
}
