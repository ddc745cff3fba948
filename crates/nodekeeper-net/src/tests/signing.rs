//! Credentials and the clock.

use nodekeeper_core::Reason;
use nodekeeper_sim::{Fault, SESSION_TOKEN};
use time::Duration;

use super::{Cloud, fails, fetch};
use crate::Service;

#[tokio::test]
async fn requests_side_by_side_share_one_fetch_of_credentials() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let (a, b, c) = tokio::join!(fetch(&aws), fetch(&aws), fetch(&aws));
    assert!(a.is_ok() && b.is_ok() && c.is_ok() && fetch(&aws).await.is_ok());
    assert_eq!(cloud.counters.snapshot(), [(Service::Imds, None, 3), (Service::S3, None, 4)]);
}

#[tokio::test]
async fn rejected_credentials_are_replaced_once() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    fetch(&aws).await.unwrap();
    cloud.s3.accept_keys(&["ASIANEWER"]);
    cloud.s3.clear_requests();
    fails(fetch(&aws).await, Reason::CredentialsRejected, &["the instance's role"]);
    assert_eq!(cloud.s3.requests().len(), 2);
    cloud.imds.update(|instance| instance.access_key_id = "ASIANEWER".into());
    fetch(&aws).await.unwrap();
}

#[tokio::test]
async fn keys_in_the_environment_outrank_the_role() {
    let cloud = Cloud::new();
    cloud.s3.accept_keys(&["AKIASTATIC"]);
    let keys = [("AWS_ACCESS_KEY_ID", "AKIASTATIC"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    fetch(&cloud.aws_with(&keys)).await.unwrap();
    let half = fetch(&cloud.aws_with(&keys[..1])).await;
    fails(half, Reason::ConfigInvalid, &["AWS_SECRET_ACCESS_KEY"]);
    assert!(cloud.imds.requests().is_empty());
}

#[tokio::test]
async fn a_session_token_that_aws_quotes_is_not_repeated() {
    let cloud = Cloud::new();
    for code in ["AccessDenied", "SignatureDoesNotMatch", "Novel"] {
        let body = format!("<Error><Code>{code}</Code><Message>{SESSION_TOKEN}</Message></Error>");
        cloud.s3.heal();
        cloud.s3.inject(Fault::reply(403, body));
        let problem = fetch(&cloud.aws()).await.unwrap_err().to_string();
        assert!(problem.contains(code) && !problem.contains(SESSION_TOKEN), "{problem}");
    }
}

#[tokio::test]
async fn a_wrong_clock_is_named_with_its_size_and_direction() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    cloud.kms.set_skew(Duration::minutes(6));
    let decrypted = aws.decrypt(b"blob", &Default::default(), None).await;
    fails(decrypted, Reason::ClockSkew, &["about 6m behind"]);
    cloud.s3.set_skew(Duration::hours(-2));
    fails(fetch(&aws).await, Reason::ClockSkew, &["about 2h ahead"]);
    let skew = aws.probe_bucket("assets").await.unwrap().clock_skew.unwrap();
    assert!((skew - Duration::hours(2)).abs() < Duration::minutes(1), "{skew}");
    assert_eq!(cloud.s3.requests().pop().unwrap().header("authorization"), None);
}
