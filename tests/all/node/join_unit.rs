//! `nodekeeper-join.service`, with real systemd, kubeadm and kubelet.

use nodekeeper_tests::lab::{API_SERVER, BOOTSTRAP_TOKEN, Node, eventually};
use nodekeeper_tests::quick::NAME;

use crate::rig::{SHORT_NAME, with_rig};

const OPERATORS_FILE: &str = "/etc/kubernetes/kubeadm.yaml";

/// The checks that are ignored are of the test machine's kernel, which the container shares.
fn join_configuration(kubelet_flag: &str, timeout: &str) -> String {
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
timeouts: {{kubeletHealthCheck: {timeout}}}
nodeRegistration:
  ignorePreflightErrors: [all]
  kubeletExtraArgs: [{{name: {kubelet_flag}, value: pool=gpu}}]
  taints: [{{key: gpu, effect: NoSchedule}}]
"
    )
}

#[track_caller]
fn await_journal(node: &Node, words: &str) {
    eventually(words, || {
        let journal = node.sh("journalctl --unit nodekeeper-join --output cat");
        if journal.contains(words) { Ok(()) } else { Err(journal) }
    });
}

#[test]
fn the_unit_outlasts_a_failing_kubeadm_holds_up_nothing_and_leaves_a_reset_alone() {
    with_rig(&[], |rig| {
        rig.node.install_agent();
        rig.node.write("/etc/token", BOOTSTRAP_TOKEN);
        rig.node.write("/etc/cluster-ca.crt", rig.cluster.ca().cert_pem());
        rig.node.write(OPERATORS_FILE, join_configuration("no-such-flag", "2s"));
        let config = format!(
            "[kubeadm]\njoin = 'worker'\nconfig = '{OPERATORS_FILE}'\n\
             [cluster]\nserver = '{API_SERVER}'\nca = '/etc/cluster-ca.crt'\n\
             [certificate]\nbootstrap_token = {{ source = '/etc/token' }}"
        );
        rig.launch(SHORT_NAME, &config, &["touch /run/user-data-ran"]);
        rig.node.boot();
        rig.node.sh("test -e /run/user-data-ran");
        await_journal(&rig.node, "`kubeadm join` failed (exit status: 1): error");

        rig.node.replace(OPERATORS_FILE, join_configuration("node-labels", "1m"));
        await_journal(&rig.node, "the node has joined");
        rig.assert_one_name(NAME);
        let registered = rig.registered();
        assert_eq!(registered["metadata"]["labels"]["pool"], "gpu");
        assert!(registered["spec"]["taints"].to_string().contains("\"gpu\""), "{registered}");
        assert_eq!(rig.cluster.list("csr").len(), 1);

        rig.node.sh("kubeadm reset --force --ignore-preflight-errors=all");
        rig.node.sh("systemctl start nodekeeper-join");
        await_journal(&rig.node, "node-reset");
        rig.node.sh("test ! -e /etc/kubernetes/kubelet.conf");

        rig.cluster.kubectl(&format!("delete node {NAME}"));
        rig.node.sh("cp /bin/sleep /root/kubeadm; systemd-run /root/kubeadm 3");
        let said = rig.node.sh("nodekeeper join --again 2>&1");
        assert!(said.contains("another kubeadm is running"), "{said}");
        rig.assert_one_name(NAME);
    });
}

#[test]
fn a_healthy_join_and_the_next_boot_read_as_healthy_and_a_frozen_or_disabled_runtime_does_not() {
    with_rig(&[], |rig| {
        rig.node.install_agent();
        rig.node.write("/etc/token", BOOTSTRAP_TOKEN);
        rig.node.write("/etc/cluster-ca.crt", rig.cluster.ca().cert_pem());
        rig.node.write(OPERATORS_FILE, join_configuration("node-labels", "2m"));
        let config = format!(
            "[kubeadm]\njoin = 'worker'\nconfig = '{OPERATORS_FILE}'\n\
             [cluster]\nserver = '{API_SERVER}'\nca = '/etc/cluster-ca.crt'\n\
             [certificate]\nbootstrap_token = {{ source = '/etc/token' }}"
        );
        rig.launch(SHORT_NAME, &config, &[]);
        rig.node.boot();
        assert_reads_as_healthy(&rig.node, 24);
        rig.node.reboot();
        assert_reads_as_healthy(&rig.node, 16);

        rig.node.sh("nodekeeper doctor");
        rig.node.sh("systemctl kill --signal STOP containerd");
        let report = rig.node.sh("nodekeeper doctor || systemctl kill --signal CONT containerd");
        assert!(report.contains("the container runtime hangs"), "{report}");

        let without_cri = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n";
        rig.node.write("/etc/containerd/config.toml", without_cri);
        let report = rig.node.sh("systemctl restart containerd && ! nodekeeper doctor");
        let first_line = report.lines().next().unwrap();
        assert!(first_line.contains("in disabled_plugins"), "{report}");
    });
}

/// Of all that nodekeeper's commands log during this boot, until kubelet is heard.
#[track_caller]
fn assert_reads_as_healthy(node: &Node, most_lines: usize) {
    node.await_journal("nodekeeper", "[kubelet-heard]");
    let journal = node.sh("journalctl --boot --output cat _COMM=nodekeeper");
    let daemons = node.sh("journalctl --boot --output cat _SYSTEMD_UNIT=nodekeeper.service");
    assert!(daemons.lines().count() <= most_lines, "{daemons}");
    for words in ["Remedy", "not running", "not-running", "deleted", "degraded", "failed:"] {
        assert!(!journal.contains(words), "{words:?} in {journal}");
    }
}
