//! Where content comes from: local files and S3, and KMS to decrypt it. Nothing here writes.

pub mod content;
mod decrypt;
mod dry_fetch;
pub mod fetch;
pub mod members;

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::config::{Encrypted, Source};
use nodekeeper_core::{Result, Secret};
use nodekeeper_net::aws::{Aws, Object};

pub use self::dry_fetch::dry_fetch;
pub use self::fetch::CONCURRENCY;
use crate::host::Host;

/// Reads and decrypts one file or object, installing nothing. The bootstrap token comes this way.
pub async fn fetch_one(host: &Host, aws: &Aws, from: &Encrypted) -> Result<Secret> {
    let stored = match &from.source {
        Source::Local(path) => host.read_required(path, MAX_FILE_BYTES)?,
        Source::S3 { bucket, key } => {
            match aws.get_object(bucket, key, None, MAX_FILE_BYTES).await? {
                Object::Fetched { body, .. } => body,
                Object::Unchanged => return Err(fetch::not_sent()),
            }
        }
    };
    if !from.when(true).applies_to(&from.source.to_string()) {
        return Ok(stored);
    }
    decrypt::decrypt(aws, from, stored).await.map_err(|problem| problem.about(&from.source))
}
