//! The CAs that the cluster hands to pods and to joining nodes. Whoever took them before they held
//! a new CA is cut off when that CA signs.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::KeyFingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum ConfigMap {
    #[serde(rename = "kube-system/kube-root-ca.crt")]
    RootCa,
    #[serde(rename = "kube-public/cluster-info")]
    ClusterInfo,
}

/// The keys of the CAs in each ConfigMap. One that does not exist has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterBundles {
    pub root_ca: BTreeSet<KeyFingerprint>,
    pub cluster_info: BTreeSet<KeyFingerprint>,
}

impl ClusterBundles {
    /// The ConfigMaps that must gain this CA before it may sign. A cluster need not have a
    /// `cluster-info`, but always gets a `kube-root-ca.crt`.
    pub fn lacking(&self, ca: &KeyFingerprint) -> Vec<ConfigMap> {
        let mut lacking = Vec::new();
        if !self.root_ca.contains(ca) {
            lacking.push(ConfigMap::RootCa);
        }
        if !self.cluster_info.is_empty() && !self.cluster_info.contains(ca) {
            lacking.push(ConfigMap::ClusterInfo);
        }
        lacking
    }
}

impl std::fmt::Display for ConfigMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::RootCa => "kube-system/kube-root-ca.crt",
            Self::ClusterInfo => "kube-public/cluster-info",
        })
    }
}
