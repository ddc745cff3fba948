//! Each client must be able to verify its server, and each server its clients.

use nodekeeper_sim::{Ca, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{NAME, PKI};

use crate::shape::{
    ADMIN, CONTROLLER_MANAGER, ETCD_CLIENT, LOCAL_SERVER, Plane, Profile, SUPER_ADMIN, findings,
    kubeadm_profile, kubeconfig, pods,
};
use crate::{API_SERVER, SCHEDULER, STEP, with_days_left};

const UNTRUSTED: &str = "control-plane-untrusted";
const UNUSABLE: &str = "control-plane-certificate-unusable";
const ETCD_SERVER: &str = "/etc/kubernetes/pki/etcd/server.crt";
const OTHER_CA: &str = "/etc/kubernetes/pki/etcd/other-ca.crt";

/// Makes one of kubeadm's kubeconfigs trust these CAs.
fn trust(plane: &Plane, path: &str, bundle: &str) {
    let user = kubeadm_profile(path).signed_by(&plane.ca, Validity::fresh());
    plane.write(path, kubeconfig(LOCAL_SERVER, bundle, &[&user]));
}

#[test]
fn a_kubeconfig_that_lacks_the_new_ca_half_way_through_a_rotation_is_named() {
    let (plane, new) = (Plane::kubeadm(300), Ca::new("kubernetes-2"));
    let both = format!("{}{}", new.cert_pem(), plane.ca.cert_pem());
    plane.write_pair(&format!("{PKI}/ca.crt"), &both, new.key_pem());
    plane.put_pair(API_SERVER, &kubeadm_profile(API_SERVER).signed_by(&new, Validity::fresh()));
    for path in [ADMIN, SUPER_ADMIN, CONTROLLER_MANAGER] {
        trust(&plane, path, &both);
    }
    plane.assert_reports("degraded", UNTRUSTED, "scheduler.conf");

    trust(&plane, SCHEDULER, &both);
    plane.assert_quiet();
}

#[test]
fn a_kubeconfig_whose_ca_has_the_right_name_and_another_key_is_named() {
    let plane = Plane::kubeadm(300);
    trust(&plane, CONTROLLER_MANAGER, Ca::new("kubernetes").cert_pem());
    plane.assert_reports("degraded", UNTRUSTED, "controller-manager.conf");
}

#[test]
fn a_kubeconfig_that_no_pod_reads_is_worth_only_a_warning() {
    let plane = Plane::kubeadm(300);
    trust(&plane, ADMIN, Ca::new("kubernetes").cert_pem());
    plane.assert_reports("warning", UNTRUSTED, "admin.conf");
}

#[test]
fn a_serving_certificate_without_the_address_that_its_client_dials_is_named() {
    for (path, client) in [(API_SERVER, "scheduler.conf"), (ETCD_SERVER, "etcd")] {
        let plane = Plane::kubeadm(300);
        let ca = if path == API_SERVER { &plane.ca } else { &plane.etcd_ca };
        let profile = Profile::server("moved", &["moved.example.test", "192.0.2.1"]).also_client();
        plane.put_pair(path, &profile.signed_by(ca, Validity::fresh()));
        plane.assert_reports("degraded", UNTRUSTED, client);
    }
}

#[test]
fn a_serving_certificate_that_is_only_for_clients_is_trusted_by_nobody() {
    let plane = Plane::kubeadm(300);
    let pair = Profile::client("kube-apiserver").signed_by(&plane.ca, Validity::fresh());
    plane.put_pair(API_SERVER, &pair);
    plane.assert_reports("degraded", UNTRUSTED, "apiserver");
}

#[test]
fn an_api_server_that_cannot_verify_etcd_is_named() {
    let mut plane = Plane::kubeadm(300);
    plane.write(OTHER_CA, Ca::new("etcd-ca").cert_pem());
    plane.put(pods::api_server().set("--etcd-cafile", OTHER_CA));
    plane.assert_reports("degraded", UNTRUSTED, "etcd");

    plane.write(OTHER_CA, plane.read(OTHER_CA) + plane.etcd_ca.cert_pem());
    plane.assert_quiet();
}

#[test]
fn an_etcd_that_does_not_trust_the_api_servers_client_is_named() {
    let (mut plane, other) = (Plane::kubeadm(300), Ca::new("other-etcd-ca"));
    // The API server's own bundle has the signer, which is no help: etcd's decides.
    plane.write(OTHER_CA, format!("{}{}", other.cert_pem(), plane.etcd_ca.cert_pem()));
    plane.put(pods::api_server().set("--etcd-cafile", OTHER_CA));
    plane.put_pair(ETCD_CLIENT, &kubeadm_profile(ETCD_CLIENT).signed_by(&other, Validity::fresh()));
    plane.assert_reports("degraded", UNUSABLE, "apiserver-etcd-client");

    plane.put(pods::etcd().set("--trusted-ca-file", OTHER_CA));
    plane.assert_quiet();
}

#[test]
fn etcd_may_have_one_ca_for_its_serving_certificate_and_another_for_its_clients() {
    let (mut plane, servers) = (Plane::kubeadm(300), Ca::new("etcd-server-ca"));
    let pair = kubeadm_profile(ETCD_SERVER).signed_by(&servers, Validity::fresh());
    plane.put_pair(ETCD_SERVER, &pair);
    plane.write(OTHER_CA, servers.cert_pem());
    plane.put(pods::api_server().set("--etcd-cafile", OTHER_CA));
    plane.assert_quiet();
    assert_eq!(plane.certs().row(ETCD_SERVER, NAME)["issuer"], "etcd-server-ca");
}

#[test]
fn certs_doctor_and_the_metrics_give_the_end_of_an_intermediate_that_ends_first() {
    let plane = Plane::kubeadm(300);
    let middle = Profile::ca("issuing-ca").signed_by(&plane.ca, with_days_left(5));
    let end = middle.info().validity.not_after;
    let issuer = Ca::from_pem(&middle.cert_pem, &middle.key_pem);
    let mut pair = kubeadm_profile(API_SERVER).signed_by(&issuer, with_days_left(300));
    pair.cert_pem += &middle.cert_pem;
    plane.put_pair(API_SERVER, &pair);

    assert_eq!(plane.certs().end(API_SERVER, "kube-apiserver"), end);
    let date = end.date().to_string();
    let finding = &findings(&plane.run("doctor --json"))[0];
    assert!(finding["message"].as_str().unwrap().contains(&date), "{finding}");
    let agent = plane.daemon();
    agent.wait_for(STEP, "degraded", "control-plane-certificate-expiring").says(&date);
    let metric = agent.metric(&["control_plane_expiry", API_SERVER]);
    assert_eq!(metric, Some(end.unix_timestamp() as f64));
}
