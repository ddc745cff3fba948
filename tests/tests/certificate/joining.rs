//! A node without a kubeconfig: waiting for kubeadm, or joining by itself.

use std::time::Duration;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Fault, Instance, Login, Signer, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, KUBECONFIG, Node, holds_for};

use crate::{
    AS_BOOTSTRAPPER, AS_NODE, STEP, assert_renewed, await_renewal, ca_key_on_disk, first_csr,
    give_bootstrap_kubeconfig, joined, requesters, token_in_s3,
};

fn cluster(node: &Node) -> String {
    node.write("/etc/ca.crt", node.ca.cert_pem());
    format!("[cluster]\njoin = true\nserver = '{}'\nca = '/etc/ca.crt'\n", node.api.url())
}

#[track_caller]
fn assert_no_credential_appears(node: &Node) {
    holds_for(Duration::from_millis(700), "there is no credential", || {
        !node.exists(KUBECONFIG) && node.list(CERT_DIR).is_empty()
    });
}

#[test]
fn without_join_nothing_is_written_or_asked_until_kubeadm_has_joined() {
    let node = Node::new();
    give_bootstrap_kubeconfig(&node);
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &ca_key_on_disk(&node));
    let agent = node.daemon();
    agent.wait_for(STEP, "waiting", "not-joined");
    assert_no_credential_appears(&node);
    assert_eq!(node.api.requests().len(), 0);

    node.join(Validity::fresh());
    agent.wait_for(STEP, "ok", "certificate-valid");
    assert_eq!(node.api.csrs().len(), 0);
}

#[test]
fn kubeadm_reset_is_not_undone_even_by_a_csr_that_was_out() {
    let (node, _) = joined(Validity::due());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &ca_key_on_disk(&node));
    node.api.set_signer(Signer::Pending);
    let agent = node.daemon();
    first_csr(&node);
    node.remove(KUBECONFIG);
    node.remove("/var/lib/kubelet");
    agent.wait_for(STEP, "waiting", "not-joined");
    node.api.set_signer(Signer::Working);
    agent.reload();
    assert_no_credential_appears(&node);
}

#[test]
fn join_takes_a_blank_node_to_a_kubeconfig_that_works() {
    let node = Node::new();
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &cluster(&node));
    node.apply();
    assert_renewed(&node);
    assert_eq!((node.mode(KUBECONFIG), node.mode(CERT_DIR)), (0o600, 0o755));
    assert_eq!(node.snapshot().holding(BOOTSTRAP_TOKEN), [""; 0]);

    // The kubeconfig alone now leads to the server, its CA and the certificate.
    node.configure("");
    node.remove("/etc/ca.crt");
    node.run("renew").exits(0);
    assert_eq!(requesters(&node), [AS_BOOTSTRAPPER, AS_NODE]);
}

#[test]
fn join_takes_the_server_and_ca_from_a_bootstrap_kubeconfig() {
    let node = Node::new();
    node.configure("cluster.join = true");
    give_bootstrap_kubeconfig(&node);
    node.apply();
    assert_renewed(&node);
    let kubeconfig = node.read(KUBECONFIG);
    assert!(kubeconfig.contains(&node.api.url()) && !kubeconfig.contains(BOOTSTRAP_TOKEN));
}

#[test]
fn join_writes_no_kubeconfig_before_there_is_a_certificate_and_does_not_hold_kubelet() {
    let node = Node::new();
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &cluster(&node));
    node.api.set_signer(Signer::Pending);
    let agent = node.daemon();
    agent.wait_for_reason(STEP, "csr-pending");
    agent.wait_ready();
    assert!(!node.exists(KUBECONFIG));
    node.api.set_signer(Signer::Working);
    await_renewal(&node, &agent);
    agent.wait_healthy();
    assert!(node.exists(KUBECONFIG));
}

#[test]
fn join_restores_a_lost_kubeconfig_without_a_new_csr() {
    let (node, old) = joined(Validity::fresh());
    node.configure(cluster(&node));
    node.remove(KUBECONFIG);
    node.apply();
    assert!(node.read(KUBECONFIG).contains(CURRENT_PAIR));
    assert_eq!((node.certificate(), node.api.csrs().len()), (old, 0));
}

#[test]
fn join_says_which_setting_it_lacks() {
    let node = Node::new();
    node.configure(cluster(&node));
    node.run("apply --timeout 1h").exits(1).says("bootstrap_token");
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + "cluster.join = true");
    node.run("apply --timeout 1h").exits(1).says("server");
}

#[test]
fn join_replaces_baked_credentials_with_the_nodes_own() {
    let node = Node::new();
    node.join_as("ip-10-0-0-9.eu-west-1.compute.internal", Validity::fresh());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &cluster(&node));
    node.apply();
    assert_renewed(&node);
    let mut presented = node.api.requests().into_iter().filter_map(|r| r.client_certificate);
    assert!(presented.all(|certificate| certificate.common_name == AS_NODE));
}

#[test]
fn join_waits_for_a_ca_that_is_an_asset() {
    let node = Node::new();
    let config = token_in_s3(&node, BOOTSTRAP_TOKEN) + &cluster(&node);
    node.remove("/etc/ca.crt");
    node.configure(config + &node.asset("ca", "/etc/ca.crt", node.ca.cert_pem()));
    node.s3.inject(Fault::Delay(Duration::from_millis(500)).on("ca.enc"));
    node.apply().never_says("source-missing");
    assert_renewed(&node);
}

#[test]
fn a_csr_that_came_with_the_image_is_not_collected() {
    let node = Node::new();
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &cluster(&node));
    node.api.set_signer(Signer::Unsigned);
    let builder = node.daemon();
    first_csr(&node);
    builder.stop();

    // The same address, and so the same name.
    node.move_to(Instance { id: "i-0fedcba9876543210".into(), ..Instance::default() });
    node.api.set_signer(Signer::Working);
    node.apply();
    assert_renewed(&node);
    assert!(!first_csr(&node).certificate().unwrap().matches_key(node.read(CURRENT_PAIR)));
}

#[test]
fn a_join_under_another_name_is_not_raced_while_its_kubelet_keeps_exiting() {
    let node = Node::new();
    node.apply();
    // What `kubeadm join --node-name chosen` and a kubelet that failed to start have written.
    give_bootstrap_kubeconfig(&node);
    let flags = "KUBELET_KUBEADM_ARGS=\"--hostname-override=chosen\"\n";
    node.write("/var/lib/kubelet/kubeadm-flags.env", flags);
    let login = Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR };
    node.write_kubeconfig(KUBECONFIG, login);
    let output = node.apply();
    assert_eq!(requesters(&node), [""; 0]);
    output.says("not-joined");
}

#[test]
fn a_kubeconfig_asset_that_only_names_the_store_does_not_keep_baked_credentials_in_place() {
    let node = Node::new();
    node.join_as("ip-10-0-0-9.eu-west-1.compute.internal", Validity::fresh());
    let kubeconfig = node.asset("kubeconfig", KUBECONFIG, node.read(KUBECONFIG));
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &kubeconfig);
    node.apply();
    assert_renewed(&node);
}
