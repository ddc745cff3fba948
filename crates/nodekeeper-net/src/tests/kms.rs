//! KMS: context, key pinning, regions and each way of refusing.

use std::collections::BTreeMap;

use nodekeeper_core::{Reason, Secret};
use nodekeeper_sim::{Fault, KeyState};

use super::{Cloud, REGION, fails};

const NONE: &BTreeMap<String, String> = &BTreeMap::new();

#[tokio::test]
async fn the_context_and_a_pinned_key_must_match() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let blob = cloud.kms.encrypt("plain", &[("cluster", "prod")]);
    let context = BTreeMap::from([("cluster".into(), "prod".into())]);
    let (own, other) = (cloud.kms.key_arn(), cloud.kms.create_key(REGION, "other"));
    assert_eq!(aws.decrypt(&blob, &context, Some(&own)).await, Ok(Secret::new("plain")));
    let words = ["encryption context", "none was sent"];
    let problem = fails(aws.decrypt(&blob, NONE, None).await, Reason::KmsInvalidCiphertext, &words);
    assert!(problem.request_id.is_some());
    fails(aws.decrypt(&blob, &context, Some(&other)).await, Reason::KmsWrongKey, &[&other]);
    let unknown = aws.decrypt(&blob, &context, Some("alias/none")).await;
    fails(unknown, Reason::KmsKeyUnusable, &["alias/none"]);
}

#[tokio::test]
async fn each_state_of_a_key_is_named() {
    let cloud = Cloud::new();
    let blob = cloud.kms.encrypt("plain", &[]);
    for (state, reason, word) in [
        (KeyState::Denied, Reason::KmsAccessDenied, "kms:Decrypt"),
        (KeyState::Disabled, Reason::KmsKeyUnusable, "is disabled"),
        (KeyState::PendingDeletion, Reason::KmsKeyUnusable, "pending deletion"),
    ] {
        cloud.kms.set_key_state(&cloud.kms.key_arn(), state);
        fails(cloud.aws().decrypt(&blob, NONE, None).await, reason, &[word]);
    }
}

#[tokio::test]
async fn passing_trouble_is_told_from_a_refusal() {
    let cloud = Cloud::new();
    let error = |status, code| Fault::reply(status, format!(r#"{{"__type":"{code}Exception"}}"#));
    for (fault, reason) in [
        (error(400, "Throttling"), Reason::Throttled),
        (error(400, "KeyUnavailable"), Reason::ServiceUnavailable),
        (error(500, "KMSInternal"), Reason::ServiceUnavailable),
        (error(400, "Novel"), Reason::BadReply),
        (Fault::reply(200, "{}"), Reason::BadReply),
        (Fault::Nonsense, Reason::BadReply),
        (Fault::Endless, Reason::BadReply),
    ] {
        cloud.kms.inject(fault.once());
        fails(cloud.aws().decrypt(b"blob", NONE, None).await, reason, &["KMS at"]);
    }
}

#[tokio::test]
async fn a_key_elsewhere_is_asked_there_unless_it_has_a_replica_here() {
    for (id, replicated, expected) in [
        ("far", false, &["us-west-2"][..]),
        ("mrk-1", true, &[REGION]),
        ("mrk-1", false, &[REGION, "us-west-2"]),
    ] {
        let cloud = Cloud::new();
        let arn = cloud.kms.create_key("us-west-2", id);
        if replicated {
            cloud.kms.create_key(REGION, id);
        }
        let blob = cloud.kms.encrypt_with(&arn, "plain", &[]);
        assert_eq!(cloud.aws().decrypt(&blob, NONE, Some(&arn)).await, Ok(Secret::new("plain")));
        let requests = cloud.kms.requests();
        let scopes = requests.iter().filter_map(|r| r.header("authorization")?.split('/').nth(2));
        assert_eq!(scopes.collect::<Vec<_>>(), expected);
    }
}
