//! S3's reads and its conditional write, with its addressing, regions and errors.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::listing::{self, element};
use super::{ACCESS_KEY_ID, CALLER, Signature, amz_date, region_of_host};
use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Listen, Request, Time, timestamp};

stand_in! {
    /// GetObject, HeadObject, HeadBucket, ListObjectsV2 and PutObject.
    ///
    /// A request to a regional host name is in that region. Under any other name the service
    /// stands for its own region and for that of each bucket, going by the signature.
    S3(State)
}

/// Why an object is answered 403.
#[derive(Clone, Copy, Debug)]
pub enum Denial {
    /// No `s3:GetObject`.
    GetObject,
    /// The object is encrypted with a KMS key that the role may not use.
    SseKms,
    /// A bare "Access Denied", as another account's bucket or an endpoint policy gives.
    Unexplained,
}

struct State {
    region: String,
    buckets: BTreeMap<String, Bucket>,
    access_keys: Vec<String>,
    page_size: usize,
}

#[derive(Default)]
struct Bucket {
    /// `None` is the service's own.
    region: Option<String>,
    objects: BTreeMap<String, Object>,
    denials: Vec<(String, Denial)>,
    listing_denied: bool,
    writing_denied: bool,
    retry_after: Option<std::time::Duration>,
}

pub(super) struct Object {
    pub body: Bytes,
    pub etag: String,
    pub modified: Time,
}

impl Object {
    fn new(body: Bytes) -> Self {
        let etag = format!("\"{}\"", hex::encode(&crate::sha256(&body)[..16]));
        Self { body, etag, modified: Time::now_utc() }
    }
}

impl S3 {
    pub fn start(listen: Listen, region: &str) -> Self {
        let access_keys = vec![ACCESS_KEY_ID.into()];
        let buckets = BTreeMap::new();
        Self::serve(listen, State { region: region.into(), buckets, access_keys, page_size: 1000 })
    }

    /// Creates the bucket, or moves it.
    pub fn create_bucket(&self, bucket: &str, region: &str) {
        self.change(bucket, |bucket| bucket.region = Some(region.into()));
    }

    /// Stores an object. A bucket that does not exist is created in the service's region.
    pub fn put(&self, bucket: &str, key: &str, body: impl AsRef<[u8]>) {
        let object = Object::new(Bytes::copy_from_slice(body.as_ref()));
        self.change(bucket, |bucket| drop(bucket.objects.insert(key.into(), object)));
    }

    pub fn object(&self, bucket: &str, key: &str) -> Option<Vec<u8>> {
        Some(self.state().buckets.get(bucket)?.objects.get(key)?.body.to_vec())
    }

    pub fn delete(&self, bucket: &str, key: &str) {
        self.change(bucket, |bucket| drop(bucket.objects.remove(key)));
    }

    /// Refuses to serve the objects whose keys start with `prefix`.
    pub fn deny(&self, bucket: &str, prefix: &str, denial: Denial) {
        self.change(bucket, |bucket| bucket.denials.push((prefix.into(), denial)));
    }

    /// Takes `s3:ListBucket` away, which also turns a missing key's 404 into 403.
    pub fn deny_listing(&self, bucket: &str) {
        self.change(bucket, |bucket| bucket.listing_denied = true);
    }

    /// Takes `s3:PutObject` away.
    pub fn deny_writing(&self, bucket: &str) {
        self.change(bucket, |bucket| bucket.writing_denied = true);
    }

    /// Lifts the bucket's denials.
    pub fn allow(&self, bucket: &str) {
        self.change(bucket, |bucket| {
            bucket.denials.clear();
            bucket.listing_denied = false;
            bucket.writing_denied = false;
        });
    }

    /// Answers every request with `SlowDown`, and names this pause in `Retry-After`.
    pub fn throttle(&self, bucket: &str, pause: std::time::Duration) {
        self.change(bucket, |bucket| bucket.retry_after = Some(pause));
    }

    /// Replaces the accepted access keys; at first there is only [`ACCESS_KEY_ID`].
    pub fn accept_keys(&self, access_keys: &[&str]) {
        self.state().access_keys = access_keys.iter().map(ToString::to_string).collect();
    }

    /// The most keys in one page of a listing; at first 1,000.
    pub fn set_page_size(&self, keys: usize) {
        self.state().page_size = keys;
    }

    fn change(&self, bucket: &str, change: impl FnOnce(&mut Bucket)) {
        change(self.state().buckets.entry(bucket.into()).or_default());
    }
}

struct Error {
    status: u16,
    /// The elements inside `<Error>`.
    xml: String,
}

impl Error {
    fn new(status: u16, code: &str, message: &str) -> Self {
        Self { status, xml: element("Code", code) + &element("Message", message) }
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.xml += &element(name, value);
        self
    }

    fn denied(action: &str, resource: &str) -> Self {
        let message = format!(
            "User: {CALLER} is not authorized to perform: {action} on resource: \"{resource}\" \
             because no identity-based policy allows the {action} action"
        );
        Self::new(403, "AccessDenied", &message)
    }
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        let (name, key) = self.locate(request);
        let id = hex::encode_upper(crate::random::<8>());
        let host_id = hex::encode(crate::random::<24>());
        let retry_after = self.buckets.get(name).and_then(|bucket| bucket.retry_after);
        let outcome = match retry_after {
            Some(_) => Err(Error::new(503, "SlowDown", "Please reduce your request rate.")),
            None if request.method == "PUT" && !key.is_empty() => self.write(request, name, key),
            None => self.handle(request, name, key),
        };
        let tells_region =
            key.is_empty() || matches!(outcome, Err(Error { status: 301 | 400, .. }));
        let mut reply = outcome.unwrap_or_else(|error| {
            let Error { status, xml } = error.with("RequestId", &id).with("HostId", &host_id);
            listing::document(status, &format!("<Error>{xml}</Error>"))
        });
        if let Some(bucket) = self.buckets.get(name).filter(|_| tells_region) {
            reply = reply.header("x-amz-bucket-region", self.region_of(bucket));
        }
        if let Some(pause) = retry_after {
            reply = reply.header("retry-after", &pause.as_secs().to_string());
        }
        let reply = reply.header("x-amz-request-id", &id).header("x-amz-id-2", &host_id);
        reply.header("server", "AmazonS3").into()
    }
}

impl State {
    fn region_of<'a>(&'a self, bucket: &'a Bucket) -> &'a str {
        bucket.region.as_deref().unwrap_or(&self.region)
    }

    /// The bucket and key, from the host name and path or from the path alone.
    fn locate<'a>(&self, request: &'a Request) -> (&'a str, &'a str) {
        let host = request.host.as_str();
        let path = request.path.strip_prefix('/').unwrap_or_default();
        let before = |marker: &str| host.rsplit_once(marker).map(|(bucket, _)| bucket);
        let hosted = if host.contains("bucket.vpce-") {
            before(".bucket.vpce-")
        } else {
            let known = || host.split_once('.').filter(|(b, _)| self.buckets.contains_key(*b));
            before(".s3.").or_else(|| before(".s3-fips.")).or_else(|| Some(known()?.0))
        };
        hosted.map_or_else(|| path.split_once('/').unwrap_or((path, "")), |bucket| (bucket, path))
    }

    fn handle(&self, request: &Request, name: &str, key: &str) -> Result<Reply, Error> {
        let bucket = self.admit(request, name)?;
        let arn = format!("arn:aws:s3:::{name}");
        let may_list = || match bucket.listing_denied {
            true => Err(Error::denied("s3:ListBucket", &arn)),
            false => Ok(()),
        };
        match (request.method.as_str(), key) {
            ("HEAD", "") => may_list().map(|()| Reply::new(200, "application/xml", "")),
            ("GET", "") if request.query("list-type").as_deref() == Some("2") => {
                may_list()?;
                listing::page(request, name, &bucket.objects, self.page_size).ok_or_else(|| {
                    Error::new(400, "InvalidArgument", "The continuation token is incorrect")
                })
            }
            ("GET" | "HEAD", key) if !key.is_empty() => {
                match bucket.denials.iter().find(|(prefix, _)| key.starts_with(prefix)) {
                    Some((_, denial)) => Err(self.refusal(*denial, &format!("{arn}/{key}"))),
                    None => match bucket.objects.get(key) {
                        Some(object) => Ok(get(request, object)),
                        None => {
                            may_list()?;
                            let message = "The specified key does not exist.";
                            Err(Error::new(404, "NoSuchKey", message).with("Key", key))
                        }
                    },
                }
            }
            _ => Err(Error::new(501, "NotImplemented", "The stand-in lacks this operation.")),
        }
    }

    fn write(&mut self, request: &Request, name: &str, key: &str) -> Result<Reply, Error> {
        let bucket = self.admit(request, name)?;
        if bucket.writing_denied {
            return Err(Error::denied("s3:PutObject", &format!("arn:aws:s3:::{name}/{key}")));
        }
        if request.header("if-none-match") == Some("*") && bucket.objects.contains_key(key) {
            let message = "At least one of the pre-conditions you specified did not hold";
            let error = Error::new(412, "PreconditionFailed", message);
            return Err(error.with("Condition", "If-None-Match"));
        }
        let object = Object::new(request.body.clone());
        let reply = Reply::text(200, "").header("etag", &object.etag);
        self.buckets.entry(name.into()).or_default().objects.insert(key.into(), object);
        Ok(reply)
    }

    fn refusal(&self, denial: Denial, object: &str) -> Error {
        match denial {
            Denial::GetObject => Error::denied("s3:GetObject", object),
            Denial::SseKms => Error::denied("kms:Decrypt", &super::kms::arn(&self.region, "sse")),
            Denial::Unexplained => Error::new(403, "AccessDenied", "Access Denied"),
        }
    }

    /// Checks who is asking, when and where.
    fn admit(&self, request: &Request, name: &str) -> Result<&Bucket, Error> {
        let signature = Signature::of(request)
            .ok_or_else(|| Error::new(403, "AccessDenied", "Access Denied"))?;
        if !self.access_keys.iter().any(|key| key == signature.access_key) {
            let message = "The AWS Access Key Id you provided does not exist in our records.";
            let error = Error::new(403, "InvalidAccessKeyId", message);
            return Err(error.with("AWSAccessKeyId", signature.access_key));
        }
        if (signature.time - request.service_time).abs() > time::Duration::minutes(15) {
            let message =
                "The difference between the request time and the current time is too large.";
            return Err(Error::new(403, "RequestTimeTooSkewed", message)
                .with("RequestTime", &amz_date(signature.time))
                .with("ServerTime", &timestamp(request.service_time))
                .with("MaxAllowedSkewMilliseconds", "900000"));
        }
        let bucket = self.buckets.get(name).ok_or_else(|| {
            Error::new(404, "NoSuchBucket", "The specified bucket does not exist")
                .with("BucketName", name)
        })?;
        let home = self.region_of(bucket);
        let by_signature = if signature.region == home { home } else { &self.region };
        let here = region_of_host(&request.host, "s3").unwrap_or(by_signature);
        if here != home {
            let message = "The bucket you are attempting to access must be addressed using the \
                           specified endpoint. Please send all future requests to this endpoint.";
            return Err(Error::new(301, "PermanentRedirect", message)
                .with("Endpoint", &format!("{name}.s3.{home}.{}", super::partition(home).1))
                .with("Bucket", name));
        }
        if (signature.region, signature.service) != (here, "s3") {
            let message = format!(
                "The authorization header is malformed; the region '{}' is wrong; expecting '{here}'",
                signature.region
            );
            let error = Error::new(400, "AuthorizationHeaderMalformed", &message);
            return Err(error.with("Region", here));
        }
        Ok(bucket)
    }
}

fn get(request: &Request, object: &Object) -> Reply {
    let known = request.header("if-none-match").map(|etag| etag.trim_matches('"'));
    let (status, body) = match known == Some(object.etag.trim_matches('"')) {
        true => (304, Bytes::new()),
        false => (200, object.body.clone()),
    };
    Reply::new(status, "binary/octet-stream", body)
        .header("etag", &object.etag)
        .header("last-modified", &httpdate::fmt_http_date(object.modified.into()))
}
