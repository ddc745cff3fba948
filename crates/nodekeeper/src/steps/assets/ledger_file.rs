//! The ledger on disk, and the list of installed files that `prepare-image` takes from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nodekeeper_core::assets::ledger::{Files, Installed, Ledger};
use nodekeeper_core::assets::names;
use nodekeeper_core::config::{Asset, Config, Source, UnitName};
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::{Problem, Result};

use crate::host::{Host, Record, StateDir, unreadable_as_absent};
use crate::host::{UnreadableRecord, files::staged_path};
use crate::sources::file::{LocalFile, LocalListing};

impl Record for Ledger {
    const FILE: &'static str = "assets.json";
    const VERSION: u32 = 1;
}

pub struct LedgerFile {
    pub ledger: Ledger,
    state_dir: StateDir,
    instance: InstanceId,
    /// The disk has a ledger of this instance's.
    pub exists: bool,
    /// The ledger is ahead of the disk.
    is_dirty: bool,
    unreadable: UnreadableRecord,
    pub unsaved: Option<Problem>,
}

impl LedgerFile {
    pub fn open(host: &Host, instance: &InstanceId) -> Self {
        let mut file = Self {
            ledger: Ledger::default(),
            state_dir: host.state.clone(),
            instance: instance.clone(),
            exists: false,
            is_dirty: false,
            unreadable: UnreadableRecord::default(),
            unsaved: None,
        };
        match host.state.load::<Ledger>() {
            Ok(Some(stored)) if stored.instance_id == *instance => {
                file.ledger = stored.data;
                file.exists = true;
            }
            Ok(Some(stored)) => file.ledger = stored.data.disowned(),
            Ok(None) => {}
            Err(problem) => file.unreadable = UnreadableRecord::new(problem),
        }
        let Ledger { written, assets, .. } = &mut file.ledger;
        // Only a file that is known to be gone is forgotten.
        written.retain(|path| host.files.exists(path) != Ok(false));
        written.extend(assets.values().flat_map(|asset| asset.files.keys().cloned()));
        file
    }

    pub fn unreadable_warning(&mut self) -> Option<Problem> {
        self.unreadable.warning::<Ledger>(&self.state_dir)
    }

    pub fn files(&self, asset: &str) -> Option<&Files> {
        self.ledger.assets.get(asset).map(|installed| &installed.files)
    }

    pub fn follow(&mut self, config: &Config) {
        let before = self.ledger.clone();
        self.ledger.follow(config);
        self.is_dirty |= self.ledger != before;
    }

    /// Returns the record that the asset had.
    pub fn set_record(&mut self, asset: &str, record: Installed) -> Option<Installed> {
        self.ledger.written.extend(record.files.keys().cloned());
        self.is_dirty |= self.ledger.assets.get(asset) != Some(&record);
        self.ledger.assets.insert(asset.to_owned(), record)
    }

    /// Takes back the record of a change that was not made.
    pub fn put_back(&mut self, asset: &str, old: Option<Installed>) {
        match old {
            Some(old) => self.ledger.assets.insert(asset.to_owned(), old),
            None => self.ledger.assets.remove(asset),
        };
        self.is_dirty = true;
    }

    /// Forgets what a file held before a change, once that change `is_over`.
    pub fn end_changes(&mut self, is_over: impl Fn(&Path) -> bool) {
        let before = self.ledger.replacing.len();
        self.ledger.replacing.retain(|path, _| !is_over(path));
        self.is_dirty |= self.ledger.replacing.len() != before;
    }

    pub fn note_restarted(&mut self, unit: &UnitName) {
        for asset in self.ledger.assets.values_mut() {
            asset.pending_restarts.remove(unit);
        }
        self.is_dirty = true;
    }

    /// Call it, and save, before anything is staged in `dir`.
    pub fn note_dir(&mut self, dir: &Path) {
        self.is_dirty |= self.ledger.dirs.insert(dir.to_owned());
    }

    /// A failure is kept in `unsaved`, and the next run tries again.
    pub fn save(&mut self) {
        if !self.is_dirty {
            return;
        }
        self.unsaved = self.state_dir.save(&self.instance, &self.ledger).err();
        if self.unsaved.is_none() {
            self.is_dirty = false;
            self.exists = true;
        }
    }
}

/// The ledger on the disk, whichever instance wrote it. Empty if none can be read.
pub fn any_ledger(host: &Host) -> Ledger {
    host.state.load_readable::<Ledger>().map(|stored| stored.data).unwrap_or_default()
}

/// The files that `prepare-image` removes: every installed asset that the state or the
/// configuration names, and never a source. It fails rather than overlook one on a hung mount.
pub fn installed(host: &Host, config: &Config) -> Result<Vec<PathBuf>> {
    let mut targets = any_ledger(host).written;
    let mut sources = BTreeSet::new();
    for asset in config.assets.values() {
        if let Some(path) = asset.single_path() {
            targets.insert(path.to_owned());
        }
        let Source::Local(source) = &asset.from.source else { continue };
        let listing = LocalListing::take(&host.files, source, &asset.target);
        for file in unreadable_as_absent(listing.files)? {
            let target = target_of_member(asset, &file);
            // A set that is decrypted in place also matches its own output.
            if target.as_ref() != Some(&file.path) {
                targets.extend(target);
                sources.insert(file.path);
            }
        }
    }
    let mut found = Vec::new();
    for target in targets.difference(&sources) {
        for path in [staged_path(target), target.clone()] {
            if host.files.is_file(&path)? {
                found.push(path);
            }
        }
    }
    Ok(found)
}

/// Where a set installs `file`. `None` if `asset` is no set, or refuses the file's name.
fn target_of_member(asset: &Asset, file: &LocalFile) -> Option<PathBuf> {
    names::place(asset.dir_of_set()?, &file.name, asset.decrypt()).ok()
}
