//! Keeps each certificate with its key, judging a change by what the disk would hold afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ledger::{Entry, Files};
use super::names;
use crate::{Problem, Reason, Result};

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
            let is_half = entry.is_none_or(Entry::is_half);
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
    Some(Deferral::Refused {
        problem: mismatch(key, certificate),
        ask: halves.iter().map(|half| half.asset.to_owned()).collect(),
    })
}

/// Refuses a change to the files of one pair's name that would part a key from its certificate.
/// Unlike [`deferrals`], this goes by what the disk holds, including halves that are no asset.
pub fn check_on_disk(before: &Files, after: &Files) -> Result<()> {
    let works = |files: &Files| {
        let certified = || files.values().filter_map(|file| file.certificates.as_ref());
        let mut keys = files.values().filter_map(|file| file.key.as_ref());
        keys.any(|key| certified().any(|one| one.keys.contains(key)))
    };
    let key = after.iter().find(|(_, file)| file.key.is_some());
    let certificate = after.iter().find(|(_, file)| file.certificates.is_some());
    match key.zip(certificate) {
        Some(((key, _), (certificate, _))) if works(before) && !works(after) => {
            Err(mismatch(key, certificate))
        }
        _ => Ok(()),
    }
}

fn mismatch(key: &Path, certificate: &Path) -> Problem {
    Problem::new(
        Reason::KeyMismatch,
        format!("{} would not be the key of {}", key.display(), certificate.display()),
        "publish a certificate and key that belong together, or remove the one that is no longer \
         used; neither file changes until then",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assets::ledger::{Certificates, Validity};

    /// `/a.crt=1` is a certificate for the key `1`, and `/a.key=1` that key.
    fn files(words: &str) -> Option<Files> {
        let file = |word: &str| {
            let (path, key) = word.split_once('=').unwrap();
            let end = crate::Time::UNIX_EPOCH;
            let validity = Validity { key, is_ca: false, not_before: end, not_after: end };
            let entry = Entry {
                sha256: key.into(),
                certificates: Certificates::of(&[validity]).filter(|_| path.ends_with(".crt")),
                key: path.ends_with(".key").then(|| key.into()),
                ..Entry::default()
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
    fn a_working_pair_on_the_disk_is_never_left_mismatched() {
        let refused = |before: &str, after: &str| {
            let [before, after] = [before, after].map(|words| files(words).unwrap_or_default());
            check_on_disk(&before, &after).is_err()
        };
        assert!(refused("/a.crt=1 /a.key=1", "/a.crt=1 /a.key=2"));
        assert!(!refused("/a.crt=1 /a.key=1", "/a.crt=2 /a.key=2"));
        assert!(!refused("/a.crt=1 /a.key=1", "/a.crt=1 /a-cert.crt=2 /a.key=2"));
        assert!(!refused("/a.crt=1 /a.key=3", "/a.crt=1 /a.key=2"), "it was broken already");
        assert!(!refused("/a.key=1", "/a.key=2"));
    }
}
