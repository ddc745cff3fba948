//! Brings one asset's content into memory, asking its source and KMS only for what has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use nodekeeper_core::assets::fetched::FetchedFiles;
use nodekeeper_core::assets::ledger::Entry;
use nodekeeper_core::assets::{MAX_FILE_BYTES, MAX_SET_BYTES, names};
use nodekeeper_core::config::{Asset, Target};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use nodekeeper_crypto::pki::sha256_hex;
use nodekeeper_net::aws::{Aws, OnStall};

use super::fetcher::{Answer, Fetcher, Item, Member, not_sent};
use super::limits::{CONCURRENCY, Limits, Queue, Reservation, UNSIZED_BYTES};
use super::{content, decrypt};

/// What came of a fetch.
pub struct Outcome {
    /// With a problem, this is what was gathered before it, and saves the next attempt that work.
    pub fetched: FetchedFiles,
    pub problem: Option<Problem>,
    /// To be kept for as long as the memory of `fetched` is counted nowhere else.
    pub reservation: Reservation,
}

/// One fetch of one asset.
pub struct Job {
    fetcher: Box<dyn Fetcher>,
    aws: Aws,
    asset: Arc<Asset>,
    /// What need not be fetched again unless its source has changed.
    known: FetchedFiles,
    limits: Arc<Limits>,
    queue: Arc<Queue>,
}

struct FetchedFile {
    path: PathBuf,
    entry: Entry,
    /// `None` if the source has not changed.
    content: Option<Secret>,
}

impl FetchedFile {
    fn add_to(self, fetched: &mut FetchedFiles) {
        if let Some(content) = self.content {
            fetched.contents.insert(self.path.clone(), Arc::new(content));
        }
        fetched.files.insert(self.path, self.entry);
    }
}

impl Job {
    pub fn new(
        fetcher: Box<dyn Fetcher>,
        aws: &Aws,
        asset: Arc<Asset>,
        known: FetchedFiles,
        limits: &Arc<Limits>,
    ) -> Self {
        let queue = limits.queue(&asset.from.source);
        Self { fetcher, aws: aws.clone(), asset, known, limits: Arc::clone(limits), queue }
    }

    /// `on_stall` hears of a listing that is being refused, and goes on.
    pub async fn run(self, on_stall: impl Fn(Option<Problem>) + Send + Sync) -> Outcome {
        let mut fetched = self.known.clone();
        let mut reservation = Reservation::default();
        let result = match &self.asset.target {
            Target::File(path) => self.fetch_single(path, &mut fetched, &mut reservation).await,
            Target::Dir(dir) => {
                self.fetch_set(dir, &on_stall, &mut fetched, &mut reservation).await
            }
        };
        reservation.shrink_to(fetched.bytes());
        Outcome { fetched, problem: result.err(), reservation }
    }

    async fn fetch_single(
        &self,
        path: &Path,
        fetched: &mut FetchedFiles,
        reservation: &mut Reservation,
    ) -> Result<()> {
        let item = self.request(self.fetcher.single()).await?;
        let answer = self.get_single(&item, self.known_version(path, &item), reservation).await?;
        self.unpack(path, &item, answer).await?.add_to(fetched);
        Ok(())
    }

    /// An item of unknown size is first asked for on condition that it is small. Otherwise a bucket
    /// that stalls would hold the memory of the largest possible file for each request.
    async fn get_single(
        &self,
        item: &Item,
        version: Option<&str>,
        reservation: &mut Reservation,
    ) -> Result<Answer> {
        if item.size.is_none() {
            let _permit = self.queue.unsized_items.acquire().await;
            let get = self.fetcher.get_if_within(item, version, UNSIZED_BYTES);
            if let Some(answer) = self.request(get).await? {
                if let Answer::Content { stored, .. } = &answer {
                    *reservation = self.limits.reserve(stored.expose().len()).await;
                }
                return Ok(answer);
            }
        }
        *reservation = self.limits.reserve(most_bytes(item)).await;
        self.request(self.fetcher.get(item, version)).await
    }

    /// Stops at the first failure: in an outage, each of the rest would wait out its own time-out.
    async fn fetch_set(
        &self,
        dir: &Path,
        on_stall: OnStall<'_>,
        fetched: &mut FetchedFiles,
        reservation: &mut Reservation,
    ) -> Result<()> {
        let listed = self.request(self.fetcher.list(dir, on_stall)).await?;
        let mut members =
            self.arrange(dir, listed).map_err(|problem| problem.about(&self.asset.from.source))?;
        fetched.retain(|path| members.contains_key(path));
        members.retain(|path, item| self.may_have_changed(path, item));
        // All at once: two sets that each held a part could wait for each other for ever.
        *reservation = self.limits.reserve(members.values().map(most_bytes).sum()).await;

        let fetches = stream::iter(members).map(|(path, item)| self.fetch_member(path, item));
        let mut arrivals = fetches.buffer_unordered(CONCURRENCY);
        let mut total_bytes = 0;
        while let Some(arrival) = arrivals.next().await {
            let file = arrival?;
            if let Some(content) = &file.content {
                total_bytes += content.expose().len() as u64;
            }
            check_set_size(total_bytes)?;
            file.add_to(fetched);
        }
        Ok(())
    }

    async fn fetch_member(&self, path: PathBuf, item: Item) -> Result<FetchedFile> {
        let get = self.fetcher.get(&item, self.known_version(&path, &item));
        let answer = self.request(get).await?;
        self.unpack(&path, &item, answer).await
    }

    /// Each member by the path that it is installed at.
    fn arrange(&self, dir: &Path, listed: Vec<Member>) -> Result<BTreeMap<PathBuf, Item>> {
        let mut members = Vec::new();
        let mut total_bytes = 0u64;
        for (name, item) in listed {
            let path = names::place(dir, &name, self.asset.decrypt())?;
            // A set that is decrypted in place also matches its own output.
            if Path::new(&self.fetcher.describe(&item)) != path {
                total_bytes = total_bytes.saturating_add(item.size.unwrap_or(0));
                members.push((path, item));
            }
        }
        check_set_size(total_bytes)?;
        names::arrange(members)
    }

    /// Makes `request` once the source's queue has room for it.
    async fn request<T>(&self, request: impl Future<Output = T>) -> T {
        let _permit = self.queue.requests.acquire().await;
        request.await
    }

    fn known_entry(&self, path: &Path, item: &Item) -> Option<&Entry> {
        self.known.files.get(path).filter(|known| known.source == item.id)
    }

    fn known_version(&self, path: &Path, item: &Item) -> Option<&str> {
        self.known_entry(path, item)?.etag.as_deref()
    }

    fn may_have_changed(&self, path: &Path, item: &Item) -> bool {
        item.version.is_none() || item.version.as_deref() != self.known_version(path, item)
    }

    /// Turns the source's answer into the file to install at `path`.
    async fn unpack(&self, path: &Path, item: &Item, answer: Answer) -> Result<FetchedFile> {
        let known = self.known_entry(path, item);
        let Answer::Content { stored, version: etag } = answer else {
            let entry = known.ok_or_else(not_sent)?.clone();
            return Ok(FetchedFile { path: path.to_owned(), entry, content: None });
        };
        let source_sha256 = sha256_hex(stored.expose());
        if let Some(known) = known
            && known.source_sha256 == source_sha256
        {
            let entry = Entry { etag, ..known.clone() };
            return Ok(FetchedFile { path: path.to_owned(), entry, content: None });
        }
        let origin = Origin { source: item.id.clone(), etag, source_sha256 };
        let unpacked = self.unpack_new(path, origin, stored).await;
        unpacked.map_err(|problem| problem.about(self.fetcher.describe(item)))
    }

    /// Decrypts, verifies and cleans content that has not been seen before.
    async fn unpack_new(&self, path: &Path, origin: Origin, stored: Secret) -> Result<FetchedFile> {
        let mut content = stored;
        let mut sha256 = origin.source_sha256.clone();
        if self.asset.decrypt().applies_to(&origin.source) {
            let _permit = self.limits.decryptions.acquire().await;
            content = decrypt::decrypt(&self.aws, &self.asset.from, content).await?;
            sha256 = sha256_hex(content.expose());
        }
        self.check_digest(&sha256)?;
        let mut published_sha256 = None;
        if let Some(cleaned) = content::cleaned(path, content.expose())? {
            published_sha256 = Some(sha256);
            sha256 = sha256_hex(cleaned.expose());
            content = cleaned;
        }
        let (certificates, key) = content::examine(path, content.expose())?;
        let entry = Entry {
            source: origin.source,
            etag: origin.etag,
            source_sha256: origin.source_sha256,
            sha256,
            published_sha256,
            certificates,
            key,
            embedded: content::embedded(path, content.expose()),
        };
        Ok(FetchedFile { path: path.to_owned(), entry, content: Some(content) })
    }

    fn check_digest(&self, published_sha256: &str) -> Result<()> {
        if self.asset.sha256.as_ref().is_none_or(|wanted| **wanted == *published_sha256) {
            return Ok(());
        }
        // The digest that was found stays unsaid: it would let a short secret be guessed.
        Err(Problem::new(
            Reason::ChecksumMismatch,
            "its content does not have the configured sha256",
            "set sha256 to the digest of the decrypted file",
        ))
    }
}

/// The fields of an [`Entry`] that say where its content came from.
struct Origin {
    source: String,
    etag: Option<String>,
    source_sha256: String,
}

/// The most memory that `item` can take.
fn most_bytes(item: &Item) -> usize {
    match item.size.map(usize::try_from) {
        Some(Ok(size)) => size.min(MAX_FILE_BYTES),
        _ => MAX_FILE_BYTES,
    }
}

fn check_set_size(bytes: u64) -> Result<()> {
    if bytes <= MAX_SET_BYTES as u64 {
        return Ok(());
    }
    let message = format!("its files add up to more than the limit of {MAX_SET_BYTES} bytes");
    Err(Problem::new(Reason::LimitExceeded, message, "split it into several sets"))
}
