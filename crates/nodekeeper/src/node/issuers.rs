//! Which CAs are behind the certificates that kubelet serves and that the control plane uses.

use std::collections::BTreeSet;

use nodekeeper_core::control_plane::origin::Origin;
use nodekeeper_core::control_plane::plan::Situation;
use nodekeeper_core::control_plane::verdict::Outdated;
use nodekeeper_core::fleet::report::{Ca, ControlPlaneCas, Issuer};
use nodekeeper_crypto::pki::{self, Certificate};

use super::control_plane::ControlPlaneFiles;
use super::kubeconfig::certificates_in;
use super::serving::{ServingCert, Source};
use crate::host::Host;

/// `cas` are those of the cluster that this node has.
pub fn of_serving_certificate(host: &Host, serving: &ServingCert, cas: &[Certificate]) -> Issuer {
    let Ok(chain) = certificates_in(host, &serving.path) else { return Issuer::Unknown };
    if let Some(ca) = pki::issuer_in(&chain, cas) {
        return Issuer::Key(ca.key_fingerprint().clone());
    }
    match serving.source {
        // A kubelet whose file is gone may go on serving what it held.
        Source::Cluster | Source::Unknown => Issuer::Unknown,
        Source::Operator | Source::CertDir => Issuer::None,
    }
}

/// `None` on a worker. `outdated` are the certificates of which a pod holds an older one.
pub fn of_control_plane(
    files: &ControlPlaneFiles,
    situation: &Situation,
    outdated: &[Outdated],
) -> Option<ControlPlaneCas> {
    if files.inventory.is_empty() {
        return None;
    }
    let cluster_ca = files.usages.cluster_ca();
    let ca_file = files.cas.iter().find(|ca| ca.path == cluster_ca.path);
    let cas = ca_file.and_then(|file| file.certificates.as_deref().ok()).unwrap_or_default();

    let mut issuers = BTreeSet::new();
    for leaf in &files.leaves {
        if !leaf.kubeadm_uses.iter().any(|used_as| used_as.ca.name == cluster_ca.name) {
            continue;
        }
        let chain = leaf.content.as_ref().map(|content| content.chain()).unwrap_or_default();
        if let Some(ca) = pki::issuer_in(&chain, cas) {
            issuers.insert(Issuer::Key(ca.key_fingerprint().clone()));
        } else if leaf.origin != Origin::Other || chain.is_empty() {
            issuers.insert(Issuer::Unknown);
        }
        if outdated.iter().any(|held| held.name == leaf.name) {
            issuers.insert(Issuer::Unknown);
        }
    }
    for leaf in files.inventory.leaves.iter().filter(|leaf| leaf.is_needed()) {
        let cluster_ca = leaf.certificate.as_ref().ok().and_then(|one| one.cluster_ca.clone());
        issuers.extend(cluster_ca.map(Issuer::Key));
    }
    // The operator's bundle may also hold a CA for users, which has no part in a rotation.
    let clusters = cas.iter().filter(|ca| files.is_clusters_ca(ca));
    Some(ControlPlaneCas {
        clients: Ca::list(clusters.map(Certificate::info)),
        issuers,
        pods_restarting: situation.reader_without_all_cas().is_some(),
    })
}
