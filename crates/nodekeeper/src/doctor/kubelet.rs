//! The checks of kubelet on this node: its process, its settings, its container runtime, its health
//! port and its serving certificate.

use nodekeeper_core::Result;
use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_core::node::kubelet::NodeFlags;
use nodekeeper_core::node::serving::Served;
use nodekeeper_core::node::serving_ca::Standing;
use nodekeeper_core::node::serving_request::ServingRequest;
use nodekeeper_net::Counters;

use super::{Check, CheckContext, CheckState, Finding, NamedNode, cluster};
use crate::node::kubelet_flags::missing_flags;
use crate::node::liveness::{check_health_port, check_runtime, has_kubelet, not_running};
use crate::node::login::kubelet_auth;
use crate::node::serving::ServingCert;
use crate::node::trust::Cluster;
use crate::pki::self_signed::renewer;

/// Whether kubelet runs, with the flags that it should have. `None` if it need not run.
pub fn process(cx: &CheckContext, node: Option<NamedNode>) -> Option<Finding> {
    let config = &cx.config.kubelet;
    if let Some(node) = node
        && let Err(problem) = NodeFlags::new(node.identity, node.pin, config)
    {
        return Some(Check::Kubelet.finds(CheckState::Failed, problem));
    }
    let Some(process) = &cx.process else {
        if !cx.host.systemd.is_running() || !cx.credentials.is_joined() {
            return None;
        }
        let finding = Check::Kubelet.finds(CheckState::Failed, not_running(&config.unit));
        return Some(finding.needs([Check::Certificate, Check::Runtime]));
    };
    if let Some(node) = node
        && let Some(record) = cx.gate_record(node.identity)
        && let Some(problem) = missing_flags(cx.host, process, &record.flags)
    {
        return Some(Check::Kubelet.finds(CheckState::Warning, problem));
    }
    Some(Check::Kubelet.ok(format!("running as process {}", process.pid)))
}

/// The checks that need no identity. They give a finding only for trouble.
pub async fn surroundings(cx: &CheckContext<'_>) -> Vec<Finding> {
    let config = &cx.config.kubelet;
    let mut findings = serving_certificate(cx);
    if let Some(problem) = &cx.settings.unreadable {
        findings.push(Check::Kubelet.finds(CheckState::Warning, problem.clone()));
    }
    if !is_watched(cx) {
        return findings;
    }
    if let Err(problem) = check_runtime(&cx.settings).await {
        findings.push(Check::Runtime.finds(CheckState::Failed, problem));
    }
    if cx.process.is_some() {
        let health = check_health_port(&cx.settings, &config.unit);
        if let Err(problem) = cx.ask("kubelet's health port", health).await {
            let finding = Check::Kubelet.finds(CheckState::Failed, problem);
            findings.push(finding.needs([Check::Runtime, Check::Certificate]));
        }
    }
    findings
}

fn serving_certificate(cx: &CheckContext) -> Vec<Finding> {
    let mut serving = match ServingCert::read(cx.host, &cx.config.kubelet, &cx.args, &cx.settings) {
        Ok(serving) => serving,
        Err(problem) => return vec![Check::Serving.finds(CheckState::Warning, problem)],
    };
    if let Some(process) = &cx.process {
        serving.compare_with_served(process, &cx.settings, &mut Served::default());
    }
    let mut findings = Vec::new();
    if let Some(dates) = serving.dates()
        && let Some(problem) = dates.warning(cx.now, || renewer(cx.host, cx.config, &serving))
    {
        findings.push(Check::Serving.finds(CheckState::Warning, problem));
    }
    findings
}

/// The warning for a serving certificate that a rotation of the CA has left behind.
pub fn serving_ca(cx: &CheckContext, cluster: Option<&Result<Cluster>>) -> Option<Finding> {
    let (Some(Ok(cluster)), Some(_)) = (cluster, &cx.config.cluster.ca) else { return None };
    // A mount that hangs is reported by `serving_certificate`.
    let serving = ServingCert::read(cx.host, &cx.config.kubelet, &cx.args, &cx.settings).ok()?;
    let standing = serving.ca_standing(cx.host, &cluster.issuers(), &cx.credentials, cx.now);
    let mut problem = standing.warning(&serving.path)?;
    if standing == Standing::Due && cx.config.cluster.sync_ca {
        problem.remedy = "a running nodekeeper replaces it: see `nodekeeper status`".into();
    }
    Some(Check::Serving.finds(CheckState::Warning, problem))
}

/// The fault of a running kubelet that waits for the cluster to issue its serving certificate.
pub async fn serving_request(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
    assessment: &Assessment,
    node: Option<NamedNode<'_>>,
) -> Option<Finding> {
    if !is_watched(cx) || cx.process.is_none() {
        return None;
    }
    // A mount that hangs is reported by `serving_certificate`.
    let serving = ServingCert::read(cx.host, &cx.config.kubelet, &cx.args, &cx.settings).ok()?;
    if !serving.is_pending(cx.now) {
        return None;
    }
    let mut request = ServingRequest::Unknown;
    if let (Some(Ok(cluster)), Some(node)) = (cluster, node)
        && let Ok(Some(auth)) = kubelet_auth(cx.host, &cx.credentials, assessment)
        && let Ok(client) = cluster.client(auth, &Counters::default())
    {
        let lookup = client.serving_request(node.name().as_str());
        request = cx.ask(&cluster::peer(cluster), lookup).await.unwrap_or_default();
    }
    let finding = Check::Serving.finds(CheckState::Degraded, request.problem());
    Some(finding.needs([Check::Kubelet, Check::ApiServer, Check::Node]))
}

/// Whether the daemon's node step would watch this kubelet.
fn is_watched(cx: &CheckContext) -> bool {
    has_kubelet(cx.host, &cx.config.kubelet) && cx.credentials.is_joined()
}
