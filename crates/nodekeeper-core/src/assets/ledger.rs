//! The record of what has been installed. It lets a reboot trust the disk without the network,
//! and it is the commit point of a change: saved after the files are staged, before any rename.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use crate::Time;
use crate::config::{Asset, Encrypted, Target, UnitName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub assets: BTreeMap<String, Installed>,
    /// Every file that is ours, including those that no asset names any more.
    pub written: BTreeSet<PathBuf>,
    /// Where a killed run may have left something staged.
    pub dirs: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub from: Encrypted,
    /// The asset's `path` or `dir`.
    pub target: PathBuf,
    pub files: Files,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub owed_restarts: BTreeSet<UnitName>,
}

/// By the path that each is installed at.
pub type Files = BTreeMap<PathBuf, Entry>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The object's key, or the local file.
    pub source: String,
    pub etag: Option<String>,
    /// Of the source as it is stored. While this is unchanged there is nothing to ask KMS.
    pub source_sha256: String,
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    /// The fingerprint of the private key in the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificates {
    /// Fingerprints of the keys that the first few certify.
    pub keys: Vec<String>,
    #[serde(with = "rfc3339")]
    pub first_expiry: Time,
    /// Later than `first_expiry` only in a bundle of CAs, which serves while any of them does.
    #[serde(with = "rfc3339")]
    pub usable_until: Time,
    #[serde(with = "rfc3339")]
    pub warn_from: Time,
}

/// One certificate, as far as the ledger cares.
pub struct Validity<'a> {
    pub key: &'a str,
    pub is_ca: bool,
    pub not_before: Time,
    pub not_after: Time,
}

impl Certificates {
    const KEYS_KEPT: usize = 8;
    const NOTICE: time::Duration = time::Duration::days(30);

    pub fn of(all: &[Validity]) -> Option<Self> {
        let first = all.iter().min_by_key(|one| one.not_after)?;
        let last = all.iter().max_by_key(|one| one.not_after)?;
        let decisive = if all.iter().all(|one| one.is_ca) { last } else { first };
        // A certificate that lives for a week is not worth a warning on its first day.
        let notice = Self::NOTICE.min((decisive.not_after - decisive.not_before) / 5);
        Some(Self {
            keys: all.iter().take(Self::KEYS_KEPT).map(|one| one.key.to_owned()).collect(),
            first_expiry: first.not_after,
            usable_until: decisive.not_after,
            warn_from: decisive.not_after.saturating_sub(notice),
        })
    }
}

impl Ledger {
    /// What is left of another instance's ledger: where its files are, and no trust in them.
    pub fn disowned(self) -> Self {
        Self { assets: BTreeMap::new(), ..self }
    }
}

impl Installed {
    /// Whether these files will do for `asset` until its source has been read again.
    pub fn serves(&self, asset: &Asset) -> bool {
        let pinned = |entry: &Entry| asset.sha256.as_ref().is_none_or(|pin| **pin == entry.sha256);
        let placed = match &asset.target {
            Target::File(path) => self.files.contains_key(&**path),
            Target::Dir(dir) => **dir == self.target && !self.files.contains_key(&**dir),
        };
        placed && !self.files.is_empty() && self.files.values().all(pinned)
    }
}

/// The order of renames: a certificate never appears before its key.
pub fn keys_first(entry: &Entry) -> bool {
    entry.key.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Time {
        Time::UNIX_EPOCH + time::Duration::days(number)
    }

    fn of(all: &[(bool, i64)]) -> [Time; 3] {
        let validity =
            |&(is_ca, end)| Validity { key: "k", is_ca, not_before: day(0), not_after: day(end) };
        let found = Certificates::of(&all.iter().map(validity).collect::<Vec<_>>()).unwrap();
        [found.first_expiry, found.usable_until, found.warn_from]
    }

    #[test]
    fn a_chain_ends_with_its_first_certificate_and_a_bundle_of_cas_with_its_last() {
        assert_eq!(of(&[(false, 900), (true, 400)]), [400, 400, 370].map(day));
        assert_eq!(of(&[(true, 900), (true, 400)]), [400, 900, 870].map(day));
    }

    #[test]
    fn a_short_lived_certificate_gets_short_notice() {
        assert_eq!(of(&[(false, 10)]), [10, 10, 8].map(day));
    }
}
