//! Puts together, from the other steps' gauges, the report that is kept on the Node.

use nodekeeper_core::Time;
use nodekeeper_core::fleet::report::{Expiry, NodeReport};
use nodekeeper_core::status::Status;
use nodekeeper_core::status::cluster::first_cause;
use nodekeeper_core::status::condition::StepName;

use crate::runtime::Context;

pub fn node_report(cx: &Context, status: &Status) -> NodeReport {
    let certificate = cx.gauges(StepName::Certificate);
    NodeReport {
        healthy: status.healthy,
        reason: first_cause(status).map(|cause| cause.reason.to_string()),
        next_expiry: next_expiry(cx),
        kubelet_cas: certificate.kubelet_cas,
        latest_ca: certificate.latest_ca,
        client_issuer: certificate.client_issuer,
        serving_issuer: certificate.serving_issuer,
        control_plane: cx.gauges(StepName::ControlPlane).control_plane_cas,
    }
}

fn next_expiry(cx: &Context) -> Option<Expiry> {
    let mut expiries = Vec::new();
    let mut add = |name: &str, end: Option<Time>| {
        if let Some(end) = end {
            expiries.push(Expiry::new(name, end));
        }
    };
    for step in StepName::ALL {
        let gauges = cx.gauges(step);
        add("kubelet-client", gauges.client.map(|client| client.not_after));
        add("kubelet-serving", gauges.serving_expiry);
        add("ca", gauges.ca_expiry);
        for (name, _, end) in &gauges.control_plane_expiry {
            add(name, Some(*end));
        }
        if let Some((name, _, end)) = gauges.asset_expiry.iter().min_by_key(|(_, _, end)| *end) {
            add(&format!("asset {name}"), Some(*end));
        }
    }
    expiries.into_iter().min_by_key(|expiry| expiry.not_after)
}
