//! The steps.

pub mod assets;
pub mod certificate;
pub mod cloud_config;
pub mod control_plane;
pub mod hostname;
pub mod identity;
pub mod kubelet;
pub mod node;
mod reconciler;

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::status::condition::Condition;

use crate::host::Host;
use crate::node::credentials::KubeletCredentials;
use crate::node::name::{HOSTNAME, HOSTS};
use crate::runtime::{Context, Report};

/// Finishes or removes what a killed run left staged. The caller holds the lock.
pub fn recover(host: &Host, config: &Config) {
    assets::recover(host, config);
    host.sweep_state();
    let host = host.with_deadlines();
    host.sweep(KubeletCredentials::read(&host, &config.kubelet).store.dir());
    let files: [&Path; 4] =
        [HOSTNAME.as_ref(), HOSTS.as_ref(), &config.cloud_config.path, &config.kubelet.kubeconfig];
    for file in files.into_iter().chain(control_plane::targets(&host).iter().map(|path| &**path)) {
        let _ = host.remove(&Host::staged_path(&host.follow(file)));
    }
}

/// What a step that reads kubelet's files reports while their mount hangs.
fn without_kubelets_disk(cx: &Context) -> Option<Report> {
    let problem = KubeletCredentials::probe(cx.host, &cx.config.kubelet).err()?;
    let has_worked = cx.facts.name.is_some();
    Some(Report::new(Condition::troubled(problem, has_worked), has_worked))
}
