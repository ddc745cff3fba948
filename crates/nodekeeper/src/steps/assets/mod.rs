//! Fetches, decrypts and installs the configured assets, and keeps them right.
//!
//! Fetches run in the background and touch no file, so repairs go on while S3 hangs. Every write
//! happens in a cycle, on the step's own thread.

mod book;
mod fetch;
mod flights;
mod guard;
mod install;
mod open;
mod rehearse;
mod report;
mod restart;
mod slot;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::assets::MAX_FILE_BYTES;
use nodekeeper_core::condition::{Condition, StepName};
use nodekeeper_core::config::{Config, Encrypted, Source};
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::{Reason, Result, Secret};
use nodekeeper_net::aws::{Aws, Object};
use tokio::sync::Semaphore;

use self::book::{Book, dir_of};
pub use self::book::{installed, recover, single_path};
pub use self::fetch::CONCURRENCY;
use self::fetch::Job;
use self::flights::Flights;
use self::guard::{Duty, Guard};
pub use self::rehearse::rehearse;
use self::restart::Restarts;
use self::slot::Slot;
use self::source::Members;
use crate::agent::{Cycle, Report, Step, jitter};
use crate::host::Host;

type Slots = BTreeMap<String, Slot>;

#[derive(Default)]
pub struct Assets {
    /// Once the instance is known.
    keeper: Option<Keeper>,
}

impl Step for Assets {
    fn cycle(&mut self, cx: &Cycle) -> Report {
        if cx.config.assets.is_empty() {
            self.keeper = None;
            return Report::new(Condition::ok(Reason::NoAssets, "no assets are configured"), true);
        }
        let (Some(identity), Some(aws)) = (&cx.facts.identity, &cx.facts.aws) else {
            return Report::waiting_for(StepName::Identity);
        };
        let keeper = self.keeper.get_or_insert_with(|| Keeper::new(cx.host, &identity.instance_id));
        keeper.cycle(cx, aws)
    }
}

struct Keeper {
    /// What `slots` were made from.
    config: Arc<Config>,
    slots: Slots,
    book: Book,
    guard: Guard,
    flights: Flights,
    restarts: Restarts,
    /// Apart, so that an S3 that hangs does not hold up local sources.
    remote_permits: Arc<Semaphore>,
    local_permits: Arc<Semaphore>,
}

impl Keeper {
    fn new(host: &Host, instance: &InstanceId) -> Self {
        Self {
            config: Arc::default(),
            slots: Slots::new(),
            book: Book::open(host, instance),
            guard: Guard::default(),
            flights: Flights::default(),
            restarts: Restarts::default(),
            remote_permits: Arc::new(Semaphore::new(CONCURRENCY)),
            local_permits: Arc::new(Semaphore::new(CONCURRENCY)),
        }
    }

    fn cycle(&mut self, cx: &Cycle, aws: &Aws) -> Report {
        let now = Instant::now();
        if cx.reloaded || !Arc::ptr_eq(&self.config, &cx.config) {
            self.configure(cx);
        }
        self.slots.values_mut().for_each(|slot| slot.survey(cx.host, now));
        let is_batch = self.flights.start_batch();
        if is_batch {
            self.collect(cx);
        }
        let patrol_again = self.patrol(cx.host, now);
        if is_batch {
            self.flights.batch_cost = now.elapsed();
        }
        if self.slots.keys().all(|name| self.is_ready(name)) {
            cx.announce_ready();
        }
        self.launch(cx, aws);
        self.restarts.pay(cx.host, &self.slots, &mut self.book, &self.guard, now);
        self.book.save(cx.host);

        let now = Instant::now();
        let mut report = self.report(cx, now);
        let waits = self.slots.values().filter_map(|slot| slot.wait(now));
        let waits = waits.chain(self.flights.wait(now)).chain(self.restarts.wait(now));
        report.again = waits.fold(patrol_again, Duration::min);
        report
    }

    /// Follows the configuration, and has every source looked at again.
    fn configure(&mut self, cx: &Cycle) {
        if !self.slots.is_empty() {
            self.book.unreadable = None;
        }
        let mut before = std::mem::take(&mut self.slots);
        for (name, asset) in &cx.config.assets {
            let kept = before.remove(name.as_str()).filter(|slot| *slot.asset == *asset);
            let mut slot = kept.unwrap_or_else(|| Slot::new(cx.host, asset));
            slot.fetch_now();
            self.slots.insert(name.to_string(), slot);
            // Saved while the first requests are out, which takes an fsync off the boot path.
            self.book.note_dir(dir_of(asset));
        }
        let named: BTreeSet<_> = cx.config.assets.values().filter_map(single_path).collect();
        let count = self.book.ledger.assets.len();
        self.book.ledger.assets.retain(|name, installed| {
            let Some(Slot { asset, .. }) = self.slots.get(name) else { return false };
            installed.owed_restarts.retain(|unit| asset.restart_units.contains(unit));
            if single_path(asset).is_none() {
                installed.files.retain(|path, _| !named.contains(path.as_path()));
            }
            installed.serves(asset)
        });
        self.book.dirty |= self.book.ledger.assets.len() != count;
        self.guard.forget_backoffs();
        (self.config, self.restarts) = (Arc::clone(&cx.config), Restarts::default());
    }

    fn collect(&mut self, cx: &Cycle) {
        let landed =
            self.slots.iter_mut().filter_map(|(name, slot)| slot.land().then(|| name.clone()));
        let landed: BTreeSet<_> = landed.collect();
        install::install(cx, &mut self.slots, &mut self.book, &mut self.guard);

        // One draw for the batch keeps it together, so the next refresh is one batch as well.
        let (now, jitter, mut partners) = (Instant::now(), jitter(), BTreeSet::new());
        for (_, slot) in self.slots.iter_mut().filter(|(name, _)| landed.contains(*name)) {
            slot.reschedule(now, jitter);
            partners.extend(slot.partners().iter().cloned());
        }
        for name in partners.difference(&landed) {
            let is_idle = |slot: &&mut Slot| !slot.is_busy() && slot.trouble().is_none();
            self.slots.get_mut(name).filter(is_idle).into_iter().for_each(Slot::fetch_now);
        }
    }

    /// Returns how soon to look again.
    fn patrol(&mut self, host: &Host, now: Instant) -> Duration {
        let mut duties = Vec::new();
        for (asset, installed) in &self.book.ledger.assets {
            let spec = self.slots.get(asset).and_then(|slot| slot.spec.as_ref().ok().copied());
            duties.extend(installed.files.iter().map(|(path, entry)| Duty {
                asset,
                path,
                entry,
                spec,
            }));
        }
        let round = self.guard.patrol(host, &duties, now);
        for name in round.refetch {
            self.slots.get_mut(name).into_iter().for_each(Slot::fetch_now);
        }
        round.again
    }

    fn launch(&mut self, cx: &Cycle, aws: &Aws) {
        let now = Instant::now();
        for (name, slot) in &mut self.slots {
            if slot.wait(now) != Some(Duration::ZERO) {
                continue;
            }
            slot.spec = cx.host.spec_of(&slot.asset);
            let (local, permits) = match &slot.survey {
                Some(survey) => (survey.read(cx.host, &slot.asset), &self.local_permits),
                None => (Ok(Members::new()), &self.remote_permits),
            };
            let job = Job {
                aws: aws.clone(),
                asset: Arc::clone(&slot.asset),
                known: slot.known(self.book.ledger.assets.get(name), &self.guard),
                permits: Arc::clone(permits),
            };
            slot.flight = Some(self.flights.launch(cx, job.run(local)));
        }
    }
}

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
    open::decrypt(aws, from, stored).await.map_err(|problem| problem.about(&from.source))
}
