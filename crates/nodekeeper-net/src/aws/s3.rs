//! Reading and listing S3 objects, with one hop to a bucket's own region.

mod create;
mod errors;

use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::operation::RequestId;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use nodekeeper_core::identity::Region;
use nodekeeper_core::paging::PageRetries;
use nodekeeper_core::{Problem, Reason, Result, Secret};

pub use self::create::Creation;
use super::call::{ClientParts, Failure, Operation, SdkFuture};
use super::endpoints::AwsService;
use super::refusal::AwsError;
use super::{Aws, OnStall, paging, sdk};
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

impl Listed {
    /// Whether this is one of the empty objects that stand for folders in the S3 console.
    fn is_folder(&self) -> bool {
        self.size == 0 && self.key.ends_with('/')
    }
}

/// One page of a listing.
struct Page {
    objects: Vec<Listed>,
    /// The token for the next page, unless this is the last.
    next_token: Option<String>,
}

/// What a `GetObject` asks for.
#[derive(Clone, Copy)]
struct ObjectRequest<'a> {
    bucket: &'a str,
    key: &'a str,
    if_none_match: Option<&'a str>,
    limit: usize,
}

impl Aws {
    /// Reads an object of at most `limit` bytes, unless it still has the ETag in `if_none_match`.
    pub async fn get_object(
        &self,
        bucket: &str,
        key: &str,
        if_none_match: Option<&str>,
        limit: usize,
    ) -> Result<Object> {
        let request = ObjectRequest { bucket, key, if_none_match, limit };
        self.get(request, &|parts| send_get(parts, request)).await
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
        let request = ObjectRequest { bucket, key, if_none_match, limit };
        self.get(request, &|parts| send_get_if_within(parts, request)).await
    }

    /// Checks the key and has `run` send the request. A problem names the object.
    async fn get<T>(
        &self,
        request: ObjectRequest<'_>,
        run: &(dyn Fn(ClientParts) -> SdkFuture<T> + Sync),
    ) -> Result<T> {
        let ObjectRequest { bucket, key, limit, .. } = request;
        let about = |problem: Problem| problem.about(format_args!("s3://{bucket}/{key}"));
        check_key(key).map_err(about)?;
        let operation = Operation {
            service: AwsService::S3,
            limit,
            run,
            explain: &|refusal| errors::explain(refusal, bucket, Some(key)),
        };
        self.call_bucket(&operation, bucket).await.map_err(about)
    }

    /// Every object under `prefix`, if there are at most `limit`. The empty objects that stand
    /// for folders in the S3 console are left out.
    pub async fn list(
        &self,
        bucket: &str,
        prefix: &str,
        limit: usize,
        on_stall: OnStall<'_>,
    ) -> Result<Vec<Listed>> {
        let about = |problem: Problem| problem.about(format_args!("s3://{bucket}/{prefix}"));
        let too_long = |message: String| {
            about(Problem::new(Reason::LimitExceeded, message, "use a narrower prefix"))
        };
        let on_stall = |refusal: Option<Problem>| on_stall(refusal.map(about));
        let mut all = Vec::new();
        let mut token: Option<String> = None;
        let mut retries = PageRetries::default();
        for _ in 0..limits::MAX_LIST_PAGES {
            let request = || self.list_page(bucket, prefix, token.as_deref());
            let outcome = match token {
                None => request().await,
                Some(_) => paging::next_page(&mut retries, &on_stall, request).await,
            };
            let page = outcome.map_err(about)?;
            all.extend(page.objects.into_iter().filter(|object| !object.is_folder()));
            if all.len() > limit {
                return Err(too_long(format!("it holds more than the limit of {limit} objects")));
            }
            if page.next_token.is_none() {
                return Ok(all);
            }
            token = page.next_token;
        }
        Err(too_long(format!(
            "its listing runs past the limit of {} pages",
            limits::MAX_LIST_PAGES
        )))
    }

    async fn list_page(&self, bucket: &str, prefix: &str, token: Option<&str>) -> Result<Page> {
        let operation = Operation {
            service: AwsService::S3,
            limit: limits::MAX_LIST_REPLY,
            run: &|parts| send_list(parts, bucket, prefix, token),
            explain: &|refusal| errors::explain(refusal, bucket, None),
        };
        self.call_bucket(&operation, bucket).await
    }

    /// Returns the region that `bucket` is known to be in, or else the default one.
    pub(super) fn region_of(&self, bucket: &str) -> Region {
        lock(&self.0.bucket_regions).get(bucket).unwrap_or(self.region()).clone()
    }

    /// Runs `operation`, and once more if S3 says that the bucket is in another region. A
    /// configured endpoint is never left: there, only the signature's region changes.
    async fn call_bucket<T>(&self, operation: &Operation<'_, T>, bucket: &str) -> Result<T> {
        let mut region = self.region_of(bucket);
        let mut outcome = self.call(operation, &region).await;
        if let Some(named) = outcome.as_ref().err().and_then(redirected_to)
            && named != region
        {
            region = named;
            outcome = self.call(operation, &region).await;
            if outcome.is_ok() {
                lock(&self.0.bucket_regions).insert(bucket.to_owned(), region.clone());
            }
        }
        outcome.map_err(|failure| {
            if region == *self.region() {
                failure.problem
            } else {
                failure.problem.about(format_args!("the bucket is in {region}"))
            }
        })
    }
}

fn check_key(key: &str) -> Result<()> {
    // URL parsing would fold these away, and so ask for another object.
    if key.split('/').any(|part| part == "." || part == "..") {
        let message = "a key with . or .. between its slashes cannot be fetched";
        return Err(Problem::new(Reason::UnsafeName, message, "rename the object"));
    }
    Ok(())
}

/// Returns the bucket's region, if S3 refused the call for being sent to another.
fn redirected_to(failure: &Failure) -> Option<Region> {
    if failure.problem.reason != Reason::S3WrongRegion {
        return None;
    }
    failure.bucket_region.as_ref()?.parse().ok()
}

fn send_get(parts: ClientParts, request: ObjectRequest) -> SdkFuture<Object> {
    let sent = send_get_if_within(parts, request);
    // The call then reports the transport's own problem, which names the limit.
    Box::pin(async move { sent.await?.ok_or_else(AwsError::default) })
}

/// Sends a `GetObject`, whose result is `None` for an object that is larger than the limit.
fn send_get_if_within(parts: ClientParts, request: ObjectRequest) -> SdkFuture<Option<Object>> {
    let etag = request.if_none_match.filter(|etag| is_etag(etag));
    let is_conditional = etag.is_some();
    let get = client(parts)
        .get_object()
        .bucket(request.bucket)
        .key(request.key)
        .set_if_none_match(etag.map(str::to_owned));
    Box::pin(async move {
        let error = match get.send().await {
            Ok(output) => return read_object(output).await.map(Some),
            Err(error) => error,
        };
        if is_over_limit(&error) {
            return Ok(None);
        }
        let status = error.raw_response().map(|response| response.status().as_u16());
        if is_conditional && status == Some(304) {
            return Ok(Some(Object::Unchanged));
        }
        Err(error.into())
    })
}

async fn read_object(output: GetObjectOutput) -> Result<Object, AwsError> {
    // Any web server's 200 would otherwise pass for the object.
    if output.e_tag.is_none() && output.request_id().is_none() {
        return Err(AwsError::default());
    }
    let body = output.body.collect().await.map_err(|_| AwsError::default())?;
    let etag = output.e_tag.filter(|etag| is_etag(etag));
    Ok(Object::Fetched { body: Secret::new(body.to_vec()), etag })
}

fn send_list(
    parts: ClientParts,
    bucket: &str,
    prefix: &str,
    token: Option<&str>,
) -> SdkFuture<Page> {
    let list = client(parts)
        .list_objects_v2()
        .bucket(bucket)
        .prefix(prefix)
        .set_continuation_token(token.map(str::to_owned));
    let prefix = prefix.to_owned();
    Box::pin(async move { read_page(list.send().await?, &prefix).ok_or_else(AwsError::default) })
}

fn client(parts: ClientParts) -> aws_sdk_s3::Client {
    let path_style = parts.endpoint.path_style;
    let config = sdk::config!(aws_sdk_s3, parts)
        .force_path_style(path_style)
        .disable_s3_express_session_auth(true)
        .disable_multi_region_access_points(true)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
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

/// Returns `None` for a page that cannot be trusted: one that does not say whether more follow,
/// lacks the token for them, or has a key outside `prefix`.
fn read_page(output: ListObjectsV2Output, prefix: &str) -> Option<Page> {
    let is_truncated = output.is_truncated?;
    let next_token = if is_truncated { Some(output.next_continuation_token?) } else { None };
    let mut objects = Vec::new();
    for object in output.contents.unwrap_or_default() {
        objects.push(Listed {
            key: object.key.filter(|key| key.starts_with(prefix))?,
            etag: object.e_tag.filter(|etag| is_etag(etag)),
            size: object.size.unwrap_or(0).try_into().ok()?,
        });
    }
    Some(Page { objects, next_token })
}
