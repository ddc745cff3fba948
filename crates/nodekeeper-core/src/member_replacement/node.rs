//! What the newcomer does about a Node that has its name. A Node's provider ID cannot be changed, so
//! another instance's Node is of no use to it.

use super::proof::with_state;
use super::{Newcomer, instance_of, is_terminated};
use crate::identity::InstanceId;
use crate::instance_identity::csr::Node;
use crate::instance_identity::decision::{Answer, NodeDeletion, has_inherited_address};
use crate::instance_identity::instance::Instance;
use crate::node::lease::Lease;
use crate::{Problem, Reason, Time, text};

#[derive(Clone, Debug)]
pub struct NodeEvidence {
    /// The Node's instance and the newcomer, as far as EC2 lists them.
    pub instances: Vec<Instance>,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeStep {
    Join,
    /// Gather the [`NodeEvidence`], with this as the Node's instance, and ask again.
    LookUp(InstanceId),
    Delete(NodeDeletion),
    Stop(Problem),
}

/// `node` is the one with the newcomer's name.
pub fn next_node_step(
    node: &Node,
    newcomer: &Newcomer,
    evidence: &Answer<NodeEvidence>,
    now: Time,
) -> NodeStep {
    let name = &newcomer.name;
    if node.is_being_deleted {
        return NodeStep::Stop(Problem::new(
            Reason::NodeTerminating,
            format!("an earlier Node {name} is being deleted"),
            format!("if that lasts, see the finalizers in `kubectl get node {name} -o yaml`"),
        ));
    }
    // kubeadm takes such a Node over, unless it is Ready.
    let Some(provider_id) = &node.provider_id else { return NodeStep::Join };
    let Some(id) = instance_of(node) else {
        return keep(newcomer, &format!("it is not EC2's: {}", text::quoted(provider_id)));
    };
    if id == newcomer.instance {
        return NodeStep::Join;
    }
    if !newcomer.may_replace {
        let why = format!("it is that of {id}, and [kubeadm] replace_etcd_member is not set");
        return keep(newcomer, &why);
    }
    match evidence {
        Answer::NotAsked => NodeStep::LookUp(id),
        Answer::Failed(problem) => {
            NodeStep::Stop(problem.clone().about(format_args!("the Node {name} of {id} is kept")))
        }
        Answer::Known(evidence) => delete_if_gone(node, &id, newcomer, evidence, now),
    }
}

fn delete_if_gone(
    node: &Node,
    id: &InstanceId,
    newcomer: &Newcomer,
    evidence: &NodeEvidence,
    now: Time,
) -> NodeStep {
    let name = &newcomer.name;
    let find = |id: &InstanceId| evidence.instances.iter().find(|instance| instance.id == *id);
    let own = find(&newcomer.instance);
    let proof = match find(id) {
        Some(old) if is_terminated(old) => format!("it was that of {}", with_state(old)),
        Some(old) => return keep(newcomer, &format!("it is that of {}", with_state(old))),
        None if own.is_some_and(|own| has_inherited_address(own, name, node, now)) => {
            format!("this instance has the address of {id}, which EC2 has forgotten")
        }
        None => {
            return keep(newcomer, &format!("it is that of {id}, which EC2 does not list here"));
        }
    };
    // A provider ID is the node's own claim, and may be wrong on a machine that runs.
    let is_fresh = |lease: Lease| (now - lease.renewed).unsigned_abs() <= lease.duration;
    if node.is_ready || evidence.lease.is_some_and(is_fresh) {
        return NodeStep::Stop(Problem::new(
            Reason::NodeReady,
            format!("the Node {name} of {id} is Ready or has a fresh Lease, so it is not deleted"),
            format!("wait a minute, or run `kubectl delete node {name}`"),
        ));
    }
    let Some(uid) = node.uid.clone() else { return keep(newcomer, "it has no UID") };
    let why = Problem::new(Reason::NodeReplaced, proof, "");
    NodeStep::Delete(NodeDeletion { name: name.clone(), uid, why })
}

fn keep(newcomer: &Newcomer, why: &str) -> NodeStep {
    let name = &newcomer.name;
    NodeStep::Stop(Problem::new(
        Reason::ProviderIdMismatch,
        format!("the Node {name} has this node's name, and is not deleted: {why}"),
        format!("if its machine is gone, run `kubectl delete node {name}`"),
    ))
}
