//! Whether a control-plane node's own etcd member and API server work, and belong to the cluster at
//! the load balancer. Its kubelet may be heard through another node's while they do not.

mod etcd;
mod pods;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::etcd::{ListedCluster, MemberList, OwnEtcd};
pub use self::pods::{MIN_UPTIME, Pods};
pub use self::schedule::ServerWatch;
use crate::control_plane::component::Component;
use crate::control_plane::turns::Health;
use crate::{Problem, Reason, Result, Time, text};

const GIVE_ONE_UP: &str = "stop the control-plane instances of the cluster that you give up, and then run \
    `systemctl reload nodekeeper` on the others";

/// One look at the servers.
#[derive(Clone, Debug)]
pub struct OwnServers {
    /// The control-plane components that kubelet has a manifest of.
    pub components: BTreeSet<Component>,
    /// A component that this node should run, and has no manifest of.
    pub missing: Option<Component>,
    /// The controller manager and the scheduler.
    pub pods: Pods,
    pub api_server: Health,
    /// `None` if etcd is external, or the configuration does not let it be asked.
    pub etcd: Option<OwnEtcd>,
    /// The cluster that this node's API server serves, if it has said.
    pub own_cluster: Option<ClusterIdentity>,
    /// The clusters that have answered at `[cluster] server`, usually a load balancer.
    pub shared_clusters: Vec<ClusterIdentity>,
}

/// The saved record that this node's servers have worked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenWell {
    /// The names of the components that it ran then.
    pub components: BTreeSet<String>,
    /// The UID in its cluster's [`ClusterIdentity`].
    pub cluster_uid: String,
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
        self.check_servers()?;
        self.pods.check()
    }

    fn check_servers(&self) -> Result<()> {
        if let Some(etcd) = &self.etcd {
            etcd.check()?;
        }
        if let Health::Down(why) = &self.api_server {
            let message = format!("this node's API server is down: {why}");
            return Err(Problem::new(Reason::ApiServerDown, message, read_log("kube-apiserver")));
        }
        if let Some(own) = &self.own_cluster
            && let Some(other) = self.shared_clusters.iter().find(|shared| shared.uid != own.uid)
        {
            return Err(two_clusters(own, other));
        }
        match self.missing {
            Some(component) => Err(static_pod_missing(component)),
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
        let is_etcd_well = self.etcd.as_ref().is_none_or(|etcd| etcd.health == Health::Well);
        if self.api_server != Health::Well || !is_etcd_well || self.missing.is_some() {
            return None;
        }
        Some(SeenWell {
            components: self.components.iter().map(Component::to_string).collect(),
            cluster_uid: self.own_cluster.as_ref()?.uid.clone(),
        })
    }
}

/// The first component that this node has run and that is not among those `present`. A node that
/// was told to join the control plane must have an API server in any case.
pub fn missing_component(
    present: &BTreeSet<Component>,
    seen_well: Option<&SeenWell>,
    joins_control_plane: bool,
) -> Option<Component> {
    let names = seen_well.iter().flat_map(|seen| &seen.components);
    let mut expected: BTreeSet<_> = names.filter_map(|name| Component::named(name)).collect();
    if joins_control_plane {
        expected.insert(Component::ApiServer);
    }
    expected.difference(present).next().copied()
}

pub fn static_pod_missing(component: Component) -> Problem {
    Problem::new(
        Reason::StaticPodMissing,
        format!("this node is to run {component}, and kubelet has no valid manifest of it"),
        format!(
            "restore {component}.yaml among kubelet's manifests; only if it is meant to be gone, \
             delete /var/lib/nodekeeper/own-servers.json"
        ),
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
             founded at {}, has answered at the cluster's address",
            text::timestamp(own.founded),
            text::timestamp(shared.founded)
        ),
        GIVE_ONE_UP,
    )
}
