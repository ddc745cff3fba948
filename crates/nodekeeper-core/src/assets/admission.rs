//! Which fetched assets may be installed now, judged by what the disk would hold afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ledger::{Entry, Files};
use super::names;
use crate::{Problem, Reason};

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
    /// New content of the assets in `ask` could lift the refusal.
    Refused { problem: Problem, ask: Vec<String> },
}

/// The assets to hold back, by name. The rest may be installed together.
pub fn deferrals(assets: &[Asset]) -> BTreeMap<String, Deferral> {
    let mut assets = assets.to_vec();
    let mut deferred = BTreeMap::new();
    // Holding one asset back can leave another without its other half.
    loop {
        let mut found = broken_pairs(&assets);
        found.extend(overlaps(&assets));
        if found.is_empty() {
            return deferred;
        }
        for asset in assets.iter_mut().filter(|asset| found.contains_key(asset.name)) {
            asset.fetched = None;
        }
        deferred.append(&mut found);
    }
}

impl<'a> Asset<'a> {
    fn afterwards(&self) -> impl Iterator<Item = (&'a PathBuf, &'a Entry)> + use<'a> {
        self.fetched.or(self.installed).into_iter().flatten()
    }

    fn old(&self, path: &Path) -> Option<&'a Entry> {
        self.installed?.get(path)
    }

    fn refuse(&self, problem: Problem) -> (String, Deferral) {
        (self.name.to_owned(), Deferral::Refused { problem, ask: Vec::new() })
    }
}

/// A path belongs to the asset that names it, else to the set that had it first.
fn overlaps(assets: &[Asset]) -> Vec<(String, Deferral)> {
    let mut owners = BTreeMap::new();
    for asset in assets {
        let paths = asset.installed.into_iter().flat_map(Files::keys);
        owners.extend(paths.map(|path| (path.as_path(), asset.name)));
    }
    owners.extend(assets.iter().filter_map(|asset| Some((asset.path?, asset.name))));
    let check = |asset: &Asset<'_>, path: &Path, owner: &str| {
        let message = format!("asset {owner} also writes {}", path.display());
        asset.refuse(Problem::new(Reason::PathConflict, message, "give the file only one source"))
    };
    let mut refused = Vec::new();
    for asset in assets {
        let paths = asset.fetched.into_iter().flat_map(Files::keys);
        let mut claims = paths.map(|path| (path, *owners.entry(path).or_insert(asset.name)));
        let lost = claims.find(|(_, owner)| *owner != asset.name);
        refused.extend(lost.map(|(path, owner)| check(asset, path, owner)));
    }
    refused
}

struct Half<'a> {
    asset: &'a str,
    path: &'a Path,
    /// `None` for a file that is configured and has never arrived.
    entry: Option<&'a Entry>,
    changes: bool,
}

fn broken_pairs(assets: &[Asset]) -> BTreeMap<String, Deferral> {
    let mut pairs: BTreeMap<_, Vec<Half>> = BTreeMap::new();
    for asset in assets {
        let absent = asset.path.filter(|_| asset.afterwards().next().is_none());
        let present = asset.afterwards().map(|(path, entry)| (path.as_path(), Some(entry)));
        for (path, entry) in present.chain(absent.map(|path| (path, None))) {
            let changes = entry.map(|new| &new.sha256) != asset.old(path).map(|old| &old.sha256);
            // A file with both a certificate and a key was checked on its own.
            let is_half = entry.is_none_or(|new| new.key.is_some() != new.certificates.is_some());
            if let Some(name) = names::pair(path).filter(|_| is_half) {
                pairs.entry(name).or_default().push(Half {
                    asset: asset.name,
                    path,
                    entry,
                    changes,
                });
            }
        }
    }
    let mut deferred = BTreeMap::new();
    for halves in pairs.values() {
        let Some(deferral) = judge(halves) else { continue };
        let changing = halves.iter().filter(|half| half.changes);
        deferred.extend(changing.map(|half| (half.asset.to_owned(), deferral.clone())));
    }
    deferred
}

fn judge(halves: &[Half]) -> Option<Deferral> {
    if halves.iter().any(|half| half.entry.is_none()) {
        return Some(Deferral::Partner);
    }
    let certificates =
        || halves.iter().filter_map(|half| Some((half.path, half.entry?.certificates.as_ref()?)));
    let mut keys = halves.iter().filter_map(|half| Some((half.path, half.entry?.key.as_ref()?)));
    let (certificate, _) = certificates().next()?;
    let (key, _) = keys.find(|(_, key)| !certificates().any(|(_, one)| one.keys.contains(key)))?;
    let problem = Problem::new(
        Reason::KeyMismatch,
        format!("{} would not be the key of {}", key.display(), certificate.display()),
        "publish a certificate and key that belong together; neither file changes until then",
    );
    Some(Deferral::Refused {
        problem,
        ask: halves.iter().map(|half| half.asset.to_owned()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assets::ledger::Certificates;

    /// `/a.crt=1` is a certificate for the key `1`, and `/a.key=1` that key.
    fn files(words: &str) -> Option<Files> {
        let file = |word: &str| {
            let (path, key) = word.split_once('=').unwrap();
            let end = crate::Time::UNIX_EPOCH;
            let keys = vec![key.to_owned()];
            let dates = Certificates { keys, first_expiry: end, usable_until: end, warn_from: end };
            let entry = Entry {
                source: path.into(),
                etag: None,
                source_sha256: key.into(),
                sha256: key.into(),
                certificates: path.ends_with(".crt").then_some(dates),
                key: path.ends_with(".key").then(|| key.into()),
            };
            (path.into(), entry)
        };
        (!words.is_empty()).then(|| words.split(' ').map(file).collect())
    }

    /// Rows are a name (a path, for a single file), what is installed and what was fetched.
    fn deferred(rows: &[[&str; 3]]) -> Vec<String> {
        let rows: Vec<_> =
            rows.iter().map(|[name, old, new]| (*name, files(old), files(new))).collect();
        let assets = rows.iter().map(|(name, old, new)| Asset {
            name,
            path: name.starts_with('/').then(|| Path::new(name)),
            installed: old.as_ref(),
            fetched: new.as_ref(),
        });
        let show = |(name, deferral)| match deferral {
            Deferral::Partner => format!("{name} waits"),
            Deferral::Refused { problem, .. } => format!("{name} {}", problem.reason),
        };
        deferrals(&assets.collect::<Vec<_>>()).into_iter().map(show).collect()
    }

    #[test]
    fn half_a_pair_waits_for_the_other_half() {
        assert_eq!(deferred(&[["/a.crt", "", "/a.crt=1"], ["/a.key", "", ""]]), ["/a.crt waits"]);
        assert!(deferred(&[["/a.crt", "", "/a.crt=1"], ["/b.key", "", ""]]).is_empty());
    }

    #[test]
    fn a_pair_changes_together_or_not_at_all() {
        let certificate = ["/a.crt", "/a.crt=1", "/a.crt=2"];
        assert_eq!(deferred(&[certificate, ["/a.key", "/a.key=1", ""]]), ["/a.crt key-mismatch"]);
        assert!(deferred(&[certificate, ["/a.key", "/a.key=1", "/a.key=2"]]).is_empty());
    }

    #[test]
    fn holding_a_set_back_also_holds_the_key_that_needed_it() {
        let set = ["set", "/a.crt=1", "/a.crt=2 /b.crt=3 /b.key=4"];
        let key = ["/a.key", "/a.key=1", "/a.key=2"];
        assert_eq!(deferred(&[set, key]), ["/a.key key-mismatch", "set key-mismatch"]);
    }

    #[test]
    fn a_path_has_one_owner() {
        assert_eq!(deferred(&[["set", "", "/a=1"], ["/a", "", "/a=2"]]), ["set path-conflict"]);
        assert_eq!(deferred(&[["new", "", "/a=1"], ["old", "/a=2", ""]]), ["new path-conflict"]);
    }
}
