//! What the API server says of this node: its right to renew, and whose Node bears its name.

use nodekeeper_core::cert::issuer::BINDING_REMEDY;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_net::kube::{Client, Node};

pub async fn right_to_renew(client: &Client) -> Result<()> {
    // The approver accepts either right.
    if client.may_renew().await? || client.may_bootstrap().await? {
        return Ok(());
    }
    let message = "the cluster will not approve this node's next certificate: it lacks the selfnodeclient permission";
    Err(Problem::new(Reason::RenewalNotPermitted, message, BINDING_REMEDY))
}

/// Only the last segment of a provider ID counts, as it does for the cloud provider.
pub fn other_instance(node: &Node, name: &NodeName, identity: &Identity) -> Option<Problem> {
    let id = node.provider_id.as_deref()?;
    let instance = id.rsplit('/').next().filter(|last| last.starts_with("i-"))?;
    (instance != identity.instance_id.as_str()).then(|| {
        Problem::new(
            Reason::ProviderIdMismatch,
            format!("the Node {name} has provider ID {}, but this is {}", text::quoted(id), identity.provider_id()),
            format!("an earlier instance left it behind: `kubectl delete node {name}`, then restart kubelet"),
        )
    })
}
