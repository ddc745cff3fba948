//! The words for S3's own refusals.

use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason};

use crate::aws::refusal::Refusal;

const BUCKET_REGION: &str = "x-amz-bucket-region";

/// Explains a refusal to read `key`, or to list the bucket if there is no `key`.
pub(super) fn explain(refusal: &Refusal, bucket: &str, key: Option<&str>) -> Option<Problem> {
    let peer = &refusal.reply.peer;
    let wants_customer_key =
        key.is_some() && refusal.error.message.contains("Server Side Encryption");
    let problem = match (refusal.reply.status.as_u16(), refusal.error.code.as_str()) {
        (_, "NoSuchBucket" | "InvalidBucketName") => Problem::new(
            Reason::S3NoSuchBucket,
            format!("{peer} has no such bucket"),
            "check the bucket's name in the source",
        ),
        (_, "NoSuchKey") => Problem::new(
            Reason::S3NoSuchObject,
            format!("{peer} has no such object"),
            "upload it under exactly that key, which is case-sensitive",
        ),
        (_, "InvalidObjectState") => Problem::new(
            Reason::S3NoSuchObject,
            format!("{peer} has the object only in an archive storage class"),
            "restore it, and exempt it from the bucket's lifecycle rules",
        ),
        (400, "InvalidRequest") if wants_customer_key => Problem::new(
            Reason::S3AccessDenied,
            format!("{peer} wants a customer-provided key (SSE-C) for the object"),
            "upload it again with SSE-S3 or SSE-KMS",
        ),
        (_, code) if code.starts_with("KMS") && code.contains("Throttling") => peer.throttled(code),
        (400, code) if code.starts_with("KMS") => Problem::new(
            Reason::KmsKeyUnusable,
            format!("{peer} cannot use the object's SSE-KMS key ({})", refusal.quote()),
            "enable the key or cancel its deletion",
        ),
        // S3's own denials have a code. This one is a firewall's or a proxy's, and IAM cannot help.
        (403, "") => return None,
        (403, _) => access_denied(refusal, bucket, key),
        _ if is_misdirected(refusal) => wrong_region(refusal),
        _ => return None,
    };
    Some(problem)
}

/// Explains a refusal to create `key`.
pub(super) fn explain_write(refusal: &Refusal, bucket: &str, key: &str) -> Option<Problem> {
    let Refusal { reply, error, signer } = refusal;
    if reply.status.as_u16() != 403 || error.code.is_empty() {
        return explain(refusal, bucket, Some(key));
    }
    Some(Problem::new(
        Reason::S3AccessDenied,
        format!("{} denied s3:PutObject to {signer} ({})", reply.peer, refusal.quote()),
        format!(
            "allow s3:PutObject on {bucket}/{key} in the role, bucket and VPC endpoint policies"
        ),
    ))
}

fn access_denied(refusal: &Refusal, bucket: &str, key: Option<&str>) -> Problem {
    let peer = &refusal.reply.peer;
    let signer = refusal.signer;
    let quote = refusal.quote();
    match key {
        Some(key) => Problem::new(
            Reason::S3AccessDenied,
            format!("{peer} denied s3:GetObject to {signer} ({quote})"),
            format!(
                "allow s3:GetObject on {bucket}/{key} in every policy (with SSE-KMS, kms:Decrypt \
                 too); without s3:ListBucket, an object that does not exist is denied too"
            ),
        ),
        None => Problem::new(
            Reason::S3AccessDenied,
            format!("{peer} denied s3:ListBucket to {signer} ({quote})"),
            format!(
                "allow s3:ListBucket on {bucket} in the role, bucket and VPC endpoint policies"
            ),
        ),
    }
}

/// Whether the request went to a region that does not hold the bucket.
fn is_misdirected(refusal: &Refusal) -> bool {
    let reply = refusal.reply;
    match refusal.error.code.as_str() {
        "PermanentRedirect" | "TemporaryRedirect" => true,
        "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException" => true,
        "" => {
            reply.header(BUCKET_REGION).is_some()
                && matches!(reply.status.as_u16(), 301 | 307 | 400)
        }
        _ => false,
    }
}

fn wrong_region(refusal: &Refusal) -> Problem {
    let reply = refusal.reply;
    let location = match reply.header(BUCKET_REGION).map(str::parse::<Region>) {
        Some(Ok(region)) => format!("it is in {region}"),
        _ => "it names no valid region".into(),
    };
    let code = refusal.code_or_status();
    Problem::new(
        Reason::S3WrongRegion,
        format!("{} does not serve this bucket ({code}): {location}", reply.peer),
        "use a bucket in this region: a VPC endpoint serves only its own",
    )
}
