//! Brings one asset's content into memory, asking S3 and KMS only for what has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::assets::ledger::{Entry, Files};
use nodekeeper_core::config::{Asset, Source};
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use nodekeeper_crypto::pki::sha256_hex;
use nodekeeper_net::aws::{Aws, Object};
use tokio::sync::Semaphore;

use super::members::{self, Body, Member, Members};
use super::{content, decrypt};

/// How many files are on their way at once.
pub const CONCURRENCY: usize = 16;

/// Files that have been fetched and checked. One without content is already installed.
#[derive(Clone, Default)]
pub struct FetchedFiles {
    pub files: Files,
    pub contents: BTreeMap<PathBuf, Arc<Secret>>,
}

/// With a problem, `pending` is what was gathered before it, and saves the next attempt that work.
pub struct Outcome {
    pub pending: FetchedFiles,
    pub problem: Option<Problem>,
}

pub struct Job {
    pub aws: Aws,
    pub asset: Arc<Asset>,
    /// What need not be fetched again unless its source has changed.
    pub known: FetchedFiles,
    pub permits: Arc<Semaphore>,
}

type Fetched = (Entry, Option<Arc<Secret>>);

impl Job {
    /// `local` is what a local source held.
    pub async fn run(self, local: Result<Members>) -> Outcome {
        let members = match &self.asset.from.source {
            Source::Local(_) => local,
            Source::S3 { bucket, key } => {
                let _permit = self.permits.acquire().await;
                members::in_bucket(&self.aws, &self.asset, bucket, key).await
            }
        };
        let mut pending = FetchedFiles::default();
        let problem = match members {
            Ok(members) => self.gather(members, &mut pending).await.err(),
            Err(problem) => return Outcome { pending: self.known, problem: Some(problem) },
        };
        Outcome { pending, problem }
    }

    /// Stops at the first failure: in an outage, each of the rest would wait out its own time-out.
    async fn gather(&self, members: Members, pending: &mut FetchedFiles) -> Result<()> {
        *pending = self.known.clone();
        pending.files.retain(|path, _| members.contains_key(path));
        pending.contents.retain(|path, _| members.contains_key(path));
        let fetch = |(path, member): (PathBuf, Member)| async move {
            let fetched = self.fetch(&path, member).await;
            (path, fetched)
        };
        let mut arrivals = stream::iter(members).map(fetch).buffer_unordered(CONCURRENCY);
        let mut total = 0;
        while let Some((path, fetched)) = arrivals.next().await {
            let (entry, content) = fetched?;
            total += content.as_ref().map_or(0, |content| content.expose().len() as u64);
            members::within_limit(total)?;
            pending.contents.extend(content.map(|content| (path.clone(), content)));
            pending.files.insert(path, entry);
        }
        Ok(())
    }

    async fn fetch(&self, path: &Path, Member { source, body }: Member) -> Result<Fetched> {
        let known = self.known.files.get(path).filter(|known| known.source == source);
        let _permit = self.permits.acquire().await;
        let (stored, etag, origin) = match body {
            Body::Read(stored) => (stored, None, source.clone()),
            Body::Remote { bucket, listed_etag } => {
                let etag = known.and_then(|known| known.etag.as_deref());
                let object = match etag.is_some() && etag == listed_etag.as_deref() {
                    true => Object::Unchanged,
                    false => self.aws.get_object(&bucket, &source, etag, MAX_FILE_BYTES).await?,
                };
                let origin = format!("s3://{bucket}/{}", text::one_line(&source, 300));
                match object {
                    Object::Fetched { body, etag } => (body, etag, origin),
                    Object::Unchanged => {
                        return known.map(|known| (known.clone(), None)).ok_or_else(not_sent);
                    }
                }
            }
        };
        let source_sha256 = sha256_hex(stored.expose());
        if let Some(known) = known.filter(|known| known.source_sha256 == source_sha256) {
            return Ok((Entry { etag, ..known.clone() }, None));
        }
        let about = |problem: Problem| problem.about(&origin);
        let content = match self.asset.decrypt().applies_to(&source) {
            true => decrypt::decrypt(&self.aws, &self.asset.from, stored).await.map_err(about)?,
            false => stored,
        };
        let sha256 = sha256_hex(content.expose());
        if self.asset.sha256.as_ref().is_some_and(|pin| **pin != sha256) {
            // The digest that was found stays unsaid: it would let a short secret be guessed.
            return Err(about(Problem::new(
                Reason::ChecksumMismatch,
                "its content does not have the configured sha256",
                "set sha256 to the digest of the decrypted file, or publish the right file",
            )));
        }
        let (certificates, key) = content::examine(path, content.expose()).map_err(about)?;
        let entry = Entry { source, etag, source_sha256, sha256, certificates, key };
        Ok((entry, Some(Arc::new(content))))
    }
}

pub fn not_sent() -> Problem {
    let message = "S3 answered \"not modified\" to a request that had no condition";
    Problem::new(Reason::BadReply, message, "check the S3 endpoint and any proxy before it")
}
