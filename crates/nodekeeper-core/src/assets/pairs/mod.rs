//! Keeps each certificate with its key, judging a change by what the disk would hold afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::chains::Chains;
use super::ledger::{Entry, Files};
use super::names::{self, Role};
use crate::{Problem, Reason, Result};

/// One configured asset, with the files that it has and those that it would install.
#[derive(Clone, Copy)]
pub struct Asset<'a> {
    pub name: &'a str,
    /// Of a single file. A set's paths are known only once it is fetched.
    pub path: Option<&'a Path>,
    pub installed: Option<&'a Files>,
    pub fetched: Option<&'a Files>,
}

/// Why an asset's fetched files must wait.
#[derive(Clone, Debug, PartialEq)]
pub enum Deferral {
    /// The other half of a pair has yet to arrive.
    Partner,
    /// It would part a key from its certificate. New content of the `partners` could mend that.
    Refused { problem: Problem, partners: Vec<String> },
}

/// The directory and the stem that the files of one pair share.
pub type PairName = (PathBuf, String);
type Naming<'a> = &'a dyn Fn(&Path) -> Option<PairName>;

/// The assets to hold back, by name. The rest may be installed together.
pub fn deferrals(assets: &[Asset]) -> BTreeMap<String, Deferral> {
    deferrals_by(assets, &Chains::default(), &|path| {
        names::pair(path).map(|(dir, stem)| (dir.to_owned(), stem))
    })
}

/// Like [`deferrals`], for a caller that knows which directories are the same one, and which
/// assets feed others.
pub fn deferrals_by(
    assets: &[Asset],
    chains: &Chains,
    name_of: Naming,
) -> BTreeMap<String, Deferral> {
    let mut assets = assets.to_vec();
    let mut deferred = BTreeMap::new();
    // Holding one asset back can leave another without its other half.
    loop {
        let mut found = assets_that_break_pairs(&assets, chains, name_of);
        if found.is_empty() {
            return deferred;
        }
        for asset in assets.iter_mut().filter(|asset| found.contains_key(asset.name)) {
            asset.fetched = None;
        }
        deferred.append(&mut found);
    }
}

/// A file that may be part of a pair, as it would be after the change.
struct Half<'a> {
    asset: &'a str,
    path: &'a Path,
    /// `None` for a file that is configured and has never arrived.
    entry: Option<&'a Entry>,
    is_changed: bool,
}

impl<'a> Asset<'a> {
    fn halves(&self) -> Vec<Half<'a>> {
        let mut halves = Vec::new();
        match (self.fetched.or(self.installed), self.path) {
            (Some(files), _) if !files.is_empty() => {
                for (path, entry) in files.iter().filter(|(_, entry)| entry.can_pair()) {
                    let old = self.installed.and_then(|installed| installed.get(path));
                    let is_changed = old.is_none_or(|old| old.sha256 != entry.sha256);
                    halves.push(Half { asset: self.name, path, entry: Some(entry), is_changed });
                }
            }
            (_, Some(path)) => {
                halves.push(Half { asset: self.name, path, entry: None, is_changed: false });
            }
            (_, None) => {}
        }
        halves
    }
}

fn assets_that_break_pairs(
    assets: &[Asset],
    chains: &Chains,
    name_of: Naming,
) -> BTreeMap<String, Deferral> {
    let mut pairs: BTreeMap<PairName, Vec<Half>> = BTreeMap::new();
    for half in assets.iter().flat_map(Asset::halves) {
        if let Some(name) = name_of(half.path) {
            pairs.entry(name).or_default().push(half);
        }
    }
    let mut deferred = BTreeMap::new();
    for halves in pairs.values() {
        let Some(deferral) = deferral_for_pair(halves, chains) else { continue };
        for half in halves.iter().filter(|half| half.is_changed) {
            deferred.insert(half.asset.to_owned(), deferral.clone());
        }
    }
    deferred
}

/// Why the files of one pair's name cannot be installed as they are. `None` if they can.
fn deferral_for_pair(halves: &[Half], chains: &Chains) -> Option<Deferral> {
    let mut files = Vec::new();
    for half in halves {
        match half.entry {
            Some(entry) => files.push(File { path: half.path, entry }),
            // It cannot arrive before the file that it is made from is installed.
            None if is_fed_by_any(half, halves, chains) => {}
            None => return Some(Deferral::Partner),
        }
    }
    let sides = Sides::of(&files);
    let uncertified = sides.keys.iter().find(|key| !sides.certifies(key))?;
    Some(Deferral::Refused {
        problem: sides.mismatch(uncertified)?,
        partners: halves.iter().map(|half| half.asset.to_owned()).collect(),
    })
}

/// Whether the source of `half` may come from the asset of one of the `halves` that have arrived.
fn is_fed_by_any(half: &Half, halves: &[Half], chains: &Chains) -> bool {
    halves.iter().any(|other| other.entry.is_some() && chains.may_reach(other.asset, half.asset))
}

#[derive(Clone, Copy)]
struct File<'a> {
    path: &'a Path,
    entry: &'a Entry,
}

impl File<'_> {
    /// `None` for a file that holds both halves, and whose name does not say which it serves as.
    fn role(&self) -> Option<Role> {
        match (&self.entry.certificates, &self.entry.key) {
            (Some(_), Some(_)) => names::role(self.path),
            (Some(_), None) => Some(Role::Certificate),
            (None, _) => Some(Role::Key),
        }
    }

    /// Whether the certificate for `key` is in this file, but not as the first.
    fn has_later_certificate_for(&self, key: &File) -> bool {
        match (&self.entry.certificates, &key.entry.key) {
            (Some(certificates), Some(key)) => {
                certificates.keys.iter().skip(1).any(|certified| certified == key)
            }
            _ => false,
        }
    }
}

/// The files of one pair's name, by what a reader would take from each.
struct Sides<'a> {
    certificates: Vec<File<'a>>,
    keys: Vec<File<'a>>,
}

impl<'a> Sides<'a> {
    fn of(files: &[File<'a>]) -> Self {
        Self {
            certificates: Self::serving_as(Role::Certificate, files),
            keys: Self::serving_as(Role::Key, files),
        }
    }

    fn on_disk(files: &'a Files) -> Self {
        let halves = files.iter().filter(|(_, entry)| entry.can_pair());
        let halves: Vec<_> = halves.map(|(path, entry)| File { path, entry }).collect();
        Self::of(&halves)
    }

    /// The files that have `role`. If none has, those that hold both halves stand in.
    fn serving_as(role: Role, files: &[File<'a>]) -> Vec<File<'a>> {
        let is_filled = files.iter().any(|file| file.role() == Some(role));
        let wanted = if is_filled { Some(role) } else { None };
        files.iter().copied().filter(|file| file.role() == wanted).collect()
    }

    fn certifies(&self, key: &File) -> bool {
        self.certificates.iter().any(|certificate| belong_together(certificate.entry, key.entry))
    }

    fn has_working_pair(&self) -> bool {
        self.keys.iter().any(|key| self.certifies(key))
    }

    /// The problem with a `key` that is not certified. `None` if there is no certificate at all.
    fn mismatch(&self, key: &File) -> Option<Problem> {
        let misordered = self.certificates.iter().find(|file| file.has_later_certificate_for(key));
        let certificate = misordered.or(self.certificates.first())?;
        let remedy = if misordered.is_some() {
            "put the key's own certificate first in its file, and the CAs after it"
        } else {
            "publish a certificate and key that belong together; neither file changes until then"
        };
        let message = format!(
            "{} would not be the key of {}",
            key.path.display(),
            certificate.path.display()
        );
        Some(Problem::new(Reason::KeyMismatch, message, remedy))
    }
}

/// Go and OpenSSL take the first certificate of a file for the key's.
fn belong_together(certificate: &Entry, key: &Entry) -> bool {
    let first = certificate.certificates.as_ref().and_then(|all| all.keys.first());
    first.is_some() && first == key.key.as_ref()
}

/// Who writes the files of one pair's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    AllAssets,
    /// At least one is the operator's own file.
    Mixed,
}

/// Refuses a change to the files of one pair's name that would part a key from its certificate.
/// Unlike [`deferrals`], this goes by what the disk holds, including halves that are no asset.
pub fn check_on_disk(before: &Files, after: &Files, ownership: Ownership) -> Result<()> {
    let after = Sides::on_disk(after);
    if after.has_working_pair() {
        return Ok(());
    }
    // A pair of assets that is broken already may be mended one file at a time.
    if ownership == Ownership::AllAssets && !Sides::on_disk(before).has_working_pair() {
        return Ok(());
    }
    match after.keys.first().and_then(|key| after.mismatch(key)) {
        Some(problem) => Err(problem),
        None => Ok(()),
    }
}

/// Refuses to take the key or the certificate out of a file with both, unless the files of its
/// pair's name hold that half `after` the change.
pub fn check_split(path: &Path, old: &Entry, new: &Entry, after: &Files) -> Result<()> {
    let had_both = old.certificates.is_some() && old.key.is_some();
    if !had_both {
        return Ok(());
    }
    let is_key_beside = after.values().any(|key| belong_together(new, key));
    let is_certificate_beside = after.values().any(|certificate| belong_together(certificate, new));
    let lost = match (&new.certificates, &new.key) {
        (Some(_), None) if !is_key_beside => "private key",
        (None, Some(_)) if !is_certificate_beside => "certificate",
        _ => return Ok(()),
    };
    Err(Problem::new(
        Reason::PemInvalid,
        format!(
            "the new {} holds no {lost}, and nor does a file beside it, so the old one stays",
            path.display()
        ),
        format!("publish the whole file, with its {lost}"),
    ))
}

#[cfg(test)]
mod tests;
