//! The six steps.

pub mod assets;
pub mod certificate;
pub mod cloud_config;
pub mod hostname;
pub mod identity;
pub mod kubelet;
mod mender;

use std::path::Path;

use nodekeeper_core::condition::StepName;
use nodekeeper_core::config::Config;

use crate::agent::Step;
use crate::host::Host;
use crate::host::credentials::Credentials;

pub fn new(name: StepName) -> Box<dyn Step> {
    match name {
        StepName::Identity => Box::<identity::Identify>::default(),
        StepName::Hostname => Box::<hostname::Hostname>::default(),
        StepName::CloudConfig => Box::<cloud_config::CloudConfig>::default(),
        StepName::Assets => Box::<assets::Assets>::default(),
        StepName::Kubelet => Box::<kubelet::Kubelet>::default(),
        StepName::Certificate => Box::<certificate::Certificate>::default(),
    }
}

/// Finishes or removes what a killed run left staged. The caller holds the lock.
pub fn recover(host: &Host, config: &Config) {
    assets::recover(host, config);
    host.sweep_state();
    host.sweep(Credentials::read(host, &config.kubelet).store.dir());
    let files: [&Path; 4] = [
        hostname::HOSTNAME.as_ref(),
        hostname::HOSTS.as_ref(),
        &config.cloud_config.path,
        &config.kubelet.kubeconfig,
    ];
    for file in files {
        let _ = host.remove(&Host::staged_path(&host.follow(file)));
    }
}
