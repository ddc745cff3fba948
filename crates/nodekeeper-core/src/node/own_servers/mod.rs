//! Whether a control-plane node's own etcd member and API server work, and belong to the cluster at
//! the load balancer. Its kubelet may be heard through another node's while they do not.

mod etcd;
mod schedule;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::etcd::{MemberList, OwnEtcd};
pub use self::schedule::ServerWatch;
use crate::control_plane::turns::Health;
use crate::{Problem, Reason, Result, Time, text};

const GIVE_ONE_UP: &str = "stop the control-plane instances of the cluster that you give up";

/// One look at the servers.
#[derive(Clone, Debug)]
pub struct OwnServers {
    pub api_server: Health,
    /// `None` if etcd is external, or the configuration does not let it be asked.
    pub etcd: Option<OwnEtcd>,
    /// The cluster that this node's API server serves, if it has said.
    pub own_cluster: Option<ClusterIdentity>,
    /// The one that has answered where the agent calls the cluster, usually at a load balancer.
    pub shared_cluster: Option<ClusterIdentity>,
}

/// The saved record that this node's servers have worked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenWell {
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
        match (&self.own_cluster, &self.shared_cluster) {
            (Some(own), Some(shared)) if own.uid != shared.uid => Err(two_clusters(own, shared)),
            _ => Ok(()),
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
            Health::Well => warnings.extend(etcd.list.iter().filter_map(MemberList::silent_member)),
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
        let Some(etcd) = &self.etcd else { return Some(SeenWell { etcd_cluster_id: None }) };
        match (&etcd.health, &etcd.list) {
            (Health::Well, Ok(list)) => {
                Some(SeenWell { etcd_cluster_id: Some(list.cluster_id.clone()) })
            }
            _ => None,
        }
    }
}

/// For a node that is known to have had one.
pub fn no_api_server() -> Problem {
    Problem::new(
        Reason::ApiServerDown,
        "this node's API server is down: kubelet has no manifest of it that can be read",
        "put kube-apiserver.yaml back among kubelet's manifests",
    )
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
             founded at {}, answers at the cluster's address",
            text::timestamp(own.founded),
            text::timestamp(shared.founded)
        ),
        GIVE_ONE_UP,
    )
}
