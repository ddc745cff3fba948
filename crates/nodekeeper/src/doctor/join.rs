//! The check of a node that is meant to be in the cluster, and has yet to join it.

use nodekeeper_core::Reason;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::node::membership::NotJoined;

use super::{Check, CheckContext, CheckState, Finding};
use crate::node::membership;

/// Adds the finding, if the node has not joined, in place of those that only follow from that.
pub fn check(cx: &CheckContext, instance: &InstanceId, findings: &mut Vec<Finding>) {
    let verdict = membership::not_joined(cx.host, cx.config, instance, &cx.credentials, cx.now);
    let Some(verdict) = verdict else { return };
    let withholds_health = verdict.withholds_health(cx.config);
    let finding = match verdict {
        NotJoined::Waiting(why) if !withholds_health => Check::Join.finds(CheckState::Waiting, why),
        NotJoined::Waiting(why) | NotJoined::Trouble(why) | NotJoined::Stuck(why) => {
            Check::Join.finds(CheckState::Degraded, why)
        }
    };
    findings.retain(|other| !presumes_a_join(cx, other));
    findings.push(finding);
}

/// kubeadm gives kubelet its credentials before the join has succeeded. Until it has, the daemon
/// does not watch kubelet either.
fn presumes_a_join(cx: &CheckContext, finding: &Finding) -> bool {
    match finding.check {
        Check::Runtime | Check::Kubelet | Check::Node | Check::Lease | Check::Serving => {
            cx.credentials.is_joined()
        }
        Check::Kubeconfig => {
            cx.credentials.kubeconfig == Ok(None) && finding.reason != Some(Reason::ConfigInvalid)
        }
        _ => false,
    }
}
