//! Brings one asset's content into memory, asking its source and KMS only for what has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use nodekeeper_core::assets::ledger::{Entry, Files};
use nodekeeper_core::assets::{MAX_FILE_BYTES, MAX_SET_BYTES, names};
use nodekeeper_core::config::{Asset, Target};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use nodekeeper_crypto::pki::sha256_hex;
use nodekeeper_net::aws::Aws;

use super::fetcher::{Answer, Fetcher, Item, not_sent};
use super::limits::{CONCURRENCY, Limits, Queue, Reservation, SMALL_BYTES};
use super::{content, decrypt, fetcher};
use crate::host::Host;

/// Files that have been fetched and checked. One without content is already installed.
#[derive(Clone, Default)]
pub struct FetchedFiles {
    pub files: Files,
    pub contents: BTreeMap<PathBuf, Arc<Secret>>,
}

impl FetchedFiles {
    pub fn bytes(&self) -> usize {
        self.contents.values().map(|content| content.expose().len()).sum()
    }

    fn insert(&mut self, path: PathBuf, (entry, content): Fetched) {
        self.contents.extend(content.map(|content| (path.clone(), content)));
        self.files.insert(path, entry);
    }
}

/// With a problem, `pending` is what was gathered before it, and saves the next attempt that work.
pub struct Outcome {
    pub pending: FetchedFiles,
    pub problem: Option<Problem>,
    /// To be kept for as long as `pending` is counted nowhere else.
    pub reservation: Reservation,
}

pub struct Job {
    fetcher: Box<dyn Fetcher>,
    aws: Aws,
    asset: Arc<Asset>,
    /// What need not be fetched again unless its source has changed.
    known: FetchedFiles,
    limits: Arc<Limits>,
    queue: Arc<Queue>,
}

type Fetched = (Entry, Option<Arc<Secret>>);

impl Job {
    pub fn new(
        host: &Host,
        aws: &Aws,
        asset: Arc<Asset>,
        known: FetchedFiles,
        limits: &Arc<Limits>,
    ) -> Self {
        let (fetcher, queue) =
            (fetcher(host, aws, &asset.from.source), limits.queue(&asset.from.source));
        Self { fetcher, aws: aws.clone(), asset, known, limits: Arc::clone(limits), queue }
    }

    pub async fn run(self) -> Outcome {
        let (mut pending, mut reservation) = (self.known.clone(), Reservation::default());
        let outcome = match &self.asset.target {
            Target::File(path) => self.single(path, &mut pending, &mut reservation).await,
            Target::Dir(dir) => self.set(dir, &mut pending, &mut reservation).await,
        };
        reservation.shrink_to(pending.bytes());
        Outcome { pending, problem: outcome.err(), reservation }
    }

    async fn single(
        &self,
        path: &Path,
        pending: &mut FetchedFiles,
        reservation: &mut Reservation,
    ) -> Result<()> {
        let item = self.request(self.fetcher.single()).await?;
        let version = self.known_version(path, &item);
        let mut small = None;
        if item.size.is_none() {
            let _place = self.queue.unsized_items.acquire().await;
            small = self.request(self.fetcher.get_if_within(&item, version, SMALL_BYTES)).await?;
            if let Some(Answer::Content { stored, .. }) = &small {
                *reservation = self.limits.reserve(stored.expose().len()).await;
            }
        }
        let answer = match small {
            Some(answer) => answer,
            None => {
                *reservation = self.limits.reserve(size_of(&item)).await;
                self.request(self.fetcher.get(&item, version)).await?
            }
        };
        pending.insert(path.to_owned(), self.open(path, &item, answer).await?);
        Ok(())
    }

    /// Stops at the first failure: in an outage, each of the rest would wait out its own time-out.
    async fn set(
        &self,
        dir: &Path,
        pending: &mut FetchedFiles,
        reservation: &mut Reservation,
    ) -> Result<()> {
        let listed = self.request(self.fetcher.list(dir)).await?;
        let mut members =
            self.arrange(dir, listed).map_err(|p| p.about(&self.asset.from.source))?;
        pending.files.retain(|path, _| members.contains_key(path));
        pending.contents.retain(|path, _| members.contains_key(path));
        members.retain(|path, item| {
            item.version.is_none() || item.version.as_deref() != self.known_version(path, item)
        });
        // All at once: two sets that each held a part could wait for each other for ever.
        *reservation = self.limits.reserve(members.values().map(size_of).sum()).await;
        let fetch = |(path, item): (PathBuf, Item)| async move {
            let get = self.fetcher.get(&item, self.known_version(&path, &item));
            let answer = self.request(get).await?;
            self.open(&path, &item, answer).await.map(|fetched| (path, fetched))
        };
        let mut arrivals = stream::iter(members).map(fetch).buffer_unordered(CONCURRENCY);
        let mut total = 0;
        while let Some(arrival) = arrivals.next().await {
            let (path, fetched) = arrival?;
            total += fetched.1.as_ref().map_or(0, |content| content.expose().len() as u64);
            within_limit(total)?;
            pending.insert(path, fetched);
        }
        Ok(())
    }

    /// Each member by the path that it is installed at.
    fn arrange(&self, dir: &Path, listed: Vec<(String, Item)>) -> Result<BTreeMap<PathBuf, Item>> {
        let (mut members, mut total) = (Vec::new(), 0u64);
        for (name, item) in listed {
            let path = names::place(dir, &name, self.asset.decrypt())?;
            // A set that is decrypted in place also matches its own output.
            if Path::new(&self.fetcher.describe(&item)) != path {
                total = total.saturating_add(item.size.unwrap_or(0));
                members.push((path, item));
            }
        }
        within_limit(total).and_then(|()| names::arrange(members))
    }

    async fn request<T>(&self, request: impl Future<Output = T>) -> T {
        let _permit = self.queue.requests.acquire().await;
        request.await
    }

    fn known(&self, path: &Path, item: &Item) -> Option<&Entry> {
        self.known.files.get(path).filter(|known| known.source == item.id)
    }

    fn known_version(&self, path: &Path, item: &Item) -> Option<&str> {
        self.known(path, item)?.etag.as_deref()
    }

    /// Decrypts, verifies and cleans what the source answered.
    async fn open(&self, path: &Path, item: &Item, answer: Answer) -> Result<Fetched> {
        let known = self.known(path, item);
        let Answer::Content { stored, version: etag } = answer else {
            return known.map(|known| (known.clone(), None)).ok_or_else(not_sent);
        };
        let source_sha256 = sha256_hex(stored.expose());
        if let Some(known) = known.filter(|known| known.source_sha256 == source_sha256) {
            return Ok((Entry { etag, ..known.clone() }, None));
        }
        let about = |problem: Problem| problem.about(self.fetcher.describe(item));
        let (published, digest) = match self.asset.decrypt().applies_to(&item.id) {
            true => {
                let _permit = self.limits.decryptions.acquire().await;
                let opened = decrypt::decrypt(&self.aws, &self.asset.from, stored).await;
                let published = opened.map_err(about)?;
                let digest = sha256_hex(published.expose());
                (published, digest)
            }
            false => (stored, source_sha256.clone()),
        };
        if self.asset.sha256.as_ref().is_some_and(|pin| **pin != digest) {
            // The digest that was found stays unsaid: it would let a short secret be guessed.
            return Err(about(Problem::new(
                Reason::ChecksumMismatch,
                "its content does not have the configured sha256",
                "set sha256 to the digest of the decrypted file, or publish the right file",
            )));
        }
        let cleaned = content::cleaned(path, published.expose()).map_err(about)?;
        let (sha256, published_sha256) = match &cleaned {
            Some(cleaned) => (sha256_hex(cleaned.expose()), Some(digest)),
            None => (digest, None),
        };
        let content = cleaned.unwrap_or(published);
        let (certificates, key) = content::examine(path, content.expose()).map_err(about)?;
        let (source, embedded) = (item.id.clone(), content::embedded(path, content.expose()));
        let entry = Entry {
            source,
            etag,
            source_sha256,
            sha256,
            published_sha256,
            certificates,
            key,
            embedded,
        };
        Ok((entry, Some(Arc::new(content))))
    }
}

/// The most memory that `item` can take.
fn size_of(item: &Item) -> usize {
    let size = item.size.and_then(|size| usize::try_from(size).ok());
    size.map_or(MAX_FILE_BYTES, |size| size.min(MAX_FILE_BYTES))
}

fn within_limit(set_bytes: u64) -> Result<()> {
    if set_bytes <= MAX_SET_BYTES as u64 {
        return Ok(());
    }
    let message = format!("its files add up to more than the limit of {MAX_SET_BYTES} bytes");
    Err(Problem::new(Reason::LimitExceeded, message, "split it into several sets"))
}
