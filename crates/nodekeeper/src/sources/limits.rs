//! Bounds the requests that are out and the content that is in memory, however many assets there
//! are, in such a way that a source which stalls holds up no other.
//!
//! A fetch takes what it needs in one order, so that none can wait for another in a circle: a
//! place among the unsized, then memory, then one request or one decryption at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nodekeeper_core::config::{Config, Source};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

/// The most that is fetched before memory has been reserved for it.
pub const SMALL_BYTES: usize = 1 << 20;
/// Two pools, so that certificates never queue behind large files.
const SMALL_POOL: usize = 16 << 20;
/// A set that is larger than this takes all of it.
const LARGE_POOL: usize = 32 << 20;

/// For one bucket, and for KMS.
pub const CONCURRENCY: usize = 16;
/// Shared out evenly among the buckets, where that gives each fewer than `CONCURRENCY`.
const REMOTE_REQUESTS: usize = 64;
/// Each takes a thread.
const LOCAL_READS: usize = 4;

pub struct Limits {
    /// By bucket or store; `None` is the node's own disk.
    queues: Mutex<BTreeMap<Option<String>, Arc<Queue>>>,
    pub decryptions: Semaphore,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    waiting: AtomicUsize,
}

/// What the fetches from one place share.
pub struct Queue {
    width: usize,
    pub requests: Semaphore,
    /// Held from the request for an item of unknown size until it has its memory.
    pub unsized_items: Semaphore,
}

impl Queue {
    fn new(width: usize) -> Arc<Self> {
        let [requests, unsized_items] = [width; 2].map(Semaphore::new);
        Arc::new(Self { width, requests, unsized_items })
    }
}

/// Memory for content, which is given back when this is dropped.
#[derive(Default)]
pub struct Reservation(Option<OwnedSemaphorePermit>);

impl Reservation {
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
        }
    }
}

fn place(source: &Source) -> Option<String> {
    match source {
        Source::Local(_) => None,
        Source::S3 { bucket, .. } => Some(bucket.clone()),
        Source::Parameter { .. } => Some("ssm://".into()),
        Source::Secret { .. } => Some("secretsmanager://".into()),
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            queues: Mutex::default(),
            decryptions: Semaphore::new(CONCURRENCY),
            small: Arc::new(Semaphore::new(SMALL_POOL)),
            large: Arc::new(Semaphore::new(LARGE_POOL)),
            waiting: AtomicUsize::new(0),
        }
    }
}

impl Limits {
    /// Gives each place that `config` names its share of the requests.
    pub fn follow(&self, config: &Config) {
        let places: BTreeSet<_> =
            config.assets.values().map(|asset| place(&asset.from.source)).collect();
        let share =
            (REMOTE_REQUESTS / places.iter().flatten().count().max(1)).clamp(1, CONCURRENCY);
        let mut queues = lock(&self.queues);
        let mut before = std::mem::take(&mut *queues);
        for place in places {
            let width = if place.is_some() { share } else { LOCAL_READS };
            let kept = before.remove(&place).filter(|queue| queue.width == width);
            queues.insert(place, kept.unwrap_or_else(|| Queue::new(width)));
        }
    }

    pub fn queue(&self, source: &Source) -> Arc<Queue> {
        Arc::clone(lock(&self.queues).entry(place(source)).or_insert_with(|| Queue::new(1)))
    }

    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let pool = Arc::clone(if bytes <= SMALL_BYTES { &self.small } else { &self.large });
        let bytes = u32::try_from(bytes.min(LARGE_POOL)).unwrap_or(u32::MAX);
        if let Ok(permit) = Arc::clone(&pool).try_acquire_many_owned(bytes) {
            return Reservation(Some(permit));
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        Reservation(pool.acquire_many_owned(bytes).await.ok())
    }

    /// Whether a fetch is waiting for memory that others hold.
    pub fn is_short(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

/// Ends the count of a wait, also of one that is cancelled.
struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
