//! What kubeadm's `ClusterConfiguration` says of etcd.

use std::path::PathBuf;

use crate::node::yaml;
use crate::{Problem, Reason, Result};

/// An etcd that kubeadm runs on the control-plane nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalEtcd {
    pub data_dir: PathBuf,
    pub certificates_dir: PathBuf,
}

impl LocalEtcd {
    /// `None` if etcd is external, and so none of a joining node's business.
    pub fn of(cluster_configuration: &str) -> Result<Option<Self>> {
        let config = yaml::read(cluster_configuration.as_bytes()).map_err(|why| {
            Problem::new(
                Reason::EtcdUnchecked,
                format!(
                    "the ClusterConfiguration in kube-system/kubeadm-config is unusable: {why}"
                ),
                "run `kubeadm init phase upload-config kubeadm` on a control-plane node",
            )
        })?;
        let config = config.value;
        if !config["etcd"]["external"].is_null() {
            return Ok(None);
        }
        let data_dir = config["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd");
        let certificates_dir = config["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki");
        Ok(Some(Self { data_dir: data_dir.into(), certificates_dir: certificates_dir.into() }))
    }
}
