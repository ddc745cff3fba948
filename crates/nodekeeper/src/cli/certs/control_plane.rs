//! The rows for the certificates and CAs that the control plane's static pods read.

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::inventory::{Inventory, Leaf, Reader};
use nodekeeper_core::control_plane::verdict::{Entry, LOOPBACK, Outdated, Renewer};

use super::KUBELET;
use super::row::{RenewedBy, Row};
use crate::host::Host;
use crate::node::control_plane::LeafFile;
use crate::node::identity::stored_identity;
use crate::node::static_pods::MANIFESTS;
use crate::pki::control_plane::Observed;

pub(super) fn rows(host: &Host, config: &Config) -> Vec<Row> {
    let about_all = || Row::new("control-plane", MANIFESTS.as_ref(), KUBELET, RenewedBy::Operator);
    let observed = match Observed::read(host, config, stored_identity(host).as_ref()) {
        Ok(observed) => observed,
        Err(hang) => return vec![about_all().with_note(&hang.message)],
    };
    let findings = observed.findings(host);
    let inventory = &observed.files.inventory;
    let mut rows = Vec::new();
    for ((leaf, file), entry) in
        inventory.leaves.iter().zip(&observed.files.leaves).zip(&findings.entries)
    {
        let row =
            Row::new(&leaf.name, &leaf.path, &readers_of(leaf, inventory), RenewedBy::Operator);
        rows.push(describe_leaf(row, file, entry, &findings.outdated));
    }
    for (ca, entry) in observed.files.cas.iter().zip(&findings.entries[inventory.leaves.len()..]) {
        let row = Row::new(&ca.name, &ca.path, &ca.reader, RenewedBy::Operator);
        let row = with_renewer(row, entry, &findings.outdated);
        for mut row in row.for_each_in(&ca.certificates) {
            if row.not_after < entry.end() {
                row.renewed_by = RenewedBy::Operator;
                row = row.with_note("one CA in that file ends sooner, and no certificate on this node depends on it");
            }
            rows.push(row);
        }
    }
    if let Some(certificate) = &findings.loopback {
        let row =
            Row::new(LOOPBACK, Path::new(""), Component::ApiServer.name(), RenewedBy::Operator);
        let note = "the API server makes it in memory at each start";
        rows.push(row.with_certificate(certificate).with_note(note));
    }
    if !inventory.unchecked.is_empty() {
        rows.push(
            about_all().with_note(&format!("cannot check {}", inventory.unchecked.join("; nor "))),
        );
    }
    rows
}

fn describe_leaf(row: Row, file: &LeafFile, entry: &Entry, outdated: &[Outdated]) -> Row {
    let content = match &file.content {
        Ok(content) => content,
        Err(why) => return row.with_note(&why.message),
    };
    let mut row = row.with_certificate(&content.leaf);
    row.not_after = entry.expiry(outdated);
    with_renewer(row, entry, outdated)
}

/// Says who renews it, and which pods hold an older one.
fn with_renewer(mut row: Row, entry: &Entry, outdated: &[Outdated]) -> Row {
    match &entry.renewer {
        Renewer::Agent { .. } => row.renewed_by = RenewedBy::Agent,
        Renewer::Other(why) => row = row.with_note(&why.message),
        Renewer::Operator | Renewer::Owner | Renewer::CaOwner => {}
    }
    for held in outdated.iter().filter(|held| held.name == entry.name) {
        row = row.with_note(&held.describe());
    }
    row
}

/// The pods that read the certificate, or else the program that is meant to.
fn readers_of(leaf: &Leaf, inventory: &Inventory) -> String {
    let pod_name = |reader: &Reader| inventory.pods[reader.container.pod].name.as_str();
    let mut pods: Vec<&str> = leaf.readers.iter().map(pod_name).collect();
    pods.dedup();
    if !pods.is_empty() {
        return pods.join(", ");
    }
    match leaf.kubeadm.and_then(|kubeadm| kubeadm.reader) {
        Some(component) => component.to_string(),
        None if leaf.is_in_kubeconfig => "kubectl".to_owned(),
        None => "etcdctl".to_owned(),
    }
}
