//! The last release's agent, on a node that was upgraded from it.

use nodekeeper_sim::{Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, require};
use nodekeeper_tests::quick::{Daemon, Node, Output};
use time::Duration;

use crate::old_agent;

const ADMIN: &str = "/etc/kubernetes/admin.conf";

fn control_plane() -> Node {
    let node = Node::new();
    node.join(Validity::fresh());
    node.make_control_plane(Validity::fresh());
    node.write("/etc/cluster-ca.crt", node.ca.cert_pem());
    node.configure(format!(
        "control_plane.renew = true\ncluster = {{ ca = '/etc/cluster-ca.crt', sync_ca = true }}\n{}",
        node.asset("secret", "/etc/kubernetes/secret", "the content")
    ));
    node
}

/// The agent renews kubelet's certificate and one of kubeadm's, and so writes its own records of both.
fn renew_with(node: &Node, start: impl Fn() -> Daemon) -> Output {
    let due = Validity::between(Duration::days(-335), Duration::days(30));
    let admin = node.ca.client("kubernetes-admin", "system:masters", due);
    node.write_kubeconfig(ADMIN, Login::Embedded(&admin));
    let kubelet = node.join(due);
    let agent = start();
    agent.wait_until("both renewals", |_| {
        node.leaf(ADMIN) != admin.info() && node.certificate() != kubelet.info()
    });
    stop_when_healthy(agent)
}

fn stop_when_healthy(agent: Daemon) -> Output {
    agent.wait_all_ok();
    agent.stop()
}

#[test]
fn going_back_loses_only_the_control_planes_record_and_either_version_renews_afterwards() {
    if !require(&[Need::PreviousRelease]) {
        return;
    }
    let node = control_plane();
    let start_old = || Daemon::start(&mut node.command_of(old_agent(), "run"), node.health());
    renew_with(&node, start_old);
    renew_with(&node, || node.daemon()).never_says("state-unreadable");
    let observe = || (node.certificate(), node.api.csrs().len(), node.kms.requests().len());
    let (before, files) = (observe(), node.snapshot().under("/etc"));

    let agent = start_old();
    agent.wait_for_warning("state-unreadable").says("control-plane.json");
    let log = stop_when_healthy(agent).stderr;
    let ignored: Vec<_> = log.lines().filter(|line| line.contains("ignoring")).collect();
    assert!(ignored.len() == 1 && ignored[0].contains("control-plane.json"), "{log}");
    assert_eq!(observe(), before);
    files.assert_same(&node.snapshot().under("/etc"));

    renew_with(&node, start_old);
    renew_with(&node, || node.daemon()).never_says("state-unreadable");
}
