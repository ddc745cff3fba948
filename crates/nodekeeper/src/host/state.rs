//! The private state directory: versioned records bound to an instance, and kept copies of files.

use std::path::{Path, PathBuf};

use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time, text};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FileSpec, Host};

pub const STATE_DIR: &str = "/var/lib/nodekeeper";
const MAX_BYTES: usize = 64 << 20;

/// One file of state. Each has one writer: the step that it belongs to.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &'static str;
    /// Raise it when a release could no longer read what an earlier one wrote, or the other way
    /// round, and write the step in [`Record::migrate`]. A new optional field needs neither.
    const VERSION: u32;

    /// Turns the data of version `from` into that of the next. `None` if it cannot be.
    fn migrate(_from: u32, _data: Value) -> Option<Value> {
        None
    }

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

impl<T: Record> Stored<T> {
    fn open(json: &[u8]) -> Result<Self, String> {
        // serde's own message may quote the content, and a record can hold a key.
        let damaged = |error: serde_json::Error| format!("it is damaged at line {}", error.line());
        let version = serde_json::from_slice::<Stored<IgnoredAny>>(json).map_err(damaged)?.version;
        if version > T::VERSION {
            return Err(format!("format {version} is from a later version"));
        }
        if version == T::VERSION {
            return serde_json::from_slice(json).map_err(damaged);
        }
        let Stored { instance_id, data, .. } = serde_json::from_slice(json).map_err(damaged)?;
        let data = (version..T::VERSION).try_fold(data, |data, from| T::migrate(from, data));
        let data = data.and_then(|data| serde_json::from_value(data).ok());
        let data = data.ok_or_else(|| format!("it is not a record of format {version}"))?;
        Ok(Self { version: T::VERSION, instance_id, data })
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
        Stored::open(content.expose()).map(Some).map_err(unusable)
    }

    /// Writes nothing if the record is unchanged.
    pub fn save<T: Record>(&self, instance: &InstanceId, data: &T) -> Result<()> {
        let stored = Stored { version: T::VERSION, instance_id: instance.clone(), data };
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

    /// The same, in place of any earlier copy.
    pub fn back_up_latest(&self, path: &Path) -> Result<()> {
        self.copy(path, &kept_path("backup", path))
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

#[cfg(test)]
mod tests {
    use nodekeeper_core::node::naming::PinnedName;
    use serde_json::json;

    use super::*;
    use crate::host::scratch;

    /// It was a number, then a list of them.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Ports {
        open: Vec<u16>,
    }

    impl Record for Ports {
        const FILE: &'static str = "ports.json";
        const VERSION: u32 = 3;

        fn migrate(from: u32, data: Value) -> Option<Value> {
            match from {
                1 => Some(json!([data])),
                2 => Some(json!({ "open": data })),
                _ => None,
            }
        }
    }

    fn open(version: u32, data: Value) -> Result<Vec<u16>, String> {
        let json = json!({ "version": version, "instance_id": "i-0123abcd", "data": data });
        Stored::<Ports>::open(json.to_string().as_bytes()).map(|stored| stored.data.open)
    }

    #[test]
    fn an_earlier_record_goes_through_each_migration_in_turn() {
        assert_eq!(open(1, json!(80)), Ok(vec![80]));
        assert_eq!(open(2, json!([80, 443])), Ok(vec![80, 443]));
        assert_eq!(open(3, json!({ "open": [22] })), Ok(vec![22]));
        assert!(open(0, json!(80)).is_err() && open(1, json!("hunter2")).is_err());
        assert!(open(4, json!("anything")).unwrap_err().contains("later version"));
    }

    #[test]
    fn one_records_version_says_nothing_of_anothers() {
        let ((_root, host), instance) = (scratch(), "i-0123abcd".parse().unwrap());
        let name = "a".parse().unwrap();
        let pin = PinnedName { name, adopted: false, joined_first: false, keep_hostname: false };
        host.save(&instance, &pin).unwrap();
        host.save(&instance, &Ports { open: vec![] }).unwrap();
        assert_eq!(host.load::<Ports>().unwrap().unwrap().version, 3);
        let stored = host.load::<PinnedName>().unwrap().unwrap();
        assert_eq!((stored.version, stored.data), (1, pin));
    }
}
