//! Checks what the signer sent back, before it replaces anything.

use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::{self, Pair};

use super::memory::Pending;
use crate::host::credentials::node_of;

pub fn invalid(pending: &Pending, why: &str) -> Problem {
    let message =
        format!("the certificate issued for CSR {} was not installed: {why}", pending.name);
    Problem::new(
        Reason::IssuedCertificateInvalid,
        message,
        "check the cluster's signer and its CA, and this node's clock",
    )
}

/// Key, subject, usage and dates. Who signed it is for the caller to judge.
pub fn issued(pem: &[u8], pending: &Pending, now: Time) -> Result<Pair> {
    let chain = pki::certificates(pem).map_err(|problem| invalid(pending, &problem.message))?;
    let pair = Pair::new(chain, pending.key.clone())
        .map_err(|_| invalid(pending, "it is for another key"))?;
    let leaf = pair.leaf();
    let faults = [
        (node_of(&pair).as_ref() != Some(&pending.node), "it names another node"),
        (leaf.organizations() != ["system:nodes"], "its organization is not system:nodes"),
        (!leaf.allows_client_auth(), "it is not for client authentication"),
        (leaf.is_ca(), "it is a CA's certificate"),
        (now >= pair.not_after(), "by this node's clock it has expired already"),
    ];
    if let Some((_, why)) = faults.iter().find(|(is_so, _)| *is_so) {
        return Err(invalid(pending, why));
    }
    // Signers that do not backdate leave no room for the clocks to differ at all.
    if leaf.not_before() > now + time::Duration::MINUTE {
        let from = text::timestamp(leaf.not_before());
        let message = format!(
            "the certificate issued for CSR {} starts at {from}, ahead of this node's clock",
            pending.name
        );
        return Err(Problem::new(
            Reason::ClockSkew,
            message,
            "set the node's clock; see `chronyc tracking`",
        ));
    }
    Ok(pair)
}
