//! S3: conditional reads and writes, listings, the region hop and each way of refusing.

use nodekeeper_core::{Reason, Secret};
use nodekeeper_sim::{Denial, Fault};

use super::{Cloud, fails, fetch};
use crate::aws::{Creation, Object};

#[tokio::test]
async fn an_object_is_sent_again_only_when_it_has_changed() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let key = "a b//c+d%2e?é#.pem";
    cloud.s3.put("assets", key, "one");
    let Ok(Object::Fetched { body, etag }) = aws.get_object("assets", key, None, 3).await else {
        panic!("the object was not fetched")
    };
    assert_eq!(body, Secret::new("one"));
    assert_eq!(aws.get_object("assets", key, etag.as_deref(), 3).await, Ok(Object::Unchanged));
    cloud.s3.put("assets", key, "four");
    let grown = aws.get_object("assets", key, etag.as_deref(), 3).await;
    fails(grown, Reason::LimitExceeded, &["s3://assets/a b", "3 bytes"]);
}

#[tokio::test]
async fn a_listing_is_paged_bounded_and_free_of_folders() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    cloud.s3.set_page_size(2);
    cloud.s3.put("assets", "ssl/", "");
    let keys = ["ssl/a", "ssl/b & c", "ssl/d/e", "ssl/f"];
    keys.iter().for_each(|key| cloud.s3.put("assets", key, "12345"));
    let listed = aws.list("assets", "ssl/", 4, &|_| {}).await.unwrap();
    assert_eq!(listed.iter().map(|object| &object.key).collect::<Vec<_>>(), keys);
    assert!(listed.iter().all(|object| object.size == 5 && object.etag.is_some()));
    fails(aws.list("assets", "ssl/", 3, &|_| {}).await, Reason::LimitExceeded, &["3 objects"]);
    cloud.s3.deny_listing("assets");
    fails(aws.list("assets", "ssl/", 4, &|_| {}).await, Reason::S3AccessDenied, &["s3:ListBucket"]);
}

#[tokio::test]
async fn nonsense_never_passes_for_a_listing() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let page = |inside| Fault::reply(200, format!("<ListBucketResult>{inside}</ListBucketResult>"));
    let stray = "<IsTruncated>false</IsTruncated><Contents><Key>other</Key></Contents>";
    let faults = [Fault::Nonsense, Fault::reply(200, ""), page(""), page(stray)];
    for fault in faults.into_iter().chain([page("<IsTruncated>true</IsTruncated>")]) {
        cloud.s3.inject(fault.once());
        fails(aws.list("assets", "ssl/", 9, &|_| {}).await, Reason::BadReply, &[]);
    }
    cloud.s3.inject(page(
        "<IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>",
    ));
    fails(aws.list("assets", "ssl/", 9, &|_| {}).await, Reason::LimitExceeded, &["pages"]);
}

#[tokio::test]
async fn a_bucket_elsewhere_costs_one_hop_once() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    cloud.s3.create_bucket("assets", "us-west-2");
    fetch(&aws).await.unwrap();
    fetch(&aws).await.unwrap();
    assert_eq!(cloud.s3.requests().len(), 3);
}

#[tokio::test]
async fn a_region_that_is_no_region_is_not_followed() {
    let cloud = Cloud::new();
    cloud.s3.create_bucket("assets", "elsewhere.test/a-b-1");
    let problem = fails(fetch(&cloud.aws()).await, Reason::S3WrongRegion, &["no valid region"]);
    assert!(!problem.message.contains("elsewhere"), "{problem}");
    assert_eq!(cloud.s3.requests().len(), 1);
}

#[tokio::test]
async fn a_denial_names_the_object_and_three_causes_in_the_same_words_each_time() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    cloud.s3.deny("assets", "key", Denial::Unexplained);
    let words = ["s3://assets/key", "s3:GetObject", "kms:Decrypt", "s3:ListBucket"];
    let first = fails(fetch(&aws).await, Reason::S3AccessDenied, &words);
    let second = fetch(&aws).await.unwrap_err();
    assert_eq!(first.message, second.message);
    assert!(first.request_id.is_some() && first.request_id != second.request_id);
}

#[tokio::test]
async fn what_is_missing_or_unreachable_by_name_is_told_apart() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    for (bucket, key, reason) in [
        ("assets", "other", Reason::S3NoSuchObject),
        ("other", "key", Reason::S3NoSuchBucket),
        ("assets", "a/../key", Reason::UnsafeName),
        ("assets", "", Reason::ConfigInvalid),
    ] {
        let object = format!("s3://{bucket}/{key}");
        fails(aws.get_object(bucket, key, None, 99).await, reason, &[&object]);
    }
}

#[tokio::test]
async fn each_broken_reply_has_its_reason_and_is_not_retried() {
    const SSE_C: &str = "<Error><Code>InvalidRequest</Code><Message>The object was stored using a \
                         form of Server Side Encryption.</Message></Error>";
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let error = |status, code| Fault::reply(status, format!("<Error><Code>{code}</Code></Error>"));
    for (fault, reason) in [
        (error(503, "SlowDown"), Reason::Throttled),
        (error(500, "InternalError"), Reason::ServiceUnavailable),
        (error(400, "KMS.DisabledException"), Reason::KmsKeyUnusable),
        (error(400, "KMS.ThrottlingException"), Reason::Throttled),
        (error(403, "InvalidObjectState"), Reason::S3NoSuchObject),
        (Fault::reply(502, vec![b'x'; 1 << 20]), Reason::ServiceUnavailable),
        (Fault::reply(400, SSE_C), Reason::S3AccessDenied),
        (Fault::reply(403, "<html>Blocked by policy</html>"), Reason::BadReply),
        (Fault::reply(404, "<html>"), Reason::BadReply),
        (Fault::reply(302, ""), Reason::BadReply),
        (Fault::reply(304, ""), Reason::BadReply),
        (Fault::Close, Reason::BadReply),
        (Fault::CutOff, Reason::BadReply),
        (Fault::Endless, Reason::LimitExceeded),
        (Fault::Oversized(1 << 40), Reason::LimitExceeded),
    ] {
        cloud.s3.clear_requests();
        cloud.s3.inject(fault.once());
        fails(fetch(&aws).await, reason, &["S3 at 127.0.0.1:"]);
        assert_eq!(cloud.s3.requests().len(), 1);
    }
}

#[tokio::test]
async fn an_object_is_created_once_even_if_the_reply_is_lost() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    assert_eq!(aws.create_object("assets", "lock", b"a").await, Ok(Creation::Created));
    assert_eq!(aws.create_object("assets", "lock", b"b").await, Ok(Creation::Exists));
    assert_eq!(aws.read_object("assets", "lock", 9).await, Ok(Some(b"a".to_vec())));

    cloud.s3.delete("assets", "lock");
    cloud.s3.inject(Fault::DropReply.once());
    fails(aws.create_object("assets", "lock", b"c").await, Reason::BadReply, &["s3://assets/lock"]);
    assert_eq!(aws.create_object("assets", "lock", b"c").await, Ok(Creation::Exists));
    assert_eq!(cloud.s3.object("assets", "lock"), Some(b"c".to_vec()));
}

#[tokio::test]
async fn no_conflict_refusal_or_nonsense_passes_for_a_created_object() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    let create = || aws.create_object("assets", "lock", b"a");
    let conflict = "<Error><Code>ConditionalRequestConflict</Code></Error>";
    cloud.s3.inject(Fault::reply(409, conflict).once());
    assert_eq!(create().await, Ok(Creation::TryAgain));
    for fault in [Fault::Nonsense, Fault::reply(200, ""), Fault::reply(412, "<html>")] {
        cloud.s3.inject(fault.once());
        fails(create().await, Reason::BadReply, &[]);
    }
    cloud.s3.deny_writing("assets");
    fails(create().await, Reason::S3AccessDenied, &["s3:PutObject on assets/lock"]);
}

#[tokio::test]
async fn an_object_is_absent_only_if_s3_says_so() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    assert_eq!(aws.read_object("assets", "lock", 9).await, Ok(None));
    fails(aws.read_object("other", "lock", 9).await, Reason::S3NoSuchBucket, &[]);
    cloud.s3.inject(Fault::reply(403, "<Error><Code>InvalidObjectState</Code></Error>").once());
    fails(aws.read_object("assets", "lock", 9).await, Reason::S3NoSuchObject, &["archive"]);
    cloud.s3.deny_listing("assets");
    fails(aws.read_object("assets", "lock", 9).await, Reason::S3AccessDenied, &["s3:ListBucket"]);
}
