//! Slows the writes of a node whose report keeps changing, since every watcher of Nodes pays for each.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::fleet::report::NodeReport;

const MEMORY: Duration = Duration::from_secs(3600);
/// How often within [`MEMORY`] the report may return to one value at once.
const FREE_RETURNS: usize = 3;
/// How often it may change at once at all. A whole rotation of the CA takes fewer changes.
const FREE_CHANGES: usize = 40;
const PAUSE: Duration = Duration::from_secs(5 * 60);

/// The changes that were written, oldest first.
#[derive(Default)]
pub(super) struct RecentChanges(VecDeque<(Instant, NodeReport)>);

impl RecentChanges {
    /// Takes note of a write. One that changed nothing does not count.
    pub fn record(&mut self, report: &NodeReport, now: Instant) {
        if self.0.back().is_some_and(|(_, last)| last == report) {
            return;
        }
        if self.0.len() == FREE_CHANGES {
            self.0.pop_front();
        }
        self.0.push_back((now, report.clone()));
    }

    /// A fault never waits behind good news, so a node that flaps is mostly seen as unhealthy.
    pub fn must_wait(&self, report: &NodeReport, now: Instant) -> bool {
        let Some((written, last)) = self.0.back() else { return false };
        if now >= *written + PAUSE || (last.healthy && !report.healthy) {
            return false;
        }
        let recent = || self.0.iter().filter(|(written, _)| now < *written + MEMORY);
        let returns = recent().filter(|(_, earlier)| earlier == report).count();
        returns >= FREE_RETURNS || recent().count() >= FREE_CHANGES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The writes in a day, each with its second, of a report that is looked at every 15 s.
    fn writes(report_at: impl Fn(u64) -> NodeReport) -> Vec<(u64, NodeReport)> {
        let start = Instant::now();
        let mut changes = RecentChanges::default();
        let mut writes: Vec<(u64, NodeReport)> = Vec::new();
        for second in (0..86400).step_by(15) {
            let now = start + Duration::from_secs(second);
            let report = report_at(second);
            let is_new = writes.last().is_none_or(|(_, last)| *last != report);
            if is_new && !changes.must_wait(&report, now) {
                changes.record(&report, now);
                writes.push((second, report));
            }
        }
        writes
    }

    #[test]
    fn health_that_flaps_is_written_twice_in_five_minutes_and_rests_on_the_fault() {
        let writes =
            writes(|second| NodeReport { healthy: second % 30 == 0, ..Default::default() });
        assert_eq!(writes[5].0, 75);
        for pair in writes[5..].windows(2) {
            let lasted = pair[1].0 - pair[0].0;
            assert_eq!(lasted, if pair[0].1.healthy { 15 } else { 315 });
        }
    }

    #[test]
    fn a_report_that_never_repeats_is_slowed_too() {
        let reason = |second: u64| Some(second.to_string());
        let writes = writes(|second| NodeReport { reason: reason(second), ..Default::default() });
        assert_eq!(writes[39].0, 39 * 15);
        assert!(writes.len() < 24 * 52, "{}", writes.len());
    }
}
