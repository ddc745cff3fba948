//! Reads the certificates that a control-plane node's static pods use into an inventory.

mod authorities;
mod cas;
pub mod clients;
pub mod cluster_trust;
pub mod etcd_members;
mod leaves;
pub mod own_servers;
pub mod running;
pub mod shared_ca;
mod signer;
mod trust;
mod trust_files;

use std::path::{Path, PathBuf};

use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::inventory::{Inventory, Leaf, LeafCertificate};
use nodekeeper_core::control_plane::origin::Origin;
use nodekeeper_core::control_plane::rotation::Keys;
use nodekeeper_core::control_plane::usage::{Files, Usages};
use nodekeeper_core::{Result, Secret};
use nodekeeper_crypto::pki::{self, Certificate, Pair};

use self::authorities::Authorities;
pub use self::cas::CaFileContent;
use self::cas::CaFiles;
pub use self::leaves::LeafFile;
use self::leaves::{Content, Leaves};
use self::shared_ca::{OwnCaFiles, SharedCaFiles};
use self::signer::Signers;
use self::trust::TrustChecks;
use self::trust_files::TrustFile;
use super::kubeconfig::MAX_PEM_BYTES;
use super::static_pods::StaticPods;
use crate::host::{Host, unreadable_as_absent};

/// The inventory, and the certificates and keys that it describes.
pub struct ControlPlaneFiles {
    pub inventory: Inventory,
    pub usages: Usages,
    /// One for each of the inventory's leaves.
    pub leaves: Vec<LeafFile>,
    /// One for each of the inventory's leaves: the CA that can sign it again.
    pub signers: Vec<Result<Pair>>,
    /// One for each of the inventory's CAs.
    pub cas: Vec<CaFileContent>,
    /// One for each of the inventory's authorities: its latest issue, with its key.
    pub authorities: Vec<Pair>,
    /// `None` on a worker, and without `shared_pki`.
    pub shared_ca: Option<SharedCaFiles>,
    /// The CAs in kubeadm's `ca.crt`, and in the kubeconfigs.
    cluster_cas: Keys,
    manifest_dir: PathBuf,
}

impl ControlPlaneFiles {
    /// Fails if a mount hangs, so that it is unknown which certificates the node has. Trouble with
    /// one file is recorded in the inventory.
    pub fn read(host: &Host, config: &Config) -> Result<Self> {
        let StaticPods { dir, pods, unreadable, kubelet } = StaticPods::read(host)?;
        let usages = Usages::find(pods, &NodeFiles(host))?;
        let ca_files = CaFiles::new(host);
        let found = Leaves::read(host, &usages, &ca_files);

        let mut checks = TrustChecks::new(&ca_files, &usages, &found);
        checks.check_clients();
        checks.check_servers();
        checks.check_kubelet(host, &config.kubelet, &kubelet);

        let shared_pki =
            config.control_plane.shared_pki.as_ref().filter(|_| !found.leaves.is_empty());
        let shared_ca = shared_pki.map(|dir| SharedCaFiles::read(host, dir, &usages, &ca_files));
        let own_ca = shared_ca.as_ref().and_then(|shared| shared.own.as_ref().ok());

        let mut inventory = Inventory { pods: usages.pods.clone(), ..Inventory::default() };
        let mut key_search = Signers::new(host, config, &usages, &ca_files, own_ca);
        let mut signers = Vec::new();
        for file in &found.leaves {
            let distrust = checks.distrust_of(&file.name);
            let signer = key_search.of(file, distrust.as_ref());
            inventory.leaves.push(Leaf { distrust, ..describe(file, &signer, own_ca) });
            signers.push(signer);
        }
        let cas = cas::list(&ca_files, &usages, &found);
        inventory.cas = cas.iter().map(CaFileContent::describe).collect();
        let trust_files = trust_files::list(&ca_files, &usages, &found);
        let published = shared_ca.as_ref().map_or(&[][..], |shared| &shared.published.issues);
        let authorities = Authorities::find(host, &trust_files, &found, &signers, published);
        inventory.shared_ca =
            shared_ca.as_ref().map(|shared| shared.describe(host, &usages, &found, &trust_files));
        inventory.authorities = authorities.described;
        inventory.ca_copies = authorities.copies;
        inventory.untrusted = checks.refusals();
        if !usages.pods.is_empty() || !inventory.is_empty() {
            inventory.unchecked = [unreadable, usages.unchecked.clone(), checks.unknown()].concat();
        }
        let cluster_cas = cluster_cas(host, &usages, &trust_files);
        let leaves = found.leaves;
        Ok(Self {
            inventory,
            usages,
            leaves,
            signers,
            cas,
            authorities: authorities.pairs,
            shared_ca,
            cluster_cas,
            manifest_dir: dir,
        })
    }

    /// Where that cannot be told, every CA counts.
    pub fn is_clusters_ca(&self, ca: &Certificate) -> bool {
        self.cluster_cas.is_empty() || self.cluster_cas.contains(ca.key_fingerprint())
    }

    /// What to watch for a change to any of this.
    pub fn watched(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.manifest_dir.clone()];
        paths.extend(self.usages.files.iter().map(|usage| usage.path.clone()));
        paths.extend(self.usages.configs.iter().cloned());
        paths.extend(self.cas.iter().map(|ca| ca.path.clone()));
        paths.extend(self.shared_ca.iter().flat_map(|shared| shared.published.paths()));
        paths.extend(self.written_by_the_step());
        paths.sort();
        paths.dedup();
        paths
    }

    /// The files that a renewal, a rotation or a restart may replace.
    pub fn written_by_the_step(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for file in &self.leaves {
            if let Ok(content) = &file.content
                && file.origin != Origin::Other
            {
                paths.push(content.file.clone());
            }
        }
        paths.extend(self.inventory.ca_copies.iter().map(|copy| copy.file.clone()));
        if let Some(own) = self.inventory.own_ca() {
            paths.extend(own.bundles().map(|bundle| bundle.file.clone()));
            paths.extend([own.key_file.clone(), own.signing_file.path.clone()]);
        }
        paths.extend(self.inventory.pods.iter().map(|pod| pod.manifest.clone()));
        paths
    }
}

/// The file of CAs that this node's API server trusts for its clients. `None` on a worker.
pub fn client_ca_file(host: &Host) -> Result<Option<PathBuf>> {
    let usages = Usages::find(StaticPods::read(host)?.pods, &NodeFiles(host))?;
    if usages.files.is_empty() {
        return Ok(None);
    }
    Ok(Some(usages.cluster_ca().path))
}

fn cluster_cas(host: &Host, usages: &Usages, trust_files: &[TrustFile]) -> Keys {
    let mut keys = Keys::new();
    if trust_files.is_empty() {
        return keys;
    }
    let ca_file = shared_ca::ca_file(host, usages).ok();
    for file in trust_files {
        if file.is_embedded || Some(&file.path) == ca_file.as_ref() {
            keys.extend(shared_ca::keys_of(&file.certificates));
        }
    }
    keys
}

fn describe(file: &LeafFile, signer: &Result<Pair>, own_ca: Option<&OwnCaFiles>) -> Leaf {
    let content = file.content.as_ref().map_err(Clone::clone);
    let certificate = content.map(|content| describe_certificate(content, signer, own_ca));
    let kubeadm = file.kubeadm_uses.first();
    Leaf {
        name: file.name.clone(),
        path: file.path.clone(),
        is_in_kubeconfig: file.is_in_kubeconfig,
        kubeadm: kubeadm.map(|used_as| used_as.leaf),
        origin: file.origin,
        readers: file.readers.clone(),
        served_at: kubeadm.and_then(|used_as| used_as.served_at),
        certificate,
        distrust: None,
    }
}

fn describe_certificate(
    content: &Content,
    signer: &Result<Pair>,
    own_ca: Option<&OwnCaFiles>,
) -> LeafCertificate {
    let chain = content.chain();
    let cluster_ca = own_ca.and_then(|own| pki::issuer_in(&chain, &own.cas));
    let is_from_a_former_signer = match (own_ca, cluster_ca, signer) {
        (Some(own), Some(issuer), Ok(signer)) => {
            own.is_former_signer(issuer) && own.signer.key().matches(signer.leaf())
        }
        _ => false,
    };
    LeafCertificate {
        info: pki::describe(&content.leaf, &content.intermediates, &[]),
        own_dates: content.leaf.info().dates.clone(),
        file: content.file.clone(),
        written: content.written,
        signer: signer.as_ref().map(|ca| ca.leaf().info().clone()).map_err(Clone::clone),
        cluster_ca: cluster_ca.map(|ca| ca.key_fingerprint().clone()),
        is_from_a_former_signer,
        lacks_key_identifier: signer
            .as_ref()
            .is_ok_and(|ca| content.leaf.lacks_identifier_of(ca.leaf())),
    }
}

struct NodeFiles<'a>(&'a Host);

impl Files for NodeFiles<'_> {
    fn is_file(&self, path: &Path) -> Result<bool> {
        unreadable_as_absent(self.0.files.is_file(path))
    }

    fn list(&self, dir: &Path) -> Vec<PathBuf> {
        self.0.files.list(dir).unwrap_or_default()
    }

    fn read(&self, path: &Path) -> Result<Secret> {
        self.0.files.read_required(path, MAX_PEM_BYTES)
    }
}
