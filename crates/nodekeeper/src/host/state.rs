//! The private state directory: versioned records bound to an instance, and kept copies of files.

use std::path::{Path, PathBuf};

use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FileSpec, Host};

pub const STATE_DIR: &str = "/var/lib/nodekeeper";
const FORMAT: u32 = 1;
const MAX_BYTES: usize = 64 << 20;

/// One file of state. Each has one writer: the step that it belongs to.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &'static str;

    fn path() -> PathBuf {
        Path::new(STATE_DIR).join(Self::FILE)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Stored<T> {
    version: u32,
    /// The instance that wrote it. Another instance's record came with the image.
    pub instance_id: InstanceId,
    pub data: T,
}

impl<T> Stored<T> {
    pub fn of(self, instance: &InstanceId) -> Option<T> {
        (self.instance_id == *instance).then_some(self.data)
    }
}

impl Host {
    /// An error here is worth a warning and no more: carry on as if there were no record.
    pub fn load<T: Record>(&self) -> Result<Option<Stored<T>>> {
        let unusable = |why: String| {
            let message = format!("ignoring {}: {why}", T::path().display());
            Problem::new(
                Reason::StateUnreadable,
                message,
                "none is needed: the record is made anew",
            )
        };
        let content =
            self.read(&T::path(), MAX_BYTES).map_err(|problem| unusable(problem.message))?;
        let Some(content) = content else { return Ok(None) };
        // serde's own message may quote the content, and a record can hold a key.
        match serde_json::from_slice::<Stored<T>>(content.expose()) {
            Ok(stored) if stored.version == FORMAT => Ok(Some(stored)),
            Ok(stored) => {
                Err(unusable(format!("format {} is from a later version", stored.version)))
            }
            Err(error) => Err(unusable(format!("it is damaged at line {}", error.line()))),
        }
    }

    /// Writes nothing if the record is unchanged.
    pub fn save<T: Record>(&self, instance: &InstanceId, data: &T) -> Result<()> {
        let stored = Stored { version: FORMAT, instance_id: instance.clone(), data };
        let json = serde_json::to_vec_pretty(&stored)
            .map(Secret::new)
            .map_err(|error| super::unwritable(&T::path(), &error.into()))?;
        self.write(&T::path(), json.expose(), &FileSpec::PRIVATE).map(drop)
    }

    /// Copies `path` to `backup/` in the state directory, the first time only.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let copy = kept_path("backup", path);
        if self.metadata(&copy).is_some() { Ok(()) } else { self.copy(path, &copy) }
    }

    /// Moves `path` to `set-aside/TIME/` in the state directory.
    pub fn set_aside(&self, path: &Path, now: Time) -> Result<()> {
        self.copy(path, &kept_path(&format!("set-aside/{}", text::timestamp(now)), path))?;
        self.remove(path)
    }

    fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        if !self.is_file(from) {
            return Ok(());
        }
        let content = self.read(from, MAX_BYTES)?.unwrap_or_default();
        self.write(to, content.expose(), &FileSpec::PRIVATE).map(drop)
    }

    /// Removes what a killed run left staged anywhere in the state directory.
    pub fn sweep_state(&self) {
        let mut dirs = vec![PathBuf::from(STATE_DIR)];
        while let Some(dir) = dirs.pop() {
            self.sweep(&dir);
            let entries = self.list(&dir).unwrap_or_default().into_iter();
            dirs.extend(entries.filter(|entry| self.metadata(entry).is_some_and(|m| m.is_dir())));
        }
    }
}

fn kept_path(area: &str, path: &Path) -> PathBuf {
    Path::new(STATE_DIR).join(area).join(path.strip_prefix("/").unwrap_or(path))
}
