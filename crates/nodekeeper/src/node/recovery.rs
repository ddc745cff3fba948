//! The credentials that can get this node a certificate when it has no usable one.

use std::path::Path;

use nodekeeper_core::cert::issuer::{IssuerKind, RECOVERY_REMEDY};
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Pair;

use super::credentials::{KubeletCredentials, filled};
use super::store::CertDir;
use super::trust::Cluster;
use crate::host::{Host, unreadable_as_absent};

/// The recovery credentials that the node has, in the order in which to try them.
pub fn on_hand(host: &Host, config: &Config) -> Vec<IssuerKind> {
    let cert_dir = &config.kubelet.cert_dir;
    let config = &config.certificate;
    let can_read_ca_key = match &config.ca_key {
        Some(path) => host.files.is_file(path) == Ok(true),
        None => false,
    };
    let has_kubeconfig = unreadable_as_absent(host.files.is_file(&config.bootstrap_kubeconfig));

    let mut credentials = Vec::new();
    // A node with the CA key has no need of an approver, which may be waiting for this very kubelet.
    if config.instance_identity.is_some() && !can_read_ca_key {
        credentials.push(IssuerKind::InstanceIdentity);
    }
    if has_kubeconfig == Ok(true) && !is_kubelets_own(host, &config.bootstrap_kubeconfig, cert_dir)
    {
        credentials.push(IssuerKind::BootstrapKubeconfig);
    }
    if config.bootstrap_token.is_some() {
        credentials.push(IssuerKind::BootstrapToken);
    }
    if config.ca_key.is_some() {
        credentials.push(IssuerKind::Temporary);
    }
    // A kubeconfig on a mount that hangs may well be there. It comes last, so that it holds up no
    // other credential, and the mount is named if none of those works.
    if has_kubeconfig.is_err() {
        credentials.push(IssuerKind::BootstrapKubeconfig);
    }
    credentials
}

/// Whether `kubeconfig` presents kubelet's current certificate, which cannot stand in for itself.
/// `kubeadm join` writes such a bootstrap kubeconfig from the agent's discovery file.
fn is_kubelets_own(host: &Host, kubeconfig: &Path, cert_dir: &Path) -> bool {
    let Ok(credentials) = KubeletCredentials::at(host, kubeconfig, cert_dir) else { return false };
    if credentials.kubeconfig().is_none() || credentials.has_other_auth() {
        return false;
    }
    let Ok(Some(current)) = CertDir::new(cert_dir).current(host) else { return false };
    filled(credentials.named()).is_some_and(|pair| pair.chain_pem() == current.chain_pem())
}

/// The warning for a node that has no recovery credential.
pub fn no_recovery() -> Problem {
    let message = "if the client certificate expires, say while the instance is stopped, nothing \
                   can replace it";
    Problem::new(Reason::NoRecoveryCredential, message, RECOVERY_REMEDY)
}

/// The key that `[certificate] ca_key` names, with the certificate of its CA.
pub fn ca_signer(host: &Host, config: &Config, cluster: &Cluster) -> Result<Pair> {
    let path = config.certificate.ca_key.as_ref().ok_or_else(no_recovery)?;
    cluster.signer(host, path)
}
