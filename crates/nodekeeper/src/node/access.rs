//! What the API server says of this node: its right to renew, and whose Node bears its name.

use nodekeeper_core::cert::issuer::{BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY};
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

/// Whether a recovery credential would get a certificate. Nothing is created.
pub async fn right_to_bootstrap(client: &Client) -> Result<()> {
    let (message, remedy) = match tokio::try_join!(client.may_send_csr(), client.may_bootstrap()) {
        Ok((true, true)) => return Ok(()),
        Ok((false, _)) => (
            "it may not create CSRs".into(),
            "bind the ClusterRole system:node-bootstrapper to the group system:bootstrappers",
        ),
        Ok((true, false)) => ("its CSR would not be approved".into(), BOOTSTRAP_BINDING_REMEDY),
        Err(problem) if problem.reason == Reason::ApiUnauthorized => (
            problem.message,
            "replace it: tokens last 24 hours unless made with `kubeadm token create --ttl`",
        ),
        Err(problem) => return Err(problem),
    };
    Err(Problem::new(Reason::RecoveryCredentialInvalid, message, remedy))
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
