//! An S3 object as a lock: only one caller can create it, and the others read who did.

use aws_sdk_s3::operation::RequestId;
use aws_sdk_s3::primitives::ByteStream;
use nodekeeper_core::{Problem, Result};

use super::{Object, check_key, client, errors};
use crate::aws::Aws;
use crate::aws::call::{ClientParts, Operation, SdkFuture};
use crate::aws::endpoints::AwsService;
use crate::aws::refusal::AwsError;
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    Created,
    /// It may be the caller's own, from a request whose reply was lost.
    Exists,
    /// Another write to the key was under way. Nothing was written, and the object may not exist.
    TryAgain,
}

impl Aws {
    /// Creates an object unless the key has one. After an error the object may or may not exist.
    pub async fn create_object(&self, bucket: &str, key: &str, body: &[u8]) -> Result<Creation> {
        let about = |problem: Problem| problem.about(format_args!("s3://{bucket}/{key}"));
        check_key(key).map_err(about)?;
        let operation = Operation {
            service: AwsService::S3,
            limit: limits::MAX_ERROR_REPLY,
            run: &|parts| send_create(parts, bucket, key, body),
            explain: &|refusal| errors::explain_write(refusal, bucket, key),
        };
        self.call_bucket(&operation, bucket).await.map_err(about)
    }

    /// Reads an object of at most `limit` bytes, or returns `None` if S3 says that there is none.
    /// S3 says so only to a role with `s3:ListBucket`. Any other is denied, which is an error.
    pub async fn read_object(
        &self,
        bucket: &str,
        key: &str,
        limit: usize,
    ) -> Result<Option<Vec<u8>>> {
        let request = super::ObjectRequest { bucket, key, if_none_match: None, limit };
        self.get(request, &|parts| unless_absent(super::send_get(parts, request))).await
    }
}

fn send_create(parts: ClientParts, bucket: &str, key: &str, body: &[u8]) -> SdkFuture<Creation> {
    let put = client(parts)
        .put_object()
        .bucket(bucket)
        .key(key)
        .if_none_match("*")
        .body(ByteStream::from(body.to_vec()));
    Box::pin(async move {
        let error = match put.send().await {
            // Any web server's 200 would otherwise pass for the lock.
            Ok(output) if output.e_tag.is_none() && output.request_id().is_none() => {
                return Err(AwsError::default());
            }
            Ok(_) => return Ok(Creation::Created),
            Err(error) => AwsError::from(error),
        };
        match error.code.as_str() {
            "PreconditionFailed" => Ok(Creation::Exists),
            "ConditionalRequestConflict" => Ok(Creation::TryAgain),
            _ => Err(error),
        }
    })
}

/// Goes by the error's code, since an archived object has the same reason as a missing one.
fn unless_absent(get: SdkFuture<Object>) -> SdkFuture<Option<Vec<u8>>> {
    Box::pin(async move {
        match get.await {
            Ok(Object::Fetched { body, .. }) => Ok(Some(body.expose().to_vec())),
            Ok(Object::Unchanged) => Err(AwsError::default()),
            Err(error) if error.code == "NoSuchKey" => Ok(None),
            Err(error) => Err(error),
        }
    })
}
