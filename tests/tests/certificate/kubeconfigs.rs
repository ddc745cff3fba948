//! Kubeconfigs that do not simply point at the store.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, CertInfo, Login, Signer, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, KUBECONFIG, NAME, Node};

use crate::{AS_BOOTSTRAPPER, AS_NODE, STEP, assert_renewed, joined, requesters, token_in_s3};

/// Returns the kubeconfig's text.
fn embed(node: &Node, validity: Validity) -> String {
    node.write_kubeconfig(KUBECONFIG, Login::Embedded(&node.ca.node(NAME, validity)));
    node.read(KUBECONFIG)
}

#[track_caller]
fn assert_repointed(node: &Node, original: &str) {
    let text = node.read(KUBECONFIG);
    assert_eq!(text.matches(CURRENT_PAIR).count(), 2, "{text}");
    assert!(!text.contains("client-key-data") && text.contains(&node.api.url()), "{text}");
    assert_eq!(node.mode(KUBECONFIG), 0o600);
    let tree = node.snapshot();
    let [backup] = tree.holding(original)[..] else {
        panic!("no one backup in {:?}", tree.paths())
    };
    assert_eq!(node.mode(backup), 0o600);
}

#[test]
fn an_embedded_certificate_is_left_alone_until_it_is_due() {
    // As in the middle of `kubeadm init`, when kubelet has already filled its store.
    let (node, _) = joined(Validity::fresh());
    let original = embed(&node, Validity::fresh());
    node.apply();
    assert_eq!((node.read(KUBECONFIG), node.api.csrs().len()), (original, 0));
}

#[test]
fn an_embedded_certificate_that_is_due_is_renewed_into_the_store() {
    let node = Node::new();
    let original = embed(&node, Validity::due());
    node.apply();
    assert_renewed(&node);
    assert_repointed(&node, &original);
    node.run("renew").exits(0);
    assert_eq!(requesters(&node), [AS_NODE, AS_NODE]);
}

#[test]
fn an_expired_embedded_certificate_gives_way_to_a_good_store_without_the_api_server() {
    let (node, good) = joined(Validity::fresh());
    let original = embed(&node, Validity::expired());
    node.api.stop();
    let agent = node.daemon();
    agent.wait_ready();
    assert_repointed(&node, &original);
    assert_eq!(node.certificate(), good);
}

#[test]
fn an_expired_embedded_certificate_with_no_store_is_recovered() {
    let node = Node::new();
    let original = embed(&node, Validity::expired());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.apply();
    assert_renewed(&node);
    assert_repointed(&node, &original);
    assert_eq!(requesters(&node), [AS_BOOTSTRAPPER]);
}

#[test]
fn the_kubeconfig_is_not_touched_before_there_is_something_better() {
    let node = Node::new();
    let original = embed(&node, Validity::due());
    node.api.set_signer(Signer::Denied);
    node.run("apply").exits(1).says("csr-denied");
    assert_eq!(node.read(KUBECONFIG), original);
}

#[test]
fn separate_files_are_never_left_as_a_certificate_with_the_wrong_key() {
    let node = Node::new();
    let old = node.ca.node(NAME, Validity::due());
    let (certificate, key) = ("/etc/ssl/worker.pem", "/etc/ssl/worker-key.pem");
    node.write(certificate, &old.cert_pem);
    node.write(key, &old.key_pem);
    node.write_kubeconfig(KUBECONFIG, Login::Files { certificate, key });
    let original = node.read(KUBECONFIG);
    node.apply();
    assert_renewed(&node);
    assert_repointed(&node, &original);
    assert!(CertInfo::from_pem(node.read(certificate)).unwrap().matches_key(node.read(key)));
}

#[test]
fn a_kubelet_that_authenticates_another_way_is_left_to_it() {
    let node = Node::new();
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: authenticator}";
    node.write(KUBECONFIG, node.kubeconfig(Login::Token("T")).replace("token: T", plugin));
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    let before = node.snapshot().under(KUBECONFIG);
    node.apply();
    before.assert_same(&node.snapshot().under(KUBECONFIG));
    assert!(!node.exists(CERT_DIR) && node.api.requests().is_empty());
}

#[test]
fn a_broken_kubeconfig_is_named_never_quoted_or_replaced_and_does_not_hold_kubelet() {
    let (node, _) = joined(Validity::fresh());
    let good = node.read(KUBECONFIG);
    let agent = node.daemon();
    for (text, cause) in [
        (String::new(), "empty"),
        (good.clone() + "    token: [hunter2\n", "line"),
        (good.replace("current-context: default-context", "current-context: gone"), "gone"),
    ] {
        node.write(KUBECONFIG, &text);
        let status = agent.wait_until(cause, |status| status.step(STEP).message.contains(cause));
        assert_eq!(status.step(STEP).says(KUBECONFIG).reason, "kubeconfig-invalid");
        assert!(!status.0.to_string().contains("hunter2"));
        agent.wait_ready();
        node.run("prestart").exits(0);
        assert_eq!(node.read(KUBECONFIG), text);
    }
    node.write(KUBECONFIG, good);
    agent.wait_for(STEP, "ok", "certificate-valid");
}

#[test]
fn the_configured_server_outranks_the_kubeconfigs() {
    let (node, _) = joined(Validity::due());
    let gone = nodekeeper_sim::ReservedPort::loopback();
    let text = node.read(KUBECONFIG).replace(&node.api.url(), &format!("https://{}", gone.addr()));
    node.write(KUBECONFIG, text);
    node.configure(format!("cluster.server = '{}'", node.api.url()));
    node.apply();
    assert_renewed(&node);
}

#[test]
fn a_certificate_shared_by_all_workers_is_not_renewed_and_names_no_node() {
    let node = Node::new();
    let shared = node.ca.client("kube-worker", "system:nodes", Validity::due());
    let (certificate, key) = ("/etc/ssl/worker.pem", "/etc/ssl/worker-key.pem");
    node.configure(
        node.asset("certificate", certificate, shared.cert_pem)
            + &node.asset("key", key, shared.key_pem),
    );
    node.write_kubeconfig(KUBECONFIG, Login::Files { certificate, key });
    let original = node.read(KUBECONFIG);
    node.apply();
    assert_eq!((node.read(KUBECONFIG), node.api.csrs().len()), (original, 0));
    assert_eq!(node.read("/etc/hostname").trim(), NAME);
}

#[test]
fn a_kubeconfig_that_is_a_link_stays_one() {
    let node = Node::new();
    node.link(KUBECONFIG, "real/kubelet.conf");
    let pair = node.ca.node(NAME, Validity::due());
    node.write_kubeconfig("/etc/kubernetes/real/kubelet.conf", Login::Embedded(&pair));
    let original = node.read(KUBECONFIG);
    node.apply();
    assert_repointed(&node, &original);
    assert!(node.path(KUBECONFIG).is_symlink());
}

#[test]
fn a_kubeconfig_that_is_an_asset_is_not_fought_over() {
    let node = Node::new();
    let text = node.kubeconfig(Login::Embedded(&node.ca.node(NAME, Validity::due())));
    node.configure(node.asset("kubeconfig", KUBECONFIG, &text));
    node.daemon().wait_for(STEP, "degraded", "path-conflict").says(CURRENT_PAIR);
    assert_eq!((node.read(KUBECONFIG), node.api.csrs().len()), (text, 0));
}
