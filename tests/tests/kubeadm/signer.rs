//! The cluster begins to sign with a second CA, as it does halfway through a CA rotation.

use nodekeeper_sim::Ca;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{Component, Launch, with_vpc};
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG};

const CA_FILE: &str = "/etc/kubernetes/pki/ca.crt";

#[test]
fn a_worker_renews_onto_a_second_ca_and_its_lease_never_lapses() {
    with_vpc(|vpc| {
        let control_plane = vpc.init(Launch::control_plane());
        let worker = vpc.join(&control_plane, Launch::worker());
        let lease = worker.watch_lease();
        let old_leader = control_plane.api.await_leader(Component::ControllerManager);

        // The signer's own file may hold only one certificate.
        let new = Ca::new("second");
        control_plane.write("/etc/kubernetes/pki/second.crt", new.cert_pem());
        control_plane.write("/etc/kubernetes/pki/second.key", new.key_pem());
        let flags = |ca: &str| {
            let file = format!("/etc/kubernetes/pki/{ca}");
            format!("signing-cert-file={file}.crt\n    - --cluster-signing-key-file={file}.key")
        };
        control_plane.edit_manifest(Component::ControllerManager, &flags("ca"), &flags("second"));
        let bundle = control_plane.read(CA_FILE) + new.cert_pem();
        control_plane.replace(CA_FILE, &bundle);
        control_plane.restart_static_pod(Component::ApiServer);
        assert_ne!(control_plane.api.await_leader(Component::ControllerManager), old_leader);

        worker.replace(CA_FILE, &bundle);
        worker.embed_ca(KUBECONFIG, &bundle);
        worker.sh("nodekeeper renew");
        assert!(new.issued(&worker.certificate(CURRENT_PAIR)));
        worker.sh("systemctl restart kubelet");
        worker.await_heartbeat();
        worker.wait_all_ok();
        lease.never_lapsed().unwrap();
    });
}
