//! Decides which reports deserve a journal line: every change, and a long failure now and then.

use std::time::{Duration, Instant};

use crate::Reason;
use crate::status::condition::{Condition, State};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Changed,
    /// Still wrong, after this long and this many reports.
    Still {
        lasted: Duration,
        count: u64,
    },
    /// Right again, after this long.
    Recovered {
        lasted: Duration,
    },
}

/// An unbroken stretch of degraded or failed reports.
struct Episode {
    began: Instant,
    count: u64,
    remind_after: Duration,
    /// An outage often alternates between two symptoms; each is told once.
    told: Vec<(State, Reason)>,
}

/// Folds the reports of one step.
#[derive(Default)]
pub struct LogDeduplicator {
    last: Option<Condition>,
    episode: Option<Episode>,
}

impl LogDeduplicator {
    pub fn see(&mut self, condition: &Condition, now: Instant) -> Option<Line> {
        let changed = self.last.replace(condition.clone()).as_ref() != Some(condition);
        if !condition.state.is_alarm() {
            return match self.episode.take() {
                Some(episode) => Some(Line::Recovered { lasted: now - episode.began }),
                None => changed.then_some(Line::Changed),
            };
        }
        let episode = self.episode.get_or_insert_with(|| Episode {
            began: now,
            count: 0,
            remind_after: Duration::from_secs(300),
            told: Vec::new(),
        });
        episode.count += 1;
        let symptom = (condition.state, condition.detail.reason);
        if !episode.told.contains(&symptom) {
            episode.told.push(symptom);
            return Some(Line::Changed);
        }
        let lasted = now - episode.began;
        if lasted < episode.remind_after {
            return None;
        }
        episode.remind_after = lasted + (lasted * 3).min(Duration::from_secs(3600));
        Some(Line::Still { lasted, count: episode.count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Problem;

    fn lines(seconds: u64, condition: impl Fn(u64) -> Condition) -> Vec<Line> {
        let (start, mut deduplicator) = (Instant::now(), LogDeduplicator::default());
        let see =
            |second| deduplicator.see(&condition(second), start + Duration::from_secs(second));
        (0..=seconds).step_by(10).filter_map(see).collect()
    }

    #[test]
    fn a_healthy_day_is_one_line() {
        assert_eq!(lines(86400, |_| Condition::ok(Reason::UpToDate, "fine")), [Line::Changed]);
    }

    #[test]
    fn an_hour_of_failure_is_a_few_lines_with_a_count_even_when_the_symptom_alternates() {
        let seen = lines(3600, |second| match (second, second % 20) {
            (3600, _) => Condition::ok(Reason::UpToDate, "fine"),
            (_, 0) => Condition::failed(Problem::new(Reason::DnsFailed, format!("{second}"), "")),
            _ => Condition::failed(Problem::new(Reason::RequestTimedOut, "slow", "")),
        });
        let still = |seconds, count| Line::Still { lasted: Duration::from_secs(seconds), count };
        let end = Line::Recovered { lasted: Duration::from_secs(3600) };
        assert_eq!(seen, [Line::Changed, Line::Changed, still(300, 31), still(1200, 121), end]);
    }
}
