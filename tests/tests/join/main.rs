//! `nodekeeper join`, against the stand-in API server and a script in kubeadm's place.

mod ca_issues;
mod configuration;
mod control_plane;
mod faults;
mod once;
mod warm_pool;

#[cfg(feature = "all")]
mod all;

use std::time::Duration;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Login};
use nodekeeper_tests::quick::{
    CURRENT_PAIR, KUBECONFIG, NAME, Node, Process, eventually, holds_for,
};
use serde_json::Value;

const RECORD: &str = "/var/lib/nodekeeper/join.json";
const KUBEADM_CA: &str = "/etc/kubernetes/pki/ca.crt";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The stand-in's steps for a run that works.
const WORKS: &str = "files kubeconfig done";

/// A node that is meant to join. `plan` has the stand-in's steps for each run.
fn worker(plan: &[&str]) -> Node {
    prepare(Node::new(), plan)
}

fn prepare(node: Node, plan: &[&str]) -> Node {
    node.write("/kubeadm/bin/kubeadm", include_str!("kubeadm.sh"));
    node.set_mode("/kubeadm/bin/kubeadm", 0o755);
    node.write("/kubeadm/plan", plan.join("\n") + "\n");
    node.write("/kubeadm/ca.crt", node.ca.cert_pem());
    node.write_kubeconfig(
        "/kubeadm/kubelet.conf",
        Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR },
    );
    node.write("/etc/cluster-ca.crt", node.ca.cert_pem());
    configure(&node, "");
    node
}

/// `more` goes on in the table `[kubeadm]`.
fn configure(node: &Node, more: &str) {
    let (token, server) = (node.upload("token.enc", BOOTSTRAP_TOKEN), node.api.url());
    node.configure(format!(
        "certificate.bootstrap_token.source = '{token}'\n\
         cluster = {{ server = '{server}', ca = '/etc/cluster-ca.crt' }}\n\
         [kubeadm]\njoin = 'worker'\n{more}\n"
    ));
}

fn start(node: &Node, words: &str) -> Process {
    let path = format!("{}:/usr/bin:/bin", node.path("/kubeadm/bin").display());
    Process::start(node.command(words).env("PATH", path))
}

/// Does kubelet's part, once kubeadm has ended well.
fn register_if_awaited(node: &Node) {
    // A record may be damaged on purpose.
    let stored = node.try_read(RECORD).and_then(|json| json.parse::<Value>().ok());
    if stored.is_none_or(|stored| stored["data"]["awaited_node"].is_null()) {
        return;
    }
    let flags = runs(node).pop().unwrap();
    let name = flags.split(' ').find_map(|flag| flag.strip_prefix("--node-name="));
    node.api.put_node(name.unwrap_or(NAME), None);
}

#[track_caller]
fn assert_joins(node: &Node, join: Process) {
    let ended = std::thread::scope(|scope| {
        let ending = scope.spawn(move || join.finish());
        while !ending.is_finished() {
            register_if_awaited(node);
            std::thread::sleep(Duration::from_millis(20));
        }
        ending.join().unwrap()
    });
    ended.exits(0).says("the node has joined");
    assert_eq!(record(node)["stage"], "joined");
    assert!(node.exists(KUBECONFIG));
}

/// The arguments of each run of kubeadm.
fn runs(node: &Node) -> Vec<String> {
    node.try_read("/kubeadm/runs").unwrap_or_default().lines().map(str::to_owned).collect()
}

fn record(node: &Node) -> Value {
    let stored = node.try_read(RECORD).map(|json| json.parse::<Value>().unwrap());
    stored.map_or(Value::Null, |stored| stored["data"].clone())
}

#[track_caller]
fn await_record(node: &Node, words: &str) {
    eventually(&format!("{words} in the record"), || {
        let record = record(node).to_string();
        if record.contains(words) { Ok(()) } else { Err(record) }
    });
}

#[track_caller]
fn assert_nothing_is_tried(node: &Node) {
    holds_for(Duration::from_millis(700), "there is no CSR and no kubeadm", || {
        node.api.csrs().is_empty() && runs(node).is_empty()
    });
}

/// What `kubeadm reset` does to the disk.
fn reset(node: &Node) {
    for path in ["/etc/kubernetes", "/var/lib/kubelet"] {
        node.remove(path);
    }
}
