//! The files that kubeadm makes on a control-plane node.

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::layout::KUBEADM_DIR;
use nodekeeper_core::control_plane::manifest::StaticPod;
use nodekeeper_core::join::kubeadm_config::ClusterSettings;
use nodekeeper_core::join::{Attempt, JoinRecord};
use nodekeeper_core::member_replacement::peer_urls_in;

use crate::cli::join::attempt;
use crate::host::Host;
use crate::node::static_pods::{MANIFESTS, MAX_MANIFEST_BYTES};
use crate::node::trust::KUBEADM_CA;

/// kubeadm writes none of these before it has passed its preflight checks.
const KUBECONFIGS_AND_MANIFESTS: [&str; 9] = [
    "admin.conf",
    "super-admin.conf",
    "kubelet.conf",
    "controller-manager.conf",
    "scheduler.conf",
    "manifests/etcd.yaml",
    "manifests/kube-apiserver.yaml",
    "manifests/kube-controller-manager.yaml",
    "manifests/kube-scheduler.yaml",
];
const LEAVES: [&str; 7] = [
    "apiserver",
    "apiserver-kubelet-client",
    "apiserver-etcd-client",
    "front-proxy-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];
/// The directory in `set-aside/`.
const SET_ASIDE: &str = "control-plane-join";

fn kubeconfigs_and_manifests() -> [PathBuf; 9] {
    KUBECONFIGS_AND_MANIFESTS.map(|name| Path::new(KUBEADM_DIR).join(name))
}

fn leaf_pairs(settings: &ClusterSettings) -> [[PathBuf; 2]; 7] {
    let pair =
        |name| ["crt", "key"].map(|end| settings.certificates_dir.join(format!("{name}.{end}")));
    LEAVES.map(pair)
}

pub fn begin(host: &Host) -> Result<Attempt> {
    attempt::begin_with(host, kubeconfigs_and_manifests().into())
}

/// Whether the record has an attempt whose kubeadm has begun to set the node up.
pub fn has_passed_preflight(host: &Host, record: &JoinRecord) -> Result<bool> {
    let Some(attempt) = &record.attempt else { return Ok(false) };
    for file in &attempt.new_files {
        if host.files.exists(file)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether some kubeadm has written a manifest or set kubelet up since the record's attempt began.
pub fn is_set_up(host: &Host, config: &Config, record: &JoinRecord) -> Result<bool> {
    let (Some(attempt), Some(_)) = (&record.attempt, record.control_plane.command) else {
        return Ok(false);
    };
    for file in &attempt.new_files {
        if file.starts_with(MANIFESTS) && host.files.exists(file)? {
            return Ok(true);
        }
    }
    attempt::has_kubelet_files(host, config)
}

/// What would fail kubeadm's preflight checks for ever.
pub fn in_the_way(host: &Host, settings: &ClusterSettings) -> Result<Vec<PathBuf>> {
    let mut candidates = Vec::from(kubeconfigs_and_manifests());
    candidates.retain(|file| file.starts_with(MANIFESTS));
    match &settings.etcd_data_dir {
        Some(dir) => candidates.push(dir.join("member")),
        // An external etcd may run here all the same, from the operator's own manifest.
        None => candidates.retain(|file| !file.ends_with("etcd.yaml")),
    }
    let mut found = Vec::new();
    for file in candidates {
        if host.files.exists(&file)? {
            found.push(file);
        }
    }
    Ok(found)
}

/// Empty if etcd's manifest is missing or damaged.
pub fn own_peer_urls(host: &Host) -> Result<Vec<String>> {
    let path = Path::new(MANIFESTS).join("etcd.yaml");
    let Some(content) = host.files.read(&path, MAX_MANIFEST_BYTES)? else { return Ok(Vec::new()) };
    Ok(StaticPod::parse(&path, content.expose()).map(|pod| peer_urls_in(&pod)).unwrap_or_default())
}

pub fn has_etcd_data(host: &Host, settings: &ClusterSettings) -> Result<bool> {
    let Some(dir) = &settings.etcd_data_dir else { return Ok(false) };
    host.files.exists(&dir.join("member"))
}

/// kubeadm flushes nothing. A failure here is no reason to stop it.
pub fn flush(host: &Host, config: &Config, settings: &ClusterSettings) {
    let mut files = attempt::files_of_a_join(config, Path::new(KUBEADM_CA));
    files.extend(kubeconfigs_and_manifests());
    files.extend(leaf_pairs(settings).into_iter().flatten());
    for file in files {
        let _ = host.files.flush(&file);
    }
}

/// kubeadm makes again a file that is missing, but fails on one that a power cut has left empty,
/// and on half a pair.
pub fn set_aside_damaged(host: &Host, settings: &ClusterSettings) -> Result<()> {
    for file in kubeconfigs_and_manifests() {
        if attempt::is_damaged(host, &file)? {
            host.backups.set_aside_latest(&file, SET_ASIDE)?;
        }
    }
    for [certificate, key] in leaf_pairs(settings) {
        let is_half = host.files.exists(&certificate)? != host.files.exists(&key)?;
        if is_half || attempt::is_damaged(host, &certificate)? || attempt::is_damaged(host, &key)? {
            host.backups.set_aside_latest(&certificate, SET_ASIDE)?;
            host.backups.set_aside_latest(&key, SET_ASIDE)?;
        }
    }
    Ok(())
}
