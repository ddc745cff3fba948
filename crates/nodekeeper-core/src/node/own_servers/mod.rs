//! Whether a control-plane node's own etcd member and API server work, and belong to the cluster at
//! the load balancer. Its kubelet may be heard through another node's while they do not.

mod etcd;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::etcd::{MemberList, OwnEtcd};
pub use self::schedule::ServerWatch;
use crate::control_plane::component::Component;
use crate::control_plane::turns::Health;
use crate::{Problem, Reason, Result, Time, text};

const GIVE_ONE_UP: &str = "stop the control-plane instances of the cluster that you give up, and then run \
    `systemctl reload nodekeeper` on the others";

/// One look at the servers.
#[derive(Clone, Debug)]
pub struct OwnServers {
    /// Those of the control plane that kubelet has a manifest of.
    pub components: BTreeSet<Component>,
    pub api_server: Health,
    /// `None` if etcd is external, or the configuration does not let it be asked.
    pub etcd: Option<OwnEtcd>,
    /// The cluster that this node's API server serves, if it has said.
    pub own_cluster: Option<ClusterIdentity>,
    /// Those that have answered at `[cluster] server`, usually a load balancer.
    pub shared_clusters: Vec<ClusterIdentity>,
}

/// The saved record that this node's servers have worked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenWell {
    /// The names of the components that it ran then.
    pub components: BTreeSet<String>,
    pub etcd_cluster_id: Option<String>,
}

/// The Service `kubernetes`, which a cluster's first API server makes. Two clusters may have the
/// same CA, and never the same Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterIdentity {
    pub uid: String,
    pub founded: Time,
}

impl OwnServers {
    /// The first fault, from etcd outwards.
    pub fn check(&self) -> Result<()> {
        if let Some(etcd) = &self.etcd {
            etcd.check()?;
        }
        if let Health::Down(why) = &self.api_server {
            let message = format!("this node's API server is down: {why}");
            return Err(Problem::new(Reason::ApiServerDown, message, read_log("kube-apiserver")));
        }
        let Some(own) = &self.own_cluster else { return Ok(()) };
        match self.shared_clusters.iter().find(|shared| shared.uid != own.uid) {
            Some(other) => Err(two_clusters(own, other)),
            None => Ok(()),
        }
    }

    /// What does not keep this node from working: another member that is down, and whatever could
    /// not be asked.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        if let Health::Unchecked(why) = &self.api_server {
            warnings.push(unchecked("API server", why));
        }
        let Some(etcd) = &self.etcd else { return warnings };
        match &etcd.health {
            Health::Well => warnings.extend(etcd.list.iter().filter_map(MemberList::lost_member)),
            Health::Unchecked(why) => warnings.push(unchecked("etcd member", why)),
            Health::Down(_) => {}
        }
        warnings
    }

    /// What to save, if all that was asked is well.
    pub fn seen_well(&self) -> Option<SeenWell> {
        if self.api_server != Health::Well {
            return None;
        }
        let mut etcd_cluster_id = None;
        if let Some(etcd) = &self.etcd {
            let (Health::Well, Ok(list)) = (&etcd.health, &etcd.list) else { return None };
            etcd_cluster_id = Some(list.cluster_id.clone());
        }
        let components = self.components.iter().map(Component::to_string).collect();
        Some(SeenWell { components, etcd_cluster_id })
    }
}

/// Fails if a component that this node has run is not among those `present`. `is_meant_to_serve`
/// is whether it was told to join the control plane.
pub fn check_none_missing(
    present: &BTreeSet<Component>,
    seen_well: Option<&SeenWell>,
    is_meant_to_serve: bool,
) -> Result<()> {
    // A node that has none of them may have been reset, and joined as a worker.
    if present.is_empty() && !is_meant_to_serve {
        return Ok(());
    }
    let names = seen_well.iter().flat_map(|seen| &seen.components);
    let mut expected: BTreeSet<_> = names.filter_map(|name| Component::named(name)).collect();
    if is_meant_to_serve {
        expected.insert(Component::ApiServer);
    }
    let Some(missing) = expected.difference(present).next() else { return Ok(()) };
    Err(Problem::new(
        Reason::StaticPodMissing,
        format!("this node is to run {missing}, and kubelet has no valid manifest of it"),
        format!("restore {missing}.yaml among kubelet's manifests"),
    ))
}

fn read_log(container: &str) -> String {
    format!(
        "read its log: `crictl logs $(crictl ps --all --quiet --latest --name '^{container}$')`"
    )
}

fn unchecked(server: &str, why: &str) -> Problem {
    Problem::new(
        Reason::ControlPlaneUnchecked,
        format!("cannot tell whether this node's {server} works: {why}"),
        "check its certificate, with `nodekeeper certs`",
    )
}

fn two_clusters(own: &ClusterIdentity, shared: &ClusterIdentity) -> Problem {
    Problem::new(
        Reason::TwoClusters,
        format!(
            "two clusters have this CA: this node serves one that was founded at {}, and another, \
             founded at {}, has answered at the cluster's address",
            text::timestamp(own.founded),
            text::timestamp(shared.founded)
        ),
        GIVE_ONE_UP,
    )
}
