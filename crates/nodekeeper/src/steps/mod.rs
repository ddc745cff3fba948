//! The steps. Each looks after one thing on the node, on a thread of its own.

pub mod assets;
pub mod certificate;
pub mod cloud_config;
pub mod control_plane;
pub mod hostname;
pub mod identity;
pub mod kubelet;
pub mod node;
mod reconciler;

use std::path::PathBuf;

use nodekeeper_core::Problem;
use nodekeeper_core::config::Config;
use nodekeeper_core::status::condition::Condition;

use crate::host::Host;
use crate::host::files::staged_path;
use crate::node::credentials::KubeletCredentials;
use crate::node::name::{HOSTNAME, HOSTS};
use crate::runtime::{Context, Report};

/// Finishes or removes what a killed run left staged. The caller holds the lock.
///
/// What is on a mount that hangs is left for the next start, and does no harm meanwhile.
pub fn recover(host: &Host, config: &Config) {
    assets::recover(host, config);
    host.state.remove_leftovers();
    if let Ok(credentials) = KubeletCredentials::read(host, &config.kubelet) {
        host.files.remove_leftovers(credentials.store.dir());
    }
    let mut targets = vec![
        PathBuf::from(HOSTNAME),
        PathBuf::from(HOSTS),
        config.cloud_config.path.to_path_buf(),
        config.kubelet.kubeconfig.to_path_buf(),
    ];
    targets.extend(control_plane::targets(host, config).unwrap_or_default());
    for target in targets {
        if let Ok(file) = host.files.follow(&target) {
            let _ = host.files.remove(&staged_path(&file));
        }
    }
}

/// What a step reports while the mount that holds kubelet's files hangs. A node that has its name
/// has worked before, so its kubelet is not held back.
fn kubelet_files_hang(cx: &Context, problem: Problem) -> Report {
    let has_worked = cx.facts.name.is_some();
    Report::new(Condition::troubled(problem, has_worked), has_worked)
}
