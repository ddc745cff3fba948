//! What `nodes --json` prints. The fields are interface.

use std::collections::BTreeSet;

use nodekeeper_core::fleet::bundles::ConfigMap;
use nodekeeper_core::fleet::joins::Join;
use nodekeeper_core::fleet::member::{Member, Presence, Standing};
use nodekeeper_core::fleet::report::NodeReport;
use nodekeeper_core::fleet::rotation::{Readiness, Stage};
use nodekeeper_core::{KeyFingerprint, Problem, Time};
use serde::Serialize;
use time::serde::rfc3339;

use super::Overview;

#[derive(Serialize)]
pub struct Document<'a> {
    nodes: Vec<Node<'a>>,
    joins: Option<&'a [Join]>,
    joins_error: Option<&'a Problem>,
    rotation: Rotation<'a>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    state: &'static str,
    healthy: Option<bool>,
    reason: Option<&'a str>,
    #[serde(with = "rfc3339::option")]
    next_expiry: Option<Time>,
    live: bool,
    not_ready: Option<bool>,
    #[serde(with = "rfc3339::option")]
    lease_renewed: Option<Time>,
    #[serde(with = "rfc3339::option")]
    reported: Option<Time>,
    report: Option<&'a NodeReport>,
    stale_report: Option<&'a NodeReport>,
}

#[derive(Serialize)]
struct Rotation<'a> {
    next_stage: Stage,
    signer: Option<&'a KeyFingerprint>,
    dropped: &'a BTreeSet<KeyFingerprint>,
    new_ca_assumed: bool,
    #[serde(flatten)]
    readiness: &'a Readiness,
    waits_for_config_maps: &'a [ConfigMap],
    config_maps_error: Option<&'a Problem>,
}

pub fn document(overview: &Overview) -> Document<'_> {
    let rotation = &overview.rotation;
    Document {
        nodes: overview.members.iter().map(|member| node(member, overview)).collect(),
        joins: overview.joins.as_deref().ok(),
        joins_error: overview.joins.as_ref().err(),
        rotation: Rotation {
            next_stage: rotation.stage,
            signer: rotation.change.signer.as_ref(),
            dropped: &rotation.change.dropped,
            new_ca_assumed: rotation.is_new_ca_assumed,
            readiness: &rotation.readiness,
            waits_for_config_maps: &rotation.waits_for_config_maps,
            config_maps_error: overview.bundles_error.as_ref(),
        },
    }
}

fn node<'a>(member: &'a Member, overview: &Overview) -> Node<'a> {
    let (state, stale_report) = match member.standing() {
        Standing::Current(_) => ("current", None),
        Standing::LeaseLapsed(report) | Standing::AgentSilent(report) => ("stale", Some(report)),
        Standing::Unreadable => ("unknown", None),
        Standing::NoAgent => ("no-agent", None),
    };
    let report = member.current_report();
    Node {
        name: &member.node.name,
        state,
        healthy: report.map(|report| report.healthy),
        reason: report.and_then(|report| report.reason.as_deref()),
        next_expiry: member.next_expiry(),
        live: member.presence == Presence::Live,
        not_ready: overview.is_not_ready(member),
        lease_renewed: member.lease_renewed,
        reported: member.node.heartbeat,
        report,
        stale_report,
    }
}
