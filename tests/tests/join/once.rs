//! An instance joins once, and what an operator does afterwards stands.

use nodekeeper_sim::{Instance, Validity};
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, KUBECONFIG, NAME, Node, eventually};

use crate::{
    RECORD, WORKS, assert_joins, assert_nothing_is_tried, await_record, record, reset, runs, start,
    worker,
};

const SEEN_JOINED: &str = "/var/lib/nodekeeper/joined.json";

#[test]
fn without_the_setting_it_does_nothing_and_succeeds() {
    let node = Node::new();
    let before = node.snapshot();
    node.run("join").exits(0).says("nothing to do");
    before.assert_same(&node.snapshot());
    assert_eq!(node.imds.requests().len(), 0);
}

#[test]
fn a_first_boot_joins_with_one_csr_and_later_boots_run_nothing() {
    let node = worker(&[WORKS]);
    let join = start(&node, "join");
    let agent = node.daemon();
    assert_joins(&node, join);
    let flags = format!("join --discovery-file /run/nodekeeper/discovery.conf --node-name={NAME} ");
    assert!(runs(&node)[0].starts_with(&flags), "{:?}", runs(&node));
    assert_eq!(node.list("/etc/kubernetes/pki"), ["ca.crt"]);

    agent.stop();
    node.reboot();
    assert_joins(&node, start(&node, "join --again"));
    assert_eq!((runs(&node).len(), node.api.csrs().len()), (1, 1));
}

#[test]
fn a_node_that_someone_else_joined_is_left_as_it_is() {
    let node = worker(&[WORKS]);
    node.join(Validity::fresh());
    let kubeconfig = node.read(KUBECONFIG);
    let _agent = node.daemon();
    assert_joins(&node, start(&node, "join"));
    assert_nothing_is_tried(&node);
    assert_eq!(node.read(KUBECONFIG), kubeconfig);
}

#[test]
fn a_reset_is_not_undone_until_the_operator_asks() {
    let node = worker(&[WORKS]);
    let agent = node.daemon();
    assert_joins(&node, start(&node, "join"));
    agent.stop();
    reset(&node);
    node.reboot();

    let _agent = node.daemon();
    start(&node, "join").finish().exits(0).says("node-reset").says("join --again");
    assert_eq!((runs(&node).len(), node.api.csrs().len()), (1, 1));
    assert_eq!(record(&node)["stage"], "reset");
    assert_joins(&node, start(&node, "join --again"));
}

#[test]
fn a_damaged_record_is_not_taken_for_a_first_boot() {
    let node = worker(&[WORKS]);
    node.write(RECORD, "{");
    let _agent = node.daemon();
    start(&node, "join").finish().exits(1).says("join --again");
    assert_joins(&node, start(&node, "join --again"));
}

#[test]
fn an_image_of_a_joined_node_joins_anew_whether_or_not_it_was_prepared() {
    for is_prepared in [true, false] {
        let node = worker(&[WORKS]);
        let agent = node.daemon();
        assert_joins(&node, start(&node, "join"));
        agent.stop();
        if is_prepared {
            node.run("prepare-image").exits(0);
            assert!(!node.exists(RECORD));
        }
        let (id, ipv4) = ("i-0fedcba9876543210".into(), Some([10, 0, 0, 6].into()));
        node.move_to(Instance { id, ipv4, ..Instance::default() });

        let join = start(&node, "join");
        let _agent = node.daemon();
        assert_joins(&node, join);
        assert!(runs(&node)[1].contains("--node-name=ip-10-0-0-6."), "{:?}", runs(&node));
    }
}

#[test]
fn a_second_join_and_prepare_image_are_refused_while_one_runs() {
    let node = worker(&["hang"]);
    let agent = node.daemon();
    let first = start(&node, "join");
    first.wait_for_log("[kubelet-check]");
    start(&node, "join").finish().exits(1).says("another `nodekeeper join` is running");
    agent.stop();
    node.run("prepare-image").exits(1).says("systemctl stop nodekeeper-join");
    assert_eq!(runs(&node).len(), 1);
}

#[test]
fn a_reset_is_not_undone_though_only_the_daemon_saw_the_node_joined() {
    let node = worker(&[WORKS]);
    node.join(Validity::fresh());
    let agent = node.daemon();
    eventually("the daemon's record", || node.path(SEEN_JOINED).metadata());
    agent.stop();
    reset(&node);
    node.reboot();
    let _agent = node.daemon();
    start(&node, "join").finish().exits(0).says("node-reset");
    assert_nothing_is_tried(&node);
    assert_joins(&node, start(&node, "join --again"));
}

#[test]
fn a_kubeconfig_that_leads_to_no_credential_is_reported_and_stays() {
    for is_link in [false, true] {
        let node = worker(&[WORKS]);
        node.write(KUBECONFIG, node.read("/kubeadm/kubelet.conf"));
        if is_link {
            node.remove(KUBECONFIG);
            std::os::unix::fs::symlink("nowhere", node.path(KUBECONFIG)).unwrap();
        }
        let _agent = node.daemon();
        let join = start(&node, "join");
        await_record(&node, "leads to no usable credential");
        assert_nothing_is_tried(&node);
        std::fs::remove_file(node.path(KUBECONFIG)).unwrap();
        assert_joins(&node, join);
        assert_eq!(runs(&node).len(), 1);
    }
}

#[test]
fn a_node_that_has_joined_recovers_though_no_trace_of_its_certificate_is_left() {
    for record in [RECORD, SEEN_JOINED] {
        let node = worker(&[WORKS]);
        if record == SEEN_JOINED {
            node.join(Validity::fresh());
        }
        let agent = node.daemon();
        if record == RECORD {
            assert_joins(&node, start(&node, "join"));
        }
        eventually("the record", || node.path(record).metadata());
        agent.stop();
        node.remove(CERT_DIR);
        node.reboot();
        let _agent = node.daemon();
        eventually("a new certificate", || node.path(CURRENT_PAIR).metadata());
    }
}
