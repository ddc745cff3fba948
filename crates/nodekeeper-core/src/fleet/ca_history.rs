//! The order in which a node came to trust its CAs. Nothing else tells a rotation's new CA from the
//! old one: stages 1 and 2 end in mirror images, and the old CA may have the later dates.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::report::Ca;
use crate::KeyFingerprint;

const MAX_ARRIVALS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaHistory {
    /// The keys that came together, earliest first. One that is dropped stays, for an undo.
    arrivals: Vec<BTreeSet<KeyFingerprint>>,
}

impl CaHistory {
    pub fn note(&mut self, trusted: &[Ca]) {
        let mut new = keys(trusted);
        new.retain(|key| !self.arrivals.iter().any(|known| known.contains(key)));
        if new.is_empty() {
            return;
        }
        self.arrivals.push(new);
        // The CA in use may be the earliest, if many were tried and undone.
        let is_gone = |arrival: &BTreeSet<KeyFingerprint>| arrival.is_disjoint(&keys(trusted));
        if self.arrivals.len() > MAX_ARRIVALS
            && let Some(earliest) = self.arrivals.iter().position(is_gone)
        {
            self.arrivals.remove(earliest);
        }
    }

    /// The one of several `trusted` CAs that came after all the others, if one did.
    pub fn latest_of(&self, trusted: &[Ca]) -> Option<KeyFingerprint> {
        if trusted.len() < 2 {
            return None;
        }
        let trusted = keys(trusted);
        let last = self.arrivals.iter().rfind(|arrival| !arrival.is_disjoint(&trusted))?;
        match Vec::from_iter(last.intersection(&trusted))[..] {
            [key] => Some(key.clone()),
            _ => None,
        }
    }
}

fn keys(cas: &[Ca]) -> BTreeSet<KeyFingerprint> {
    cas.iter().map(|ca| ca.key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::samples::{cas, key};

    #[test]
    fn the_latest_ca_is_the_one_that_came_last_also_after_an_undo() {
        let many_tries = "f f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 fa fb fc fd fe fg fh";
        for (bundles, latest) in [
            ("b", None),
            ("ab", None),
            ("b ab", Some('a')),
            ("b ab a", None),
            ("b ab a ab", Some('a')),
            ("b ab b ab", Some('a')),
            ("b ab a ac", Some('c')),
            ("a abc", None),
            (many_tries, Some('h')),
        ] {
            let mut history = CaHistory::default();
            let mut trusted = Vec::new();
            for bundle in bundles.split(' ') {
                trusted = cas(bundle);
                history.note(&trusted);
            }
            assert_eq!(history.latest_of(&trusted), latest.map(key), "{bundles}");
        }
    }
}
