//! The shipped binary under a scratch root: its commands, its steps and its daemon.

mod cloud_config;
mod commands;
mod configuration;
mod credentials;
mod daemon;
mod demo;
mod dry_run;
mod fall_back;
mod gate;
mod health;
mod hosts;
mod images;
mod imds;
mod kubespray;
mod names;
mod outages;
mod ownership;
mod suspect;

#[cfg(feature = "all")]
mod all;

use nodekeeper_sim::Instance;
use nodekeeper_tests::quick::Node;

const ENV_FILE: &str = "/run/nodekeeper/kubelet.env";
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
const STATE_DIR: &str = "/var/lib/nodekeeper";
/// Where [`with_secret`] has its asset installed, and what it holds.
const SECRET_FILE: &str = "/etc/kubernetes/secret";
const SECRET: &str = "planted-4f9c1d7e-plaintext";

/// A node with one encrypted asset in S3.
fn with_secret() -> Node {
    let node = Node::new();
    node.configure(node.asset("secret", SECRET_FILE, SECRET));
    node
}

fn another_instance() -> Instance {
    let ipv4 = Some([10, 0, 0, 9].into());
    Instance { id: "i-0fedcba9876543210".into(), ipv4, ..Instance::default() }
}

/// A variable as a shell that sources the file sees it; empty if the file does not set it.
#[track_caller]
fn sourced(node: &Node, file: &str, variable: &str) -> String {
    let mut shell = std::process::Command::new("sh");
    shell.arg("-ec").arg(format!(". \"$0\"; printf %s \"${variable}\"")).arg(node.path(file));
    nodekeeper_tests::quick::run(&mut shell)
}

#[track_caller]
fn kubelet_env(node: &Node, variable: &str) -> String {
    sourced(node, ENV_FILE, variable)
}

/// The hostname, the hosts file and kubelet's flags all have this name.
#[track_caller]
fn assert_named(node: &Node, name: &str) {
    assert_eq!(node.read("/etc/hostname"), format!("{name}\n"));
    let hosts = node.read("/etc/hosts");
    assert!(hosts.split_whitespace().any(|word| word == name), "{hosts}");
    assert_eq!(kubelet_env(node, "NODEKEEPER_NODE_NAME"), name);
}
