//! What a control-plane node may remove so that it can join: the etcd member of an instance that is
//! gone, and that instance's Node if it has the newcomer's name.
//!
//! Nothing is saved. Each decision follows from one fresh look, and leads to at most one removal.

mod members;
mod network;
mod node;
mod proof;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

pub use self::members::{Member, MemberId, Probed, Response};
pub use self::network::{Cidr, Interface, Subnet};
pub use self::node::{NodeEvidence, NodeStep, next_node_step};
pub(crate) use self::verdict::member_of_quorum;
pub use self::verdict::{MemberStep, check_quorum, next_member_step};
use crate::control_plane::manifest::StaticPod;
use crate::identity::InstanceId;
use crate::instance_identity::csr::Node;
use crate::instance_identity::instance::Instance;
use crate::join::kubeadm_config::ClusterSettings;
use crate::name::NodeName;

/// An etcd that kubeadm runs on the control-plane nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalEtcd {
    pub data_dir: PathBuf,
    pub certificates_dir: PathBuf,
}

impl LocalEtcd {
    /// `None` if etcd is external, and so none of a joining node's business.
    pub fn of(settings: &ClusterSettings) -> Option<Self> {
        let data_dir = settings.etcd_data_dir.clone()?;
        Some(Self { data_dir, certificates_dir: settings.certificates_dir.clone() })
    }
}

/// The node that is about to join.
#[derive(Clone, Debug)]
pub struct Newcomer {
    pub name: NodeName,
    pub instance: InstanceId,
    /// Those of its primary interface, from IMDS. Any other may have been moved from a live instance.
    pub addresses: Vec<IpAddr>,
    /// Those in its own manifest of etcd. They show which member is its own, and prove none gone.
    pub peer_urls: Vec<String>,
    /// It has been told to join before, so a member at its address is its own, for kubeadm to take up.
    pub is_resuming: bool,
    /// Its disk holds a member's data.
    pub has_etcd_data: bool,
    /// `[kubeadm] replace_etcd_member`.
    pub may_replace: bool,
}

/// What EC2 and the cluster show of the members that do not answer. Each list is complete.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Those of the newcomer's VPC.
    pub subnets: Vec<Subnet>,
    /// All in the subnets of those members and of the newcomer.
    pub interfaces: Vec<Interface>,
    /// The Nodes that have those members' names.
    pub nodes: BTreeMap<NodeName, Node>,
    /// Those that the Nodes name or that have the members' addresses, if EC2 lists them.
    pub instances: Vec<Instance>,
    /// What a search of the VPC's instances for each of those members' addresses has found.
    pub instances_at: BTreeMap<IpAddr, Vec<Instance>>,
}

/// The instance that a Node says it runs on.
pub fn instance_of(node: &Node) -> Option<InstanceId> {
    let provider_id = node.provider_id.as_deref()?;
    if provider_id.starts_with("aws://") { InstanceId::in_provider_id(provider_id) } else { None }
}

/// The peer URLs in a manifest of etcd that kubeadm has written.
pub fn peer_urls_in(pod: &StaticPod) -> Vec<String> {
    let mut urls = Vec::new();
    for arg in pod.containers.iter().flat_map(|container| &container.args) {
        if let Some(list) = arg.strip_prefix("--initial-advertise-peer-urls=") {
            urls.extend(list.split(',').map(str::to_owned));
        }
    }
    urls
}

fn is_terminated(instance: &Instance) -> bool {
    instance.state == "terminated"
}
