//! What removal leaves for kubelet. All formats run one script for it; the tarball needs no root.

use std::fs;

use nodekeeper_sim::{Imds, Instance, Listen, Validity};
use nodekeeper_tests::lab::{self, Need, eventually};
use nodekeeper_tests::quick::{NAME, Node};

use super::built::{self, install, package};

const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-node-name.conf";
const KEEP_HOSTNAME: &str = "/etc/cloud/cloud.cfg.d/90-node-name.cfg";

/// Runs `test` on a node where the agent is installed and has run.
fn with_node(config: &str, test: impl FnOnce(&Node)) {
    if built::build() {
        let node = Node::new();
        node.configure(config);
        install(&node, &[]);
        node.apply();
        test(&node);
    }
}

fn kubeadm_join(node: &Node, name: &str, flags: &str) {
    node.join_as(name, Validity::fresh());
    node.write(KUBEADM_FLAGS, format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n"));
}

/// Removes the agent, and returns the flags that kubeadm's unit is left with.
fn remove(node: &Node) -> String {
    install(node, &["--remove"]);
    assert!(!node.exists("/usr/bin/nodekeeper") && !node.exists("/run/nodekeeper"));
    let file = node.try_read(KUBEADM_FLAGS).unwrap_or_default();
    file.split('"').nth(1).unwrap_or_default().to_owned()
}

#[test]
fn a_kubeadm_node_keeps_its_flags_and_hostname_even_if_nothing_has_run_since_the_boot() {
    with_node("[kubelet]\nnode_ip = [\"ipv4\"]", |node| {
        kubeadm_join(node, NAME, "--v=2");
        node.reboot();
        let id = node.imds.instance().provider_id();
        let flags =
            format!("--hostname-override={NAME} --provider-id={id} --node-ip=10.0.0.5 --v=2");
        assert_eq!(remove(node), flags);
        assert!(node.read(KEEP_HOSTNAME).contains("\npreserve_hostname: true\n"));
        assert!(!node.exists(DROP_IN));
    });
}

#[test]
fn the_operators_own_flags_and_provider_id_are_not_overruled() {
    with_node("[kubelet]\nnode_ip = [\"ipv4\"]", |node| {
        kubeadm_join(node, NAME, "--node-ip=10.9.9.9");
        node.write("/var/lib/kubelet/config.yaml", "providerID: \"aws:///own\"\n");
        assert_eq!(remove(node), format!("--hostname-override={NAME} --node-ip=10.9.9.9"));
    });
}

#[test]
fn a_name_that_the_node_no_longer_has_is_not_left() {
    with_node("", |node| {
        kubeadm_join(node, "joined-while-the-agent-was-stopped", "--v=2");
        node.write("/etc/hostname", "joined-while-the-agent-was-stopped\n");
        assert_eq!(remove(node), "--v=2");
    });
}

#[test]
fn the_name_is_left_although_the_configuration_and_the_binary_are_broken() {
    with_node("", |node| {
        kubeadm_join(node, NAME, "");
        node.configure("[nod");
        node.write("/usr/bin/nodekeeper", "");
        assert!(remove(node).starts_with(&format!("--hostname-override={NAME} ")));
    });
}

#[test]
fn another_unit_keeps_our_variables_until_the_next_installation() {
    with_node("[kubelet]\nunit = \"kube-node\"", |node| {
        node.join(Validity::fresh());
        remove(node);
        let drop_in = DROP_IN.replace("kubelet", "kube-node");
        let id = node.imds.instance().provider_id();
        let line = format!(
            "\nEnvironment=\"NODEKEEPER_KUBELET_ARGS=--hostname-override={NAME} --provider-id={id}\"\n"
        );
        assert!(node.read(&drop_in).contains(&line), "{}", node.read(&drop_in));

        install(node, &[]);
        assert!(!node.exists(&drop_in) && !node.exists(KEEP_HOSTNAME));
    });
}

#[test]
fn kubesprays_unit_which_ignores_kubeadms_flags_keeps_the_name_in_a_variable_of_its_own() {
    with_node("", |node| {
        let unit =
            "[Service]\nExecStart=/usr/local/bin/kubelet \\\n  $KUBELET_HOSTNAME $KUBELET_ARGS\n";
        node.write("/etc/systemd/system/kubelet.service", unit);
        kubeadm_join(node, NAME, "");
        remove(node);
        let line = format!("\nEnvironment=KUBELET_HOSTNAME=--hostname-override={NAME}\n");
        assert!(node.read(DROP_IN).contains(&line), "{}", node.read(DROP_IN));
    });
}

#[test]
fn a_node_that_never_joined_is_left_with_its_assets_and_nothing_of_ours() {
    with_node("[assets.a]\nsource = \"/etc/hosts\"\npath = \"/etc/a\"", |node| {
        remove(node);
        assert!(node.exists("/etc/a"));
        let snapshot = node.snapshot().without("/root").without("/var/lib/nodekeeper");
        let mut left = snapshot.paths();
        left.retain(|path| path.contains("node") && !path.ends_with(".toml"));
        assert_eq!(left, [""; 0]);
    });
}

/// Follows "Units that are not kubeadm's" in the manual, with a kubelet that only notes its flags.
#[test]
fn under_real_systemd_a_unit_of_another_name_has_its_flags_before_and_after_removal() {
    if !built::build() {
        return;
    }
    lab::isolated(&[Need::Kubernetes, Need::NodeRoot], || {
        let (imds, mut node) =
            (Imds::start(Listen::default(), Instance::default()), lab::Node::blank());
        let config = format!("[kubelet]\nunit = \"kube-node\"\n{}", built::endpoints(&imds));
        node.write("/etc/nodekeeper/config.toml", config);
        node.write("/opt/note", "echo \"$@\" >/run/flags; exec sleep infinity");
        let unit =
            "[Service]\nExecStart=/bin/sh /opt/note $NODEKEEPER_KUBELET_ARGS\nRestart=always\n";
        node.write("/etc/systemd/system/kube-node.service", unit);
        fs::copy(package(".tar.gz"), node.path("/opt/agent.tar.gz")).unwrap();
        node.launch_as(&imds.instance().id, "from-dhcp", "#cloud-config\n{}\n");
        node.sh("systemctl --quiet disable kubelet containerd; tar -C /opt -xzf /opt/agent.tar.gz");
        node.boot();
        node.sh("/opt/nodekeeper-*/install
            mkdir /etc/systemd/system/kube-node.service.d; cd /etc/systemd/system/kube-node.service.d
            ln -s /usr/lib/systemd/system/kubelet.service.d/20-nodekeeper.conf; systemctl daemon-reload");
        assert_eq!(node.unit("nodekeeper", "ActiveState"), "inactive");
        let flags = |node: &lab::Node| {
            node.sh("rm -f /run/flags; systemctl restart kube-node");
            eventually("the unit starts", || node.try_sh("grep ^ /run/flags"))
        };
        node.sh("systemctl start nodekeeper");
        let ours =
            format!("--hostname-override={NAME} --provider-id={}", imds.instance().provider_id());
        assert_eq!(flags(&node), ours);

        node.write("/etc/kubernetes/kubelet.conf", "");
        node.sh("/opt/nodekeeper-*/install --remove");
        assert_eq!(node.unit("nodekeeper", "ActiveState"), "inactive");
        assert_eq!(flags(&node), ours);
    });
}
