//! The check of a control-plane node's own etcd member and API server.

use std::time::Duration;

use nodekeeper_core::Result;
use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_core::node::own_servers::{OwnServers, SeenWell};
use nodekeeper_net::Counters;

use super::context::timed_out;
use super::{Check, CheckContext, CheckState, Finding, NamedNode};
use crate::node::control_plane::own_servers::ServerProbe;
use crate::node::liveness::has_kubelet;
use crate::node::login::kubelet_auth;
use crate::node::trust::Cluster;

/// The static pods cannot work without these.
const PREREQUISITES: [Check; 6] = [
    Check::Clock,
    Check::CloudConfig,
    Check::ControlPlane,
    Check::Certificate,
    Check::Runtime,
    Check::Kubelet,
];
/// With less time than this, silence would say nothing about the servers.
const LEAST_TIME: Duration = Duration::from_secs(3);

/// A worker has no findings, and nor has a node whose kubelet has no credential of its own.
pub async fn check(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
    assessment: &Assessment,
    node: Option<NamedNode<'_>>,
) -> Vec<Finding> {
    let auth = kubelet_auth(cx.host, &cx.credentials, assessment);
    let (Some(Ok(cluster)), Ok(Some(auth)), Some(node)) = (cluster, auth, node) else {
        return Vec::new();
    };
    if !has_kubelet(cx.host, &cx.config.kubelet) {
        return Vec::new();
    }
    let seen_well: Option<SeenWell> = cx.host.state.load_own(&node.identity.instance_id);
    let probe = ServerProbe {
        host: cx.host,
        config: cx.config,
        cluster,
        auth: &auth,
        seen_well: seen_well.as_ref(),
        counters: &Counters::default(),
        deadline: cx.deadline,
    };
    let has_time = tokio::time::Instant::now() + LEAST_TIME <= cx.deadline;
    let check = Check::OwnServers;
    let findings = match probe.look().await {
        Ok(None) => Vec::new(),
        Ok(Some(servers)) if !has_time && servers.check().is_err() => {
            vec![
                check
                    .finds(CheckState::Waiting, timed_out("this node's etcd member or API server")),
            ]
        }
        Ok(Some(servers)) => findings(&servers),
        Err(why) => vec![check.finds(CheckState::Failed, why)],
    };
    findings.into_iter().map(|finding| finding.needs(PREREQUISITES)).collect()
}

fn findings(servers: &OwnServers) -> Vec<Finding> {
    let check = Check::OwnServers;
    let mut findings = Vec::new();
    if let Err(why) = servers.check() {
        findings.push(check.finds(CheckState::Failed, why));
    }
    for warning in servers.warnings() {
        findings.push(check.finds(CheckState::Warning, warning));
    }
    if findings.is_empty() {
        let asked =
            if servers.etcd.is_some() { "etcd member and API server are" } else { "API server is" };
        findings.push(check.ok(format!("this node's {asked} ready")));
    }
    findings
}
