//! Disks that move between instances: baked credentials, and `prepare-image`.

use nodekeeper_sim::{Instance, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CONFIG, CURRENT_PAIR, KUBECONFIG, NAME, Node};

use crate::{
    ENV_FILE, SECRET, SECRET_FILE, STATE_DIR, another_instance, assert_named, with_secret,
};

#[track_caller]
fn assert_set_aside_unused(node: &Node, key_pem: &str) {
    assert!(!node.exists(KUBECONFIG) && !node.exists(CURRENT_PAIR));
    let tree = node.snapshot();
    let copies = tree.holding(key_pem);
    assert!(!copies.is_empty(), "the credentials were destroyed");
    assert!(copies.iter().all(|path| !path.starts_with(CERT_DIR) && node.mode(path) == 0o600));
    assert_eq!(node.api.requests().len(), 0);
}

#[test]
fn a_certificate_with_another_instances_ec2_name_is_set_aside_and_never_used() {
    for foreign in ["ip-10-0-0-9.eu-west-1.compute.internal", "i-0fedcba9876543210"] {
        let node = Node::new();
        let baked = node.join_as(foreign, Validity::due());
        let agent = node.daemon();
        agent.wait_for_warning("foreign-credentials").says(foreign);
        agent.wait_healthy();
        agent.wait_for("certificate", "waiting", "not-joined");
        assert_named(&node, NAME);
        assert_set_aside_unused(&node, &baked.key_pem);

        node.join(Validity::fresh());
        agent.wait_until("the warning to go", |s| s.warning("foreign-credentials").is_none());
    }
}

#[test]
fn state_of_another_instance_gives_away_credentials_with_a_custom_name() {
    let node = Node::on(another_instance());
    let baked = node.join_as("builder", Validity::fresh());
    node.apply();
    assert_named(&node, "builder");

    node.move_to(Instance::default());
    node.api.clear_requests();
    node.run("prestart").exits(1);
    node.apply();
    assert_named(&node, NAME);
    assert!(!node.read("/etc/hosts").contains("builder"));
    assert_set_aside_unused(&node, &baked.key_pem);

    // What this instance then obtains for itself is its own, whatever the name.
    let own = node.join_as("second", Validity::fresh());
    node.apply();
    assert_eq!(node.certificate(), own.info());
}

#[test]
fn credentials_are_foreign_even_if_the_new_instance_reuses_the_address() {
    let node = Node::new();
    let baked = node.join(Validity::fresh());
    node.apply();
    node.move_to(Instance { id: another_instance().id, ..Instance::default() });
    node.api.clear_requests();
    node.apply();
    assert_set_aside_unused(&node, &baked.key_pem);
}

#[test]
fn the_pin_does_not_travel_with_the_disk() {
    let node = Node::on(another_instance());
    node.apply();
    node.move_to(Instance::default());
    node.apply();
    assert_named(&node, NAME);
}

#[test]
fn with_imds_down_the_stored_identity_serves_only_the_same_machine() {
    let node = Node::new();
    node.apply();
    node.imds.stop();
    node.reboot();
    let agent = node.daemon();
    agent.wait_ready();
    agent.wait_for("identity", "degraded", "imds-unreachable");
    assert_named(&node, NAME);
    agent.stop();

    node.move_to(another_instance());
    let agent = node.daemon();
    agent.wait_for("identity", "failed", "imds-unreachable");
    assert_eq!((agent.get("/readyz").code, agent.status().node_name()), (503, None));
    assert!(!node.exists(ENV_FILE));
    node.run("prestart").exits(1);
}

#[test]
fn prepare_image_leaves_no_key_no_plaintext_and_no_state() {
    let node = with_secret();
    node.join(Validity::due());
    node.write(&format!("{CERT_DIR}/kubelet.key"), node.ca.server(&[]).key_pem);
    node.apply();
    node.imds.stop();
    node.run("prepare-image").exits(0).says(SECRET_FILE);
    let tree = node.snapshot();
    assert_eq!([tree.holding("PRIVATE KEY"), tree.holding(SECRET)], [[""; 0]; 2]);
    assert_eq!(tree.under(STATE_DIR).paths(), [""; 0]);
    assert!(!node.exists(KUBECONFIG) && node.exists(CONFIG));
    node.run("prepare-image").exits(0);

    node.imds.restart();
    node.move_to(another_instance());
    node.apply();
    assert_named(&node, &another_instance().private_dns_name());
    assert_eq!(node.read(SECRET_FILE), SECRET);
}

const MACHINE_ID: &str = "/etc/machine-id";
const DBUS_ID: &str = "/var/lib/dbus/machine-id";
const BUILDERS_ID: &str = "0123456789abcdef0123456789abcdef\n";

#[test]
fn prepare_image_empties_the_machine_id_and_leaves_no_copy_to_bring_it_back() {
    let node = Node::new();
    node.write(MACHINE_ID, BUILDERS_ID);
    node.set_mode(MACHINE_ID, 0o444);
    node.write(DBUS_ID, BUILDERS_ID);
    node.run("prepare-image").exits(0).says(MACHINE_ID);
    assert_eq!((node.read(MACHINE_ID).as_str(), node.mode(MACHINE_ID)), ("", 0o444));
    assert!(!node.exists(DBUS_ID));
}

#[test]
fn prepare_image_keeps_a_link_between_the_two_machine_ids() {
    for (link, file) in [(DBUS_ID, MACHINE_ID), (MACHINE_ID, DBUS_ID)] {
        let node = Node::new();
        node.write(file, BUILDERS_ID);
        node.link(link, file);
        node.run("prepare-image").exits(0);
        assert!(node.path(link).is_symlink());
        assert_eq!(node.read(file), "");
    }
}

#[test]
fn prepare_image_leaves_a_first_boot_that_the_builder_has_asked_for() {
    let node = Node::new();
    node.run("prepare-image").exits(0);
    assert!(!node.exists(MACHINE_ID));
    node.write(MACHINE_ID, "uninitialized\n");
    node.run("prepare-image").exits(0);
    assert_eq!(node.read(MACHINE_ID), "uninitialized\n");
}

#[test]
fn prepare_image_refuses_while_the_agent_runs() {
    let node = with_secret();
    node.join(Validity::fresh());
    let agent = node.daemon();
    agent.wait_healthy();
    node.run("prepare-image").exits(1).says("agent-running");
    assert!(node.exists(KUBECONFIG) && node.exists(CURRENT_PAIR) && node.exists(SECRET_FILE));
}
