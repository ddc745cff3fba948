//! The ways to obtain a certificate.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The life of the temporary certificate that [`IssuerKind::Temporary`] signs.
pub const TEMPORARY_LIFE: Duration = Duration::from_secs(3600);

/// A way to obtain a certificate. They are tried in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IssuerKind {
    /// A CSR, sent with the certificate that it is to replace.
    Certificate,
    /// A CSR that is sent with the ticket, and carries a proof of which instance this is.
    InstanceIdentity,
    BootstrapKubeconfig,
    BootstrapToken,
    /// `[certificate] ca_key` signs a temporary certificate, with which a CSR can then be sent.
    #[serde(rename = "ca-key")]
    Temporary,
}

impl IssuerKind {
    /// Whether the issuer signs on this node, with no CSR and no network.
    pub fn is_local(self) -> bool {
        self == Self::Temporary
    }
}

/// The issuer's name as it stands in a sentence.
impl std::fmt::Display for IssuerKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Certificate => "kubelet's certificate",
            Self::InstanceIdentity => "instance identity",
            Self::BootstrapKubeconfig => "the bootstrap kubeconfig",
            Self::BootstrapToken => "the bootstrap token",
            Self::Temporary => "the CA key",
        })
    }
}

/// The remedy when the node has no credential to get a certificate with.
pub const RECOVERY_REMEDY: &str = "give [certificate] a credential: instance_identity, \
    bootstrap_token, or ca_key on a control-plane node";
/// The remedy when a CSR that carries a proof of identity is not approved.
pub const APPROVER_REMEDY: &str = "run `nodekeeper-approver doctor` on a control-plane node";
/// The remedy when the API server does not accept the ticket.
pub const TICKET_REMEDY: &str = "unless this node's ticket is mistyped or was revoked, save it to FILE on a control-plane node \
     and run `nodekeeper-approver manifests --ticket-file FILE | kubectl apply -f -`";
/// The remedy when a CSR that was sent with kubelet's certificate is not approved.
pub const BINDING_REMEDY: &str = "bind the ClusterRole \
    system:certificates.k8s.io:certificatesigningrequests:selfnodeclient to the group system:nodes";
/// The remedy when a CSR that was sent with a bootstrap credential is not approved.
pub const BOOTSTRAP_BINDING_REMEDY: &str = "bind the ClusterRole \
    system:certificates.k8s.io:certificatesigningrequests:nodeclient to one of the token's \
    auth-extra-groups";
