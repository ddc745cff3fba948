//! Kubelet's store: its layout, its size, and its repair.

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, KUBECONFIG, NAME, Node};
use time::Duration;

use crate::{
    AS_BOOTSTRAPPER, Mishap, STEP, assert_renewed, await_renewal, give_bootstrap_kubeconfig,
    joined, requesters,
};

const DAMAGE: [Mishap; 5] = [
    ("garbage", |node| node.write(&node.follow(CURRENT_PAIR), "planted \0\0\0")),
    ("empty", |node| node.write(&node.follow(CURRENT_PAIR), "")),
    ("a dangling link", |node| node.remove(&node.follow(CURRENT_PAIR))),
    ("cut short", |node| {
        let pem = node.read(CURRENT_PAIR);
        node.write(&node.follow(CURRENT_PAIR), &pem[..pem.len() - 100]);
    }),
    ("another key", |node| {
        let [a, b] = [(); 2].map(|()| node.ca.node(NAME, Validity::fresh()));
        node.write(&node.follow(CURRENT_PAIR), a.cert_pem + &b.key_pem);
    }),
];

#[test]
fn a_new_pair_is_stored_as_kubelet_would_store_it() {
    let (node, _) = joined(Validity::due());
    node.apply();
    let target = &node.follow(CURRENT_PAIR);
    let shape = target.replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(shape, format!("{CERT_DIR}/kubelet-client-0000-00-00-00-00-00.pem"));
    assert_eq!(node.mode(target), 0o600);
    let pem = node.read(target);
    let blocks: Vec<_> = pem.lines().filter(|line| line.starts_with("-----BEGIN")).collect();
    assert!(
        matches!(blocks[..], ["-----BEGIN CERTIFICATE-----", key] if key.contains("PRIVATE KEY"))
    );
    // The old pair, the new one and the link: nothing staged is left.
    assert_eq!(node.list(CERT_DIR).len(), 3, "{:?}", node.list(CERT_DIR));
}

#[test]
fn old_pairs_are_pruned_and_other_files_are_not() {
    let node = Node::new();
    let others =
        ["kubelet.crt", "kubelet-server-2020-01-01-00-00-00.pem", "kubelet-client-mine.pem"];
    others.iter().for_each(|name| node.write(&format!("{CERT_DIR}/{name}"), "theirs"));
    for _ in 0..10 {
        node.install_pair(&node.ca.node(NAME, Validity::expired()));
    }
    let previous = node.join(Validity::due());
    node.apply();
    let store = node.snapshot().under(CERT_DIR);
    assert_eq!(store.holding("theirs").len(), others.len());
    assert_eq!(store.holding(&previous.cert_pem).len(), 1);
    assert!(store.holding("PRIVATE KEY").len() <= 3, "{:?}", store.paths());
}

#[test]
fn a_damaged_pair_gives_way_to_an_earlier_valid_one_without_the_api_server() {
    for (what, damage) in DAMAGE {
        let node = Node::new();
        node.install_pair(&node.ca.node(NAME, Validity::expired()));
        let earlier = node.join(Validity::between(Duration::days(-9), Duration::days(300))).info();
        node.install_pair(&node.ca.node("another", Validity::fresh()));
        node.install_pair(&node.ca.node(NAME, Validity::fresh()));
        node.apply();
        damage(&node);
        node.api.stop();
        node.reboot();
        let agent = node.daemon();
        // The repair comes before readiness, since kubelet cannot start without it.
        agent.wait_ready();
        assert_eq!(node.certificate(), earlier, "{what}");
    }
}

#[test]
fn a_pair_from_before_a_change_of_name_is_no_fallback_and_renames_nothing() {
    let node = Node::new();
    node.join_as("former", Validity::fresh());
    node.join(Validity::fresh());
    give_bootstrap_kubeconfig(&node);
    node.apply();
    DAMAGE[0].1(&node);
    node.apply();
    assert_renewed(&node);
    assert_eq!(node.read("/etc/hostname").trim(), NAME);
}

#[test]
fn a_damaged_pair_with_no_earlier_one_is_replaced_by_bootstrapping() {
    for (what, damage) in DAMAGE {
        let (node, _) = joined(Validity::fresh());
        give_bootstrap_kubeconfig(&node);
        damage(&node);
        node.apply();
        assert_renewed(&node);
        assert_eq!(requesters(&node), [AS_BOOTSTRAPPER], "{what}");
    }
}

#[test]
fn a_damaged_pair_is_set_aside_not_destroyed() {
    let (node, _) = joined(Validity::fresh());
    give_bootstrap_kubeconfig(&node);
    DAMAGE[0].1(&node);
    node.apply();
    assert_eq!(node.snapshot().without(CERT_DIR).holding("planted").len(), 1);
}

#[test]
fn damage_under_a_running_agent_is_repaired() {
    let (node, _) = joined(Validity::fresh());
    give_bootstrap_kubeconfig(&node);
    let agent = node.daemon();
    agent.wait_healthy();
    DAMAGE[1].1(&node);
    await_renewal(&node, &agent);
}

#[test]
fn a_damaged_pair_with_no_way_out_is_named_and_does_not_hold_kubelet() {
    let (node, _) = joined(Validity::fresh());
    DAMAGE[0].1(&node);
    let agent = node.daemon();
    let status = agent.wait_until("the failure", |status| status.step(STEP).state == "failed");
    status.step(STEP).says("bootstrap_token");
    agent.wait_ready();
    node.run("prestart").exits(0);
    assert!(node.exists(KUBECONFIG));
}

#[test]
fn a_plain_file_or_a_leftover_link_does_not_stop_a_swap() {
    let node = Node::new();
    let old = node.join(Validity::due());
    node.write(CURRENT_PAIR, old.pem());
    node.link(&format!("{CERT_DIR}/kubelet-client-updated.pem"), "gone");
    node.apply();
    assert_renewed(&node);
    assert!(node.path(CURRENT_PAIR).is_symlink());
    assert!(!node.exists(&format!("{CERT_DIR}/kubelet-client-updated.pem")));
}

#[test]
fn the_store_is_found_where_the_configuration_says() {
    let node = Node::new();
    let old = node.ca.node(NAME, Validity::due());
    node.configure("[kubelet]\nkubeconfig = '/srv/kubeconfig'\ncert_dir = '/srv/pki'");
    node.write_kubeconfig("/srv/kubeconfig", nodekeeper_sim::Login::Embedded(&old));
    node.apply();
    let stored =
        nodekeeper_sim::CertInfo::from_pem(node.read("/srv/pki/kubelet-client-current.pem"));
    assert_eq!(stored, node.api.csrs()[0].certificate());
    assert!(!node.exists(CERT_DIR) && !node.exists(KUBECONFIG));
}
