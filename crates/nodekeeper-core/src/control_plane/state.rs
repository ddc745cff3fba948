//! What the control-plane step cannot read from the node, and so saves in `control-plane.json`.
//! Without it, the step still works: it goes by dates, and by when each process started.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inventory::Inventory;
use super::plan::Running;
use super::readers;
use super::restart::Restart;
use super::rotation::{Followed, Keys, SharedCa};
use crate::cert::info::Dates;
use crate::{Fingerprint, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ControlPlaneState {
    /// The last signing of each leaf, by the leaf's name.
    pub signed: BTreeMap<String, Signing>,
    /// What each running process started with, by its ID.
    pub loaded: BTreeMap<String, LoadedLeaves>,
    /// The restarts that have not finished. All but the last have failed.
    pub restarts: Vec<Restart>,
    /// The issue of the cluster's CA that `cluster-info` was last held against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_info_checked: Option<Fingerprint>,
    /// The same for the CAs of `shared_pki`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_info_cas: Option<Keys>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed: Option<Followed>,
    /// The CAs that have left `ca.crt`, and may still be in the cluster's ConfigMaps.
    #[serde(skip_serializing_if = "Keys::is_empty")]
    pub dropped_cas: Keys,
}

/// By the leaf's name. `None` for a certificate that was gone from the disk before we looked.
pub type LoadedLeaves = BTreeMap<String, Option<Dates>>;

/// It is saved before the certificate is written, so the disk may have either certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signing {
    pub certificate: Fingerprint,
    /// Version 1 of the record does not have it.
    pub replaces: Option<Dates>,
    pub lifetime_seconds: u64,
}

impl Signing {
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.lifetime_seconds)
    }
}

impl ControlPlaneState {
    /// Notes what a look at the node shows. Call it ahead of every change, or what a process
    /// started with is no longer known.
    pub fn track(&mut self, inventory: &Inventory, running: &Running, now: Time) {
        readers::track(self, inventory, running, now);
        if let Some(own) = inventory.shared_ca.as_ref().and_then(SharedCa::in_line) {
            Followed::note(&mut self.followed, &own.roles);
        }
    }

    /// The signing that made the certificate with this `fingerprint`, or set out to replace it.
    pub fn signing_of(&self, leaf: &str, fingerprint: &Fingerprint) -> Option<&Signing> {
        let signing = self.signed.get(leaf)?;
        let replaces_it =
            signing.replaces.as_ref().is_some_and(|old| old.fingerprint == *fingerprint);
        if signing.certificate == *fingerprint || replaces_it { Some(signing) } else { None }
    }

    pub fn has_signed(&self, leaf: &str, fingerprint: &Fingerprint) -> bool {
        self.signed.get(leaf).is_some_and(|signing| signing.certificate == *fingerprint)
    }

    pub fn restart_of(&self, pod: &str) -> Option<&Restart> {
        self.restarts.iter().find(|restart| restart.pod == pod)
    }

    pub fn begin_restart(&mut self, restart: Restart) {
        self.end_restart(&restart.pod);
        self.restarts.push(restart);
    }

    pub fn end_restart(&mut self, pod: &str) {
        self.restarts.retain(|restart| restart.pod != pod);
    }

    /// Turns the data of a record of version 1 into that of version 2.
    pub fn migrate_from_version_1(data: Value) -> Option<Value> {
        let old: Version1 = serde_json::from_value(data).ok()?;
        let mut state = Self::default();
        for (leaf, renewal) in old.renewals {
            if let Some(held) = renewal.held {
                state
                    .loaded
                    .entry(held.process)
                    .or_default()
                    .insert(leaf.clone(), held.certificate);
            }
            if let Some(certificate) = renewal.installed {
                let lifetime_seconds = old.lifetimes.get(&leaf).copied().unwrap_or_default();
                state
                    .signed
                    .insert(leaf, Signing { certificate, replaces: None, lifetime_seconds });
            }
        }
        if let Some(restart) = old.restart {
            let pod = format!("kube-{}", restart.component);
            state.restarts.push(Restart { pod, process: Some(restart.process) });
        }
        serde_json::to_value(state).ok()
    }
}

/// Its other fields follow from these, and from the node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Version1 {
    renewals: BTreeMap<String, Version1Renewal>,
    lifetimes: BTreeMap<String, u64>,
    restart: Option<Version1Restart>,
}

#[derive(Deserialize)]
struct Version1Renewal {
    held: Option<Version1Loaded>,
    installed: Option<Fingerprint>,
}

#[derive(Deserialize)]
struct Version1Loaded {
    process: String,
    certificate: Option<Dates>,
}

#[derive(Deserialize)]
struct Version1Restart {
    /// `controller-manager` or `scheduler`.
    component: String,
    process: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn version_1_keeps_its_lifetimes_what_is_loaded_and_its_restart() {
        let dates = json!({
            "fingerprint": "old", "not_before": "2025-01-01T00:00:00Z", "not_after": "2026-01-01T00:00:00Z",
        });
        let held = json!({
            "process": "boot/7/9", "uptake": "at-restart", "certificate": dates,
            "replaced": "2025-09-01T00:00:00Z", "restarted": true,
        });
        let renewal = json!({ "pending": null, "hold": null, "held": held, "installed": "new", "stopgap": null });
        let migrated = ControlPlaneState::migrate_from_version_1(json!({
            "renewals": { "scheduler.conf": renewal },
            "lifetimes": { "scheduler.conf": 600 },
            "restart": { "component": "scheduler", "process": "boot/7/9" },
        }));
        let expected = json!({
            "signed": { "scheduler.conf": { "certificate": "new", "replaces": null, "lifetime_seconds": 600 } },
            "loaded": { "boot/7/9": { "scheduler.conf": dates } },
            "restarts": [{ "pod": "kube-scheduler", "process": "boot/7/9" }],
        });
        assert_eq!(migrated, Some(expected));
    }
}
