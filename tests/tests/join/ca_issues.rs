//! A launch template whose issue of the CA has expired.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_sim::{Ca, Instance, Validity};
use nodekeeper_tests::quick::Node;

use crate::{KUBEADM_CA, WORKS, assert_joins, assert_nothing_is_tried, prepare, runs, start};

#[test]
fn the_join_waits_for_a_newer_issue_and_gives_that_to_kubeadm() {
    let old = Ca::with_validity("kubernetes", Validity::expired());
    let new = old.extended(time::Duration::days(3650));
    let node = prepare(Node::with_ca(Instance::default(), old), &[WORKS]);
    node.write("/etc/nodekeeper/config.d/sync.toml", "cluster.sync_ca = true");
    node.write(KUBEADM_CA, node.ca.cert_pem());
    let script = node.read("/kubeadm/bin/kubeadm");
    let keep = "cp run/nodekeeper/discovery.conf kubeadm/given.conf\nfor step in";
    node.write("/kubeadm/bin/kubeadm", script.replace("for step in", keep));
    node.set_mode("/kubeadm/bin/kubeadm", 0o755);

    let _agent = node.daemon();
    let join = start(&node, "join");
    assert_nothing_is_tried(&node);
    assert!(node.api.requests().iter().all(|request| request.bearer_token().is_none()));

    node.api.rotate_ca(&new);
    node.api.publish_cas(new.cert_pem());
    assert_joins(&node, join);
    assert_eq!(runs(&node).len(), 1);
    assert!(node.read("/kubeadm/given.conf").contains(&BASE64_STANDARD.encode(new.cert_pem())));
}
