//! `apply --dry-run`: a diff, no secret, no write.

use nodekeeper_sim::{Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG, NAME, Node, Output};

use crate::{CLOUD_CONFIG, SECRET, SECRET_FILE, with_secret};

#[track_caller]
fn dry_run(node: &Node) -> Output {
    let before = node.snapshot();
    let output = node.run("apply --dry-run --timeout 50s");
    before.assert_same(&node.snapshot());
    assert_eq!(node.api.csrs().len(), 0);
    output
}

#[test]
fn a_first_boot_is_shown_as_a_diff_without_the_secret() {
    dry_run(&with_secret())
        .exits(0)
        .says("-localhost\n")
        .says(&format!("+{NAME}\n"))
        .says(CLOUD_CONFIG)
        .says("+[Global]\n")
        .says(SECRET_FILE)
        .never_says(SECRET);
}

#[test]
fn a_changed_secret_shows_neither_version() {
    let node = with_secret();
    node.apply();
    node.upload("secret.enc", "the-next-plaintext");
    dry_run(&node).exits(0).says(SECRET_FILE).never_says(SECRET).never_says("the-next-plaintext");
}

#[test]
fn a_node_that_is_up_to_date_shows_no_diff() {
    let node = with_secret();
    node.apply();
    dry_run(&node).exits(0).never_says("+++").never_says("would-change");
}

#[test]
fn a_due_renewal_is_announced_and_neither_sent_nor_shown_with_its_key() {
    let node = Node::new();
    let pair = node.ca.node(NAME, Validity::due());
    node.write_kubeconfig(KUBECONFIG, Login::Embedded(&pair));
    let output = dry_run(&node).exits(0).says("a new client certificate").never_says("PRIVATE KEY");
    output.never_says("client-key-data");
}

#[test]
fn foreign_credentials_stay_where_they_are() {
    let node = Node::new();
    node.join_as("ip-10-0-0-9", Validity::fresh());
    dry_run(&node).exits(0).says(KUBECONFIG).says(&format!("+{NAME}\n"));
}

#[test]
fn a_failure_is_a_failure_in_a_dry_run_too() {
    let node = with_secret();
    node.s3.delete("assets", "secret.enc");
    dry_run(&node).exits(1).says("s3-no-such-object");
}

#[test]
fn a_dry_run_works_beside_the_daemon() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.configure("cloud_config.global.VPC = 'vpc-1'");
    node.run("apply --dry-run").exits(0).says("+VPC = vpc-1\n");
    assert_eq!(node.read(CLOUD_CONFIG), "[Global]\n");
}

#[test]
fn neither_the_ca_key_nor_a_repair_of_the_store_writes_anything() {
    let node = Node::new();
    node.write("/ca.key", node.ca.key_pem());
    node.configure("certificate.ca_key = '/ca.key'");
    node.join(Validity::expired());
    dry_run(&node).exits(0).says("a new client certificate");

    node.install_pair(&node.ca.node(NAME, Validity::fresh()));
    node.write(&node.install_pair(&node.ca.node(NAME, Validity::fresh())), "damaged");
    dry_run(&node).exits(0).says(CURRENT_PAIR).never_says("fell back").never_says("a new client");
}
