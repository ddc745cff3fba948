//! Whether a change of the cluster's CAs would cut a node off, and which stage of a rotation is next.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::Serialize;

use super::bundles::{ClusterBundles, ConfigMap};
use super::member::{Member, Presence, Standing};
use super::report::{Ca, Issuer, NodeReport};
use crate::KeyFingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    TrustBoth,
    SignWithNew,
    DropOld,
}

/// What a publication would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CaChange {
    /// The CA that signs afterwards. `None` if it stays and is not known.
    pub signer: Option<KeyFingerprint>,
    /// The CAs that are no longer trusted afterwards.
    pub dropped: BTreeSet<KeyFingerprint>,
}

/// Why a change must wait for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    NoAgent,
    ReportUnreadable,
    AgentSilent,
    LeaseLapsed,
    TrustUnknown,
    KubeletLacksCa,
    ApiServerLacksCa,
    PodsRestarting,
    OldClientCertificate,
    OldServingCertificate,
    OldControlPlaneCertificate,
    IssuerUnknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Wait {
    pub node: String,
    pub reason: WaitReason,
}

/// Whether a change may be made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Readiness {
    /// No node is waited for, and at least one has a current report.
    pub may_begin: bool,
    pub waits_for: Vec<Wait>,
    /// The nodes that are not waited for because they are down. They may have to recover later.
    pub down: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextStage {
    pub stage: Stage,
    /// Every CA that a current report trusts, with the new one last.
    pub cas: Vec<Ca>,
    /// There are several, and no node saw which came last.
    pub is_new_ca_assumed: bool,
    pub change: CaChange,
    pub readiness: Readiness,
    /// Those that are not known to hold the CA that is to sign.
    pub waits_for_config_maps: Vec<ConfigMap>,
}

impl NextStage {
    /// Stage 2 waits for the cluster's own bundles too. `None` if they could not be read.
    pub fn wait_for_bundles(&mut self, bundles: Option<&ClusterBundles>) {
        let (Stage::SignWithNew, Some(new)) = (self.stage, &self.change.signer) else { return };
        self.waits_for_config_maps = match bundles {
            Some(bundles) => bundles.lacking(new),
            None => vec![ConfigMap::RootCa, ConfigMap::ClusterInfo],
        };
        if !self.waits_for_config_maps.is_empty() {
            self.readiness.may_begin = false;
        }
    }
}

/// A node that is not down is waited for until its current report shows that it is safe.
pub fn readiness(change: &CaChange, members: &[Member]) -> Readiness {
    let is_down = |member: &&Member| member.presence == Presence::Down;
    // When most Leases have lapsed, it is more likely the API server that was away.
    let is_outage = members.iter().filter(is_down).count() * 2 > members.len();
    let mut waits_for = Vec::new();
    let mut down = Vec::new();
    for member in members {
        let node = member.node.name.clone();
        if member.presence == Presence::Down && !is_outage {
            down.push(node);
        } else if let Err(reason) = check_member(change, member) {
            waits_for.push(Wait { node, reason });
        }
    }
    Readiness { may_begin: waits_for.is_empty() && !members.is_empty(), waits_for, down }
}

/// The new CA is the one that came last. Once it signs, what is left is to drop the others.
pub fn next_stage(members: &[Member]) -> NextStage {
    let reports: Vec<&NodeReport> = members.iter().filter_map(Member::current_report).collect();
    let trusted = reports.iter().flat_map(|report| report.cluster_cas());
    let mut cas = Ca::oldest_first(trusted.cloned().collect());
    let latest = latest_ca(members);
    match latest {
        Some(latest) => cas.sort_by_key(|ca| ca.key == *latest),
        // A CA that has reached no kubelet is taken to be on its way in, which lets nothing begin.
        None => cas.sort_by_key(|ca| !has_reached_a_kubelet(&ca.key, &reports)),
    }

    let mut change = CaChange::default();
    let mut stage = Stage::TrustBoth;
    if let Some((newest, older)) = cas.split_last() {
        change.signer = Some(newest.key.clone());
        if !older.is_empty() && is_signing(&newest.key, &reports) {
            stage = Stage::DropOld;
            change.dropped = older.iter().map(|ca| ca.key.clone()).collect();
        } else if !older.is_empty() {
            stage = Stage::SignWithNew;
        }
    }
    NextStage {
        stage,
        is_new_ca_assumed: cas.len() > 1 && latest.is_none(),
        cas,
        readiness: readiness(&change, members),
        change,
        waits_for_config_maps: Vec::new(),
    }
}

/// The oldest Node has seen the most. The control plane's word goes first, since a worker's is
/// easier to forge.
fn latest_ca(members: &[Member]) -> Option<&KeyFingerprint> {
    let mut witnesses = Vec::new();
    for member in members {
        if let Some(report) = member.current_report()
            && let Some(latest) = &report.latest_ca
            && has_reached_a_kubelet(latest, &[report])
        {
            witnesses.push((&member.node, latest));
        }
    }
    witnesses.sort_by_key(|(node, _)| (!node.has_control_plane_label, node.created));
    witnesses.first().map(|(_, latest)| *latest)
}

fn has_reached_a_kubelet(key: &KeyFingerprint, reports: &[&NodeReport]) -> bool {
    let mut trusted = reports.iter().flat_map(|one| &one.kubelet_cas).flat_map(|cas| &cas.server);
    trusted.any(|ca| ca.key == *key)
}

/// The control plane's own certificates tell. Where it does not report, the kubelets' do.
fn is_signing(key: &KeyFingerprint, reports: &[&NodeReport]) -> bool {
    let signer = Issuer::Key(key.clone());
    let control_planes: Vec<_> =
        reports.iter().filter_map(|one| one.control_plane.as_ref()).collect();
    if control_planes.is_empty() {
        return reports.iter().any(|report| report.client_issuer == signer);
    }
    control_planes.iter().any(|cas| cas.issuers.contains(&signer))
}

fn check_member(change: &CaChange, member: &Member) -> Result<(), WaitReason> {
    let report = match member.standing() {
        Standing::Current(report) => report,
        Standing::LeaseLapsed(_) => return Err(WaitReason::LeaseLapsed),
        Standing::AgentSilent(_) => return Err(WaitReason::AgentSilent),
        Standing::Unreadable => return Err(WaitReason::ReportUnreadable),
        Standing::NoAgent => return Err(WaitReason::NoAgent),
    };
    if member.node.has_control_plane_label && report.control_plane.is_none() {
        return Err(WaitReason::TrustUnknown);
    }
    check_trust(change, report)?;
    check_issuers(&change.dropped, report)?;
    if report.control_plane.as_ref().is_some_and(|cas| cas.pods_restarting) {
        return Err(WaitReason::PodsRestarting);
    }
    Ok(())
}

fn check_trust(change: &CaChange, report: &NodeReport) -> Result<(), WaitReason> {
    let Some(kubelet) = &report.kubelet_cas else { return Err(WaitReason::TrustUnknown) };
    let of_api_server = report.control_plane.as_ref().map(|cas| &cas.clients);
    if kubelet.server.is_empty() || of_api_server.is_some_and(Vec::is_empty) {
        return Err(WaitReason::TrustUnknown);
    }
    let Some(signer) = &change.signer else { return Ok(()) };
    let holds = |cas: &[Ca], key: &KeyFingerprint| cas.iter().any(|ca| ca.key == *key);
    // A client CA that has nothing in common with the cluster's is a separate one.
    let has_clusters_client_ca = kubelet
        .clients
        .iter()
        .any(|ca| holds(&kubelet.server, &ca.key) || change.dropped.contains(&ca.key));
    if !holds(&kubelet.server, signer)
        || (has_clusters_client_ca && !holds(&kubelet.clients, signer))
    {
        return Err(WaitReason::KubeletLacksCa);
    }
    if of_api_server.is_some_and(|cas| !holds(cas, signer)) {
        return Err(WaitReason::ApiServerLacksCa);
    }
    Ok(())
}

fn check_issuers(
    dropped: &BTreeSet<KeyFingerprint>,
    report: &NodeReport,
) -> Result<(), WaitReason> {
    if dropped.is_empty() {
        return Ok(());
    }
    let is_dropped = |issuer: &Issuer| issuer.key().is_some_and(|key| dropped.contains(key));
    if is_dropped(&report.client_issuer) {
        return Err(WaitReason::OldClientCertificate);
    }
    if is_dropped(&report.serving_issuer) {
        return Err(WaitReason::OldServingCertificate);
    }
    if report.control_plane.iter().flat_map(|cas| &cas.issuers).any(is_dropped) {
        return Err(WaitReason::OldControlPlaneCertificate);
    }
    if report.issuers().any(|issuer| *issuer == Issuer::Unknown) {
        return Err(WaitReason::IssuerUnknown);
    }
    Ok(())
}

impl std::fmt::Display for WaitReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NoAgent => "no agent reports",
            Self::ReportUnreadable => "the report is damaged, or from a later nodekeeper",
            Self::AgentSilent => "the agent has stopped reporting",
            Self::LeaseLapsed => "the Lease has lapsed, and the node may only be restarting",
            Self::TrustUnknown => "the agent cannot tell which CAs are trusted",
            Self::KubeletLacksCa => "the running kubelet does not trust the CA that is to sign",
            Self::ApiServerLacksCa => "the API server does not trust the CA that is to sign",
            Self::PodsRestarting => "a static pod has yet to take up the present CAs",
            Self::OldClientCertificate => "kubelet's client certificate is from the old CA",
            Self::OldServingCertificate => "kubelet's serving certificate is from the old CA",
            Self::OldControlPlaneCertificate => "a control-plane certificate is from the old CA",
            Self::IssuerUnknown => "the agent cannot tell which CA signed a certificate in use",
        })
    }
}
