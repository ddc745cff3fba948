//! Kubelet's own trust, beside `[cluster] ca`.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_sim::{Ca, Instance, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CONFIG, KUBECONFIG, Node};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::joined;

pub const BUNDLE: &str = "/etc/cluster-ca.crt";
pub const CLIENT_CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const SYNC: &str = "cluster = { ca = '/etc/cluster-ca.crt', sync_ca = true }";

/// The cluster has begun to trust a second CA. Returns the bundle too.
pub fn rotating() -> (Node, String) {
    let (node, _) = joined(Validity::fresh());
    let bundle = [node.ca.cert_pem(), Ca::new("next").cert_pem()].concat();
    node.write(BUNDLE, &bundle);
    give_client_ca(&node);
    (node, bundle)
}

/// Has kubelet verify its callers with the cluster's CA, as kubeadm does.
pub fn give_client_ca(node: &Node) {
    node.write(CLIENT_CA, node.ca.cert_pem());
    node.write(
        "/var/lib/kubelet/config.yaml",
        format!("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nauthentication: {{x509: {{clientCAFile: {CLIENT_CA}}}}}\n"),
    );
}

pub fn embeds(node: &Node, bundle: &str) -> bool {
    node.read(KUBECONFIG).contains(&BASE64_STANDARD.encode(bundle))
}

#[test]
fn a_difference_is_only_reported_until_sync_ca_is_set() {
    let (node, bundle) = rotating();
    node.configure(format!("cluster.ca = '{BUNDLE}'"));
    for command in ["apply", "doctor"] {
        node.run(command).says("kubelet-trust-differs").says("sync_ca");
    }
    node.configure(SYNC);
    node.run("apply --dry-run")
        .says(&format!("would replace {CLIENT_CA}"))
        .says(&format!("would replace {KUBECONFIG}"));
    assert!(!embeds(&node, &bundle) && node.read(CLIENT_CA) != bundle);
    node.apply().never_says("kubelet-trust-differs");
    assert!(embeds(&node, &bundle) && node.read(CLIENT_CA) == bundle);

    node.configure("cluster.sync_ca = true");
    node.run("config check").exits(0);
}

#[test]
fn a_node_that_missed_a_stage_keeps_the_old_ca_until_its_certificate_has_moved() {
    for has_signer_moved in [true, false] {
        let ((node, _), old) = (joined(Validity::fresh()), Ca::new("old"));
        let both = [old.cert_pem(), node.ca.cert_pem()].concat();
        node.configure(SYNC);
        node.api.rotate_ca(&old);
        node.write(BUNDLE, &both);
        node.apply();
        assert!(embeds(&node, &both) && old.issued(&node.certificate()));

        node.write(BUNDLE, node.ca.cert_pem());
        if has_signer_moved {
            node.api.rotate_ca(&node.ca);
            let daemon = node.daemon();
            daemon.wait_until("the old CA has gone", |_| {
                embeds(&node, node.ca.cert_pem()) && !embeds(&node, &both)
            });
            assert!(node.ca.issued(&node.certificate()));
        } else {
            node.run("apply --timeout 50s").says("still from the CA that is to be dropped");
            assert!(embeds(&node, &both));
        }
    }
}

#[test]
fn a_bundle_that_does_not_verify_the_live_server_is_never_synced() {
    let (node, _) = rotating();
    node.configure(SYNC);
    let before = [KUBECONFIG, CLIENT_CA].map(|file| node.read(file));
    node.api.stop();
    node.run_to_timeout("apply", "kubelet-trust-differs");
    node.api.restart();
    node.write(BUNDLE, Ca::new("another cluster").cert_pem());
    node.run_to_timeout("apply", "not signed by a trusted CA")
        .says("kubelet-trust-differs")
        .says("put this cluster's CA in that file");
    assert_eq!([KUBECONFIG, CLIENT_CA].map(|file| node.read(file)), before);
}

#[test]
fn an_asset_the_file_that_the_cluster_signs_with_and_a_separate_client_ca_are_left_alone() {
    let (node, bundle) = rotating();
    node.write("/srv/set/ca.crt", node.ca.cert_pem());
    node.configure("assets.set = { source = '/srv/set/', dir = '/etc/kubernetes/pki' }");
    node.apply();
    node.configure(format!("{}\n{SYNC}", node.read(CONFIG)));
    node.apply().says("at its source");
    assert!(embeds(&node, &bundle) && node.read(CLIENT_CA) == node.ca.cert_pem());

    let (node, bundle) = rotating();
    node.configure(SYNC);
    node.write("/etc/kubernetes/pki/ca.key", node.ca.key_pem());
    node.apply().says("by hand");
    assert!(embeds(&node, &bundle) && node.read(CLIENT_CA) == node.ca.cert_pem());

    let ((node, bundle), own) = (rotating(), Ca::new("for callers"));
    node.configure(SYNC);
    node.write(CLIENT_CA, own.cert_pem());
    node.apply().never_says("kubelet-trust-differs");
    assert!(embeds(&node, &bundle) && node.read(CLIENT_CA) == own.cert_pem());
}

#[test]
fn doctor_judges_by_the_ca_that_kubelet_trusts() {
    let (node, _) = rotating();
    node.configure(format!("cluster.ca = '{BUNDLE}'"));
    node.apply();
    let [own, retired] =
        [&node.ca, &Ca::new("retired")].map(|ca| BASE64_STANDARD.encode(ca.cert_pem()));
    node.write(KUBECONFIG, node.read(KUBECONFIG).replace(&own, &retired));
    node.run("doctor").exits(1).says("FIRST CAUSE: kubelet-trust-differs").says("cannot verify");
}

#[test]
fn config_check_says_that_kubeadm_will_not_join_over_an_asset_at_its_ca() {
    let node = Node::new();
    node.configure(node.asset("ca", CLIENT_CA, node.ca.cert_pem()));
    node.run("config check").exits(0).says("kubeadm join");
}

#[test]
fn a_bundle_is_judged_as_kubelet_would_judge_it_at_the_address_that_kubelet_dials() {
    // Our own TLS library would take it, since it looks at no root's dates.
    let ca = Ca::with_validity("kubernetes", Validity::expired());
    let node = Node::with_ca(Instance::default(), ca);
    node.join(Validity::fresh());
    node.write(BUNDLE, [node.ca.cert_pem(), Ca::new("next").cert_pem()].concat());
    node.configure(SYNC);
    let before = node.read(KUBECONFIG);
    node.run_to_timeout("apply", "kubelet-trust-differs");
    assert_eq!(node.read(KUBECONFIG), before);

    let ((node, _), other) = (rotating(), Node::new());
    node.write(BUNDLE, other.ca.cert_pem());
    node.configure(SYNC.replace('}', &format!(", server = '{}' }}", other.api.url())));
    let before = node.read(KUBECONFIG);
    node.run_to_timeout("apply", "not signed by a trusted CA").says("kubelet-trust-differs");
    assert_eq!(node.read(KUBECONFIG), before);
}

/// The node's CA, issued again with its own name and key.
pub fn issued_again(node: &Node, change: fn(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, node.ca.info().common_name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    params.self_signed(&KeyPair::from_pem(node.ca.key_pem()).unwrap()).unwrap().pem()
}

#[test]
fn a_ca_that_was_issued_again_in_a_form_that_go_refuses_is_never_synced() {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

    let (node, _) = rotating();
    node.configure(SYNC);
    let before = [KUBECONFIG, CLIENT_CA].map(|file| node.read(file));
    let is_refused = |why: &str, change| {
        node.write(BUNDLE, issued_again(&node, change));
        node.run_to_timeout("apply", why).says("kubelet-trust-differs");
        assert_eq!(node.read(CLIENT_CA), before[1]);
    };
    is_refused("keyCertSign", |ca| ca.key_usages = vec![KeyUsagePurpose::DigitalSignature]);
    is_refused("serverAuth", |ca| ca.extended_key_usages = vec![ClientAuth]);
    is_refused("not marked as a CA", |ca| ca.is_ca = IsCa::ExplicitNoCa);
    assert_eq!(node.read(KUBECONFIG), before[0]);
    is_refused("clientAuth", |ca| ca.extended_key_usages = vec![ServerAuth]);

    let sound = issued_again(&node, |_| ());
    node.write(BUNDLE, &sound);
    node.apply();
    assert!(embeds(&node, &sound) && node.read(CLIENT_CA) == sound);
}

#[test]
fn a_bundle_that_keeps_changing_is_followed_slowly_and_reported() {
    let (node, both) = rotating();
    node.configure(SYNC);
    let agent = node.daemon();
    for bundle in [&both, node.ca.cert_pem(), &both, node.ca.cert_pem(), &both] {
        node.write(BUNDLE, bundle);
        agent.wait_until("the bundle", |_| node.read(CLIENT_CA) == bundle && embeds(&node, bundle));
    }
    node.write(BUNDLE, node.ca.cert_pem());
    agent.wait_for_warning("keeps-changing").says("[cluster] ca");
    assert_eq!(node.read(CLIENT_CA), both);
    agent.reload();
    agent.wait_until("the last bundle", |_| node.read(CLIENT_CA) == node.ca.cert_pem());
}
