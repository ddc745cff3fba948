//! What the step says about itself after a run.

use std::path::PathBuf;
use std::time::Instant;

use nodekeeper_core::assets::expiries::Expiries;
use nodekeeper_core::assets::status::{self, AssetStatus, DatedFile};
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason};

use super::AssetReconciler;
use super::asset::ManagedAsset;
use crate::runtime::Report;

impl AssetReconciler {
    /// Whether the asset has been installed, and its files match their recorded hashes.
    pub(super) fn is_ready(&self, name: &str) -> bool {
        let Some(files) = self.ledger_file.files(name) else { return false };
        files.keys().all(|path| self.drift.is_in_place(path))
    }

    pub(super) fn report(&self, expiries: &Expiries, now: Instant) -> Report {
        let mut statuses = Vec::new();
        for (name, asset) in &self.assets {
            let problem = self.problem_to_report(name, asset, expiries, now);
            statuses.push(AssetStatus { name, ready: self.is_ready(name), problem });
        }
        let is_ready = statuses.iter().all(|asset| asset.ready);

        let mut report = Report::new(self.condition(&statuses), is_ready);
        report.working = self.assets.values().any(|asset| asset.machine().is_busy());
        report.warnings.extend(expiries.warning.clone());
        report.warnings.extend(self.wrapping_warning());
        report.watch = self.paths_to_watch();
        report.gauges.asset_expiry = self
            .dated_files()
            .iter()
            .map(|&(name, path, dates)| (name.into(), path.into(), dates.first_expiry))
            .collect();
        report
    }

    /// About the first installed file that holds a wrapped key or certificate.
    fn wrapping_warning(&self) -> Option<Problem> {
        for (name, record) in &self.ledger_file.ledger.assets {
            for path in record.files.keys() {
                if let Some(wrapped) = self.drift.wrapped(path) {
                    let warning = wrapped.warning(path, &record.from.source);
                    return Some(warning.about(format_args!("asset {name}")));
                }
            }
        }
        None
    }

    /// The installed files that hold certificates.
    pub(super) fn dated_files(&self) -> Vec<DatedFile<'_>> {
        let mut dated = Vec::new();
        for (name, record) in &self.ledger_file.ledger.assets {
            for (path, entry) in &record.files {
                if let Some(certificates) = self.drift.certificates(path, entry) {
                    dated.push((name.as_str(), path.as_path(), certificates));
                }
            }
        }
        dated
    }

    fn problem_to_report(
        &self,
        name: &str,
        asset: &ManagedAsset,
        expiries: &Expiries,
        now: Instant,
    ) -> Option<Problem> {
        let mut problems = Vec::new();
        if !self.awaits_other_half(asset) {
            problems.extend(asset.problem().cloned());
        }
        if let Some(files) = self.ledger_file.files(name) {
            problems.extend(files.keys().filter_map(|path| self.drift.problem(path, now)));
        }
        problems.extend(expiries.expired.get(name).cloned());
        problems.extend(asset.machine().blocking_problem().cloned());
        // Waiting for a writer is no alarm, so it must hide none.
        problems.into_iter().min_by_key(|problem| problem.reason == Reason::FileBeingWritten)
    }

    /// A new mismatch is no alarm while the other half of the pair is being fetched.
    fn awaits_other_half(&self, asset: &ManagedAsset) -> bool {
        if asset.machine().follows_refusal() {
            return false;
        }
        let mut partners = asset.machine().partners().iter();
        partners.any(|name| self.assets.get(name).is_some_and(ManagedAsset::is_on_its_way))
    }

    fn condition(&self, statuses: &[AssetStatus]) -> Condition {
        let records = self.ledger_file.ledger.assets.values();
        let file_count = records.map(|record| record.files.len()).sum();
        let condition = status::condition(statuses, file_count);
        if condition.state.is_alarm() {
            return condition;
        }
        match self.restarts.problem.as_ref().or(self.ledger_file.unsaved.as_ref()) {
            Some(problem) => Condition::degraded(problem.clone()),
            None => condition,
        }
    }

    fn paths_to_watch(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for record in self.ledger_file.ledger.assets.values() {
            paths.extend(record.files.keys().cloned());
        }
        for listing in self.assets.values().filter_map(|asset| asset.listing.as_ref()) {
            paths.extend(listing.watch.iter().cloned());
        }
        paths
    }
}
