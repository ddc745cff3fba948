//! Certificates that look like kubeadm's and are not: they are neither signed nor taken for faults.

use nodekeeper_sim::{Ca, Login, Validity};
use nodekeeper_tests::quick::{CURRENT_PAIR, PKI};
use time::Duration;

use crate::shape::{ADMIN, Plane, Pod, SUPER_ADMIN, kubeadm_profile, kubeconfig};
use crate::{API_SERVER, with_days_left};

const OTHER: &str = "/etc/kubernetes/other.conf";

fn with_a_pod_that_reads(mut plane: Plane, path: &str) -> Plane {
    plane
        .put(Pod::new("tool").command(&format!("tool --kubeconfig={path}")).mount_file(path, path));
    plane
}

#[test]
fn an_administrator_for_a_week_stays_expired_and_a_copy_of_admin_conf_is_renewed() {
    let plane = with_a_pod_that_reads(Plane::kubeadm(100), OTHER);
    let week = Validity::between(Duration::days(-37), Duration::days(-30));
    plane.put_kubeconfig(OTHER, &[&kubeadm_profile(ADMIN).signed_by(&plane.ca, week)]);
    plane.assert_changes_only(&plane.leaf_paths()).says("only kubeadm's own");

    let plane = with_a_pod_that_reads(Plane::kubeadm(100), OTHER);
    plane.write(OTHER, plane.read(ADMIN));
    plane.assert_renews_only(&[plane.leaf_paths(), vec![OTHER]].concat()).exits(0);
}

#[test]
fn another_clusters_administrator_is_no_fault_and_does_not_hide_ours() {
    let plane = with_a_pod_that_reads(Plane::kubeadm(300), OTHER);
    let hub = Ca::new("kubernetes");
    let theirs = kubeadm_profile(SUPER_ADMIN).signed_by(&hub, with_days_left(300));
    plane.write(OTHER, kubeconfig("https://hub.example", hub.cert_pem(), &[&theirs]));
    plane.assert_quiet();

    let ours = kubeadm_profile(ADMIN).signed_by(&plane.ca, with_days_left(5));
    plane.put_kubeconfig(ADMIN, &[&theirs, &ours]);
    plane.assert_changes_only(&[ADMIN]).exits(0);
}

#[test]
fn kubelets_own_certificate_is_listed_once_whoever_else_reads_it() {
    let plane = with_a_pod_that_reads(Plane::kubeadm(300), OTHER);
    plane.join(Validity::between(Duration::days(-2), Duration::days(10)));
    plane.write_kubeconfig(OTHER, Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR });
    plane.run("certs").exits(0).says("kubelet-client").never_says(OTHER);
    plane.assert_quiet();
}

#[test]
fn a_renewal_leaves_the_rest_of_the_file_as_it_is() {
    let plane = Plane::kubeadm(300);
    let old = plane.reissue(API_SERVER, with_days_left(10));
    let ca = plane.read(&format!("{PKI}/ca.crt"));
    plane.write(API_SERVER, format!("Made by hand.\n{}{ca}", old.cert_pem));
    plane.assert_renews_only(&[API_SERVER]).exits(0);
    let text = plane.read(API_SERVER);
    assert!(
        text.starts_with("Made by hand.\n-----BEGIN") && text.ends_with(&format!("-----\n{ca}")),
        "{text}"
    );
}
