//! Checks on a control-plane node whose certificates the agent renews.

use time::Duration;

use super::{Certificates, Component, Member};
use crate::Reporter;
use crate::lab::eventually;

pub const STEP: &str = "control-plane";
pub const RESTARTED: [Component; 2] = [Component::ControllerManager, Component::Scheduler];

/// By kubeadm's own account, every leaf has a year to go.
pub fn await_renewal(node: &Member) {
    eventually("kubeadm is content", || {
        let report = node.try_sh("kubeadm certs check-expiration")?;
        let leaves = 10 + usize::from(node.path("/etc/kubernetes/super-admin.conf").exists());
        if report.matches(" 364d ").count() == leaves { Ok(()) } else { Err(report) }
    });
    node.wait_for(STEP, "ok", "certificate-valid");
}

pub fn assert_works(node: &Member) {
    node.await_static_pods(&Component::ALL);
    node.await_heartbeat();
    RESTARTED.into_iter().for_each(|component| drop(node.api.await_leader(component)));
    node.sh("kubectl get nodes");
    assert_eq!(node.wait_all_ok().warning("control-plane-restart-needed"), None);
}

/// It [`renews`], and the agent has logged no warning since the boot.
pub fn renews_unnoticed(node: &Member) {
    renews(node);
    assert_eq!(node.logged_warnings(), [""; 0]);
}

/// No request is lost, and only the two that need it are restarted.
pub fn renews(node: &Member) {
    let containers = || Component::ALL.map(|pod| node.container_id(pod));
    let (before, poll) = (containers(), node.poll_api());
    let keys = || node.sh("cd /etc/kubernetes; cat pki/*.key pki/etcd/*.key; grep key-data *.conf");
    let old_keys = keys();

    node.age(Certificates::ControlPlane, Duration::days(100));
    eventually("both have restarted", || {
        let now = containers();
        assert!(now[2].is_some() || now[3].is_some(), "both are down at once");
        (2..4).all(|at| now[at].is_some() && now[at] != before[at]).then_some(()).ok_or("not yet")
    });
    await_renewal(node);
    for (port, file) in [(6443, "apiserver"), (2379, "etcd/server"), (2380, "etcd/peer")] {
        let on_disk = node.certificate(&format!("/etc/kubernetes/pki/{file}.crt"));
        eventually(&format!("{file} is served"), || {
            let served = node.served_certificate(port);
            if served == on_disk { Ok(()) } else { Err(format!("{served:?}")) }
        });
    }
    assert_works(node);

    assert_eq!(poll.failures(), [""; 0]);
    assert_eq!(containers()[..2], before[..2]);
    assert!(keys() == old_keys, "a key has changed");
}
