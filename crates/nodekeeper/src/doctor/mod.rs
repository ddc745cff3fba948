//! `doctor`: looks at the node and at everything that it depends on, with the steps' own probes.
//!
//! Nothing here writes. A check that does not apply to the node gives no finding. All requests are
//! made side by side, and only afterwards is it worked out which failure caused which.

mod asset_fetches;
mod assets;
mod attempt;
mod aws;
pub mod bundle;
mod cause;
mod certificate;
mod clock;
mod cloud_config;
mod cluster;
mod context;
mod control_plane;
mod finding;
mod instance;
mod join;
mod kubelet;
mod name;
mod own_servers;
mod recovery;
mod registration;
mod service;

use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::status::Status;
use nodekeeper_core::{Problem, Result, Time};
use nodekeeper_net::Probe;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use self::context::{CheckContext, NamedNode};
pub use self::finding::{Check, CheckState, Finding};
use crate::host::Host;
use crate::node::trust::Cluster;
use crate::report::client::Client;

/// For all requests together. It outlasts a DNS time-out, so that a failure of DNS is still named.
pub const TIMEOUT: Duration = Duration::from_secs(8);
/// The daemon answers from memory.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Diagnosis {
    pub version: &'static str,
    #[serde(with = "time::serde::rfc3339")]
    pub time: Time,
    pub node_name: Option<NodeName>,
    pub instance_id: Option<InstanceId>,
    /// No check is degraded or failed.
    pub healthy: bool,
    pub first_cause: Option<Finding>,
    pub checks: Vec<Finding>,
    /// What the daemon said, for the bundle.
    #[serde(skip)]
    pub status: Result<Status>,
}

/// What some of the checks have found.
#[derive(Default)]
struct Examination {
    findings: Vec<Finding>,
    /// The replies of the servers that answered, each of which tells that server's time.
    probes: Vec<Probe>,
    instance_id: Option<InstanceId>,
    node_name: Option<NodeName>,
}

/// `config` comes with the files that it was read from. `started` is when the command started.
pub async fn diagnose(
    host: Arc<Host>,
    config: &Result<(Config, Vec<String>)>,
    started: std::time::Instant,
) -> Diagnosis {
    let deadline = Instant::from(started + TIMEOUT);
    let status = ask_daemon(Arc::clone(&host), deadline);
    let Examination { mut findings, instance_id, node_name, .. } = match config {
        Ok((config, files)) => examine(&host, config, files, deadline).await,
        // The defaults would name other endpoints and files than the operator meant.
        Err(problem) => stop_at(Check::Config, problem.clone()),
    };
    let status = status.await;
    if let Ok(status) = &status {
        service::take_daemons_word(status, &mut findings);
    }
    findings.extend(service::daemon(&host, &status, &findings));

    let checks = finding::skip_consequences(findings);
    let first_cause = finding::first_cause(&checks).cloned();
    Diagnosis {
        version: env!("CARGO_PKG_VERSION"),
        time: Time::now_utc(),
        node_name,
        instance_id,
        healthy: first_cause.is_none(),
        first_cause,
        checks,
        status,
    }
}

/// Asks at once, on another thread. The future gives the answer.
fn ask_daemon(host: Arc<Host>, deadline: Instant) -> impl Future<Output = Result<Status>> {
    let request = tokio::task::spawn_blocking(move || Client::status(&host, DAEMON_TIMEOUT));
    async move {
        match timeout_at(deadline, request).await {
            Ok(Ok(status)) => status,
            _ => Err(context::timed_out("the nodekeeper daemon")),
        }
    }
}

/// For a failure that leaves no check possible but that of the daemon.
fn stop_at(failed: Check, problem: Problem) -> Examination {
    let mut findings = vec![failed.finds(CheckState::Failed, problem)];
    for &check in Check::ALL {
        if ![failed, Check::Config, Check::Daemon].contains(&check) {
            findings.push(check.skipped_for(failed));
        }
    }
    Examination { findings, ..Examination::default() }
}

/// Every check but that of the daemon.
async fn examine(host: &Host, config: &Config, files: &[String], deadline: Instant) -> Examination {
    // Many checks read the agent's saved state, and such a read has no time limit.
    if let Err(problem) = host.state.check_responds() {
        return stop_at(Check::Files, problem);
    }
    let cx = &CheckContext::observe(host, config, deadline);
    let cluster = cluster::find(cx).await;
    let cluster = cluster.as_ref();
    let (mut examination, api_server, around_kubelet, kubelet_trust) = tokio::join!(
        examine_with_identity(cx, cluster),
        cluster::api_server(cx, cluster),
        kubelet::surroundings(cx),
        cluster::kubelet_trust(cx, cluster)
    );
    examination.probes.extend(api_server.probe);

    let findings = &mut examination.findings;
    findings.extend(around_kubelet);
    findings.extend(kubelet_trust);
    findings.extend(kubelet::serving_ca(cx, cluster));
    findings.extend(api_server.finding);
    findings.extend(clock::check(&examination.probes));
    if let Some(instance) = &examination.instance_id {
        join::check(cx, instance, findings);
    }
    if let Some(node) = &examination.node_name {
        cause::explain(cx, node, findings);
    }
    findings.push(cloud_config::check(cx));
    findings.extend(service::units(host, config));
    if let Some(warning) = config.warnings().into_iter().next() {
        findings.push(Check::Config.finds(CheckState::Warning, warning));
    } else if files.is_empty() {
        findings.push(Check::Config.ok("the defaults alone"));
    } else {
        findings.push(Check::Config.ok(files.join(", ")));
    }
    examination
}

/// Asks IMDS which instance this is, and then makes the checks that depend on the answer.
async fn examine_with_identity(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
) -> Examination {
    let mut findings = Vec::new();
    let instance = instance::identify(cx, &mut findings).await;
    let identity = instance.as_ref().map(|instance| &instance.identity);
    let aws = instance.as_ref().map(|instance| &instance.aws);
    let pin = name::check(cx, identity, &mut findings);
    let node = identity.zip(pin.as_ref()).map(|(identity, pin)| NamedNode { identity, pin });
    let assessment = certificate::assess(cx, cluster, node);

    let (services, own_servers, registration, serving_request, trials, progress) = tokio::join!(
        aws::check(cx, instance.as_ref()),
        own_servers::check(cx, cluster, &assessment, node),
        registration::check(cx, cluster, &assessment, node),
        kubelet::serving_request(cx, cluster, &assessment, node),
        recovery::check(cx, cluster, &assessment, aws),
        attempt::progress(cx, cluster, &assessment, node, aws),
    );
    findings.extend(trials.into_iter().map(|trial| trial.into_finding(&services.findings)));
    findings.extend(services.findings);
    findings.extend(own_servers);
    findings.extend(registration);
    findings.extend(serving_request);
    findings.extend(recovery::unprovable_name(cx, &assessment, node));
    findings.extend(kubelet::process(cx, node));
    findings.extend(control_plane::certificates(cx, identity).await);
    findings.extend(certificate::check(cx, cluster, &assessment, node, progress));
    Examination {
        findings,
        probes: services.probes,
        instance_id: identity.map(|identity| identity.instance_id.clone()),
        node_name: pin.map(|pin| pin.name),
    }
}
