//! A stock kubeadm node boots with an expired certificate, and its API server needs kubelet first.

use base64::prelude::*;
use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{BOOTSTRAP_TOKEN, BOOTSTRAP_USER, Controllers, Moto, eventually};
use nodekeeper_tests::quick::{CONFIG, CURRENT_PAIR, KUBECONFIG, NAME};
use time::{Duration, OffsetDateTime};

use crate::rig::{Rig, SHORT_NAME, await_journal, with_rig};

/// Joins without the agent, and leaves everything off with the certificate lapsed.
fn sleep_through_expiry(rig: &mut Rig) {
    rig.boot_and_join(SHORT_NAME, "");
    rig.await_heartbeat(SHORT_NAME);
    rig.node.power_off();
    rig.cluster.stop_api();
    rig.replace_certificate(&rig.cluster.ca().node(SHORT_NAME, Validity::expired()));
}

/// Boots with the agent, and starts the control plane only once kubelet could have started its pods.
fn heals_unattended(rig: &mut Rig, config: &str) {
    rig.node.install_agent();
    rig.node.write(CONFIG, rig.config(config));
    rig.node.boot();
    rig.kubelet_pid();
    await_journal(&rig.node, "kubelet", "Adding static pod path");
    rig.cluster.start_api();
    rig.cluster.set_controllers(Controllers::STOCK);

    eventually("the cluster signs a certificate of ordinary length", || {
        let expiry = rig.certificate().validity.not_after;
        (expiry > OffsetDateTime::now_utc() + Duration::days(300)).then_some(()).ok_or(expiry)
    });
    rig.await_heartbeat(SHORT_NAME);
    rig.node.wait_all_ok();
}

#[test]
fn without_the_agent_kubelet_cannot_start_and_with_it_a_token_from_s3_heals_the_node() {
    with_rig(&Moto::NEEDS, |rig| {
        sleep_through_expiry(rig);
        rig.node.boot();
        await_journal(&rig.node, "kubelet", "bootstrap-kubelet.conf: no such file");
        await_journal(&rig.node, "kubelet", "status=1/FAILURE");
        assert!(!rig.node.journal("kubelet").contains("Adding static pod path"));
        rig.node.power_off();

        let moto = Moto::start();
        moto.upload("token.enc", moto.encrypt(BOOTSTRAP_TOKEN.as_bytes(), ""));
        let token = "[certificate]\nbootstrap_token = { source = \"s3://assets/token.enc\" }";
        heals_unattended(rig, &(moto.endpoints() + token));

        assert_eq!(rig.cluster.requesters(), [BOOTSTRAP_USER; 2], "the join, then the recovery");
        // Only the user-data of the original join may hold the token.
        let places = "/etc /run/nodekeeper /var/lib/nodekeeper /var/lib/kubelet";
        assert_eq!(rig.node.sh(&format!("grep -rlF {BOOTSTRAP_TOKEN} {places} || true")), "");
        assert!(!rig.node.journal("nodekeeper").contains(BOOTSTRAP_TOKEN));
    });
}

#[test]
fn the_ca_key_heals_a_control_plane_node() {
    with_rig(&[], |rig| {
        sleep_through_expiry(rig);
        rig.node.write("/etc/kubernetes/pki/ca.key", rig.cluster.ca().key_pem());
        heals_unattended(rig, "[certificate]\nca_key = \"/etc/kubernetes/pki/ca.key\"");

        let requesters = rig.cluster.requesters().split_off(1);
        let node = format!("system:node:{SHORT_NAME}");
        assert!(
            !requesters.is_empty() && requesters.iter().all(|user| *user == node),
            "{requesters:?}"
        );
    });
}

#[test]
fn a_damaged_store_and_an_embedded_certificate_are_mended_without_a_recovery_credential() {
    with_rig(&[], |rig| {
        rig.node.install_agent();
        rig.boot_and_join(SHORT_NAME, "");
        rig.node.wait_all_ok();
        rig.node.sh("nodekeeper renew");

        // The newest pair is lost with the power, and the one before it is still good.
        rig.node.power_off();
        rig.node.write(&rig.stored_pair(), "");
        rig.node.boot();
        rig.assert_one_name(NAME);
        rig.node.wait_all_ok();

        // Older kubeadm left the first certificate in the kubeconfig, where nothing renews it.
        rig.node.power_off();
        let expired = rig.cluster.ca().node(NAME, Validity::expired());
        let embed = |text: String, field: &str, pem: &str| {
            let data = format!("{field}-data: {}", BASE64_STANDARD.encode(pem));
            text.replace(&format!("{field}: {CURRENT_PAIR}"), &data)
        };
        let kubeconfig = embed(rig.read(KUBECONFIG), "client-certificate", &expired.cert_pem);
        let kubeconfig = embed(kubeconfig, "client-key", &expired.key_pem);
        assert!(!kubeconfig.contains(CURRENT_PAIR), "{kubeconfig}");
        rig.node.write(KUBECONFIG, kubeconfig);
        rig.node.boot();
        rig.assert_one_name(NAME);
        rig.node.wait_all_ok();
        assert!(rig.read(KUBECONFIG).contains(CURRENT_PAIR));
        assert_eq!(rig.cluster.requesters().len(), 2, "the join and the renewal");
    });
}
