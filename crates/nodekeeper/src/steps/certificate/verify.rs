//! Checks what the signer sent back, before it replaces anything.

use nodekeeper_core::cert::renewal::IssuerKind;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::{self, Pair};
use nodekeeper_net::kube::{Auth, Client};

use super::Observed;
use super::state::Pending;
use crate::node::credentials::node_of;
use crate::node::trust::Cluster;

fn invalid(pending: &Pending, why: &str) -> Problem {
    let message =
        format!("the certificate issued for CSR {} was not installed: {why}", pending.name);
    Problem::new(
        Reason::IssuedCertificateInvalid,
        message,
        "check the cluster's signer and its CA, and this node's clock",
    )
}

pub fn issued(
    observed: &Observed,
    cluster: &Cluster,
    pending: &Pending,
    pem: &[u8],
) -> Result<Pair> {
    let pair = by_itself(pem, pending, observed.cx.now)?;
    let is_rooted = |pair: &Pair| pki::issuer_in(pair.chain(), &cluster.roots).is_some();
    if is_rooted(&pair) {
        return Ok(pair);
    }
    let unknown = || invalid(pending, "it is not signed by the cluster's CA");
    if observed.pair().is_some_and(is_rooted) {
        return Err(unknown());
    }
    // This cluster may sign clients with a CA that nodes are not given. Only the server can tell.
    let client = Client::new(
        cluster.server.clone(),
        Auth::Certificate(pair.to_pem()),
        observed.cx.counters.clone(),
    )?;
    match observed.cx.block_on(client.may_renew()) {
        Ok(_) => Ok(pair),
        Err(problem)
            if IssuerKind::is_spent_by(problem.reason) || problem.reason == Reason::TlsFailed =>
        {
            Err(unknown())
        }
        Err(problem) => Err(problem),
    }
}

/// Key, subject, usage and dates.
fn by_itself(pem: &[u8], pending: &Pending, now: Time) -> Result<Pair> {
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
