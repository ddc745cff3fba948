//! The time between `nodekeeper enroll` and the end of `kubeadm join`.

use nodekeeper_core::config::{Config, Restart};

use super::trust::Cluster;
use crate::host::Host;

/// While it is there, the node is to get a certificate though it has no kubeconfig.
pub const ENROLL_MARK: &str = "/run/nodekeeper/enroll";
pub const DISCOVERY_FILE: &str = "/run/nodekeeper/discovery.conf";

pub fn is_under_way(host: &Host) -> bool {
    host.is_file(ENROLL_MARK.as_ref())
}

/// Whether there is a discovery file that names another server or CA than `[cluster]` does.
pub fn is_outdated(host: &Host, config: &Config) -> bool {
    let file = host.kubeconfig(DISCOVERY_FILE.as_ref()).ok().flatten();
    let [written, wanted] = [&Config::default(), config].map(|config| {
        let cluster = Cluster::find(host, config, Some(file.as_ref()?)).ok()?;
        Some((cluster.server.url, cluster.roots))
    });
    wanted.is_some() && written != wanted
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
