//! What the step says about itself after a cycle.

use std::time::Instant;

use nodekeeper_core::assets::ledger::Files;
use nodekeeper_core::assets::standing::{self, Standing};
use nodekeeper_core::condition::Condition;

use super::Keeper;
use crate::agent::{Cycle, Report};

impl Keeper {
    /// Every asset has been written, and its files match their recorded hashes.
    pub(super) fn is_ready(&self, name: &str) -> bool {
        self.book
            .files(name)
            .is_some_and(|files| files.keys().all(|path| self.guard.is_sound(path)))
    }

    pub(super) fn report(&self, cx: &Cycle, now: Instant) -> Report {
        let (mut standings, mut certificates, mut watch, mut count) = (vec![], vec![], vec![], 0);
        for (name, slot) in &self.slots {
            let files = || self.book.files(name).into_iter().flatten();
            let dated = || {
                files().filter_map(|(path, entry)| {
                    Some((path.as_path(), entry.certificates.as_ref()?))
                })
            };
            // A new mismatch is no alarm while the other half is on its way.
            let is_awaited = |partner: &String| {
                self.slots
                    .get(partner)
                    .is_some_and(|other| other.is_busy() && other.trouble().is_none())
            };
            let is_early = !slot.was_refused && slot.partners().iter().any(is_awaited);
            let problem = (slot.trouble().filter(|_| !is_early).cloned())
                .or_else(|| files().find_map(|(path, _)| self.guard.problem(path, now)))
                .or_else(|| dated().find_map(|(path, one)| standing::expired(path, one, cx.now)));
            standings.push(Standing { name, ready: self.is_ready(name), problem });
            certificates.extend(dated().map(|(path, one)| (name.as_str(), path, one)));
            count += self.book.files(name).map_or(0, Files::len);
            watch.extend(files().map(|(path, _)| path.clone()));
            watch.extend(slot.survey.iter().flat_map(|survey| survey.watch.iter().cloned()));
        }

        let mut condition = standing::condition(&standings, count);
        if let Some(problem) = self.restarts.problem.as_ref().or(self.book.unsaved.as_ref())
            && !condition.state.is_alarm()
        {
            condition = Condition::degraded(problem.clone());
        }
        let mut report = Report::new(condition, standings.iter().all(|asset| asset.ready));
        report.working = self.slots.values().any(|slot| slot.is_busy());
        report.warnings.extend(self.book.unreadable.clone());
        report.warnings.extend(standing::expiring(&certificates, cx.now));
        report.watch = watch;
        let gauges = certificates
            .iter()
            .map(|&(name, path, one)| (name.into(), path.into(), one.first_expiry));
        report.gauges.asset_expiry = gauges.collect();
        report
    }
}
