//! What KMS is told: the encryption context, the pinned key and its region.

use nodekeeper_sim::KeyState;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, Node};

use crate::{FILE, file, refused};

fn configure(node: &Node, options: &str) {
    node.configure(file("a", "s3://assets/a.enc", FILE) + options);
}

/// The region that each request to KMS was signed for, since this was last asked.
fn regions_asked(node: &Node) -> Vec<String> {
    let requests = node.kms.requests();
    node.kms.clear_requests();
    let scopes = requests.iter().filter_map(|r| r.header("authorization")?.split('/').nth(2));
    scopes.map(str::to_owned).collect()
}

#[test]
fn a_wrong_context_is_named_as_the_likely_cause() {
    let node = Node::new();
    let blob = node.kms.encrypt("secret", &[("cluster", "prod"), ("aws:role", "a b")]);
    node.s3.put(BUCKET, "a.enc", blob);
    for wrong in ["", "context = { cluster = \"prod\" }"] {
        configure(&node, wrong);
        refused(&node, "kms-invalid-ciphertext").says("wrong encryption context");
    }
    configure(&node, "context = { cluster = \"prod\", \"aws:role\" = \"a b\" }");
    node.apply();
    assert_eq!(node.read(FILE), "secret");
}

#[test]
fn a_pin_by_arn_id_or_alias_accepts_only_its_own_key() {
    for pin in ["arn:aws:kms:eu-west-1:111122223333:key/pinned", "pinned", "alias/prod"] {
        let node = Node::new();
        let key = node.kms.create_key("eu-west-1", "pinned");
        node.kms.create_alias(&key, "alias/prod");
        configure(&node, &format!("key_id = \" {pin} \""));
        node.s3.put(BUCKET, "a.enc", node.kms.encrypt_with(&key, "secret", &[]));
        node.apply();
        assert_eq!(node.read(FILE), "secret");

        node.upload("a.enc", "under another key that the role may use");
        refused(&node, "kms-wrong-key").says(pin);
    }
}

#[test]
fn a_new_pin_is_checked_against_ciphertext_that_has_not_changed() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "secret"));
    node.apply();
    configure(&node, &format!("key_id = \"{}\"", node.kms.create_key("eu-west-1", "other")));
    refused(&node, "kms-wrong-key");
}

#[test]
fn only_key_id_sends_a_request_to_another_region() {
    let node = Node::new();
    let far = node.kms.create_key("us-west-2", "far");
    node.s3.put(BUCKET, "a.enc", node.kms.encrypt_with(&far, "secret", &[]));
    configure(&node, "");
    refused(&node, "kms-access-denied").says("another region, set key_id");
    assert!(regions_asked(&node).iter().all(|region| region == "eu-west-1"));

    configure(&node, &format!("key_id = \"{far}\""));
    node.apply();
    assert_eq!(
        (node.read(FILE), regions_asked(&node)),
        ("secret".into(), vec!["us-west-2".into()])
    );
}

#[test]
fn a_multi_region_key_is_used_at_its_local_replica() {
    let node = Node::new();
    let primary = node.kms.create_key("us-west-2", "mrk-1");
    node.kms.create_key("eu-west-1", "mrk-1");
    node.s3.put(BUCKET, "a.enc", node.kms.encrypt_with(&primary, "secret", &[]));
    configure(&node, &format!("key_id = \"{primary}\""));
    node.apply();
    assert_eq!(
        (node.read(FILE), regions_asked(&node)),
        ("secret".into(), vec!["eu-west-1".into()])
    );
}

#[test]
fn a_key_that_cannot_be_used_is_named_and_the_daemon_goes_on_once_it_can() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "secret"));
    let key = node.kms.key_arn();
    node.kms.set_key_state(&key, KeyState::Disabled);
    refused(&node, "kms-key-unusable").says(&key).says("is disabled");

    node.kms.set_key_state(&key, KeyState::Denied);
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "kms-access-denied").says("kms:Decrypt").says(&key);
    node.kms.set_key_state(&key, KeyState::Enabled);
    agent.wait_healthy();
    assert_eq!(node.read(FILE), "secret");
}
