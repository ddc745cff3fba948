//! Faults of IMDS, and of the AWS services that assets come from.

use nodekeeper_sim::{Ca, Denial, Fault, KeyState, Listen, S3, Store};
use nodekeeper_tests::quick::BUCKET;
use nodekeeper_tests::quick::patient::Patient;
use time::Duration;

use super::{fault, warning};
use crate::Case;

pub fn identity() -> Vec<Case> {
    vec![
        fault("imds-unreachable", "IMDS is down", |node| node.imds.stop()),
        fault("imds-disabled", "IMDS is off", |node| node.imds.inject(Fault::reply(403, ""))),
        fault("bad-reply", "IMDS answers nonsense", |node| node.imds.inject(Fault::Nonsense)),
        fault("no-instance-profile", "there is no role for the assets", |node| {
            node.imds.update(|instance| instance.role = None)
        }),
        warning("no-instance-profile", "there is no role, and no use for one", |node| {
            node.configure("");
            node.imds.update(|instance| instance.role = None);
        }),
        fault("clock-skew", "the clock is behind", |node| {
            for server in [&*node.imds, &node.s3, &node.kms, &node.api] {
                server.set_skew(Duration::minutes(20));
            }
        }),
    ]
}

pub fn aws_services() -> Vec<Case> {
    vec![
        fault("connect-failed", "S3 is down", |node| node.s3.stop()),
        fault("connect-failed", "KMS is down", |node| node.kms.stop()),
        fault("tls-failed", "S3 has a private CA", |node| {
            let s3 = S3::start(Listen::default().tls(&Ca::new("private"), &[]), "eu-west-1");
            node.also(format!("aws.endpoints.s3 = '{}'", s3.url()));
            s3
        }),
        fault("service-unavailable", "KMS has an outage", |node| {
            node.kms.inject(Fault::reply(503, "busy"))
        }),
        fault("credentials-rejected", "S3 rejects the keys", |node| node.s3.accept_keys(&[])),
        fault("s3-access-denied", "the object may not be read", |node| {
            node.s3.deny(BUCKET, "secret", Denial::GetObject)
        }),
        fault("s3-no-such-object", "the object is gone", |node| {
            node.s3.delete(BUCKET, "secret.enc")
        }),
        fault("s3-no-such-bucket", "the bucket is misspelt", |node| {
            node.also("assets.secret.source = 's3://asets/secret.enc'")
        }),
        fault("kms-access-denied", "the key may not be used", |node| {
            node.kms.set_key_state(&node.kms.key_arn(), KeyState::Denied)
        }),
        fault("kms-key-unusable", "the key is disabled", |node| {
            node.kms.set_key_state(&node.kms.key_arn(), KeyState::Disabled)
        }),
        fault("kms-invalid-ciphertext", "the encryption context is wrong", |node| {
            node.also("assets.secret.context.cluster = 'prod'")
        }),
        fault("parameter-not-found", "a parameter is missing", |node| {
            asset_from_store(node, "ssm:///missing")
        }),
        fault("throttled", "the second page of a listing is throttled", |node| {
            for number in 0..3 {
                node.s3.put(BUCKET, &format!("set/{number}"), "content");
            }
            node.s3.set_page_size(2);
            let slow_down = Fault::reply(503, "<Error><Code>SlowDown</Code></Error>");
            node.s3.inject(slow_down.times(usize::MAX).with_query("continuation-token"));
            node.also("assets.set = { source = 's3://assets/set/', dir = '/etc/set' }");
        }),
        fault("secret-access-denied", "a secret may not be read", |node| {
            let store = asset_from_store(node, "secretsmanager://denied");
            store.deny("denied");
            store
        }),
    ]
}

fn asset_from_store(node: &Patient, source: &str) -> Store {
    let store = Store::start(Listen::default());
    node.configure(format!("{}[assets.a]\nsource = '{source}'\npath = '/a'", store.endpoints()));
    store
}
