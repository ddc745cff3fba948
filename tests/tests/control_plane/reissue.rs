//! With `renew_ca = true`, each self-signed CA is issued again with its own key.

use nodekeeper_sim::{Ca, CertInfo, Instance, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CONTROL_PLANE_LEAVES, Node, PKI};
use time::Duration;

use crate::{API_SERVER, SCHEDULER, all_have, days_left, with_days_left};

pub const RENEW_CA: &str = "control_plane = { renew = true, renew_ca = true }\n";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
const ETCD_CA: &str = "/etc/kubernetes/pki/etcd/ca.crt";

/// A CA of ten years.
fn ca_with_days_left(name: &str, days: i64) -> Ca {
    let start = Duration::days(days - 3650) - Duration::minutes(5);
    Ca::with_validity(name, Validity::between(start, Duration::days(days)))
}

pub fn control_plane_under_ca(ca_days_left: i64, leaves_days_left: i64) -> Node {
    let node = Node::with_ca(Instance::default(), ca_with_days_left("kubernetes", ca_days_left));
    node.make_control_plane(with_days_left(leaves_days_left));
    node.configure(RENEW_CA);
    node
}

#[test]
fn a_ca_with_a_fifth_left_keeps_its_key_and_every_kubeconfig_follows() {
    let node = control_plane_under_ca(700, 300);
    node.write(SCHEDULER, format!("# a note\n{}", node.read(SCHEDULER)));
    let (old, etcd) = (node.read(CA), node.read(ETCD_CA));
    let before = node.snapshot().under("/etc/kubernetes");
    node.run("apply --dry-run").exits(0).says("issue the CA ca again");
    before.assert_same(&node.snapshot().under("/etc/kubernetes"));

    node.apply();
    assert_eq!((days_left(&node, CA), node.read(ETCD_CA)), (3650, etcd));
    assert_eq!(node.read(&format!("/var/lib/nodekeeper/backup{CA}")), old);
    for path in CONTROL_PLANE_LEAVES.iter().filter(|path| path.ends_with(".conf")) {
        assert_eq!(node.embedded_cas(path), node.read(CA), "{path}");
    }
    assert!(node.read(SCHEDULER).starts_with("# a note\n"));
    assert!(Ca::from_pem(&node.read(CA), node.ca.key_pem()).issued(&node.leaf(API_SERVER)));

    let after = node.snapshot().under("/etc/kubernetes");
    node.apply();
    after.assert_same(&node.snapshot().under("/etc/kubernetes"));
    let rows = node.run("certs --json").json();
    let row = rows.as_array().unwrap().iter().find(|row| row["name"] == "ca").unwrap();
    assert_eq!(row["renewed_by"], "nodekeeper");
}

#[test]
fn an_expired_ca_and_its_leaves_heal_with_every_service_down() {
    let node = control_plane_under_ca(-30, -30);
    node.api.stop();
    node.imds.stop();
    node.daemon().wait_until("every renewal", |_| all_have(&node, 365));
    assert_eq!(days_left(&node, CA), 3650);
    assert_eq!(node.embedded_cas(SCHEDULER), node.read(CA));
}

#[test]
fn in_a_bundle_only_that_ca_changes() {
    let node = control_plane_under_ca(700, 300);
    let staff = ca_with_days_left("staff", 500);
    node.write(CA, format!("# ours\n{}# theirs\n{}", node.ca.cert_pem(), staff.cert_pem()));
    node.apply();
    let text = node.read(CA);
    assert!(
        text.starts_with("# ours\n")
            && text.ends_with(&format!("\n# theirs\n{}", staff.cert_pem())),
        "{text}"
    );
    assert_eq!((days_left(&node, CA), text.matches("BEGIN").count()), (3650, 2));
}

#[test]
fn a_ca_that_was_extended_by_hand_is_only_copied() {
    let node = control_plane_under_ca(100, 300);
    let extended = node.ca.extended(Duration::days(3000));
    node.write(CA, extended.cert_pem());
    node.apply();
    assert_eq!([node.read(CA), node.embedded_cas(SCHEDULER)], [extended.cert_pem(); 2]);
}

#[test]
fn one_that_is_not_ours_is_reported_and_never_touched() {
    type Case = (&'static str, fn(&Node));
    let cases: [Case; 3] = [
        ("its key is not on this node", |node| node.remove(&format!("{PKI}/ca.key"))),
        ("asset ca writes", |node| {
            node.configure(format!("{RENEW_CA}{}", node.asset("ca", CA, node.read(CA))))
        }),
        ("intermediate", |node| {
            let root = ca_with_days_left("root", 700);
            let issuing = root.intermediate("issuing");
            node.write_pair(CA, issuing.cert_pem(), issuing.key_pem());
            let pair = issuing.server_with_validity(&["api"], with_days_left(300));
            node.write_pair(API_SERVER, &pair.cert_pem, &pair.key_pem);
        }),
    ];
    for (words, bring_about) in cases {
        let node = control_plane_under_ca(700, 300);
        bring_about(&node);
        let old = CertInfo::from_pem(node.read(CA));
        node.run("apply").says("ca will not be renewed").says(words);
        assert!(CertInfo::from_pem(node.read(CA)) == old, "{words}");
    }
}

#[test]
fn without_renew_the_ca_is_issued_again_and_no_leaf_is_signed() {
    let node = control_plane_under_ca(700, 100);
    node.configure("control_plane.renew_ca = true");
    node.apply();
    assert!(days_left(&node, CA) == 3650 && all_have(&node, 100));
}
