//! The nodes of kubeadm, kubespray and Cluster API, and those with external etcd, list and renew.

use nodekeeper_sim::{Ca, Validity};
use nodekeeper_tests::quick::PKI;
use time::Duration;

use crate::shape::{ADMIN, ETCD_CLIENT, KUBESPRAY_ETCD_CLIENT, Plane, Profile, SUPER_ADMIN, pods};
use crate::{API_SERVER, RENEW};

const ETCD_CA_KEY: &str = "/etc/kubernetes/pki/etcd/ca.key";

/// Each leaf and CA has one row, and the only other rows are kubelet's.
#[track_caller]
fn assert_listed(plane: &Plane) {
    let certs = plane.certs();
    for (path, subject) in plane.leaves.iter().chain(&plane.cas) {
        assert_eq!(certs.end(path, subject), plane.leaf_at(path).validity.not_after, "{path}");
        let renewed_by = if plane.cas.contains_key(path) { "operator" } else { "nodekeeper" };
        assert_eq!(certs.row(path, subject)["renewed_by"], renewed_by, "{path}");
    }
    let others = certs.0.iter().filter(|row| row["reader"] != "kubelet");
    assert_eq!(others.count(), plane.leaves.len() + plane.cas.len(), "{:#?}", certs.0);
}

/// `plane` has 100 days left, which is too many for a warning and few enough for a renewal.
#[track_caller]
fn assert_looked_after(plane: &Plane) {
    plane.assert_quiet();
    plane.configure(RENEW);
    assert_listed(plane);
    plane.assert_renews_only(&plane.leaf_paths()).exits(0);
    plane.assert_quiet();
    plane.assert_changes_only(&[]).exits(0);
}

#[test]
fn a_node_of_kubeadm_is_quiet_listed_and_renewed() {
    assert_looked_after(&Plane::kubeadm(100));
}

#[test]
fn a_node_of_kubespray_is_quiet_listed_and_renewed() {
    let plane = Plane::kubespray(100);
    assert_looked_after(&plane);
    assert_eq!(plane.follow(PKI), "/etc/kubernetes/ssl");
}

#[test]
fn the_hundred_years_that_kubespray_gives_etcd_are_left_alone() {
    let plane = Plane::kubespray(300);
    let century = Validity::between(Duration::days(-700), Duration::days(35800));
    let ca = Profile::ca("etcd-ca").self_signed(plane.etcd_ca.key_pem(), century);
    plane.write("/etc/ssl/etcd/ssl/ca.pem", ca);
    let pair = Profile::client("etcd-node-node1").signed_by(&plane.etcd_ca, century);
    plane.put_pair(KUBESPRAY_ETCD_CLIENT, &pair);
    plane.assert_changes_only(&[]).exits(0);
    plane.assert_quiet();
}

#[test]
fn the_first_node_of_cluster_api_is_quiet_listed_and_renewed() {
    assert_looked_after(&Plane::cluster_api(100, SUPER_ADMIN));
}

#[test]
fn a_later_node_of_cluster_api_is_quiet_listed_and_renewed() {
    assert_looked_after(&Plane::cluster_api(100, ADMIN));
}

#[test]
fn a_node_with_external_etcd_and_its_ca_key_is_quiet_listed_and_renewed() {
    assert_looked_after(&Plane::external_etcd(100));
}

#[test]
fn without_the_key_of_external_etcds_ca_its_client_is_left_to_the_operator() {
    let plane = Plane::external_etcd(100);
    plane.remove(ETCD_CA_KEY);
    plane.assert_quiet();

    let mut others = plane.leaf_paths();
    others.retain(|path| *path != ETCD_CLIENT);
    plane.assert_renews_only(&others).exits(0);
    plane.assert_reports("warning", "control-plane-not-renewable", "apiserver-etcd-client");
    let certs = plane.certs();
    assert_eq!(certs.row(ETCD_CLIENT, "kube-apiserver-etcd-client")["renewed_by"], "operator");
}

#[test]
fn a_node_with_only_etcd_is_quiet_listed_and_renewed() {
    assert_looked_after(&Plane::etcd_only(100));
}

#[test]
fn a_node_with_only_etcd_and_no_ca_key_reports_the_end_and_changes_nothing() {
    let plane = Plane::etcd_only(5);
    plane.remove(ETCD_CA_KEY);
    plane.assert_changes_only(&[]).exits(1);
    plane.assert_reports("degraded", "control-plane-certificate-expiring", "etcd-peer");
}

#[test]
fn the_cas_key_is_found_when_the_api_server_trusts_a_bundle_of_another_name() {
    let mut plane = Plane::kubeadm(100);
    let (bundle, staff) = (format!("{PKI}/client-cas.crt"), Ca::new("staff-ca"));
    plane.write(&bundle, format!("{}{}", staff.cert_pem(), plane.ca.cert_pem()));
    plane.put(pods::api_server().set("--client-ca-file", &bundle));
    plane.assert_renews_only(&plane.leaf_paths()).exits(0);
    assert!(plane.ca.issued(&plane.leaf_at(API_SERVER)));
    assert_eq!(plane.certs().end(&bundle, "staff-ca"), staff.info().validity.not_after);
    plane.assert_quiet();
}
