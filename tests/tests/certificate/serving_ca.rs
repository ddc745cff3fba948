//! The serving certificate of `serverTLSBootstrap`, when the cluster moves to another CA.

use nodekeeper_sim::{Ca, CertInfo, Validity};
use nodekeeper_tests::quick::{NAME, Node};

use crate::joined;
use crate::trust::{BUNDLE, SYNC};

const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const OLD_CA: &str = "serving-certificate-old-ca";

/// The bundle has a new first CA, which is returned. `ca` has signed the serving certificate.
pub fn serving_from(ca: impl FnOnce(&Node) -> Ca) -> (Node, Ca) {
    let ((node, _), new) = (joined(Validity::fresh()), Ca::new("next"));
    let dated = "/var/lib/kubelet/pki/kubelet-server-2020-01-01-00-00-00.pem";
    node.write(dated, ca(&node).node_server(NAME).pem());
    node.link(CURRENT, "kubelet-server-2020-01-01-00-00-00.pem");
    node.write(
        "/var/lib/kubelet/config.yaml",
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nserverTLSBootstrap: true\n",
    );
    node.write(BUNDLE, [new.cert_pem(), node.ca.cert_pem()].concat());
    (node, new)
}

pub fn serving(node: &Node) -> CertInfo {
    CertInfo::from_pem(node.read(CURRENT)).unwrap()
}

fn serving_csrs(node: &Node) -> usize {
    node.api.csrs().iter().filter(|csr| csr.name.contains("serving")).count()
}

#[test]
fn it_is_reported_without_sync_ca_and_replaced_only_once_the_new_one_is_in_hand() {
    let (node, new) = serving_from(|node| node.ca.clone());
    let old = serving(&node);
    node.api.rotate_ca(&new);
    node.configure(format!("cluster.ca = '{BUNDLE}'"));
    for command in ["apply", "doctor"] {
        node.run(command).says(OLD_CA);
    }
    node.configure(SYNC);
    node.run("apply --dry-run");
    assert_eq!(serving_csrs(&node), 0);

    for _ in 0..2 {
        node.apply().says(OLD_CA).says("kubectl certificate approve");
    }
    assert_eq!((serving(&node), serving_csrs(&node)), (old, 1));
    node.api.approve_serving_csrs();
    node.apply().never_says(OLD_CA);
    assert!(new.issued(&serving(&node)) && serving(&node).matches_key(node.read(CURRENT)));
}

#[test]
fn none_is_asked_for_before_the_signer_has_moved_and_none_is_taken_from_the_old_ca() {
    let (node, new) = serving_from(|node| node.ca.clone());
    let old = serving(&node);
    node.configure(SYNC);
    node.run("apply").says(OLD_CA).says("kube-controller-manager");
    assert_eq!(serving_csrs(&node), 0);

    node.install_pair(&new.node(NAME, Validity::fresh()));
    node.api.rotate_ca(&new);
    node.api.rotate_ca(&node.ca);
    node.run("apply").says("is not approved");
    node.api.approve_serving_csrs();
    node.run("apply").says("not from that CA either");
    assert_eq!(serving(&node), old);
}

#[test]
fn one_from_a_dropped_ca_is_reported_and_one_from_a_separate_ca_is_not() {
    let (node, new) = serving_from(|node| node.ca.clone());
    node.api.rotate_ca(&new);
    node.configure(format!("cluster.ca = '{BUNDLE}'"));
    node.apply();
    node.write(BUNDLE, new.cert_pem());
    node.run("doctor").says(OLD_CA);

    let (node, new) = serving_from(|_| Ca::new("for kubelets"));
    node.api.rotate_ca(&new);
    node.configure(SYNC);
    node.apply().never_says(OLD_CA);
    assert_eq!(serving_csrs(&node), 0);
}
