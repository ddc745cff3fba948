//! `[kubeadm]`, and the operator's file for kubeadm.

use nodekeeper_tests::quick::{NAME, Node};
use serde_json::{Value, json};

use crate::{WORKS, assert_joins, await_record, configure, runs, start, worker};

const OPERATORS_FILE: &str = "/etc/kubernetes/kubeadm.yaml";
const OPERATORS_CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {token: secret.0123456789abcdef}}
nodeRegistration:
  taints: [{key: gpu, effect: NoSchedule}]
";

#[test]
fn a_configuration_that_cannot_join_is_refused_with_what_it_lacks() {
    let token = "certificate.bootstrap_token.source = 's3://assets/token.enc'";
    for (toml, words) in [
        ("kubeadm.join = 'control-plane'".to_owned(), "[control_plane] shared_pki"),
        ("kubeadm.init_lock = 's3://assets/locks/'".to_owned(), "name one object"),
        ("kubeadm = { join = 'worker', replace_etcd_member = true }".to_owned(), "only for"),
        ("kubeadm.join = 'worker'\ncluster.join = true".to_owned(), "only one of them"),
        ("kubeadm.join = 'worker'".to_owned(), "needs a credential"),
        (format!("kubeadm.join = 'worker'\n{token}"), "[cluster] server and ca"),
    ] {
        let node = Node::new();
        node.configure(toml);
        node.run("config check").exits(2).says(words);
        node.run("join").exits(2).says(words);
    }
}

#[test]
fn the_operators_file_is_waited_for_and_given_to_kubeadm_with_our_discovery() {
    let node = worker(&[WORKS]);
    configure(&node, &format!("config = '{OPERATORS_FILE}'"));
    node.run("config check").exits(0).says(OPERATORS_FILE);
    node.write(OPERATORS_FILE, "kind: InitConfiguration\n");
    node.run("config check").exits(2).says("no JoinConfiguration");
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, "no JoinConfiguration");
    node.write(OPERATORS_FILE, OPERATORS_CONFIG);
    assert_joins(&node, join);

    let given = "/run/nodekeeper/kubeadm-join.json";
    assert_eq!(runs(&node), [format!("join --config {given} --rootfs {}", node.root().display())]);
    let config: Value = node.read(given).parse().unwrap();
    let discovery = json!({"file": {"kubeConfigPath": "/run/nodekeeper/discovery.conf"}});
    let registration = json!({"name": NAME, "taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    assert_eq!((&config["discovery"], &config["nodeRegistration"]), (&discovery, &registration));
    assert_eq!((node.mode(given), node.read(OPERATORS_FILE)), (0o600, OPERATORS_CONFIG.into()));
}

#[test]
fn unsetting_join_ends_the_attempts() {
    let node = worker(&["fail"]);
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, "kubeadm-failed");
    node.configure("");
    join.finish().exits(0).says("has been unset");
    assert!(!node.exists("/run/nodekeeper/enroll"));
}
