//! The time between `nodekeeper enroll` and the end of `kubeadm join`.

use nodekeeper_core::config::{Config, Restart};

use super::kubeconfig::read_kubeconfig;
use super::trust::Cluster;
use crate::host::Host;

/// While it is there, the node is to get a certificate though it has no kubeconfig.
pub const ENROLL_MARK: &str = "/run/nodekeeper/enroll";
pub const DISCOVERY_FILE: &str = "/run/nodekeeper/discovery.conf";

pub fn is_under_way(host: &Host) -> bool {
    host.files.is_file(ENROLL_MARK.as_ref()) == Ok(true)
}

/// Whether there is a discovery file that names another server or CA than `[cluster]` does.
pub fn is_outdated(host: &Host, config: &Config) -> bool {
    let Ok(Some(file)) = read_kubeconfig(host, DISCOVERY_FILE.as_ref()) else { return false };
    let Ok(wanted) = Cluster::find(host, config, Some(&file)) else { return false };
    // With an empty `[cluster]`, only the file counts.
    match Cluster::find(host, &Config::default(), Some(&file)) {
        Ok(written) => written.server.url != wanted.server.url || written.roots != wanted.roots,
        Err(_) => true,
    }
}

/// The configuration under which enrolling is a join. The discovery file stands in for kubelet's
/// kubeconfig. The real one, kubelet's trust and kubelet's restart are left to kubeadm.
pub fn as_join(config: &Config) -> Option<Config> {
    let mut config = config.clone();
    config.cluster.join = true;
    config.kubelet.kubeconfig = DISCOVERY_FILE.parse().ok()?;
    config.kubelet.restart = Restart::Never;
    Some(config)
}
