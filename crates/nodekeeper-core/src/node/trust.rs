//! The CAs that kubelet trusts, and which of its files a bundle would change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Fingerprint;

/// The fingerprints of the CAs in a file. Their order means nothing to kubelet.
pub type CaSet = BTreeSet<Fingerprint>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubeletTrust {
    /// For the API server, from the kubeconfig.
    pub server: CaSet,
    /// For those who call kubelet, from `clientCAFile`.
    pub clients: CaSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrustFile {
    ClientCa,
    Kubeconfig,
}

impl KubeletTrust {
    /// Returns the files whose CAs differ from `wanted`, in the order to write them.
    pub fn outdated(&self, wanted: &CaSet) -> Vec<TrustFile> {
        let mut files = Vec::new();
        if !self.has_separate_client_ca(wanted) && self.clients != *wanted {
            files.push(TrustFile::ClientCa);
        }
        // A separate client CA can be told only while the kubeconfig is as it was, so the
        // kubeconfig comes last.
        if self.server != *wanted {
            files.push(TrustFile::Kubeconfig);
        }
        files
    }

    /// A client CA that has nothing in common with the server's CAs, old or `wanted`, is a
    /// separate one, on which the bundle has no say.
    fn has_separate_client_ca(&self, wanted: &CaSet) -> bool {
        self.clients.is_disjoint(&self.server) && self.clients.is_disjoint(wanted)
    }
}

/// What a running kubelet read at its start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedTrust {
    pub process: String,
    pub trust: KubeletTrust,
    /// The same with each CA named by [`CaIssue::id`](crate::cert::ca_issue::CaIssue::id). Records of
    /// earlier releases lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_key: Option<KubeletTrust>,
    /// A restart of this process has been asked for.
    pub restarted: bool,
}

/// The CAs in kubelet's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustOnDisk {
    pub by_certificate: KubeletTrust,
    /// Each CA is named by [`CaIssue::id`](crate::cert::ca_issue::CaIssue::id).
    pub by_key: KubeletTrust,
}

/// What a running kubelet would gain by a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartGain {
    Nothing,
    OtherIssues,
    OtherCas,
}

impl LoadedTrust {
    /// Returns what `process` has loaded. A process that is seen for the first time is taken to
    /// have read what is on the `disk`, so call this ahead of every change to the files.
    pub fn track(before: Option<Self>, process: &str, disk: &TrustOnDisk) -> Self {
        let mut loaded = match before {
            Some(before) if before.process == process => before,
            _ => {
                let trust = disk.by_certificate.clone();
                Self { process: process.into(), trust, by_key: None, restarted: false }
            }
        };
        if loaded.trust == disk.by_certificate {
            loaded.by_key = Some(disk.by_key.clone());
        }
        loaded
    }

    /// Kubelet reads its client CAs anew by itself, but goes on asking callers for the old ones by
    /// name. Another issue has the same name, so there it needs no restart.
    pub fn restart_gain(&self, disk: &TrustOnDisk) -> RestartGain {
        if self.trust == disk.by_certificate {
            return RestartGain::Nothing;
        }
        if self.by_key.as_ref() != Some(&disk.by_key) {
            return RestartGain::OtherCas;
        }
        if self.trust.server == disk.by_certificate.server {
            return RestartGain::Nothing;
        }
        RestartGain::OtherIssues
    }
}

#[cfg(test)]
mod tests {
    use super::TrustFile::*;
    use super::*;

    fn set(cas: &str) -> CaSet {
        cas.split_whitespace().map(Into::into).collect()
    }

    fn trust(server: &str, clients: &str) -> KubeletTrust {
        KubeletTrust { server: set(server), clients: set(clients) }
    }

    #[test]
    fn both_files_follow_the_bundle_unless_the_client_ca_is_a_separate_one() {
        assert_eq!(trust("old", "old").outdated(&set("old new")), [ClientCa, Kubeconfig]);
        assert_eq!(trust("old", "old").outdated(&set("new")), [ClientCa, Kubeconfig]);
        assert_eq!(trust("old", "new").outdated(&set("new")), [Kubeconfig]);
        assert_eq!(trust("old", "own").outdated(&set("new")), [Kubeconfig]);
        assert_eq!(trust("old new", "").outdated(&set("new old")), []);
    }

    /// Digits tell the issues of one CA apart.
    fn disk(server: &str, clients: &str) -> TrustOnDisk {
        let keys = |cas: &str| cas.replace(char::is_numeric, "");
        TrustOnDisk {
            by_certificate: trust(server, clients),
            by_key: trust(&keys(server), &keys(clients)),
        }
    }

    #[test]
    fn a_process_keeps_what_it_started_with() {
        let first = LoadedTrust::track(None, "1", &disk("old", ""));
        assert_eq!(LoadedTrust::track(Some(first.clone()), "1", &disk("new", "")), first);
        assert_eq!(LoadedTrust::track(Some(first), "2", &disk("new", "")).trust, trust("new", ""));
    }

    #[test]
    fn another_issue_needs_a_restart_only_in_the_kubeconfig() {
        let loaded = LoadedTrust::track(None, "1", &disk("a1", "a1"));
        assert_eq!(loaded.restart_gain(&disk("a1", "a1")), RestartGain::Nothing);
        assert_eq!(loaded.restart_gain(&disk("a1", "a2")), RestartGain::Nothing);
        assert_eq!(loaded.restart_gain(&disk("a2", "a1")), RestartGain::OtherIssues);
        assert_eq!(loaded.restart_gain(&disk("a1", "a1 b1")), RestartGain::OtherCas);
    }
}
