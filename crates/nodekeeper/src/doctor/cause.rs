//! Puts the faults of kubelet, the container runtime and the static pods in the words of their causes.

use nodekeeper_core::Problem;
use nodekeeper_core::name::NodeName;

use super::{Check, CheckContext, Finding};
use crate::node::cause::CauseFinder;

/// The checks that the daemon's node step makes too.
const EXPLAINED: [Check; 5] =
    [Check::Runtime, Check::Kubelet, Check::OwnServers, Check::Node, Check::Lease];

/// The earliest checks come first, since the time for this is short.
pub fn explain(cx: &CheckContext, node: &NodeName, findings: &mut [Finding]) {
    let finder = CauseFinder::new(cx.host, &cx.config.kubelet, node);
    for check in EXPLAINED {
        for finding in findings.iter_mut().filter(|one| one.check == check && one.state.is_fault())
        {
            let Some(reason) = finding.reason else { continue };
            let fault = Problem::new(reason, &finding.message, &finding.remedy);
            if let Some(cause) = finder.explain(&fault) {
                finding.message = cause.message;
                finding.remedy = cause.remedy;
            }
        }
    }
}
