//! Fetches, decrypts and installs the configured assets, and keeps them right.
//!
//! Each asset has a state machine, in `nodekeeper_core::assets::state`, and this step does what
//! that calls for. Fetches run in the background and change no file, so repairs go on while S3
//! hangs. Every write happens in a run, on the step's own thread.

mod asset;
mod chains;
mod change;
mod drift;
mod fetches;
mod idle;
mod install;
mod ledger_file;
mod proposal;
mod recover;
mod report;
mod restart;
mod tasks;
mod tracked_file;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::assets::chains::Chains;
use nodekeeper_core::assets::expiries::Expiries;
use nodekeeper_core::assets::state::Event;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Reason, Time};
use nodekeeper_net::aws::Aws;

use self::asset::{ManagedAsset, Timing};
use self::drift::{Drift, DriftDetector, Retries};
use self::idle::Idle;
use self::ledger_file::LedgerFile;
pub use self::ledger_file::installed;
pub use self::recover::recover;
use self::restart::Restarts;
use self::tasks::FetchTasks;
use self::tracked_file::{ExpectedFile, Inspector};
use crate::host::Host;
use crate::runtime::{Context, POLL, Report, Step};

/// By name.
type ManagedAssets = BTreeMap<String, ManagedAsset>;

#[derive(Default)]
pub struct Assets {
    /// `None` until the instance is known.
    reconciler: Option<AssetReconciler>,
}

impl Step for Assets {
    fn reconcile(&mut self, cx: &Context) -> Report {
        if cx.config.assets.is_empty() {
            self.reconciler = None;
            cx.publish_assets_ready(true);
            return Report::new(Condition::ok(Reason::NoAssets, "no assets are configured"), true);
        }
        let (Some(identity), Some(aws)) = (&cx.facts.identity, &cx.facts.aws) else {
            return Report::waiting_for(StepName::Identity);
        };
        let reconciler = self
            .reconciler
            .get_or_insert_with(|| AssetReconciler::new(cx.host, &identity.instance_id));
        let mut report = reconciler.reconcile(cx, aws);
        report.warnings.extend(reconciler.ledger_file.unreadable_warning());
        // Other steps may need a file that is an asset.
        cx.publish_assets_ready(report.ready);
        report
    }
}

struct AssetReconciler {
    /// What `assets` were made from.
    config: Arc<Config>,
    assets: ManagedAssets,
    /// As they were when a local source was last due to be read.
    chains: Chains,
    ledger_file: LedgerFile,
    drift: DriftDetector,
    tasks: FetchTasks,
    restarts: Restarts,
    /// Set if the last full run left nothing to do.
    idle: Option<Idle>,
}

impl AssetReconciler {
    fn new(host: &Host, instance: &InstanceId) -> Self {
        Self {
            config: Arc::default(),
            assets: ManagedAssets::new(),
            chains: Chains::default(),
            ledger_file: LedgerFile::open(host, instance),
            drift: DriftDetector::default(),
            tasks: FetchTasks::default(),
            restarts: Restarts::default(),
            idle: None,
        }
    }

    fn reconcile(&mut self, cx: &Context, aws: &Aws) -> Report {
        if cx.reloaded || !Arc::ptr_eq(&self.config, &cx.config) {
            self.configure(cx);
        }
        if let Some(idle) = &mut self.idle
            && let Some(report) = idle.repeat_report(cx, Instant::now())
        {
            return report;
        }
        self.full_run(cx, aws)
    }

    /// Looks at every local source and every installed file, and does whatever is due.
    fn full_run(&mut self, cx: &Context, aws: &Aws) -> Report {
        self.list_local_sources(cx.host);
        self.bring_up_to_date(cx.host, cx.now);
        if self.assets.keys().all(|name| self.is_ready(name)) {
            cx.publish_assets_ready(true);
            cx.announce_ready();
        }
        self.start_fetches(cx, aws);
        self.restarts.run_pending(cx.host, &self.assets, &mut self.ledger_file, &self.drift);
        self.ledger_file.end_changes(|path| !self.drift.is_wrong(path));
        self.ledger_file.save();

        let now = Instant::now();
        let expiries = Expiries::of(&self.dated_files(), cx.now);
        let wait = self.wait(now);
        let report = Report { again: wait.unwrap_or(POLL), ..self.report(&expiries, now) };
        self.idle = self.idle_state(&report, expiries, wait.map(|wait| now + wait), now);
        report
    }

    /// Follows the configuration, and has every source read again.
    fn configure(&mut self, cx: &Context) {
        let timing = Timing::now();
        self.assets.retain(|name, _| cx.config.assets.contains_key(name.as_str()));
        for (name, config) in &cx.config.assets {
            // This is saved while the first requests are out, so a boot does not wait for it.
            self.ledger_file.note_dir(config.dir());
            let Some(asset) = self.assets.get_mut(name.as_str()) else {
                self.assets.insert(name.to_string(), ManagedAsset::new(cx.host, config));
                continue;
            };
            asset.reconfigure(cx.host, config, timing);
            // A request to the old endpoint may hang, or bring the wrong file.
            if self.config.aws != cx.config.aws {
                asset.handle(Event::FetchOutdated, timing);
            }
        }
        self.ledger_file.follow(&cx.config);
        self.tasks.limits.follow(&cx.config);
        self.drift.forget_backoffs();
        self.restarts = Restarts::default();
        self.chains = Chains::default();
        self.idle = None;
        self.config = Arc::clone(&cx.config);
    }

    fn list_local_sources(&mut self, host: &Host) {
        for asset in self.assets.values_mut() {
            if asset.list_source(host) {
                asset.handle(Event::SourceChanged, Timing::now());
            }
        }
    }

    /// Installs what has been fetched and repairs what has been changed, as one change.
    fn bring_up_to_date(&mut self, host: &Host, wall: Time) {
        let started = Instant::now();
        let batch = self.collect_batch();
        let retries = if batch.is_some() { Retries::AtOnce } else { Retries::WhenDue };
        let drift = self.find_drift(host, retries, started);
        if batch.is_some() || !drift.repairs.is_empty() {
            self.install(host, drift.repairs, wall);
            self.drop_excess_content();
        }
        if let Some(batch) = batch {
            self.request_partners(&batch);
            self.tasks.batch_cost = started.elapsed();
        }
        self.request_lost_content(&drift.lacking_content);
    }

    fn find_drift(&mut self, host: &Host, retries: Retries, now: Instant) -> Drift {
        let installed = &self.ledger_file.ledger.assets;
        let mut expected = Vec::new();
        for (name, record) in installed {
            let spec = self.assets.get(name).and_then(|asset| asset.spec.as_ref().ok().copied());
            for (path, entry) in &record.files {
                expected.push(ExpectedFile { asset: name, path, entry, spec });
            }
        }
        let fetched = self.assets.values().filter_map(|asset| asset.machine().installable());
        let mut published: Vec<_> = fetched.map(|fetched| &fetched.files).collect();
        published.extend(installed.values().map(|record| &record.files));
        self.drift.check(&Inspector::new(host, published), &expected, retries, now)
    }

    /// Has each of the `names` fetched, if one of its files still needs its source.
    fn request_lost_content(&mut self, names: &BTreeSet<String>) {
        for name in names {
            if let Some(files) = self.ledger_file.files(name)
                && files.keys().any(|path| self.drift.needs_source(path))
                && let Some(asset) = self.assets.get_mut(name)
            {
                asset.handle(Event::FetchRequested, Timing::now());
            }
        }
    }

    /// How long until a fetch, a batch, a repair or a restart is due.
    fn wait(&self, now: Instant) -> Option<Duration> {
        let fetch = self.assets.values().filter_map(|asset| asset.machine().wait(now)).min();
        let waits = [fetch, self.tasks.wait(now), self.drift.wait(now), self.restarts.wait(now)];
        waits.into_iter().flatten().min()
    }
}
