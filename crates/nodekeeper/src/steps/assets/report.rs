//! What the step says about itself after a run.

use std::time::Instant;

use nodekeeper_core::Reason;
use nodekeeper_core::assets::ledger::Files;
use nodekeeper_core::assets::status::{self, AssetStatus};
use nodekeeper_core::status::condition::Condition;

use super::AssetReconciler;
use crate::runtime::{Context, Report};

impl AssetReconciler {
    /// Every asset has been written, and its files match their recorded hashes.
    pub(super) fn is_ready(&self, name: &str) -> bool {
        self.ledger_file
            .files(name)
            .is_some_and(|files| files.keys().all(|path| self.drift.is_in_place(path)))
    }

    pub(super) fn report(&self, cx: &Context, now: Instant) -> Report {
        let (mut statuses, mut certificates, mut watch, mut count) = (vec![], vec![], vec![], 0);
        for (name, state) in &self.states {
            let files = || self.ledger_file.files(name).into_iter().flatten();
            let dated = || {
                files().filter_map(|(path, entry)| {
                    Some((path.as_path(), self.drift.certificates(path, entry)?))
                })
            };
            // A new mismatch is no alarm while the other half is on its way.
            let is_awaited = |partner: &String| {
                self.states
                    .get(partner)
                    .is_some_and(|other| other.is_busy() && other.trouble().is_none())
            };
            let is_early = !state.was_refused && state.partners().iter().any(is_awaited);
            let problem = (state.trouble().filter(|_| !is_early).cloned().into_iter())
                .chain(files().filter_map(|(path, _)| self.drift.problem(path, now)))
                .chain(dated().filter_map(|(path, one)| status::expired(path, one, cx.now)))
                .chain(state.writer.clone())
                // Waiting for a writer is no alarm, so it must hide none.
                .min_by_key(|problem| problem.reason == Reason::FileBeingWritten);
            statuses.push(AssetStatus { name, ready: self.is_ready(name), problem });
            certificates.extend(dated().map(|(path, one)| (name.as_str(), path, one)));
            count += self.ledger_file.files(name).map_or(0, Files::len);
            watch.extend(files().map(|(path, _)| path.clone()));
            watch.extend(state.listing.iter().flat_map(|listing| listing.watch.iter().cloned()));
        }

        let mut condition = status::condition(&statuses, count);
        if let Some(problem) = self.restarts.problem.as_ref().or(self.ledger_file.unsaved.as_ref())
            && !condition.state.is_alarm()
        {
            condition = Condition::degraded(problem.clone());
        }
        let mut report = Report::new(condition, statuses.iter().all(|asset| asset.ready));
        report.working = self.states.values().any(|state| state.is_busy());
        report.warnings.extend(self.ledger_file.unreadable.clone());
        report.warnings.extend(status::expiring(&certificates, cx.now));
        report.watch = watch;
        let gauges = certificates
            .iter()
            .map(|&(name, path, one)| (name.into(), path.into(), one.first_expiry));
        report.gauges.asset_expiry = gauges.collect();
        report
    }
}
