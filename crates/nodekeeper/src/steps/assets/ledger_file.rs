//! The ledger on disk, and what it is good for outside a run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nodekeeper_core::Problem;
use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::{Files, Ledger, keys_first};
use nodekeeper_core::config::{Config, Source};
use nodekeeper_core::identity::InstanceId;
use nodekeeper_crypto::pki::sha256_hex;

use crate::host::{Host, Record};
use crate::sources::members::LocalListing;

impl Record for Ledger {
    const FILE: &'static str = "assets.json";
}

pub struct LedgerFile {
    pub ledger: Ledger,
    instance: InstanceId,
    /// The ledger is ahead of the disk.
    pub dirty: bool,
    pub unreadable: Option<Problem>,
    pub unsaved: Option<Problem>,
}

impl LedgerFile {
    pub fn open(host: &Host, instance: &InstanceId) -> Self {
        let (mut ledger, unreadable) = match host.load::<Ledger>() {
            Ok(Some(stored)) if stored.instance_id == *instance => (stored.data, None),
            Ok(Some(stored)) => (stored.data.disowned(), None),
            outcome => (Ledger::default(), outcome.err()),
        };
        ledger.written.retain(|path| host.metadata(path).is_some());
        ledger.written.extend(ledger.assets.values().flat_map(|asset| asset.files.keys().cloned()));
        Self { ledger, instance: instance.clone(), dirty: false, unreadable, unsaved: None }
    }

    pub fn files(&self, asset: &str) -> Option<&Files> {
        self.ledger.assets.get(asset).map(|installed| &installed.files)
    }

    /// Call it, and save, before anything is staged in `dir`.
    pub fn note_dir(&mut self, dir: &Path) {
        self.dirty |= self.ledger.dirs.insert(dir.to_owned());
    }

    /// A failure is reported and stops nothing: kubelet needs the files more than we need a record.
    pub fn save(&mut self, host: &Host) {
        if self.dirty {
            self.unsaved = host.save(&self.instance, &self.ledger).err();
            self.dirty = self.unsaved.is_some();
        }
    }
}

/// Whichever instance wrote it.
fn any_ledger(host: &Host) -> Ledger {
    host.load::<Ledger>().ok().flatten().map(|stored| stored.data).unwrap_or_default()
}

/// Runs once under the lock, before any step starts and before any other directory is swept:
/// finishes a commit that was killed, then sweeps what is left staged in the assets' directories.
pub fn recover(host: &Host, config: &Config) {
    let ledger = any_ledger(host);
    let mut files: Vec<_> = ledger.assets.values().flat_map(|asset| &asset.files).collect();
    files.sort_by_key(|(_, entry)| keys_first(entry));
    for (path, entry) in files {
        // The ledger names new content only once all of it is staged.
        if let Ok(Some(staged)) = host.read(&Host::staged_path(path), MAX_FILE_BYTES)
            && sha256_hex(staged.expose()) == entry.sha256
        {
            // If this fails, the first run finds the file wrong and says why.
            let _ = host.finish_staged(path);
        }
    }
    let mut dirs = ledger.dirs;
    dirs.extend(config.assets.values().map(|asset| asset.dir().to_owned()));
    dirs.iter().for_each(|dir| host.sweep(dir));
}

/// The files that `prepare-image` removes: every installed asset that the state or the
/// configuration names, and never a source.
pub fn installed(host: &Host, config: &Config) -> Vec<PathBuf> {
    let (mut paths, mut sources) = (any_ledger(host).written, BTreeSet::new());
    for asset in config.assets.values() {
        paths.extend(asset.single_path().map(Path::to_owned));
        let Source::Local(source) = &asset.from.source else { continue };
        for (path, (source, _)) in LocalListing::take(host, asset, source).files.unwrap_or_default()
        {
            paths.insert(path);
            sources.insert(source);
        }
    }
    let with_staged =
        paths.difference(&sources).flat_map(|path| [Host::staged_path(path), path.clone()]);
    with_staged.filter(|path| host.is_file(path)).collect()
}
