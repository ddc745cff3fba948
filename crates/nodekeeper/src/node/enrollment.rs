//! The time between `nodekeeper enroll` and the end of `kubeadm join`.

use nodekeeper_core::config::{Config, Restart};

use crate::host::Host;

/// While it is there, the node is to get a certificate though it has no kubeconfig.
pub const ENROLL_MARK: &str = "/run/nodekeeper/enroll";
pub const DISCOVERY_FILE: &str = "/run/nodekeeper/discovery.conf";

pub fn is_under_way(host: &Host) -> bool {
    host.is_file(ENROLL_MARK.as_ref())
}

/// Enrolling is joining, with the discovery file in the place of kubelet's kubeconfig. That file, its
/// trust and kubelet itself are left to kubeadm.
pub fn as_join(config: &Config) -> Option<Config> {
    let mut config = config.clone();
    (config.cluster.join, config.cluster.sync_ca) = (true, false);
    (config.kubelet.kubeconfig, config.kubelet.restart) =
        (DISCOVERY_FILE.parse().ok()?, Restart::Never);
    Some(config)
}
