//! Real programs that fail, and whose errors must be in the first line of `doctor`. These are parts of
//! a test in `health.rs`, which spares them a cluster of their own.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::Member;
use serde_json::Value;

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// Returns the first cause, once it has this reason and these words.
fn await_cause(node: &Member, reason: &str, words: &str) -> Value {
    eventually(&format!("doctor finds {reason}: {words}"), || {
        let said = node.try_sh("! nodekeeper doctor --json 2>/dev/null")?;
        assert!(!said.contains("planted"), "{said}");
        let cause = serde_json::from_str::<Value>(&said).unwrap()["first_cause"].take();
        if cause["reason"] == reason && cause["message"].as_str().unwrap().contains(words) {
            Ok(cause)
        } else {
            Err(cause.to_string())
        }
    })
}

pub fn break_and_mend_kubelet(node: &Member) {
    node.wait_for("node", "ok", "kubelet-heard");
    // Kubelet logs the whole of a file that has no kind.
    node.sh(&format!("echo 'header: planted' >{KUBELET_CONFIG}; systemctl restart kubelet"));
    await_cause(node, "kubelet-not-running", "Object 'Kind' is missing");
    assert!(node.sh("journalctl --unit kubelet").contains("planted"));
    node.sh("systemctl reload nodekeeper");
    node.wait_until("the daemon quotes kubelet from within its sandbox", |status| {
        status.step("node").message.contains("Object 'Kind' is missing")
    });
    assert!(!node.get("/status").body.contains("planted"));

    node.sh(&format!("rm {KUBELET_CONFIG}; systemctl restart kubelet"));
    let cause = await_cause(node, "kubelet-not-running", "config.yaml: no such file");
    let command = cause["remedy"].as_str().unwrap().split('`').nth(1).expect("a command");
    node.sh(&format!("{command} --patches /etc/lab/patches"));
    eventually("doctor finds no fault", || node.try_sh("nodekeeper doctor"));
}

pub fn break_and_mend_the_pod_network(node: &Member) {
    let config = "/etc/cni/net.d/10-stub.conflist";
    node.sh(&format!("cp {config} /root/good.json; echo '{{' >{config}"));
    await_cause(node, "node-not-ready", config);
    // A restart spares the test the wait for the daemon's next reading.
    node.sh("systemctl restart nodekeeper");
    node.wait_for_reason("node", "node-not-ready");
    node.sh(&format!("cp /root/good.json {config}"));
    node.wait_for("node", "ok", "kubelet-heard");
}

pub fn break_and_mend_the_runtime(node: &Member) {
    let config = "/etc/containerd/config.toml";
    node.sh(&format!("cp {config} /root/good.toml; echo 'password = planted' >>{config}"));
    node.sh("! systemctl restart containerd");
    await_cause(node, "runtime-unreachable", &format!("failed to load TOML: {config}"));
    node.sh(&format!("sed s/base-spec.json/no-spec.json/ /root/good.toml >{config}"));
    node.sh("systemctl restart containerd");
    await_cause(node, "runtime-unreachable", "no-spec.json: no such file");
    let disable = "disabled_plugins = ['io.containerd.grpc.v1.cri']";
    node.sh(&format!("(echo \"{disable}\"; cat /root/good.toml) >{config}"));
    node.sh("systemctl restart containerd");
    await_cause(node, "runtime-unreachable", "in disabled_plugins");
    node.sh(&format!("cp /root/good.toml {config}; systemctl restart containerd"));
}

pub fn break_static_pods(node: &Member) {
    let edit =
        |pod: &str, script: &str| node.sh(&format!("sed -i '{script}' {MANIFESTS}/{pod}.yaml"));
    edit("kube-scheduler", "s/--leader-elect=/--no-such-flag=/");
    await_cause(node, "static-pod-down", "kube-scheduler exits: unknown flag: --no-such-flag");
    edit(
        "kube-controller-manager",
        "s|path: /etc/kubernetes/controller-manager.conf|path: /no/file|",
    );
    await_cause(node, "static-pod-down", "open /no/file");
    edit("kube-scheduler", "s/^spec:/spec: [/");
    await_cause(node, "static-pod-missing", "kube-scheduler.yaml: ");
    edit("kube-apiserver", "/--etcd-servers/s/2379/2399/");
    await_cause(
        node,
        "api-server-down",
        "cannot reach etcd: Error while dialing: dial tcp 127.0.0.1:2399",
    );
    edit("kube-apiserver", "s/Node,RBAC/Node,RBAK/");
    await_cause(node, "api-server-down", "\"RBAK\" is not a valid mode");
}
