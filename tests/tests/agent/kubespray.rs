//! The gate in front of kubespray's unit, which has other variables than kubeadm's.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Login, Validity};
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, KUBECONFIG, NAME, Node, Process};

use crate::sourced;

const OVERRIDES: &str = "/run/nodekeeper/kubeadm.env";
const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";
const BOOTSTRAP: &str = "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf";
const OTHER_ARGS: &str =
    "--config=/etc/kubernetes/kubelet-config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf";

/// Runs the gate, and returns the `KUBELET_ARGS` that the unit ends up with.
fn kubelet_args(node: &Node, variables: &[(&str, &str)]) -> String {
    let mut command = node.command("prestart");
    command.env("KUBELET_ADDRESS", "--node-ip=10.9.9.9");
    command.env("KUBELET_ARGS", format!("{BOOTSTRAP} {OTHER_ARGS}"));
    command.envs(variables.iter().copied());
    Process::start(&mut command).finish().exits(0);
    assert_eq!(node.read(OVERRIDES).lines().count(), 1, "{}", node.read(OVERRIDES));
    sourced(node, OVERRIDES, "KUBELET_ARGS")
}

#[test]
fn only_the_flags_that_kubespray_does_not_give_are_added() {
    let node = Node::new();
    node.configure("[kubelet]\nnode_ip = ['ipv4']\ncloud_provider = 'external'");
    node.apply();
    let id = node.imds.instance().provider_id();
    let ours = format!("--hostname-override={NAME} --provider-id={id} --cloud-provider=external");
    assert_eq!(kubelet_args(&node, &[]), format!("{ours} {BOOTSTRAP} {OTHER_ARGS}"));

    node.write(KUBELET_CONFIG, "providerID: theirs\n");
    let theirs = [
        ("KUBELET_HOSTNAME", "--hostname-override=node1"),
        ("KUBELET_CLOUDPROVIDER", "--cloud-provider=external"),
    ];
    assert_eq!(kubelet_args(&node, &theirs), format!("{BOOTSTRAP} {OTHER_ARGS}"));
}

#[test]
fn with_an_expired_certificate_kubelet_gets_our_flags_and_loses_the_one_that_it_would_exit_on() {
    let node = Node::new();
    node.apply();
    node.join(Validity::expired());
    let id = node.imds.instance().provider_id();
    let expected = format!("--hostname-override={NAME} --provider-id={id} {OTHER_ARGS}");
    assert_eq!(kubelet_args(&node, &[]), expected);
}

#[test]
fn a_kubelet_that_does_not_rotate_is_not_left_to_wait_for_its_own_proxy() {
    for (server, rotates, is_dropped) in [
        ("https://localhost:6443", false, true),
        ("https://localhost:6443", true, false),
        ("https://api.prod.internal:6443", false, false),
    ] {
        let node = Node::new();
        node.apply();
        node.join(Validity::expired());
        node.write(KUBECONFIG, node.read(KUBECONFIG).replace(&node.api.url(), server));
        node.write("/etc/kubernetes/manifests/nginx-proxy.yml", "kind: Pod\n");
        node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token(BOOTSTRAP_TOKEN));
        node.write(KUBELET_CONFIG, format!("rotateCertificates: {rotates}\n"));
        let args = kubelet_args(&node, &[]);
        assert_eq!(!args.contains(BOOTSTRAP), is_dropped, "{server}, {rotates}: {args}");
    }
}
