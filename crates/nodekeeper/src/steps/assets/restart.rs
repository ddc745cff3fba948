//! Restarts the units that are owed one, once their files are in place.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nodekeeper_core::Problem;
use nodekeeper_core::backoff::Schedule;

use super::Slots;
use super::book::Book;
use super::guard::Guard;
use crate::agent::jitter;
use crate::host::Host;

#[derive(Default)]
pub struct Restarts {
    schedule: Schedule,
    pub problem: Option<Problem>,
}

impl Restarts {
    /// A debt is struck off after it is paid, so a crash can repeat a restart but never lose one.
    pub fn pay(
        &mut self,
        host: &Host,
        slots: &Slots,
        book: &mut Book,
        guard: &Guard,
        now: Instant,
    ) {
        let (mut owed, mut later) = (BTreeSet::new(), BTreeSet::new());
        for (name, slot) in slots {
            // A change that spans several assets is one change, so those on their way are awaited.
            if slot.is_busy() && slot.trouble().is_none() {
                later.extend(slot.asset.restart_units.iter().cloned());
            }
            let Some(installed) = book.ledger.assets.get(name) else { continue };
            owed.extend(installed.owed_restarts.iter().cloned());
            if !installed.owed_restarts.is_empty()
                && !installed.files.keys().all(|path| guard.is_sound(path))
            {
                later.extend(installed.owed_restarts.iter().cloned());
            }
        }
        let due: Vec<_> = owed.difference(&later).collect();
        if owed.is_empty() {
            *self = Self::default();
        }
        if due.is_empty() || !self.schedule.is_due(now) {
            return;
        }
        self.problem = None;
        for unit in due {
            if let Err(problem) = host.try_restart(unit) {
                self.problem = Some(problem.about("restart_units"));
                continue;
            }
            if host.has_systemd() && host.plan().is_none() {
                tracing::info!("asked systemd to restart {unit}, if it is running");
            }
            for asset in book.ledger.assets.values_mut() {
                asset.owed_restarts.remove(unit);
            }
            book.dirty = true;
        }
        if let Some(problem) = &self.problem {
            self.schedule.failed(problem.reason, now, jitter());
        }
    }

    /// How long until a failed restart is tried again.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        Some(self.schedule.wait(now)).filter(|wait| !wait.is_zero())
    }
}
