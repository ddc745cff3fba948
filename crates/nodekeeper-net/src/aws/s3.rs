//! Reading and listing S3 objects, with one hop to a bucket's own region.

use aws_sdk_s3::config::ResponseChecksumValidation;
use aws_sdk_s3::operation::RequestId;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result, Secret};

use super::call::{Action, Call, Failure, Fault, Operation, Refusal};
use super::endpoints::AwsService;
use super::{Aws, sdk};
use crate::{limits, lock};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    /// It still has the ETag that was given.
    Unchanged,
    Fetched {
        body: Secret,
        etag: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// The whole key, prefix included.
    pub key: String,
    pub etag: Option<String>,
    pub size: u64,
}

impl Aws {
    /// An object of at most `limit` bytes.
    pub async fn get_object(
        &self,
        bucket: &str,
        key: &str,
        if_none_match: Option<&str>,
        limit: usize,
    ) -> Result<Object> {
        self.get(bucket, key, if_none_match, limit, || None, |object| object).await
    }

    /// Like [`get_object`](Self::get_object), but a larger object is `None` and no failure. The
    /// transfer ends as soon as its size is known.
    pub async fn get_object_if_within(
        &self,
        bucket: &str,
        key: &str,
        if_none_match: Option<&str>,
        limit: usize,
    ) -> Result<Option<Object>> {
        self.get(bucket, key, if_none_match, limit, || Some(None), Some).await
    }

    async fn get<T: 'static>(
        &self,
        bucket: &str,
        key: &str,
        if_none_match: Option<&str>,
        limit: usize,
        too_large: fn() -> Option<T>,
        found: fn(Object) -> T,
    ) -> Result<T> {
        let about = |problem: Problem| problem.about(format_args!("s3://{bucket}/{key}"));
        // URL parsing would fold these away, and so ask for another object.
        if key.split('/').any(|part| part == "." || part == "..") {
            let message = "a key with . or .. between its slashes cannot be fetched";
            return Err(about(Problem::new(Reason::UnsafeName, message, "rename the object")));
        }
        let etag = if_none_match.filter(|etag| is_etag(etag));
        let conditional = etag.is_some();
        let run = |call| -> Operation<T> {
            let request = client(call).get_object().bucket(bucket).key(key);
            let request = request.set_if_none_match(etag.map(str::to_owned));
            Box::pin(async move {
                match request.send().await {
                    // Any web server's 200 would otherwise pass for the object.
                    Ok(output) if output.e_tag.is_none() && output.request_id().is_none() => {
                        Err(Fault::default())
                    }
                    Ok(output) => {
                        let body = output.body.collect().await.map_err(|_| Fault::default())?;
                        let etag = output.e_tag.filter(|etag| is_etag(etag));
                        Ok(found(Object::Fetched { body: Secret::new(body.to_vec()), etag }))
                    }
                    Err(error) if is_over_limit(&error) => too_large().ok_or_else(Fault::default),
                    Err(error) => match error.raw_response().map(|raw| raw.status().as_u16()) {
                        Some(304) if conditional => Ok(found(Object::Unchanged)),
                        _ => Err(error.into()),
                    },
                }
            })
        };
        let explain = |refusal: &Refusal| explain(refusal, bucket, Some(key));
        let action = Action { service: AwsService::S3, limit, run: &run, explain: &explain };
        self.call_bucket(&action, bucket).await.map_err(about)
    }

    /// Every object under `prefix`, if there are at most `limit`. The empty objects that stand
    /// for folders in the S3 console are left out.
    pub async fn list(&self, bucket: &str, prefix: &str, limit: usize) -> Result<Vec<Listed>> {
        let about = |problem: Problem| problem.about(format_args!("s3://{bucket}/{prefix}"));
        let too_long = |message: String| {
            about(Problem::new(Reason::LimitExceeded, message, "use a narrower prefix"))
        };
        let mut all = Vec::new();
        let mut token = None;
        for _ in 0..limits::MAX_LIST_PAGES {
            let (page, next) = self.list_page(bucket, prefix, token).await.map_err(about)?;
            all.extend(page.into_iter().filter(|o| !(o.size == 0 && o.key.ends_with('/'))));
            if all.len() > limit {
                return Err(too_long(format!("it holds more than the limit of {limit} objects")));
            }
            if next.is_none() {
                return Ok(all);
            }
            token = next;
        }
        Err(too_long(format!(
            "its listing runs past the limit of {} pages",
            limits::MAX_LIST_PAGES
        )))
    }

    async fn list_page(&self, bucket: &str, prefix: &str, token: Option<String>) -> Result<Page> {
        let run = |call| -> Operation<Page> {
            let request = client(call).list_objects_v2().bucket(bucket).prefix(prefix);
            let (request, prefix) = (request.set_continuation_token(token.clone()), prefix.into());
            Box::pin(async move { page(request.send().await?, prefix).ok_or_else(Fault::default) })
        };
        let explain = |refusal: &Refusal| explain(refusal, bucket, None);
        let limit = limits::MAX_LIST_REPLY;
        let action = Action { service: AwsService::S3, limit, run: &run, explain: &explain };
        self.call_bucket(&action, bucket).await
    }

    pub(super) fn region_of(&self, bucket: &str) -> Region {
        lock(&self.0.bucket_regions).get(bucket).unwrap_or(self.region()).clone()
    }

    /// A configured endpoint is never left: there, the hop only changes the signature's region.
    async fn call_bucket<T>(&self, action: &Action<'_, T>, bucket: &str) -> Result<T> {
        let mut region = self.region_of(bucket);
        let mut outcome = self.call(action, &region).await;
        if let Err(Failure { problem, bucket_region: Some(named) }) = &outcome
            && problem.reason == Reason::S3WrongRegion
            && let Ok(named) = named.parse::<Region>()
            && named != region
        {
            region = named;
            outcome = self.call(action, &region).await;
            if outcome.is_ok() {
                lock(&self.0.bucket_regions).insert(bucket.to_owned(), region.clone());
            }
        }
        outcome.map_err(|Failure { problem, .. }| match region == *self.region() {
            true => problem,
            false => problem.about(format_args!("the bucket is in {region}")),
        })
    }
}

fn client(call: Call) -> aws_sdk_s3::Client {
    let path_style = call.target.path_style;
    let config = sdk::config!(aws_sdk_s3, call)
        .force_path_style(path_style)
        .disable_s3_express_session_auth(true)
        .disable_multi_region_access_points(true)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    aws_sdk_s3::Client::from_conf(config.build())
}

/// Whether the transport gave up on the reply for its size.
fn is_over_limit(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.any(|cause| {
        cause.downcast_ref::<Problem>().is_some_and(|found| found.reason == Reason::LimitExceeded)
    })
}

fn is_etag(etag: &str) -> bool {
    (1..=256).contains(&etag.len()) && etag.bytes().all(|b| b.is_ascii_graphic())
}

/// Some objects, and the token for the next page.
type Page = (Vec<Listed>, Option<String>);

/// None for a page that would pass for a complete listing and is not.
fn page(
    output: aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output,
    prefix: String,
) -> Option<Page> {
    let next = if output.is_truncated? { Some(output.next_continuation_token?) } else { None };
    let objects = output.contents.unwrap_or_default().into_iter().map(|object| {
        Some(Listed {
            key: object.key.filter(|key| key.starts_with(&prefix))?,
            etag: object.e_tag.filter(|etag| is_etag(etag)),
            size: object.size.unwrap_or(0).try_into().ok()?,
        })
    });
    Some((objects.collect::<Option<_>>()?, next))
}

/// `key` is None for a listing.
fn explain(refusal: &Refusal, bucket: &str, key: Option<&str>) -> Option<Problem> {
    let Refusal { reply, fault, signer } = refusal;
    let (peer, sign) = (&reply.peer, refusal.sign());
    let region = reply.header("x-amz-bucket-region");
    let (reason, message, remedy) = match (reply.status.as_u16(), fault.code.as_str(), key) {
        (_, "NoSuchBucket" | "InvalidBucketName", _) => (
            Reason::S3NoSuchBucket,
            format!("{peer} has no such bucket"),
            "check the bucket's name in the source".into(),
        ),
        (_, "NoSuchKey", _) => (
            Reason::S3NoSuchObject,
            format!("{peer} has no such object"),
            "upload it, or correct the source; keys are case-sensitive".into(),
        ),
        (_, "InvalidObjectState", _) => (
            Reason::S3NoSuchObject,
            format!("{peer} has the object only in an archive storage class"),
            "restore it, and exempt it from the bucket's lifecycle rules".into(),
        ),
        (400, "InvalidRequest", Some(_)) if fault.message.contains("Server Side Encryption") => (
            Reason::S3AccessDenied,
            format!("{peer} wants a customer-provided key (SSE-C) for the object"),
            "upload it again with SSE-S3 or SSE-KMS".into(),
        ),
        (_, code, _) if code.starts_with("KMS") && code.contains("Throttling") => {
            return Some(peer.throttled(code));
        }
        (400, code, _) if code.starts_with("KMS") => (
            Reason::KmsKeyUnusable,
            format!("{peer} cannot use the object's SSE-KMS key ({})", refusal.quote()),
            "enable the key or cancel its deletion, or upload the object again".into(),
        ),
        // S3's own denials have a code. This one is a firewall's or a proxy's, and IAM cannot help.
        (403, "", _) => return None,
        (403, _, Some(key)) => (
            Reason::S3AccessDenied,
            format!("{peer} denied s3:GetObject to {signer} ({})", refusal.quote()),
            format!(
                "there are three likely causes: the role, bucket or VPC endpoint policy does not \
                 allow s3:GetObject on {bucket}/{key}; the object uses SSE-KMS and the role lacks \
                 kms:Decrypt on its key; or the object does not exist, which S3 hides from a role \
                 without s3:ListBucket"
            ),
        ),
        (403, _, None) => (
            Reason::S3AccessDenied,
            format!("{peer} denied s3:ListBucket to {signer} ({})", refusal.quote()),
            format!(
                "allow s3:ListBucket on {bucket} in the role, bucket and VPC endpoint policies"
            ),
        ),
        (status, code, _) if is_misdirected(status, code, region.is_some()) => {
            let target = match region.map(str::parse::<Region>) {
                Some(Ok(region)) => format!("it is in {region}"),
                _ => "it names no valid region".into(),
            };
            (
                Reason::S3WrongRegion,
                format!("{peer} does not serve this bucket ({sign}): {target}"),
                "use a bucket in this region, or point aws.endpoints.s3 at the bucket's region; a \
                 VPC endpoint serves only its own"
                    .into(),
            )
        }
        _ => return None,
    };
    Some(Problem::new(reason, message, remedy))
}

fn is_misdirected(status: u16, code: &str, names_region: bool) -> bool {
    match code {
        "PermanentRedirect" | "TemporaryRedirect" => true,
        "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException" => true,
        "" => names_region && matches!(status, 301 | 307 | 400),
        _ => false,
    }
}
