//! Fetches, decrypts and installs the configured assets, and keeps them right.
//!
//! Fetches run in the background and touch no file, so repairs go on while S3 hangs. Every write
//! happens in a run, on the step's own thread.

mod drift;
mod install;
mod ledger_file;
mod report;
mod restart;
mod state;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::Reason;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_net::aws::Aws;
use tokio::sync::Semaphore;

use self::drift::{DriftDetector, ExpectedFile};
use self::ledger_file::LedgerFile;
pub use self::ledger_file::{installed, recover};
use self::restart::Restarts;
use self::state::AssetState;
use self::tasks::FetchTasks;
use crate::host::Host;
use crate::runtime::{Context, Report, Step, jitter};
use crate::sources::CONCURRENCY;
use crate::sources::fetch::Job;
use crate::sources::members::Members;

type AssetStates = BTreeMap<String, AssetState>;

#[derive(Default)]
pub struct Assets {
    /// Once the instance is known.
    reconciler: Option<AssetReconciler>,
}

impl Step for Assets {
    fn reconcile(&mut self, cx: &Context) -> Report {
        if cx.config.assets.is_empty() {
            self.reconciler = None;
            publish_readiness(cx, true);
            return Report::new(Condition::ok(Reason::NoAssets, "no assets are configured"), true);
        }
        let (Some(identity), Some(aws)) = (&cx.facts.identity, &cx.facts.aws) else {
            return Report::waiting_for(StepName::Identity);
        };
        let reconciler = self
            .reconciler
            .get_or_insert_with(|| AssetReconciler::new(cx.host, &identity.instance_id));
        let report = reconciler.reconcile(cx, aws);
        publish_readiness(cx, report.ready);
        report
    }
}

/// Other steps may need a file that is an asset.
fn publish_readiness(cx: &Context, ready: bool) {
    if cx.facts.assets_ready != Some(ready) {
        cx.publish(|facts| facts.assets_ready = Some(ready));
    }
}

struct AssetReconciler {
    /// What `states` were made from.
    config: Arc<Config>,
    states: AssetStates,
    ledger_file: LedgerFile,
    drift: DriftDetector,
    tasks: FetchTasks,
    restarts: Restarts,
    /// Apart, so that an S3 that hangs does not hold up local sources.
    remote_permits: Arc<Semaphore>,
    local_permits: Arc<Semaphore>,
}

impl AssetReconciler {
    fn new(host: &Host, instance: &InstanceId) -> Self {
        Self {
            config: Arc::default(),
            states: AssetStates::new(),
            ledger_file: LedgerFile::open(host, instance),
            drift: DriftDetector::default(),
            tasks: FetchTasks::default(),
            restarts: Restarts::default(),
            remote_permits: Arc::new(Semaphore::new(CONCURRENCY)),
            local_permits: Arc::new(Semaphore::new(CONCURRENCY)),
        }
    }

    fn reconcile(&mut self, cx: &Context, aws: &Aws) -> Report {
        let now = Instant::now();
        if cx.reloaded || !Arc::ptr_eq(&self.config, &cx.config) {
            self.configure(cx);
        }
        self.states.values_mut().for_each(|state| state.listing(cx.host, now));
        let is_batch = self.tasks.start_batch();
        if is_batch {
            self.collect(cx);
        }
        let check_again = self.check(cx.host, now);
        if is_batch {
            self.tasks.batch_cost = now.elapsed();
        }
        if self.states.keys().all(|name| self.is_ready(name)) {
            publish_readiness(cx, true);
            cx.announce_ready();
        }
        self.start_fetches(cx, aws);
        self.restarts.run_owed(cx.host, &self.states, &mut self.ledger_file, &self.drift, now);
        self.ledger_file.save(cx.host);

        let now = Instant::now();
        let mut report = self.report(cx, now);
        let waits = self.states.values().filter_map(|state| state.wait(now));
        let waits = waits.chain(self.tasks.wait(now)).chain(self.restarts.wait(now));
        report.again = waits.fold(check_again, Duration::min);
        report
    }

    /// Follows the configuration, and has every source looked at again.
    fn configure(&mut self, cx: &Context) {
        if !self.states.is_empty() {
            self.ledger_file.unreadable = None;
        }
        let mut before = std::mem::take(&mut self.states);
        for (name, asset) in &cx.config.assets {
            let kept = before.remove(name.as_str()).filter(|state| *state.asset == *asset);
            let mut state = kept.unwrap_or_else(|| AssetState::new(cx.host, asset));
            state.fetch_now();
            self.states.insert(name.to_string(), state);
            // Saved while the first requests are out, which takes an fsync off the boot path.
            self.ledger_file.note_dir(asset.dir());
        }
        let named: BTreeSet<_> =
            cx.config.assets.values().filter_map(|asset| asset.single_path()).collect();
        let count = self.ledger_file.ledger.assets.len();
        self.ledger_file.ledger.assets.retain(|name, installed| {
            let Some(AssetState { asset, .. }) = self.states.get(name) else { return false };
            installed.owed_restarts.retain(|unit| asset.restart_units.contains(unit));
            if asset.single_path().is_none() {
                installed.files.retain(|path, _| !named.contains(path.as_path()));
            }
            installed.serves(asset)
        });
        self.ledger_file.dirty |= self.ledger_file.ledger.assets.len() != count;
        self.drift.forget_backoffs();
        (self.config, self.restarts) = (Arc::clone(&cx.config), Restarts::default());
    }

    fn collect(&mut self, cx: &Context) {
        let finished = self
            .states
            .iter_mut()
            .filter_map(|(name, state)| state.take_outcome().then(|| name.clone()));
        let finished: BTreeSet<_> = finished.collect();
        install::install(cx, &mut self.states, &mut self.ledger_file, &mut self.drift);

        // One draw for the batch keeps it together, so the next refresh is one batch as well.
        let (now, jitter, mut partners) = (Instant::now(), jitter(), BTreeSet::new());
        for (_, state) in self.states.iter_mut().filter(|(name, _)| finished.contains(*name)) {
            state.reschedule(now, jitter);
            partners.extend(state.partners().iter().cloned());
        }
        for name in partners.difference(&finished) {
            let is_idle = |state: &&mut AssetState| !state.is_busy() && state.trouble().is_none();
            self.states.get_mut(name).filter(is_idle).into_iter().for_each(AssetState::fetch_now);
        }
    }

    /// Returns how soon to look again.
    fn check(&mut self, host: &Host, now: Instant) -> Duration {
        let mut expected_files = Vec::new();
        for (asset, installed) in &self.ledger_file.ledger.assets {
            let spec = self.states.get(asset).and_then(|state| state.spec.as_ref().ok().copied());
            expected_files.extend(installed.files.iter().map(|(path, entry)| ExpectedFile {
                asset,
                path,
                entry,
                spec,
            }));
        }
        let result = self.drift.check(host, &expected_files, now);
        for name in result.refetch {
            self.states.get_mut(name).into_iter().for_each(AssetState::fetch_now);
        }
        result.again
    }

    fn start_fetches(&mut self, cx: &Context, aws: &Aws) {
        let now = Instant::now();
        for (name, state) in &mut self.states {
            if state.wait(now) != Some(Duration::ZERO) {
                continue;
            }
            state.spec = cx.host.spec_of(&state.asset);
            let (local, permits) = match &state.listing {
                Some(listing) => (listing.read(cx.host, &state.asset), &self.local_permits),
                None => (Ok(Members::new()), &self.remote_permits),
            };
            let job = Job {
                aws: aws.clone(),
                asset: Arc::clone(&state.asset),
                known: state.known(self.ledger_file.ledger.assets.get(name), &self.drift),
                permits: Arc::clone(permits),
            };
            state.task = Some(self.tasks.start_fetches(cx, job.run(local)));
        }
    }
}
