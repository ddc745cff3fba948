//! The six steps.

pub mod assets;
pub mod certificate;
pub mod cloud_config;
pub mod hostname;
pub mod identity;
pub mod kubelet;
mod reconciler;

use std::path::Path;

use nodekeeper_core::config::Config;

use crate::host::Host;
use crate::node::credentials::KubeletCredentials;
use crate::node::name::{HOSTNAME, HOSTS};

/// Finishes or removes what a killed run left staged. The caller holds the lock.
pub fn recover(host: &Host, config: &Config) {
    assets::recover(host, config);
    host.sweep_state();
    host.sweep(KubeletCredentials::read(host, &config.kubelet).store.dir());
    let host = host.with_deadlines();
    let files: [&Path; 4] =
        [HOSTNAME.as_ref(), HOSTS.as_ref(), &config.cloud_config.path, &config.kubelet.kubeconfig];
    for file in files {
        let _ = host.remove(&Host::staged_path(&host.follow(file)));
    }
}
