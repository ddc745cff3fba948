//! The certificates that kubeadm gives a control-plane node, renewed under its real static pods.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::{Certificates, Component, Launch, Member, with_vpc};
use nodekeeper_tests::quick::CURRENT_PAIR;
use time::{Duration, OffsetDateTime};

const STEP: &str = "control-plane";
const RESTARTED: [Component; 2] = [Component::ControllerManager, Component::Scheduler];

/// By kubeadm's own account, every leaf has a year to go.
fn await_renewal(node: &Member) {
    eventually("kubeadm is content", || {
        let report = node.try_sh("kubeadm certs check-expiration")?;
        let leaves = 10 + usize::from(node.path("/etc/kubernetes/super-admin.conf").exists());
        if report.matches(" 364d ").count() == leaves { Ok(()) } else { Err(report) }
    });
    node.wait_for(STEP, "ok", "certificate-valid");
}

fn assert_works(node: &Member) {
    node.await_static_pods(&Component::ALL);
    node.await_heartbeat();
    RESTARTED.into_iter().for_each(|component| drop(node.api.await_leader(component)));
    node.sh("kubectl get nodes");
    assert_eq!(node.wait_all_ok().warning("control-plane-restart-needed"), None);
}

/// No request is lost, and only the two that need it are restarted.
fn renews_unnoticed(node: &Member) {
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
    assert_eq!(node.logged_warnings(), [""; 0]);
}

#[test]
fn a_routine_renewal_goes_unnoticed_and_certificates_that_expire_in_use_heal() {
    with_vpc(|vpc| {
        let node = vpc.init(Launch::control_plane());
        renews_unnoticed(&node);
        let metrics = node.get("/metrics").body;
        assert_eq!(metrics.matches("\nnodekeeper_control_plane_expiry").count(), 15, "{metrics}");

        // Every component holds a certificate that is about to end, and nothing renews it.
        node.configure("control_plane.renew = false");
        node.sh("systemctl restart nodekeeper");
        node.age(Certificates::ControlPlane, Duration::seconds(40));
        RESTARTED.into_iter().for_each(|component| node.restart_static_pod(component));
        node.wait_for(STEP, "failed", "control-plane-certificate-expired");
        eventually("kubectl is dead", || node.try_sh("sleep 1; ! kubectl get nodes"));
        let report = node.sh("! nodekeeper doctor");
        let cause =
            report.split_once("FIRST CAUSE: control-plane-certificate-expired").expect(&report).1;
        assert!(cause.contains("etcd-peer") && cause.contains("super-admin.conf"), "{cause}");
        // A connection that is open outlives its certificate, so this one is made to fail.
        node.sh("pkill --exact --signal KILL kube-apiserver");

        node.configure("");
        node.sh("systemctl reload nodekeeper");
        await_renewal(&node);
        assert_works(&node);
    });
}

#[test]
fn a_control_plane_that_was_off_until_everything_expired_stays_down_until_it_has_the_agent() {
    with_vpc(|vpc| {
        let mut node = vpc.init(Launch::control_plane().without_agent());
        node.power_off();
        node.age(Certificates::ControlPlane, -Duration::days(30));
        node.boot();

        let report = node.sh("kubeadm certs check-expiration");
        assert_eq!(report.matches("<invalid>").count(), 11, "{report}");
        eventually("the API server cannot reach etcd", || {
            node.try_sh("grep -q 'certificate has expired' /var/log/pods/*/kube-apiserver/*.log")
        });
        assert!(!node.poll_api().failures().is_empty());
        node.power_off();

        node.age(Certificates::KubeletClient, -Duration::days(30));
        node.age(Certificates::KubeletServing, -Duration::days(30));
        node.install_agent();
        node.boot();
        await_renewal(&node);
        assert_works(&node);
        eventually("the cluster signs kubelet a certificate of ordinary length", || {
            let end = node.certificate(CURRENT_PAIR).validity.not_after;
            (end > OffsetDateTime::now_utc() + Duration::days(300)).then_some(()).ok_or(end)
        });
        assert_eq!(node.api.requesters().last(), Some(&format!("system:node:{}", node.name)));
        eventually("the recovery is an Event", || {
            let events = node.api.get("/api/v1/namespaces/default/events")?.to_string();
            events.contains("CertificateRecovered").then_some(()).ok_or("not yet".to_owned())
        });
        node.sh("kubeadm certs renew all && kubectl get nodes");
    });
}

#[test]
#[ignore = "three control planes are too heavy for CI"]
fn three_control_plane_nodes_renew_unnoticed_and_one_can_be_lost() {
    with_vpc(|vpc| {
        let mut first = vpc.init(Launch::control_plane());
        assert!(first.api.await_leader(Component::Scheduler).starts_with(&first.name));
        let second = vpc.join_control_plane(&first, Launch::control_plane());
        let third = vpc.join_control_plane(&first, Launch::control_plane());
        for node in [&first, &second, &third] {
            renews_unnoticed(node);
        }

        first.power_off();
        let leader = second.api.await_leader(Component::Scheduler);
        assert!(leader.starts_with(&second.name) || leader.starts_with(&third.name), "{leader}");
    });
}
