//! With `shared_pki`, the node's files follow what is published there.

use nodekeeper_sim::{Ca, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{FOLLOW_SHARED_PKI, KUBECONFIG, MANIFESTS, Node, PKI, SHARED_PKI};
use rcgen::KeyPair;
use time::Duration;

use crate::shape::{ADMIN, Plane, findings, pods};
use crate::{SCHEDULER, STEP};

const REFUSED: &str = "shared-pki-refused";

/// Changes what a node has in `shared_pki`, given a CA that the node does not know.
type Publish = fn(&Node, &Ca);

/// A node that trusts its own CA and the one that is returned.
fn trusting_both() -> (Node, Ca) {
    let (node, new) = (Node::with_shared_pki(), Ca::new("kubernetes"));
    node.apply();
    node.publish(&[&node.ca, &new]);
    node.apply();
    (node, new)
}

/// The daemon and doctor both give `reason` with these `words`, and no file of kubeadm's changes.
#[track_caller]
fn assert_holds_back(node: &Node, reason: &str, words: &str) {
    let kubeadms =
        || node.snapshot().under("/etc/kubernetes").without("/etc/kubernetes/cloud-config");
    let before = kubeadms();
    let daemon = node.daemon();
    daemon.wait_until(reason, |status| {
        let mut told = status.warnings().into_iter().chain([status.step(STEP)]);
        told.any(|one| one.reason == reason && one.message.contains(words))
    });
    daemon.stop();
    let found = findings(&node.run("doctor --json"));
    let agrees = |one: &serde_json::Value| {
        one["reason"] == reason && one["message"].as_str().is_some_and(|text| text.contains(words))
    };
    assert!(found.iter().any(agrees), "{found:#?}");
    before.assert_same(&kubeadms());
}

#[test]
fn three_publications_rotate_the_ca_and_leave_the_manifest_as_it_was() {
    let (node, new) = (Node::with_shared_pki(), Ca::new("another name"));
    let old = node.ca.clone();
    let manifest = format!("{MANIFESTS}/kube-controller-manager.yaml");
    let before = node.read(&manifest);
    node.list_worker("a-worker", &[&old, &new], None);
    for cas in [&[&old][..], &[&old, &new], &[&new, &old], &[&new]] {
        node.publish(cas);
        node.apply();
        node.assert_follows(cas);
        assert_eq!(
            node.api.published_cas().contains(new.cert_pem()),
            cas.len() > 1 || cas[0].info() == new.info()
        );
    }
    assert_eq!(node.read(&manifest), before);
    assert_eq!(node.read(&format!("/var/lib/nodekeeper/backup{PKI}/ca.key")), old.key_pem());
}

#[test]
fn each_stage_is_undone_by_the_one_before_and_kubelet_and_cluster_info_follow() {
    let (node, new) = trusting_both();
    let old = node.ca.clone();
    node.join(Validity::fresh());
    node.list_worker("a-worker", &[&old, &new], None);
    for cas in [&[&new, &old][..], &[&old, &new], &[&old]] {
        node.publish(cas);
        node.apply();
        node.assert_follows(cas);
        node.apply();
        assert_eq!(node.embedded_cas(KUBECONFIG).matches("BEGIN").count(), cas.len());
    }
    assert_eq!([node.api.published_cas(), node.api.extension_cas()], [old.cert_pem(); 2]);
}

#[test]
fn a_dry_run_names_the_change_and_makes_none() {
    let node = Node::with_shared_pki();
    node.publish(&[&node.ca, &Ca::new("kubernetes")]);
    let before = node.snapshot();
    node.run("apply --dry-run").exits(0).says("follow shared_pki");
    before.assert_same(&node.snapshot());
}

#[test]
fn a_stage_waits_for_the_worker_that_it_would_cut_off() {
    let (node, new) = trusting_both();
    node.list_worker("a-slow-worker", &[&node.ca], Some(&node.ca));
    node.publish(&[&new, &node.ca]);
    assert_holds_back(&node, "ca-rotation-waiting", "on a-slow-worker, the running kubelet");

    let (node, new) = trusting_both();
    node.list_worker("a-slow-worker", &[&node.ca, &new], Some(&node.ca));
    node.publish(&[&new, &node.ca]);
    node.apply();
    node.publish(&[&new]);
    assert_holds_back(&node, "ca-rotation-waiting", "client certificate is from the old CA");
}

#[test]
fn a_publication_that_no_node_could_follow_is_refused_with_its_cause() {
    let cases: [(&str, Publish); 7] = [
        ("skips a stage", |node, new| node.publish(&[new, &node.ca])),
        ("not the key of the first certificate", |node, new| {
            node.publish(&[&node.ca, new]);
            node.write(&format!("{SHARED_PKI}/ca.key"), new.key_pem());
        }),
        ("Go does not take", |node, _| {
            let leaf = node.ca.server(&["kubernetes"]).cert_pem;
            node.write(&format!("{SHARED_PKI}/ca.crt"), node.ca.cert_pem().to_owned() + &leaf);
        }),
        ("not in date", |node, _| {
            node.publish(&[&Ca::with_validity("kubernetes", Validity::expired()), &node.ca]);
        }),
        ("is not etcd's CA", |node, new| {
            node.write_pair(&format!("{SHARED_PKI}/etcd/ca.crt"), new.cert_pem(), new.key_pem());
        }),
        ("is not the front proxy's CA", |node, new| {
            node.write(&format!("{SHARED_PKI}/front-proxy-ca.key"), new.key_pem());
        }),
        ("is not the service-account key", |node, _| {
            for dir in [PKI, SHARED_PKI] {
                node.write(&format!("{dir}/sa.pub"), KeyPair::generate().unwrap().public_key_pem());
            }
        }),
    ];
    for (words, publish) in cases {
        let node = Node::with_shared_pki();
        publish(&node, &Ca::new("kubernetes"));
        assert_holds_back(&node, REFUSED, words);
    }
}

#[test]
fn a_controller_manager_with_signing_files_of_its_own_stops_a_rotation_and_nothing_else() {
    let node = Node::with_shared_pki();
    node.write_pair(&format!("{PKI}/own.crt"), node.ca.cert_pem(), node.ca.key_pem());
    let flags = format!(
        "--cluster-signing-cert-file={PKI}/own.crt --cluster-signing-key-file={PKI}/own.key"
    );
    node.write_manifest("kube-controller-manager", &flags);
    node.apply();
    node.publish(&[&node.ca, &Ca::new("kubernetes")]);
    assert_holds_back(&node, REFUSED, "does not sign from");
}

#[test]
fn files_from_windows_are_followed_and_a_newer_issue_of_any_ca_is_taken() {
    let (node, new) = (Node::with_shared_pki(), Ca::new("kubernetes"));
    let etcd = [".crt", ".key"].map(|end| node.read(&format!("{PKI}/etcd/ca{end}")));
    let later = Ca::from_pem(&etcd[0], &etcd[1]).extended(Duration::days(999));
    node.write(&format!("{SHARED_PKI}/etcd/ca.crt"), later.cert_pem());
    node.publish(&[&node.ca, &new]);
    for name in ["ca.crt", "ca.key", "etcd/ca.crt", "etcd/ca.key"] {
        let path = format!("{SHARED_PKI}/{name}");
        node.write(&path, format!("\u{feff}{}", node.read(&path).replace('\n', "\r\n")));
    }
    node.apply();
    node.assert_follows(&[&node.ca, &new]);
    assert_eq!(node.read(&format!("{PKI}/etcd/ca.crt")), later.cert_pem());
}

#[test]
fn the_operators_own_cas_and_comments_stay_in_a_bundle_and_in_kubesprays_directory() {
    let (mut plane, new, corporate) =
        (Plane::kubespray(300), Ca::new("kubernetes"), Ca::new("corp"));
    let pki = crate::shape::KUBESPRAY_PKI;
    let clients = format!("{pki}/clients.pem");
    let text = format!("# corporate\n{}{}", corporate.cert_pem(), plane.ca.cert_pem());
    plane.write(&clients, &text);
    plane.put(pods::api_server_in(pki).set("--client-ca-file", &clients));
    plane.configure(FOLLOW_SHARED_PKI);
    plane.publish(&[&plane.ca, &new]);
    plane.run("apply --timeout 5s");
    assert_eq!(plane.read(&clients), text + new.cert_pem());
    assert_eq!(plane.signing_file(), format!("{pki}/ca-signing.crt"));
    for path in [ADMIN, SCHEDULER] {
        assert_eq!(plane.embedded_cas(path), plane.read(&format!("{pki}/ca.crt")));
    }
}

#[test]
fn the_controller_manager_returns_to_the_name_that_it_had_if_the_files_are_links() {
    let node = Node::with_shared_pki();
    for (name, target) in [("ca.crt", "root.pem"), ("ca.key", "root-key.pem")] {
        let (name, target) = (format!("{PKI}/{name}"), format!("{PKI}/{target}"));
        node.write(&target, node.read(&name));
        node.remove(&name);
        node.link(&name, &target);
    }
    node.list_worker("a-worker", &[&node.ca], None);
    let new = Ca::new("kubernetes");
    for (cas, file) in [(&[&node.ca, &new][..], "ca-signing.crt"), (&[&node.ca], "ca.crt")] {
        node.publish(cas);
        node.apply();
        assert_eq!(node.signing_file(), format!("{PKI}/{file}"));
    }
}

#[test]
fn kubelet_follows_a_control_plane_that_has_another_directory() {
    let (plane, new) = (Plane::kubespray(300), Ca::new("kubernetes"));
    plane.remove(PKI);
    plane.configure(FOLLOW_SHARED_PKI);
    plane.publish(&[&plane.ca, &new]);
    let daemon = plane.daemon();
    daemon.wait_for("certificate", "ok", "certificate-valid");
    daemon.wait_until("kubelet's CAs", |_| {
        daemon.reload();
        plane.embedded_cas(KUBECONFIG).contains(new.cert_pem())
    });
}

#[test]
fn the_setting_needs_renewal_and_a_directory_of_its_own() {
    let node = Node::new();
    node.configure(FOLLOW_SHARED_PKI.replace("renew = true, ", ""));
    node.run("config check").exits(2).says("renew = true");
    node.configure(format!("{FOLLOW_SHARED_PKI}cluster.sync_ca = false"));
    node.run("config check").exits(2).says("kubelet must follow");
    node.configure(FOLLOW_SHARED_PKI.replace("shared-pki", "pki/"));
    node.run("config check").exits(2).says("another directory");
}
