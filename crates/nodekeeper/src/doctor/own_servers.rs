//! The check of a control-plane node's own etcd member and API server.

use std::time::Duration;

use nodekeeper_core::Result;
use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_net::Counters;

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
    let (Some(Ok(cluster)), Ok(Some(auth)), Some(_)) = (cluster, auth, node) else {
        return Vec::new();
    };
    let has_time = tokio::time::Instant::now() + LEAST_TIME <= cx.deadline;
    if !has_time || !has_kubelet(cx.host, &cx.config.kubelet) {
        return Vec::new();
    }
    let probe = ServerProbe {
        host: cx.host,
        config: cx.config,
        cluster,
        auth: &auth,
        counters: &Counters::default(),
        deadline: cx.deadline,
    };
    let check = Check::OwnServers;
    let mut findings = Vec::new();
    match probe.look().await {
        Ok(None) => {}
        Ok(Some(servers)) => {
            findings.extend(servers.check().err().map(|why| check.finds(CheckState::Failed, why)));
            let warnings = servers.warnings().into_iter();
            findings.extend(warnings.map(|why| check.finds(CheckState::Warning, why)));
            if findings.is_empty() && servers.etcd.is_some() {
                findings.push(check.ok("this node's etcd member and API server are ready"));
            } else if findings.is_empty() {
                findings.push(check.ok("this node's API server is ready"));
            }
        }
        Err(why) => findings.push(check.finds(CheckState::Failed, why)),
    }
    findings.into_iter().map(|finding| finding.needs(PREREQUISITES)).collect()
}
