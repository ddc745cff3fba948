//! The cluster's CA is rotated to a new key, by three publications.

use nodekeeper_sim::{Ca, Validity};
use nodekeeper_tests::quick::{CONFIG, Node, PKI};
use time::Duration;

use crate::reports::{self, Progress};
use crate::show;

pub fn play() {
    show::heading("5. You rotate the CA to a new key, by publishing ca.crt and ca.key three times");
    let node = Node::with_shared_pki();
    let old = &node.ca;
    let new = &Ca::with_validity("kubernetes", Validity::issued_now(Duration::days(3650)));
    show::cat(&node, CONFIG);
    node.apply();

    publish(&node, "Stage 1, trust both", &[old, new]);
    let trusting_both = Progress { trusts: &[old, new], issuer: old };
    reports::list(&node.api, trusting_both, Progress { trusts: &[old], issuer: old });
    show::say(
        "Agents report on their Nodes. Here the demo writes the reports, and worker-2 is behind.",
    );
    show::run(&node, "nodes");

    show::say("worker-2 catches up.");
    reports::list(&node.api, trusting_both, trusting_both);
    publish(&node, "Stage 2, sign with the new one", &[new, old]);
    let moved = Progress { issuer: new, ..trusting_both };
    reports::list(&node.api, moved, moved);
    publish(&node, "Stage 3, drop the old one", &[new]);
}

/// The agent follows `cas`, of which the first is to sign. Says what its files then hold.
fn publish(node: &Node, stage: &str, cas: &[&Ca]) {
    node.publish(cas);
    node.apply();
    node.assert_follows(cas);

    let bundle = node.read(&format!("{PKI}/ca.crt"));
    let trusted = if bundle.contains(node.ca.cert_pem()) { "both CAs" } else { "the new CA" };
    let leaf = node.leaf(&format!("{PKI}/apiserver.crt"));
    let issuer = if node.ca.issued(&leaf) { "old" } else { "new" };
    show::say(&format!(
        "{stage}. The node trusts {trusted}, and apiserver.crt is from the {issuer} one."
    ));
}
