//! Takes an asset as far as the disk and no further, for `doctor`.

use std::sync::Arc;

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::Files;
use nodekeeper_core::config::{Asset, Source};
use nodekeeper_core::{Result, Time};
use nodekeeper_net::aws::Aws;
use tokio::sync::Semaphore;

use super::content::check_replacement;
use super::fetch::{FetchedFiles, Job};
use super::members::{LocalListing, Members};
use crate::host::Host;

/// Fetches, decrypts and checks `asset` in memory. Only digests and dates come back.
pub async fn dry_fetch(
    host: &Host,
    aws: &Aws,
    asset: &Asset,
    permits: Arc<Semaphore>,
) -> Result<Files> {
    host.spec_of(asset)?;
    let local = match &asset.from.source {
        Source::Local(source) => LocalListing::take(host, asset, source).read(host, asset),
        Source::S3 { .. } => Ok(Members::new()),
    };
    let asset = Arc::new(asset.clone());
    let outcome =
        Job { aws: aws.clone(), asset, known: FetchedFiles::default(), permits }.run(local).await;
    let pending = outcome.problem.map_or(Ok(outcome.pending), Err)?;
    for (path, new) in &pending.contents {
        if let Ok(Some(old)) = host.read(path, MAX_FILE_BYTES) {
            check_replacement(path, &old, new, Time::now_utc())?;
        }
    }
    Ok(pending.files)
}
