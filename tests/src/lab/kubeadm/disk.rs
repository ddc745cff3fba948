//! The disk of a node that can run static pods.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::tools::{kubernetes_version, programs_of};
use crate::lab::{KUBELET_CONFIG, Node, program, run};

/// A [`Node::blank`] of this Kubernetes in this network namespace, with the images and patches that
/// kubeadm needs. It also has the images for an upgrade to the Kubernetes under test.
pub(super) fn prepare(network: PathBuf, version: &str) -> Node {
    let node = Node::with_kubernetes(version).in_network(network);
    // Mounted rather than copied: they are large, and this way all nodes share them in memory.
    for version in BTreeSet::from([version, &kubernetes_version()]) {
        for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm"] {
            let target = format!("/opt/lab/bin/v{version}/{name}");
            mount_program(&node, &programs_of(version).join(name), &target);
        }
    }
    mount_program(&node, &program("etcd"), "/opt/lab/bin/etcd");
    mount_program(&node, &programs_of(version).join("kubectl"), "/usr/bin/kubectl");

    // containerd's overlays cannot lie on the overlay that is the node's disk.
    let store = node.path("/var/lib/containerd");
    fs::create_dir_all(&store).expect("a directory on the node");
    run(Command::new("mount").args(["-t", "tmpfs", "containerd"]).arg(store));

    // The Lease keeps its usual length, which is what tests of its expiry are about.
    let settings = KUBELET_CONFIG.lines().filter(|line| !line.starts_with("nodeLease"));
    let patch = settings.collect::<Vec<_>>().join("\n");
    node.write("/etc/lab/patches/kubeletconfiguration0.yaml", patch);
    node.sh(include_str!("../files/furnish-cluster-node"));
    node
}

fn mount_program(node: &Node, source: &Path, target: &str) {
    node.write(target, "");
    run(Command::new("mount").args(["--bind", "--read-only"]).arg(source).arg(node.path(target)));
}
