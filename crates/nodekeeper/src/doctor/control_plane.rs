//! Checks the control plane's certificates, and which of them its pods have loaded.

use std::sync::Arc;

use nodekeeper_core::control_plane::verdict::ControlPlaneHealth;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::status::condition::State;
use nodekeeper_net::Counters;

use super::{Check, CheckContext, CheckState, Finding};
use crate::node::control_plane::clients::Administrator;
use crate::node::control_plane::cluster_trust;
use crate::pki::control_plane::Observed;

/// A worker has no findings.
pub async fn certificates(cx: &CheckContext<'_>, identity: Option<&Identity>) -> Vec<Finding> {
    let mut observed = match Observed::read(cx.host, cx.config, identity) {
        Ok(observed) => observed,
        Err(hang) => return vec![Check::ControlPlane.finds(CheckState::Degraded, hang)],
    };
    let inventory = &observed.files.inventory;
    if inventory.is_empty() && inventory.unchecked.is_empty() {
        return Vec::new();
    }
    if observed.needs_the_cluster(cx.host) {
        let administrator = Administrator::read(cx.host, &observed.files, &Counters::default());
        let answer = cx.ask("the API server", cluster_trust::ask(administrator)).await;
        observed.running.cluster = Some(Arc::new(answer));
    }
    let health = observed.findings(cx.host).health;
    findings(health).into_iter().map(|finding| finding.needs([Check::Clock])).collect()
}

fn findings(health: ControlPlaneHealth) -> Vec<Finding> {
    let check = Check::ControlPlane;
    let detail = health.condition.detail;
    let mut findings = Vec::new();
    match health.condition.state {
        State::Failed => findings.push(check.finds(CheckState::Failed, detail)),
        State::Degraded => findings.push(check.finds(CheckState::Degraded, detail)),
        State::Waiting => findings.push(check.finds(CheckState::Waiting, detail)),
        State::Ok if health.warnings.is_empty() => findings.push(check.ok(detail.message)),
        State::Ok => {}
    }
    for warning in health.warnings {
        findings.push(check.finds(CheckState::Warning, warning));
    }
    findings
}
