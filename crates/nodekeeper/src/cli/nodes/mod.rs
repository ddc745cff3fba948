//! `nodes`: lists what every Node reports, and says whether a rotation of the CA may go on.

mod json;
mod login;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nodekeeper_core::fleet::joins::Join;
use nodekeeper_core::fleet::member::{Member, sort_by_expiry};
use nodekeeper_core::fleet::rotation::{NextStage, Stage, next_stage};
use nodekeeper_core::status::cluster::CONDITION_TYPE;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_net::kube::{Client, Fleet};

use super::{Globals, Outcome, print, print_json};
use crate::runtime::runtime;

/// Each takes a request, and more would not fit a screen.
const MAX_DESCRIBED: usize = 10;

/// All that the command shows.
struct Overview {
    /// Soonest expiry first.
    members: Vec<Member>,
    /// What the agent or else kubelet says of the first few Nodes in trouble, by name.
    faults: BTreeMap<String, String>,
    /// The Nodes that the cluster calls NotReady. An agent gives a fault two minutes, and does not
    /// watch all that kubelet does.
    not_ready: Result<BTreeSet<String>>,
    /// The rest is worth showing to someone who may not list CSRs.
    joins: Result<Vec<Join>>,
    rotation: NextStage,
    /// Why the ConfigMaps that stage 2 waits for could not be read.
    bundles_error: Option<Problem>,
    /// By the API server's clock.
    now: Time,
}

impl Overview {
    /// `None` if that could not be read.
    fn is_not_ready(&self, member: &Member) -> Option<bool> {
        Some(self.not_ready.as_ref().ok()?.contains(&member.node.name))
    }

    /// The Node is NotReady, and its agent reports no fault.
    fn is_only_not_ready(&self, member: &Member) -> bool {
        member.current_report().is_some_and(|report| report.healthy)
            && self.is_not_ready(member) == Some(true)
    }
}

pub fn nodes(globals: &Globals, as_json: bool, kubeconfig: Option<&Path>) -> Result<Outcome> {
    let client = login::client(globals, kubeconfig)?;
    let runtime = runtime()?;
    let overview = runtime.block_on(read(&client));
    // A look-up of the server's name that still hangs is not waited for.
    runtime.shutdown_background();
    if as_json {
        print_json(&json::document(&overview?));
    } else {
        print(table::render(&overview?));
    }
    Ok(Outcome::Success)
}

async fn read(client: &Client) -> Result<Overview> {
    let Fleet { mut members, time } = client.fleet().await.map_err(point_to_doctor)?;
    sort_by_expiry(&mut members);
    let joins = client.held_or_denied_joins().await;
    let mut rotation = next_stage(&members);
    let mut bundles_error = None;
    if rotation.stage == Stage::SignWithNew {
        let bundles = client.cluster_bundles().await;
        rotation.wait_for_bundles(bundles.as_ref().ok());
        bundles_error = bundles.err();
    }
    let not_ready = client.nodes_not_ready().await;
    let faults = BTreeMap::new();
    let mut overview =
        Overview { rotation, bundles_error, members, faults, not_ready, joins, now: time };
    overview.faults = describe_faults(client, &overview).await;
    Ok(overview)
}

/// A fault that is left out is still shown by its reason.
async fn describe_faults(client: &Client, overview: &Overview) -> BTreeMap<String, String> {
    let mut troubled = Vec::from_iter(&overview.members);
    troubled.retain(|member| member.fault().is_some() || overview.is_only_not_ready(member));
    let mut faults = BTreeMap::new();
    for member in troubled.into_iter().take(MAX_DESCRIBED) {
        let name = &member.node.name;
        let condition = if member.fault().is_some() { CONDITION_TYPE } else { "Ready" };
        let Ok(message) = client.condition_message(name, condition).await else { break };
        // The fault may have changed since the Nodes were listed.
        if let Some(message) = message
            && member.fault().is_none_or(|reason| message.contains(&format!("[{reason}]")))
        {
            faults.insert(name.clone(), message);
        }
    }
    faults
}

/// With the API server down, only its own node can say why.
fn point_to_doctor(mut problem: Problem) -> Problem {
    if matches!(
        problem.reason,
        Reason::ConnectFailed | Reason::RequestTimedOut | Reason::ServiceUnavailable
    ) {
        problem.remedy =
            "if this machine has a way to that address, run `sudo nodekeeper doctor` on a \
                          control-plane node"
                .to_owned();
    }
    problem
}
