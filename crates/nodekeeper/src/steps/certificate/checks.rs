//! Asks the API server, long before it matters, whether this node will be able to renew.

use std::time::Duration;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::reason::Cure;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::Pair;
use nodekeeper_net::kube::{Auth, Client, Node};

use super::access::Cluster;
use crate::agent::{Cycle, Errand, Report};

const INTERVAL: Duration = Duration::from_secs(12 * 3600);

pub const BINDING_REMEDY: &str = "bind the ClusterRole system:certificates.k8s.io:certificatesigningrequests:selfnodeclient to the group system:nodes";
pub const BOOTSTRAP_BINDING_REMEDY: &str = "bind the ClusterRole system:certificates.k8s.io:certificatesigningrequests:nodeclient to the group system:bootstrappers";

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

#[derive(Default)]
pub struct Checks {
    errand: Errand<()>,
    finding: Option<Problem>,
}

impl Checks {
    /// Returns what makes the step degraded. A server that cannot be asked is only a warning,
    /// since nothing is needed from it yet.
    pub fn tend(
        &mut self,
        cx: &Cycle,
        cluster: &Cluster,
        pair: &Pair,
        node: (&NodeName, &Identity),
        report: &mut Report,
    ) -> Option<Problem> {
        if let Some(answer) = self.errand.collect(INTERVAL) {
            self.finding = answer.err().filter(|problem| problem.reason != Reason::NotJoined);
        }
        self.errand.tend(cx, || {
            let client = Client::new(
                cluster.server.clone(),
                Auth::Certificate(pair.to_pem()),
                cx.counters.clone(),
            );
            let (name, identity) = (node.0.clone(), node.1.clone());
            async move { check(client?, &name, &identity).await }
        });
        report.working |= self.errand.is_out();
        report.again = report.again.min(self.errand.wait());
        let finding = self.finding.clone()?;
        if finding.reason.cure() == Cure::Operator && finding.reason != Reason::ApiForbidden {
            return Some(finding);
        }
        report.warnings.push(finding.about("cannot check the right to renew"));
        None
    }

    /// Asks again at once if the last answer was bad: whatever changed may have cured it.
    pub fn reconsider(&mut self) {
        if self.finding.is_some() {
            *self = Self::default();
        }
    }
}

async fn check(client: Client, name: &NodeName, identity: &Identity) -> Result<()> {
    right_to_renew(&client).await?;
    match client.node(name.as_str()).await? {
        Some(node) => other_instance(&node, name, identity).map_or(Ok(()), Err),
        // Kubelet has yet to register, so look again before long.
        None => Err(Problem::new(Reason::NotJoined, "", "")),
    }
}
