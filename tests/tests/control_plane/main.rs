//! kubeadm's certificates on a control-plane node. The `kubeadm` suite has the real static pods.

mod cluster_info;
mod discovery;
mod installers;
mod manifests;
mod refusals;
mod reissue;
mod renewal;
mod rotation;
mod shape;
mod signing;
mod strangers;
mod trust;
mod watching;

#[cfg(feature = "all")]
mod all;

use nodekeeper_sim::{Time, Validity};
use nodekeeper_tests::quick::{CONTROL_PLANE_LEAVES, Node};
use time::Duration;

const STEP: &str = "control-plane";
const RENEW: &str = "control_plane.renew = true\n";
const API_SERVER: &str = "/etc/kubernetes/pki/apiserver.crt";
const SCHEDULER: &str = "/etc/kubernetes/scheduler.conf";

/// A year's certificate.
fn with_days_left(days: i64) -> Validity {
    Validity::between(Duration::days(days - 365) - Duration::minutes(5), Duration::days(days))
}

fn control_plane(days_left: i64) -> Node {
    let node = Node::new();
    node.join(Validity::fresh());
    node.make_control_plane(with_days_left(days_left));
    node
}

/// To the nearest day.
fn days_left(node: &Node, path: &str) -> i64 {
    (node.leaf(path).validity.not_after - Time::now_utc() + Duration::hours(12)).whole_days()
}

fn all_have(node: &Node, days: i64) -> bool {
    CONTROL_PLANE_LEAVES.iter().all(|path| days_left(node, path) == days)
}
