//! Real kubeadm's verdict on the configuration that it is given, and a kubelet that runs.

mod etcd_member;

use std::os::unix::net::UnixListener;
use std::process::Command;

use nodekeeper_sim::{Fault, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::booted::{NO_HEALTH_PORT, booted, command, kubelet, script};
use nodekeeper_tests::lab::{self, Need};
use nodekeeper_tests::quick::{Daemon, KUBECONFIG, NAME, Node, Process, run};

use crate::{KUBEADM_CA, configure, start, worker};

const V1BETA4: &str = "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/none.sock
  kubeletExtraArgs: [{name: node-labels, value: pool=gpu}, {name: max-pods, value: '58'}]
  taints: [{key: gpu, effect: NoSchedule}]
patches: {directory: /etc/kubernetes/patches}
";
const V1BETA3: &str = "apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
discovery:
  timeout: 1m
  bootstrapToken: {token: abcdef.0123456789abcdef, apiServerEndpoint: 'localhost:6443'}
nodeRegistration: {criSocket: 'unix:///run/none.sock', ignorePreflightErrors: [Swap]}
";

#[test]
fn kubeadm_accepts_the_operators_file_as_it_is_passed_on() {
    lab::isolated(&[Need::Kubernetes], || {
        for text in [V1BETA4, V1BETA3] {
            let node = worker(&["hang"]);
            configure(&node, "config = '/etc/kubeadm.yaml'");
            node.write("/etc/kubeadm.yaml", text);
            node.write(KUBEADM_CA, node.ca.cert_pem());
            let _agent = node.daemon();
            let join = start(&node, "join");
            join.wait_for_log("[kubelet-check]");

            let mut kubeadm = Command::new(lab::kubernetes_dir().join("kubeadm"));
            kubeadm.args(["config", "validate", "--config", "/run/nodekeeper/kubeadm-join.json"]);
            assert_eq!(run(kubeadm.arg("--rootfs").arg(node.root())).trim(), "ok");
        }
    });
}

#[test]
fn a_kubelet_with_its_kubeconfig_elsewhere_has_joined() {
    lab::isolated(&[], || {
        let (node, elsewhere) = (Node::new(), "/var/lib/kubelet/kubeconfig");
        node.configure("kubeadm.join = 'worker'");
        node.join(Validity::fresh());
        node.write(elsewhere, node.read(KUBECONFIG));
        node.remove(KUBECONFIG);
        let mut join = node.live_command("join");
        let _kubelet =
            node.idle_kubelet(&format!("--kubeconfig={elsewhere} --hostname-override={NAME}"));
        let _agent = node.live_daemon();
        // The second run starts from the record.
        for _ in 0..2 {
            Process::start(&mut join).finish().exits(0).says("the node has joined");
        }
    });
}

#[test]
fn no_attempt_starts_while_the_container_runtime_is_down() {
    lab::isolated(&[], || {
        let (node, _usual_runtime) = booted();
        let socket = "/run/own-runtime.sock";
        let file = format!("kind: JoinConfiguration\nnodeRegistration: {{criSocket: {socket}}}");
        std::fs::write("/etc/kubeadm.yaml", file).unwrap();
        std::fs::write("/etc/cluster-ca.crt", node.ca.cert_pem()).unwrap();
        std::fs::remove_file(KUBECONFIG).unwrap();
        let settings = format!(
            "kubeadm = {{ join = 'worker', config = '/etc/kubeadm.yaml' }}\n\
             cluster = {{ server = '{}', ca = '/etc/cluster-ca.crt' }}",
            node.api.url()
        );
        std::fs::create_dir_all("/etc/nodekeeper/config.d").unwrap();
        std::fs::write("/etc/nodekeeper/config.d/99-join.toml", settings).unwrap();
        script(&node, "kubeadm", "echo kubeadm has run; exit 1");

        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        let join = Process::start(&mut command(&node, "join"));
        agent.wait_for("node", "degraded", "runtime-unreachable").says(socket);
        assert!(!join.log().contains("kubeadm has run"));
        let _runtime = UnixListener::bind(socket).unwrap();
        join.wait_for_log("kubeadm has run");
    });
}

#[test]
fn the_first_lease_is_waited_for_and_soon_read_again() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let absent =
            r#"{"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}"#;
        node.api.inject(Fault::reply(404, absent).on("/leases/").once());
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "ok", "kubelet-heard");
        let log = agent.log();
        assert!(log.contains("has yet to make") && !log.contains("node-not-registered"), "{log}");
    });
}
