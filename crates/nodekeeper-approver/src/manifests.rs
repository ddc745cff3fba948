//! `manifests`: the RBAC, and a new ticket unless that would be dangerous.

use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::{rights, ticket};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::random_word;
use nodekeeper_net::Counters;
use nodekeeper_net::kube::Client;
use nodekeeper_service::command::print;

use crate::{checks, clients, note};

const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

pub async fn print_all(config: Option<ApproverConfig>, with_ticket: bool) -> Result<bool> {
    if !with_ticket {
        print(rights::manifests(None));
        return Ok(true);
    }
    match check_cluster(config.as_ref()).await {
        Err(why) if why.reason == Reason::TicketTooPowerful => {
            return Err(why.about("no ticket is made"));
        }
        Err(why) => note(format_args!(
            "the cluster was not asked whether a ticket is safe in it ({}); run `nodekeeper-approver doctor` before you hand this one out",
            why.message
        )),
        Ok(()) => {}
    }
    let words = random_word(ticket::ID_LENGTH).zip(random_word(ticket::SECRET_LENGTH));
    let (id, secret) = words.ok_or_else(|| {
        Problem::new(Reason::LimitExceeded, "the system gives no random numbers", "try again")
    })?;
    print(rights::manifests(Some((&id, &secret))));
    Ok(true)
}

/// The approver has no rights until these manifests are applied, so the administrator's stand in.
async fn check_cluster(config: Option<&ApproverConfig>) -> Result<()> {
    let counters = Counters::default();
    if let Some(Ok(own)) = config.map(|config| clients::kubernetes(config, &counters)) {
        let outcome = checks::ticket_is_powerless(&own).await;
        if outcome.as_ref().err().is_none_or(|why| why.reason == Reason::TicketTooPowerful) {
            return outcome;
        }
    }
    let (server, auth) = clients::from_kubeconfig(ADMIN_KUBECONFIG.as_ref())?;
    checks::ticket_is_powerless(&Client::new(server, auth, counters)?).await
}
