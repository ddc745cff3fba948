//! Where content comes from, and whether it may go where it is bound. Nothing here writes.

pub mod admission;
pub mod content;
mod decrypt;
mod dry_fetch;
pub mod fetch;
mod fetcher;
pub mod file;
pub mod limits;
pub mod owners;
mod s3;

use nodekeeper_core::config::Encrypted;
use nodekeeper_core::{Result, Secret};
use nodekeeper_net::aws::Aws;

pub use self::dry_fetch::dry_fetch;
use self::fetcher::Answer;
pub use self::fetcher::fetcher;
use crate::host::Host;

/// Reads and decrypts one file or object, installing nothing. The bootstrap token comes this way.
pub async fn fetch_one(host: &Host, aws: &Aws, from: &Encrypted) -> Result<Secret> {
    let fetcher = fetcher(host, aws, &from.source);
    let item = fetcher.single().await?;
    let Answer::Content { stored, .. } = fetcher.get(&item, None).await? else {
        return Err(fetcher::not_sent());
    };
    if !from.when(true).applies_to(&item.id) {
        return Ok(stored);
    }
    decrypt::decrypt(aws, from, stored).await.map_err(|problem| problem.about(&from.source))
}
