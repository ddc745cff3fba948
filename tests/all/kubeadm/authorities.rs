//! The CAs come to their end, first under a running cluster and then while it is off.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::authorities::OldIssues;
use nodekeeper_tests::lab::kubeadm::renewal::{STEP, assert_works, await_renewal};
use nodekeeper_tests::lab::kubeadm::{Certificates, Component, Launch, Member, Vpc, with_vpc};
use time::{Duration, OffsetDateTime};

const FOLLOW: &str = "cluster.sync_ca = true\n";
/// Enough for a boot and the re-issue on a busy machine.
const LEFT: Duration = Duration::seconds(150);

fn with_renew_ca(is_on: bool) -> String {
    format!("{FOLLOW}control_plane.renew_ca = {is_on}\n")
}

#[test]
fn the_cas_are_reissued_under_a_running_cluster_and_again_after_everything_has_expired() {
    with_vpc(|vpc| {
        let mut node = vpc.init(Launch::control_plane().configured(&with_renew_ca(false)));
        let keys = "cd /etc/kubernetes/pki; sha256sum *.key etcd/*.key";
        let old_keys = node.sh(keys);
        let mut worker = outlives_its_cas(vpc, &mut node);
        comes_back_after_everything_has_expired(&mut node, &mut worker);
        assert_eq!(node.sh(keys), old_keys);
    });
}

/// Returns a worker that has joined with a token and a hash from before the re-issue.
fn outlives_its_cas(vpc: &Vpc, node: &mut Member) -> Member {
    let worker = Launch::worker().configured(FOLLOW).with_token(node);
    let old = OldIssues::of(node, LEFT);
    old.publish(node);
    node.power_off();
    old.install(node);
    node.boot();
    node.await_static_pods(&Component::ALL);
    let containers = || Component::ALL.map(|pod| node.container_id(pod));
    let before = containers();

    node.configure(&with_renew_ca(true));
    node.sh("systemctl reload nodekeeper");
    node.await_new_issues_on_disk();
    assert!(OffsetDateTime::now_utc() < old.end, "the CAs ended before they were issued again");
    eventually("each pod has restarted", || {
        let now = containers();
        let is_new = |at: usize| now[at].is_some() && now[at] != before[at];
        if (0..4).all(is_new) { Ok(()) } else { Err(format!("{now:?}")) }
    });
    node.wait_for(STEP, "ok", "certificate-valid");
    node.await_new_issues_in_cluster();
    // kubeadm takes cluster-info only with a signature that fits it.
    let worker = vpc.launch(node, worker);
    worker.await_new_issues_on_disk();

    std::thread::sleep((old.end - OffsetDateTime::now_utc()).try_into().unwrap_or_default());
    works_on_new_connections(node);
    worker.await_heartbeat();
    worker
}

/// An open connection outlives its CA, so each is cut while the pod that made it stays.
fn works_on_new_connections(node: &Member) {
    let health = node.sh("cd /etc/kubernetes/pki/etcd
         printf 'GET /health HTTP/1.0\\r\\n\\r\\n' |
         openssl s_client -quiet -connect 127.0.0.1:2379 -verify_return_error -CAfile ca.crt \
             -cert healthcheck-client.crt -key healthcheck-client.key || true");
    assert!(health.contains(r#""health":"true""#), "{health}");
    let api_server = node.container_id(Component::ApiServer);
    node.restart_static_pod(Component::Etcd);
    eventually("the API server writes to etcd", || node.try_sh("kubectl create namespace later"));
    assert_eq!(node.container_id(Component::ApiServer), api_server);
    node.restart_static_pod(Component::ApiServer);
    assert_works(node);
}

fn comes_back_after_everything_has_expired(node: &mut Member, worker: &mut Member) {
    let left = -Duration::days(30);
    let old = OldIssues::of(node, left);
    worker.power_off();
    old.publish(node);
    node.power_off();
    node.age(Certificates::ControlPlane, left);
    for member in [&*node, &*worker] {
        member.age(Certificates::KubeletClient, left);
        member.age(Certificates::KubeletServing, left);
        old.install(member);
    }

    node.power_on();
    worker.power_on();
    node.await_new_issues_on_disk();
    await_renewal(node);
    assert_works(node);
    node.await_new_issues_in_cluster();
    worker.await_new_issues_on_disk();
    worker.await_heartbeat();
    worker.wait_all_ok();
}
