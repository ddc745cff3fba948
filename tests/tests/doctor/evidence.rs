//! What is on this node is looked at before the network is blamed, by doctor and daemon alike.

use nodekeeper_sim::{Fault, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, NAME, Node, Process};

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

#[test]
fn an_address_on_this_node_that_refuses_points_at_what_should_listen_there() {
    let node = Node::new();
    node.join(Validity::fresh());
    node.api.stop();
    for (manifest, remedy) in [
        ("", "local proxy"),
        ("nginx-proxy.yml", "(nginx-proxy)"),
        ("kube-apiserver.yaml", "kube-apiserver and etcd"),
    ] {
        node.write(
            &format!(
                "/etc/kubernetes/manifests/{}",
                if manifest.is_empty() { ".swap" } else { manifest }
            ),
            "",
        );
        node.run("doctor")
            .exits(1)
            .says(remedy)
            .says("from kubelet's kubeconfig")
            .never_says("security groups");
        node.run_to_timeout("apply", remedy);
    }
}

#[test]
fn a_cloud_config_that_holds_credentials_is_named_and_not_quoted_or_changed() {
    let (node, path) = (Node::new(), "/etc/kubernetes/cloud-config");
    let profile = "[default]\naws_secret_access_key = hunter2\n";
    node.write(path, profile);
    for command in ["apply", "doctor"] {
        node.run(command)
            .exits(0)
            .says("cloud-config-unusable")
            .says("line 2")
            .never_says("hunter2");
    }
    assert_eq!(node.read(path), profile);
}

#[test]
fn the_serving_certificate_is_the_one_that_kubelets_settings_lead_to() {
    let node = Node::new();
    node.join(Validity::fresh());
    let [unused, served] =
        [Validity::fresh(), Validity::expired()].map(|dates| node.ca.node("any", dates));
    node.write(&format!("{CERT_DIR}/kubelet.crt"), &unused.cert_pem);
    node.write("/var/lib/kubelet/served.crt", &served.cert_pem);
    node.write(KUBELET_CONFIG, format!("{HEAD}tlsCertFile: served.crt\n"));
    let agent = node.daemon();
    let end = || agent.metric(&["nodekeeper_certificate_expiry_timestamp_seconds", "serving"]);
    agent.wait_for_warning("serving-certificate-expired").says("served.crt");
    assert_eq!(end(), Some(served.info().validity.not_after.unix_timestamp() as f64));
    node.run("doctor").says("serving-certificate-expired");

    node.write(KUBELET_CONFIG, format!("{HEAD}serverTLSBootstrap: true\n"));
    agent.wait_until("no metric for a file that is not served", |_| end().is_none());
}

#[test]
fn kubelets_configuration_that_cannot_be_read_is_named() {
    let node = Node::new();
    node.write(KUBELET_CONFIG, format!("{HEAD}providerID: [\n"));
    for command in ["apply", "doctor"] {
        node.run(command).exits(0).says("kubelet-config-unreadable");
    }
    let mut gate = node.command("prestart");
    gate.env("KUBELET_CONFIG_ARGS", format!("--config={KUBELET_CONFIG}"));
    Process::start(&mut gate).finish().exits(0).says("kubelet-config-unreadable");
    let flags = node.read("/run/nodekeeper/kubeadm.env");
    assert!(flags.contains("--hostname-override") && !flags.contains("--provider-id"), "{flags}");
}

#[test]
fn a_node_that_the_cloud_controller_manager_never_took_up_is_named() {
    let doctor = |taint: &str| {
        let node = Node::new();
        node.join(Validity::fresh());
        node.write("/etc/hostname", NAME);
        let object = serde_json::json!({
            "kind": "Node", "metadata": { "name": "any", "creationTimestamp": "2020-01-01T00:00:00Z" },
            "spec": { "taints": [{ "key": taint, "effect": "NoSchedule" }] },
        });
        node.api.inject(Fault::reply(200, object.to_string()).on("/nodes/"));
        node.run("doctor")
    };
    doctor("node.cloudprovider.kubernetes.io/uninitialized")
        .says("node-uninitialized")
        .says("cloud controller manager");
    doctor("dedicated").says("registered").never_says("node-uninitialized");
}
