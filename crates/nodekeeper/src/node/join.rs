//! Where `nodekeeper join` stands on this instance.

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::JoinRecord;
use nodekeeper_core::join::kubeadm_config::{self, ControlPlaneConfiguration, JoinConfiguration};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use serde::{Deserialize, Serialize};

use super::credentials::KubeletCredentials;
use crate::host::{Host, Record};

pub const JOIN_UNIT: &str = "nodekeeper-join.service";
/// It is there from the start of the first attempt until the record is final.
/// `kubeadm reset` empties this directory, so an attempt without its mark has been reset.
pub const ATTEMPT_MARK: &str = "/etc/kubernetes/pki/.nodekeeper-join";
/// The operator's `JoinConfiguration` as kubeadm is given it.
pub const KUBEADM_CONFIG: &str = "/run/nodekeeper/kubeadm-join.json";

impl Record for JoinRecord {
    const FILE: &'static str = "join.json";
    const VERSION: u32 = 1;
}

/// The daemon's record that this instance has joined without `nodekeeper join`, which may not be
/// there to see it.
#[derive(Serialize, Deserialize)]
pub struct SeenJoined {}

impl Record for SeenJoined {
    const FILE: &'static str = "joined.json";
    const VERSION: u32 = 1;
}

/// For the daemon, once it has read credentials that are this instance's own. The join's record is
/// read after them, so that those of an attempt that fails never count. Returns whether either
/// record says that the node has joined.
pub fn note_joined(host: &Host, instance: &InstanceId) -> bool {
    let Ok(stored) = host.state.load::<JoinRecord>() else { return false };
    match stored.and_then(|stored| stored.of(instance)) {
        Some(record) if record.is_final() => true,
        Some(record) if record.has_tried() => false,
        _ => host.state.save(instance, &SeenJoined {}).is_ok(),
    }
}

/// Fails if `nodekeeper join` has yet to join this instance, and finds a kubeconfig with no trace of
/// a certificate, as an image may leave. To recover one for it would have the node count as joined,
/// without kubeadm and the operator's settings for it.
pub fn check_may_recover(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    credentials: &KubeletCredentials,
) -> Result<()> {
    // While the node enrolls, `[cluster] join` is set and the kubeconfig is the discovery file.
    if config.kubeadm.join.is_none() || config.cluster.join || credentials.kubeconfig().is_none() {
        return Ok(());
    }
    let has_had_credential = credentials.are_usable() || credentials.certified_name().is_some();
    let is_asset = config.asset_at(&credentials.path).is_some();
    if has_had_credential || is_asset || may_have_joined(host, instance) {
        return Ok(());
    }
    Err(useless_kubeconfig(config))
}

/// A record that cannot be read may have said so.
fn may_have_joined(host: &Host, instance: &InstanceId) -> bool {
    let (Ok(record), Ok(seen)) = (host.state.load::<JoinRecord>(), host.state.load::<SeenJoined>())
    else {
        return true;
    };
    let record = record.and_then(|stored| stored.of(instance));
    record.is_some_and(|record| record.is_final() || record.attempt.is_some())
        || seen.and_then(|stored| stored.of(instance)).is_some()
}

pub fn useless_kubeconfig(config: &Config) -> Problem {
    let path = &config.kubelet.kubeconfig;
    Problem::new(
        Reason::KubeconfigInvalid,
        format!("{path} leads to no usable credential, and is in kubeadm's way"),
        "if this node is to join, remove it",
    )
}

/// Whether kubelet has credentials, where the configuration says or else where kubelet itself does.
pub fn kubelet_has_credentials(host: &Host, config: &Config) -> Result<bool> {
    let configured = KubeletCredentials::read(host, &config.kubelet)?;
    let args = host.processes.kubelet().map(|kubelet| kubelet.args).unwrap_or_default();
    Ok(configured.or_kubelets_own(host, &args)?.are_usable())
}

/// Whether there is anything in the kubeconfig's place, or kubelet has its own elsewhere.
pub fn has_kubeconfig(host: &Host, config: &Config) -> Result<bool> {
    Ok(host.files.exists(&config.kubelet.kubeconfig)? || kubelet_has_credentials(host, config)?)
}

/// `None` if `join` has not run on this instance. A record that came with the image does not count.
pub fn read(host: &Host, config: &Config, instance: &InstanceId) -> Option<JoinRecord> {
    let record = host.state.load_own::<JoinRecord>(instance)?;
    if !record.is_final() {
        return Some(record);
    }
    match has_kubeconfig(host, config) {
        Ok(exists) => Some(record.given_kubeconfig(exists)),
        Err(_) => Some(record),
    }
}

/// The file that `[kubeadm] config` names, if it is set.
pub fn operators_config(host: &Host, config: &Config) -> Result<Option<JoinConfiguration>> {
    let Some(path) = &config.kubeadm.config else { return Ok(None) };
    Ok(Some(JoinConfiguration::parse(path, read_operators_file(host, path)?.expose())?))
}

/// The same for a control-plane node.
pub fn control_plane_config(host: &Host, config: &Config) -> Result<ControlPlaneConfiguration> {
    let Some(path) = &config.kubeadm.config else { return Ok(Default::default()) };
    ControlPlaneConfiguration::parse(path, read_operators_file(host, path)?.expose())
}

/// Fails if that file cannot be read, or is of no use to this kind of node.
pub fn check_operators_config(host: &Host, config: &Config) -> Result<()> {
    if config.kubeadm.joins_control_plane() {
        control_plane_config(host, config)?;
    } else {
        operators_config(host, config)?;
    }
    Ok(())
}

fn read_operators_file(host: &Host, path: &Path) -> Result<Secret> {
    let content = host.files.read_required(path, kubeadm_config::MAX_BYTES);
    content.map_err(|problem| problem.about("[kubeadm] config"))
}
