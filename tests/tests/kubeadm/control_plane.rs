//! The certificates that kubeadm gives a control-plane node, and what takes up new ones.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::{Certificates, Component, Launch, Member, with_vpc};
use time::Duration;

/// Signs them all again while the node runs. No pod restarts, and no request is lost.
fn new_certificates_go_unnoticed(node: &Member) {
    let containers = || Component::ALL.map(|pod| node.container_id(pod).unwrap());
    let (before, poll) = (containers(), node.poll_api());

    node.age(Certificates::ControlPlane, Duration::days(300));
    for (port, file) in [(6443, "apiserver"), (2379, "etcd/server"), (2380, "etcd/peer")] {
        let on_disk = node.certificate(&format!("/etc/kubernetes/pki/{file}.crt"));
        eventually(&format!("{file} is served"), || {
            let served = node.served_certificate(port);
            if served == on_disk { Ok(()) } else { Err(format!("{served:?}")) }
        });
    }
    node.await_heartbeat();
    node.wait_all_ok();

    assert_eq!(poll.failures(), [""; 0]);
    assert_eq!(containers(), before);
}

#[test]
fn a_running_control_plane_takes_up_new_certificates_and_the_agent_stays_healthy() {
    with_vpc(|vpc| {
        let node = vpc.init(Launch::control_plane());
        new_certificates_go_unnoticed(&node);

        // Pods outlive the services that started them.
        let etcd = node.container_id(Component::Etcd);
        node.sh("systemctl stop kubelet containerd");
        assert_eq!(node.poll_api().failures(), [""; 0]);
        node.sh("systemctl start containerd kubelet");
        node.await_heartbeat();
        assert_eq!(node.container_id(Component::Etcd), etcd);

        // The scheduler reads its kubeconfig only when it starts.
        let leader = node.api.await_leader(Component::Scheduler);
        node.restart_static_pod(Component::Scheduler);
        assert_ne!(node.api.await_leader(Component::Scheduler), leader);
    });
}

#[test]
fn without_the_agent_a_control_plane_that_was_off_until_its_certificates_expired_stays_down() {
    with_vpc(|vpc| {
        let mut node = vpc.init(Launch::control_plane().without_agent());
        node.power_off();
        node.age(Certificates::ControlPlane, -Duration::DAY);
        node.boot();

        let report = node.sh("kubeadm certs check-expiration");
        assert_eq!(report.matches("<invalid>").count(), 11, "{report}");
        eventually("the API server cannot reach etcd", || {
            node.try_sh("grep -q 'certificate has expired' /var/log/pods/*/kube-apiserver/*.log")
        });
        assert!(!node.poll_api().failures().is_empty());
    });
}

#[test]
#[ignore = "three control planes are too heavy for CI"]
fn three_control_plane_nodes_take_up_new_certificates_and_one_can_be_lost() {
    with_vpc(|vpc| {
        let mut first = vpc.init(Launch::control_plane());
        assert!(first.api.await_leader(Component::Scheduler).starts_with(&first.name));
        let second = vpc.join_control_plane(&first, Launch::control_plane());
        let third = vpc.join_control_plane(&first, Launch::control_plane());
        for node in [&first, &second, &third] {
            new_certificates_go_unnoticed(node);
        }

        first.power_off();
        let leader = second.api.await_leader(Component::Scheduler);
        assert!(leader.starts_with(&second.name) || leader.starts_with(&third.name), "{leader}");
    });
}
