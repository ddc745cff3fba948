//! The private state directory: versioned records, each bound to the instance that wrote it.

use std::path::{Path, PathBuf};

use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::{Problem, Reason, Result, Secret};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::errors::unwritable;
use super::{FileSpec, FileSystem, unreadable_as_absent};

pub const STATE_DIR: &str = "/var/lib/nodekeeper";
const MAX_BYTES: usize = 64 << 20;
/// How the format spells "no instance". Earlier releases refuse a record that has no such field.
const NO_INSTANCE: &str = "i-00000000";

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
    /// The data, if `instance` wrote it.
    pub fn of(self, instance: &InstanceId) -> Option<T> {
        if self.instance_id == *instance { Some(self.data) } else { None }
    }
}

impl<T: Record> Stored<T> {
    /// Reads a record of this version or an earlier one. An error says why it is of no use.
    fn open(json: &[u8]) -> Result<Self, String> {
        let version = parse::<IgnoredAny>(json)?.version;
        if version > T::VERSION {
            return Err(format!("format {version} is from a later version"));
        }
        if version == T::VERSION {
            return parse(json);
        }
        Self::migrate(parse(json)?).ok_or_else(|| format!("it is not a record of format {version}"))
    }

    fn migrate(old: Stored<Value>) -> Option<Self> {
        let mut data = old.data;
        for from in old.version..T::VERSION {
            data = T::migrate(from, data)?;
        }
        let data = serde_json::from_value(data).ok()?;
        Some(Self { version: T::VERSION, instance_id: old.instance_id, data })
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<Stored<T>, String> {
    // serde's own message may quote the content, and a record can hold a key.
    serde_json::from_slice(json).map_err(|error| format!("it is damaged at line {}", error.line()))
}

/// Its disk is waited for, however long it takes: a record that was only slow must not be made anew.
#[derive(Clone)]
pub struct StateDir {
    files: FileSystem,
    files_with_deadlines: FileSystem,
}

impl StateDir {
    pub(super) fn new(files: &FileSystem) -> Self {
        Self { files: files.without_deadlines(), files_with_deadlines: files.clone() }
    }

    /// Fails if its mount hangs. For a command that would rather say so than wait.
    pub fn check_responds(&self) -> Result<()> {
        unreadable_as_absent(self.files_with_deadlines.list(Path::new(STATE_DIR)))?;
        Ok(())
    }

    /// An error here is worth a warning and no more: carry on as if there were no record.
    pub fn load<T: Record>(&self) -> Result<Option<Stored<T>>> {
        let content = match self.files.read(&T::path(), MAX_BYTES) {
            Ok(Some(content)) => content,
            Ok(None) => return Ok(None),
            Err(problem) => return Err(ignored::<T>(&problem.message)),
        };
        match Stored::open(content.expose()) {
            Ok(stored) => Ok(Some(stored)),
            Err(why) => Err(ignored::<T>(&why)),
        }
    }

    /// The record, if it can be read, whichever instance wrote it.
    pub fn load_readable<T: Record>(&self) -> Option<Stored<T>> {
        self.load().unwrap_or(None)
    }

    /// The record's data, if it can be read and `instance` wrote it.
    pub fn load_own<T: Record>(&self, instance: &InstanceId) -> Option<T> {
        self.load_readable()?.of(instance)
    }

    /// Writes nothing if the record is unchanged.
    pub fn save<T: Record>(&self, instance: &InstanceId, data: &T) -> Result<()> {
        self.write::<T>(&Stored { version: T::VERSION, instance_id: instance.clone(), data })
    }

    /// Saves a record while it is unknown which instance this is. No instance takes it for its own.
    pub fn save_without_instance<T: Record>(&self, data: &T) -> Result<()> {
        self.write::<T>(&json!({ "version": T::VERSION, "instance_id": NO_INSTANCE, "data": data }))
    }

    fn write<T: Record>(&self, stored: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec_pretty(stored)
            .map(Secret::new)
            .map_err(|error| unwritable(&T::path(), &error.into()))?;
        self.files.write_own(&T::path(), json.expose(), &FileSpec::PRIVATE)
    }

    /// Removes what a killed run left staged anywhere in the state directory.
    pub fn remove_leftovers(&self) {
        let mut dirs = vec![PathBuf::from(STATE_DIR)];
        while let Some(dir) = dirs.pop() {
            self.files.remove_leftovers(&dir);
            for path in self.files.list(&dir).unwrap_or_default() {
                if matches!(self.files.entry(&path), Ok(Some(entry)) if entry.is_dir()) {
                    dirs.push(path);
                }
            }
        }
    }
}

/// The warning for a record that its step could not read, and began without.
#[derive(Default)]
pub struct UnreadableRecord {
    problem: Option<Problem>,
    was_reported: bool,
}

impl UnreadableRecord {
    pub fn new(problem: Problem) -> Self {
        Self { problem: Some(problem), was_reported: false }
    }

    /// It is given once in any case, so that the journal has it, and then until the record has been
    /// made anew.
    pub fn warning<T: Record>(&mut self, state: &StateDir) -> Option<Problem> {
        if self.problem.is_some() && self.was_reported && state.load::<T>().is_ok() {
            self.problem = None;
        }
        self.was_reported = true;
        self.problem.clone()
    }
}

fn ignored<T: Record>(why: &str) -> Problem {
    let message = format!("ignoring {}: {why}", T::path().display());
    Problem::new(Reason::StateUnreadable, message, "none is needed: the record is made anew")
}

#[cfg(test)]
mod tests {
    use nodekeeper_core::node::naming::PinnedName;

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
    fn a_record_that_was_saved_without_an_instance_is_readable_and_nobodys_own() {
        let (_root, host) = scratch();
        host.state.save_without_instance(&Ports { open: vec![22] }).unwrap();
        assert_eq!(host.state.load_readable::<Ports>().unwrap().data.open, [22]);
        assert_eq!(host.state.load_own::<Ports>(&"i-0123abcd".parse().unwrap()), None);
    }

    #[test]
    fn an_unreadable_record_is_a_warning_until_it_is_made_anew_and_at_least_once() {
        let (_root, host) = scratch();
        host.files.write_own(&Ports::path(), b"{", &FileSpec::PRIVATE).unwrap();
        let problem = host.state.load::<Ports>().err().unwrap();
        let [mut early, mut late] = [(); 2].map(|()| UnreadableRecord::new(problem.clone()));
        let warns = |record: &mut UnreadableRecord| record.warning::<Ports>(&host.state).is_some();
        assert_eq!([warns(&mut early), warns(&mut early)], [true, true]);

        host.state.save_without_instance(&Ports { open: vec![] }).unwrap();
        assert!(!warns(&mut early));
        assert_eq!([warns(&mut late), warns(&mut late)], [true, false]);
    }

    #[test]
    fn one_records_version_says_nothing_of_anothers() {
        let (_root, host) = scratch();
        let instance = "i-0123abcd".parse().unwrap();
        let name = "a".parse().unwrap();
        let pin = PinnedName { name, adopted: false, joined_first: false, keep_hostname: false };
        host.state.save(&instance, &pin).unwrap();
        host.state.save(&instance, &Ports { open: vec![] }).unwrap();
        assert_eq!(host.state.load::<Ports>().unwrap().unwrap().version, 3);
        let stored = host.state.load::<PinnedName>().unwrap().unwrap();
        assert_eq!((stored.version, stored.data), (1, pin));
    }
}
