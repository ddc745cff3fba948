//! What the daemon tells people and Prometheus, and what it never tells anyone.

mod journal;
mod nodes;
mod prometheus;
mod runbook;
mod secrets;
mod status;

#[cfg(feature = "all")]
mod all;

use std::path::{Path, PathBuf};

use nodekeeper_sim::Validity;
use nodekeeper_tests::quick::{CONFIG, Node};

const SECRET: &str = "planted-90ac-plaintext";

/// A joined node with one encrypted asset.
fn joined() -> Node {
    let node = Node::new();
    node.join(Validity::fresh());
    node.configure(node.asset("secret", "/etc/kubernetes/secret", SECRET));
    node
}

fn append_config(node: &Node, toml: &str) {
    node.configure(node.read(CONFIG) + toml);
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).expect(path)
}
