//! Checks what etcd and the API server really serve. They should take up a new file by themselves.

use std::collections::BTreeMap;
use std::time::Instant;

use nodekeeper_core::Time;
use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::control_plane::inventory::{Inventory, Leaf, Reload};
use nodekeeper_core::control_plane::verdict::{LOOPBACK, Outdated, Uptake};
use nodekeeper_core::node::liveness::GRACE;
use nodekeeper_core::node::serving::Served;
use nodekeeper_net::served_certificate;

use crate::pki::control_plane::Observed;
use crate::runtime::Context;

#[derive(Default)]
pub struct ServedCertificates {
    /// By the leaf's name.
    leaves: BTreeMap<String, Served>,
    loopback: Served,
}

#[derive(Default)]
pub struct ServedFindings {
    pub outdated: Vec<Outdated>,
    /// The end of the loopback certificate, which has no file.
    pub loopback_end: Option<Time>,
}

impl ServedCertificates {
    pub fn check(&mut self, cx: &Context, observed: &Observed) -> ServedFindings {
        let mut findings = ServedFindings::default();
        // Under `--root`, the manifests' addresses are another system's.
        if !cx.host.is_live() {
            return findings;
        }
        let now = Instant::now();
        let inventory = &observed.files.inventory;
        for leaf in &inventory.leaves {
            findings.outdated.extend(self.check_leaf(leaf, inventory, now));
        }
        // The API server is asked often only while the end is near, so that its restart is soon noticed.
        let look = || Some(observed.loopback_certificate(cx.host)?.info().dates.clone());
        let has_time = |seen: &Dates| observed.outdated_loopback(seen, cx.now).is_none();
        if let Some(dates) = self.loopback.get(LOOPBACK, now, look, has_time) {
            findings.loopback_end = Some(dates.not_after);
            findings.outdated.extend(observed.outdated_loopback(dates, cx.now));
        }
        findings
    }

    /// Reports a server that has gone on serving another certificate than the one on the disk.
    fn check_leaf(&mut self, leaf: &Leaf, inventory: &Inventory, now: Instant) -> Option<Outdated> {
        let on_disk = leaf.dates()?;
        let address = leaf.served_at?;
        // A server that is known to keep its certificate is followed by its process instead.
        let server = leaf.readers.first().filter(|reader| reader.reload == Reload::ByItself)?;
        let served = self.leaves.entry(leaf.name.clone()).or_default();
        let look = || Some(served_certificate(address, None)?.info().dates.clone());
        // The API server may have an SNI certificate for this very address.
        let is_on_disk = |seen: &Dates| {
            inventory
                .leaves
                .iter()
                .filter_map(Leaf::dates)
                .any(|one| one.fingerprint == seen.fingerprint)
        };
        let seen = served.get(&on_disk.fingerprint.to_string(), now, look, is_on_disk);
        let end = seen.map(|seen| seen.not_after);
        if served.differs_for(now)? < GRACE {
            return None;
        }
        let pod = inventory.pods[server.container.pod].name.clone();
        Some(Outdated { name: leaf.name.clone(), pod, end, uptake: Uptake::ByOperatorsRestart })
    }
}
