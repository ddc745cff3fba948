//! Asks the API server what a credential may do, and whose Node has this node's name. The daemon
//! and `doctor` both ask through here. Access reviews stand in for CSRs, so nothing is created.

use nodekeeper_core::cert::issuer::{BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY, TICKET_REMEDY};
use nodekeeper_core::cert::state::RenewalState;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::{Identity, InstanceId};
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::instance_identity::ticket;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::lease::registration_remedy;
use nodekeeper_core::{Fingerprint, Problem, Reason, Result, text};
use nodekeeper_net::kube::{Client, Node};

/// Who would approve the node's next certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RenewalApprover {
    /// kube-controller-manager, since the node has the permission that it goes by.
    Kubernetes,
    /// The node lacks that permission, but something else is known to approve its renewals.
    Other,
}

/// Fails with `renewal-not-permitted` if nobody would. `client` presents kubelet's certificate.
pub async fn renewal_approver(
    client: &Client,
    has_other_approver: bool,
) -> Result<RenewalApprover> {
    // kube-controller-manager accepts either permission.
    if client.may(Right::SAME_NODE).await? || client.may(Right::ANY_NODE).await? {
        return Ok(RenewalApprover::Kubernetes);
    }
    if has_other_approver {
        return Ok(RenewalApprover::Other);
    }
    let message = "the cluster will not approve this node's next certificate: it lacks the \
                   selfnodeclient permission, and [certificate] other_approver is not set";
    Err(Problem::new(Reason::RenewalNotPermitted, message, BINDING_REMEDY))
}

/// Whether something other than Kubernetes approves renewals: the configuration says so, or the
/// `current` certificate was itself approved that way.
pub fn has_other_approver(
    config: &Config,
    state: &RenewalState,
    current: Option<&Fingerprint>,
) -> bool {
    config.certificate.other_approver || (current.is_some() && state.approved.as_ref() == current)
}

/// What the cluster has under this node's name.
pub enum Registration {
    /// A Node whose provider ID is this instance's, or names no instance.
    Own(Node),
    Missing(Problem),
    OtherInstance(Problem),
}

/// `unit` is kubelet's.
pub async fn registration(
    client: &Client,
    name: &NodeName,
    identity: &Identity,
    unit: &str,
) -> Result<Registration> {
    let Some(node) = client.node(name.as_str()).await? else {
        let message = format!("the cluster has no Node {name}");
        let problem = Problem::new(Reason::NodeNotRegistered, message, registration_remedy(unit));
        return Ok(Registration::Missing(problem));
    };
    if let Some(provider_id) = &node.provider_id
        && names_other_instance(provider_id, &identity.instance_id)
    {
        let message = format!(
            "the Node {name} has provider ID {}, but this is {}",
            text::quoted(provider_id),
            identity.provider_id()
        );
        let remedy = format!(
            "an earlier instance left it behind: `kubectl delete node {name}`, then restart kubelet"
        );
        let problem = Problem::new(Reason::ProviderIdMismatch, message, remedy);
        return Ok(Registration::OtherInstance(problem));
    }
    Ok(Registration::Own(node))
}

pub fn names_other_instance(provider_id: &str, own: &InstanceId) -> bool {
    InstanceId::in_provider_id(provider_id).is_some_and(|instance| instance != *own)
}

/// Fails unless the bootstrap credential that `client` presents would get a certificate.
pub async fn check_bootstrap_rights(client: &Client) -> Result<()> {
    let answers = tokio::try_join!(client.may(Right::SEND_CSR), client.may(Right::ANY_NODE));
    let (may_send_csr, would_be_approved) = match answers {
        Ok(answers) => answers,
        Err(problem) if problem.reason == Reason::ApiUnauthorized => {
            let remedy =
                "replace it: tokens last 24 hours unless made with `kubeadm token create --ttl`";
            return Err(invalid_credential(&problem.message, remedy));
        }
        Err(problem) => return Err(problem),
    };
    if !may_send_csr {
        let remedy =
            "bind the ClusterRole system:node-bootstrapper to the group system:bootstrappers";
        return Err(invalid_credential("it may not create CSRs", remedy));
    }
    if !would_be_approved {
        return Err(invalid_credential("its CSR would not be approved", BOOTSTRAP_BINDING_REMEDY));
    }
    Ok(())
}

/// Fails unless the ticket that `client` presents may send and read a CSR, and would get no
/// certificate without the approver.
pub async fn check_ticket_rights(client: &Client) -> Result<()> {
    let answers = tokio::try_join!(
        client.may(Right::SEND_CSR),
        client.may(Right::READ_CSR),
        client.may(Right::ANY_NODE)
    );
    let (may_send_csr, may_read_csr, would_be_approved) = match answers {
        Ok(answers) => answers,
        Err(problem) if problem.reason == Reason::ApiUnauthorized => {
            return Err(invalid_credential(
                "the API server does not know the ticket",
                TICKET_REMEDY,
            ));
        }
        Err(problem) => return Err(problem),
    };
    if may_send_csr && would_be_approved {
        return Err(ticket::too_powerful());
    }
    if !may_send_csr || !may_read_csr {
        return Err(invalid_credential(
            "the ticket may not both create and get CSRs",
            TICKET_REMEDY,
        ));
    }
    Ok(())
}

fn invalid_credential(message: &str, remedy: &str) -> Problem {
    Problem::new(Reason::RecoveryCredentialInvalid, message, remedy)
}
