//! `delete_replaced_nodes`: whether another instance's Node may be deleted to free its name.

use std::net::IpAddr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::node::Claim;
use super::{Answer, Decision, Evidence, Lookup, NextStep, Timing, hold, kubelet};
use crate::identity::InstanceId;
use crate::instance_identity::csr::Node;
use crate::instance_identity::instance::Instance;
use crate::name::NodeName;
use crate::{Problem, Reason, Time, text};

/// EC2 lists a terminated instance for about this long. If a younger Node's instance is not listed,
/// EC2 has not forgotten it: it lags, or the instance is elsewhere.
const LISTED_AFTER_TERMINATION: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct NodeDeletion {
    pub name: NodeName,
    /// Only the very Node that was checked is deleted.
    pub uid: String,
    pub why: Problem,
}

/// Ends the checks, with the Node's deletion or with a hold. `provider_id` is the Node's.
pub(super) fn delete_if_gone(
    claim: Claim,
    provider_id: &str,
    evidence: &Evidence,
    timing: Timing,
) -> ControlFlow<NextStep> {
    let Claim { name, node, instance } = claim;
    if let Answer::Failed(why) = &evidence.node_deletion {
        return Break(NextStep::Decide(Decision::Hold, why.clone()));
    }
    if node.is_being_deleted || evidence.node_deletion == Answer::Known(()) {
        return hold(
            Reason::NodeTerminating,
            format!("the Node {name} of an earlier instance is being deleted"),
            &format!("if that lasts, see the finalizers in `kubectl get node {name} -o yaml`"),
        );
    }
    let how_known = check_instance_is_gone(claim, provider_id, evidence, timing.now)?;
    // A provider ID is the node's own claim, and may be wrong on a machine that runs.
    kubelet::check_lease_has_lapsed(claim, evidence, timing)?;
    if node.is_ready && matches!(evidence.lease, Answer::Known(None)) {
        return hold(
            Reason::NodeReady,
            format!("the Node {name} is Ready and has no Lease, so it is not deleted"),
            &format!("if its machine is gone, run `kubectl delete node {name}`"),
        );
    }
    let Some(uid) = node.uid.clone() else {
        return keep(name, "has no UID");
    };
    let message = format!("{} needs the name of the Node {name}, and {how_known}", instance.id);
    let why = Problem::new(Reason::NodeReplaced, message, "");
    Break(NextStep::DeleteNode(NodeDeletion { name: name.clone(), uid, why }))
}

/// Continues with the words for how EC2 shows that the Node's instance is gone.
fn check_instance_is_gone(
    claim: Claim,
    provider_id: &str,
    evidence: &Evidence,
    now: Time,
) -> ControlFlow<NextStep, String> {
    let name = claim.name;
    let id = match InstanceId::in_provider_id(provider_id) {
        Some(id) if provider_id.starts_with("aws://") => id,
        _ => return keep(name, &format!("is not EC2's: {}", text::quoted(provider_id))),
    };
    match evidence.nodes_instance.or_look_up(Lookup::NodesInstance(id.clone()))? {
        Some(old) if old.id == id && old.state == "terminated" => {
            Continue(format!("its instance {id} is terminated"))
        }
        Some(old) => {
            keep(name, &format!("is that of {id}, which is {}", text::one_line(&old.state, 40)))
        }
        None if has_inherited_address(claim.instance, name, claim.node, now) => {
            Continue(format!("has the address of its instance {id}, which EC2 has forgotten"))
        }
        None => keep(name, &format!("is that of {id}, which EC2 does not list here")),
    }
}

/// Whether the newcomer has the address of the Node's instance, which then is gone: an instance
/// keeps its primary address until it is terminated, also while it is stopped.
///
/// Not being listed shows nothing by itself. The instance may be too new, or in another region or
/// account.
pub(crate) fn has_inherited_address(
    instance: &Instance,
    name: &NodeName,
    node: &Node,
    now: Time,
) -> bool {
    let provider_id = node.provider_id.as_deref().unwrap_or_default();
    let (Some(address), Some(launched), Some(created)) =
        (instance.primary_ipv4, instance.launched, node.created)
    else {
        return false;
    };
    let is_same_zone = provider_id.rsplit('/').nth(1) == Some(instance.zone.as_str());
    let had_address = if node.addresses.is_empty() {
        name.address() == Some(address)
    } else {
        node.addresses.contains(&IpAddr::V4(address))
    };
    is_same_zone && had_address && created < launched && now - created > LISTED_AFTER_TERMINATION
}

/// Holds the request. `why` completes "the Node NAME ...".
fn keep<T>(name: &NodeName, why: &str) -> ControlFlow<NextStep, T> {
    hold(
        Reason::ProviderIdMismatch,
        format!("the Node {name} {why}, so it is not deleted"),
        &format!("if its machine is gone, run `kubectl delete node {name}`"),
    )
}
