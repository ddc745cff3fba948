//! With `renew_ca = true`, `kube-public/cluster-info` follows the node's issue of the cluster's CA.

use nodekeeper_sim::{Ca, Fault};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::Node;
use time::Duration;

use crate::reissue::{CA, RENEW_CA, control_plane_under_ca};
use crate::{RENEW, all_have, with_days_left};

fn calls(node: &Node) -> Vec<String> {
    let requests = node.api.requests().into_iter();
    requests.filter(|one| one.path.ends_with("cluster-info")).map(|one| one.method).collect()
}

#[test]
fn only_the_old_issue_is_replaced_and_each_issue_is_checked_once() {
    let node = control_plane_under_ca(700, 300);
    let other = Ca::new("kubernetes");
    node.api.publish_cas(&[other.cert_pem(), node.ca.cert_pem()].concat());
    node.run("apply --dry-run").exits(0);
    assert_eq!(calls(&node), [""; 0]);

    node.apply();
    assert_eq!(node.api.published_cas(), other.cert_pem().to_owned() + &node.read(CA));
    node.apply();
    assert_eq!(calls(&node), ["GET", "PATCH"]);
}

#[test]
fn another_key_or_another_nodes_issue_of_about_the_same_time_stays() {
    let cases: [fn(&Node) -> Ca; 2] =
        [|_| Ca::new("kubernetes"), |node| node.ca.extended(Duration::days(2900))];
    for published in cases {
        let node = control_plane_under_ca(700, 300);
        node.api.publish_cas(published(&node).cert_pem());
        node.apply();
        assert_eq!(calls(&node), ["GET"]);
    }
}

#[test]
fn an_outage_and_a_conflict_are_tried_again_from_the_read() {
    let node = control_plane_under_ca(700, 300);
    let conflict = r#"{"kind": "Status", "reason": "Conflict"}"#;
    node.api.inject(Fault::reply(503, "").on("cluster-info").once());
    node.api.inject(Fault::reply(409, conflict).on("cluster-info").method("PATCH").once());
    let daemon = node.daemon();
    daemon.wait_until("the update", |_| node.api.published_cas() != node.ca.cert_pem());
    assert_eq!(calls(&node), ["GET", "GET", "PATCH", "GET", "PATCH"]);
}

#[test]
fn a_routine_renewal_makes_no_call_as_an_administrator() {
    let node = control_plane_under_ca(3000, 300);
    node.configure(RENEW);
    node.apply();
    assert_eq!(calls(&node), [""; 0]);
    node.configure(RENEW_CA);
    node.apply();
    node.api.clear_requests();

    node.make_control_plane(with_days_left(30));
    node.apply();
    assert!(all_have(&node, 365));
    let mut callers = node.api.requests().into_iter().filter_map(|one| one.client_certificate);
    assert!(!callers.any(|caller| caller.common_name == "admin.conf"));
}
