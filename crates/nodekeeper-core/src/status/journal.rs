//! Decides which reports deserve a journal line: every change, and a long failure now and then.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::status::condition::{Condition, State};
use crate::{Problem, Reason};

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

/// A warning that is back sooner is the same trouble: an outage often has two symptoms in turn.
const CLEAR_AFTER: Duration = Duration::from_secs(60);

/// The warnings of one step that have been logged, and since when each has been gone.
#[derive(Default)]
pub struct WarningLog(BTreeMap<Reason, (Problem, Option<Instant>)>);

impl WarningLog {
    /// Returns those to log, and those whose all-clear is due.
    pub fn see(&mut self, standing: &[Problem], now: Instant) -> (Vec<Problem>, Vec<Problem>) {
        let new =
            standing.iter().filter(|one| !self.0.contains_key(&one.reason)).cloned().collect();
        let mut cleared = Vec::new();
        self.0.retain(|reason, (problem, gone)| {
            let stands = standing.iter().any(|one| one.reason == *reason);
            let is_over = !stands && now - *gone.get_or_insert(now) >= CLEAR_AFTER;
            cleared.extend(is_over.then(|| problem.clone()));
            !is_over
        });
        self.0.extend(standing.iter().map(|one| (one.reason, (one.clone(), None))));
        (new, cleared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(seconds: u64, condition: impl Fn(u64) -> Condition) -> Vec<Line> {
        let (start, mut deduplicator) = (Instant::now(), LogDeduplicator::default());
        let see =
            |second| deduplicator.see(&condition(second), start + Duration::from_secs(second));
        (0..=seconds).step_by(10).filter_map(see).collect()
    }

    #[test]
    fn a_warning_gets_one_all_clear_once_it_has_stayed_away_and_is_news_again_after_that() {
        let (mut log, start) = (WarningLog::default(), Instant::now());
        let warning = [Problem::new(Reason::DnsFailed, "", "")];
        let mut see = |standing: &[Problem], second| {
            let (new, cleared) = log.see(standing, start + Duration::from_secs(second));
            (new.len(), cleared.len())
        };
        assert_eq!([see(&warning, 0), see(&[], 10), see(&warning, 60)], [(1, 0), (0, 0), (0, 0)]);
        assert_eq!([see(&[], 70), see(&[], 129), see(&[], 130)], [(0, 0), (0, 0), (0, 1)]);
        assert_eq!([see(&[], 200), see(&warning, 201)], [(0, 0), (1, 0)]);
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
