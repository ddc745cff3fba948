//! Tries the recovery credentials about daily, since a token can end long before it is needed.

use std::time::Duration;

use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::reason::RetryClass;
use nodekeeper_core::{Problem, Reason};

use crate::node::access::{check_ticket, right_to_bootstrap};
use crate::node::recovery;
use crate::node::trust::Cluster;
use crate::pki::proof::prove;
use crate::runtime::{Context, PeriodicTask};
use crate::sources;

const INTERVAL: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct RecoveryTrial {
    task: PeriodicTask<Vec<Problem>>,
    dead: Vec<Problem>,
}

impl RecoveryTrial {
    /// Returns a warning for each credential that met a definite no. Only a `cluster` that is known
    /// to work is asked, since one that is starting refuses good credentials too.
    pub fn run(&mut self, cx: &Context, cluster: Option<&Cluster>) -> Vec<Problem> {
        if cx.reloaded {
            self.task = PeriodicTask::default();
        }
        if let Some(Ok(dead)) = self.task.collect(INTERVAL) {
            self.dead = dead;
        }
        let Some(cluster) = cluster else { return self.dead.clone() };
        self.task.start_if_due(cx, || {
            let (host, config, aws) =
                (cx.host.with_deadlines(), cx.config.clone(), cx.facts.aws.clone());
            let (cluster, counters) = (cluster.clone(), cx.counters.clone());
            let on_hand = recovery::on_hand(&host, &config);
            let file = recovery::bootstrap_auth(&host, &config);
            async move {
                let mut dead = Vec::new();
                for kind in on_hand.into_iter().filter(|kind| !kind.is_local()) {
                    let auth = match kind {
                        IssuerKind::BootstrapKubeconfig => file.clone(),
                        IssuerKind::InstanceIdentity => {
                            sources::ticket_auth(&host, &config, aws.as_ref()).await
                        }
                        _ => sources::token_auth(&host, &config, aws.as_ref()).await,
                    };
                    let trial = async {
                        let client = cluster.client(auth?, &counters)?;
                        if kind != IssuerKind::InstanceIdentity {
                            return right_to_bootstrap(&client).await;
                        }
                        prove(&config, aws.as_ref(), &[]).await?;
                        check_ticket(&client).await
                    };
                    match trial.await {
                        Ok(()) => {}
                        Err(why) if why.reason.retry_class() == RetryClass::Retry => {
                            return Err(why);
                        }
                        Err(why) if why.reason == Reason::TicketTooPowerful => dead.push(why),
                        Err(why) => dead.push(Problem {
                            reason: Reason::RecoveryCredentialInvalid,
                            ..why.about(format_args!(
                                "{kind} could not replace an expired certificate"
                            ))
                        }),
                    }
                }
                Ok(dead)
            }
        });
        self.dead.clone()
    }
}
