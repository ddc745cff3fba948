//! The checks of the API server that present no credential: whether it answers, and whether the CAs
//! in kubelet's files verify it.

use std::time::Duration;

use nodekeeper_core::cert::trust::ca_trouble;
use nodekeeper_core::{Reason, Result};
use nodekeeper_net::kube::Auth;
use nodekeeper_net::{Counters, Probe};

use super::aws::probe_finding;
use super::{Check, CheckContext, CheckState, Finding};
use crate::node::kubelet_trust::{SYNC_REMEDY, TrustFiles, UpdateKind, is_compared};
use crate::node::trust::Cluster;
use crate::node::{ca_issues, enrollment, static_pods};

/// Every other check waits for the cluster's CAs, so the request for a newer issue gets little time.
const NEWER_ISSUE_TIMEOUT: Duration = Duration::from_secs(1);

/// `None` for a node that has not joined a cluster, and is not joining one. Near a CA's end it asks
/// for a newer issue, as the daemon does.
pub async fn find(cx: &CheckContext<'_>) -> Option<Result<Cluster>> {
    let mut found = find_on_disk(cx);
    if let Some(Ok(cluster)) = &mut found
        && cluster.roots.iter().any(|ca| ca_trouble(ca.not_after(), cx.now).is_some())
    {
        let counters = Counters::default();
        let request = ca_issues::fetch(cluster, &counters);
        if let Ok(Ok(Some(issues))) = tokio::time::timeout(NEWER_ISSUE_TIMEOUT, request).await {
            cluster.learn_of(issues, cx.now);
        }
    }
    found
}

fn find_on_disk(cx: &CheckContext) -> Option<Result<Cluster>> {
    match &cx.credentials.kubeconfig {
        Err(problem) => Some(Err(problem.clone())),
        Ok(None) if !cx.config.cluster.join && !enrollment::is_under_way(cx.host) => None,
        Ok(kubeconfig) => Some(Cluster::find(cx.host, cx.config, kubeconfig.as_ref())),
    }
}

/// The server's name in the message of a time-out.
pub fn peer(cluster: &Cluster) -> String {
    format!("the API server at {}", cluster.server.url.host_str().unwrap_or_default())
}

#[derive(Default)]
pub struct ApiServerCheck {
    pub finding: Option<Finding>,
    /// The server's reply, which tells its time.
    pub probe: Option<Probe>,
}

pub async fn api_server(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
) -> ApiServerCheck {
    let cluster = match cluster {
        None => return ApiServerCheck::default(),
        Some(Err(_)) => {
            let finding = Some(Check::ApiServer.skipped_for(Check::Ca));
            return ApiServerCheck { finding, probe: None };
        }
        Some(Ok(cluster)) => cluster,
    };
    let request = async { cluster.client(Auth::Anonymous, &Counters::default())?.probe().await };
    let probe = cx.ask(&peer(cluster), request).await;
    let mut finding = probe_finding(Check::ApiServer, &probe).needs([Check::Ca, Check::OwnServers]);
    // Manifests on a mount that hangs are reported by the control-plane check.
    if static_pods::has_api_server(cx.host) == Ok(true) {
        // The server runs on this node, and cannot without these.
        let local = [Check::CloudConfig, Check::ControlPlane, Check::Certificate, Check::Kubelet];
        finding = finding.needs(local);
    }
    ApiServerCheck { finding: Some(finding), probe: probe.ok() }
}

/// Kubelet goes by the CAs in its own files, whatever `[cluster] ca` says. `None` if they agree.
pub async fn kubelet_trust(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
) -> Option<Finding> {
    let Some(Ok(cluster)) = cluster else { return None };
    if !is_compared(cx.config, cluster) {
        return None;
    }
    let files = match TrustFiles::read(cx.host, &cx.credentials, &cx.settings) {
        Ok(files) => files?,
        Err(problem) => return Some(Check::Ca.finds(CheckState::Warning, problem)),
    };
    let mut updates = files.updates(cx.config, cluster, cx.now);
    updates.retain(|update| update.kind != UpdateKind::SimilarIssue);
    // If both of kubelet's files differ, the last is the kubeconfig, which matters more.
    let file = updates.last()?.file;
    let kind = updates.iter().find(|update| update.file == file)?.kind;
    let counters = Counters::default();
    let checks = async {
        if let Some(bundle) = &cx.config.cluster.ca {
            files.check_bundle_verifies_server(cluster, bundle, &counters).await?;
        }
        files.check_verifies_server(cluster, &counters).await
    };
    let (state, mut problem) = match cx.ask(&peer(cluster), checks).await {
        Err(problem) if problem.reason != Reason::RequestTimedOut => (CheckState::Failed, problem),
        _ => (CheckState::Warning, files.differs(file, kind, SYNC_REMEDY)),
    };
    if problem.remedy == SYNC_REMEDY && cx.config.cluster.sync_ca {
        problem.remedy =
            "`nodekeeper status` says why the agent has yet to change that file".into();
    }
    Some(Check::Ca.finds(state, problem))
}
