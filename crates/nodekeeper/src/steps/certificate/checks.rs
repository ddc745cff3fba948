//! Asks the API server, long before it matters, whether this node will be able to renew.

use std::time::Duration;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::reason::RetryClass;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Pair;
use nodekeeper_net::kube::{Auth, Client};

use crate::node::access::{other_instance, right_to_renew};
use crate::node::trust::Cluster;
use crate::runtime::{Context, PeriodicTask, Report};

const INTERVAL: Duration = Duration::from_secs(12 * 3600);

#[derive(Default)]
pub struct Checks {
    task: PeriodicTask<()>,
    finding: Option<Problem>,
}

impl Checks {
    /// Returns what makes the step degraded. A server that cannot be asked is only a warning,
    /// since nothing is needed from it yet.
    pub fn start_if_due(
        &mut self,
        cx: &Context,
        cluster: &Cluster,
        pair: &Pair,
        node: (&NodeName, &Identity),
        report: &mut Report,
    ) -> Option<Problem> {
        if let Some(answer) = self.task.collect(INTERVAL) {
            self.finding = answer.err().filter(|problem| problem.reason != Reason::NotJoined);
        }
        self.task.start_if_due(cx, || {
            let client = Client::new(
                cluster.server.clone(),
                Auth::Certificate(pair.to_pem()),
                cx.counters.clone(),
            );
            let (name, identity) = (node.0.clone(), node.1.clone());
            async move { check(client?, &name, &identity).await }
        });
        report.working |= self.task.is_out();
        report.again = report.again.min(self.task.wait());
        let finding = self.finding.clone()?;
        if finding.reason.retry_class() == RetryClass::Operator
            && finding.reason != Reason::ApiForbidden
        {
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
