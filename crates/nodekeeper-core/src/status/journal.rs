//! Decides which reports deserve a journal line: every change, and a long failure now and then.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::status::condition::{Condition, State, StepName};
use crate::{Problem, Reason, text};

/// How long a failure lasts before the journal is first reminded of it.
const FIRST_REMINDER_AFTER: Duration = Duration::from_secs(300);
const LONGEST_BETWEEN_REMINDERS: Duration = Duration::from_secs(3600);
/// A warning that is back sooner is the same trouble: an outage often has two symptoms in turn.
const CLEAR_AFTER: Duration = Duration::from_secs(60);

/// The agent starts ahead of the runtime, kubelet, the join and the node's own API server. Until a
/// step has first been well, a wait for one of these reasons is no news. If it lasts, it degrades.
const NORMAL_AT_START: [Reason; 17] = [
    Reason::JoinNotRunning,
    Reason::RuntimeUnreachable,
    Reason::KubeletNotRunning,
    Reason::KubeletUnhealthy,
    Reason::EtcdMemberDown,
    Reason::EtcdNoQuorum,
    Reason::ApiServerDown,
    Reason::NodeNotRegistered,
    Reason::LeaseStale,
    Reason::NodeNotReady,
    Reason::ServingCertificatePending,
    Reason::ConnectFailed,
    Reason::TlsFailed,
    Reason::RequestTimedOut,
    Reason::ServiceUnavailable,
    Reason::ApiUnauthorized,
    Reason::ApiForbidden,
];

/// The kind of journal line that a report deserves.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Changed,
    /// Something that the step looks at has yet to come up.
    Starting,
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

/// The priorities of the journal that a step's lines have.
#[derive(Debug, PartialEq, Eq)]
pub enum Priority {
    Error,
    Warning,
    Info,
    Debug,
}

impl Line {
    /// The message for a `step` that is in this condition. Only an alarm has its remedy.
    pub fn text(&self, step: StepName, condition: &Condition) -> String {
        let state = condition.state;
        let detail = condition.describe();
        match *self {
            Self::Changed | Self::Starting => format!("{step} {state}: {detail}"),
            Self::Still { lasted, count } => {
                let lasted = text::span(lasted);
                format!("{step} still {state} after {lasted} and {count} checks: {detail}")
            }
            Self::Recovered { lasted } => {
                format!("{step} {state} again after {}: {detail}", text::span(lasted))
            }
        }
    }

    pub fn priority(&self, condition: &Condition) -> Priority {
        if condition.state == State::Failed {
            return Priority::Error;
        }
        // The end of an alarm is a warning too, so that `journalctl -p warning` shows both.
        if condition.state == State::Degraded || matches!(self, Self::Recovered { .. }) {
            return Priority::Warning;
        }
        // Every boot has these waits, and no worker has a control plane.
        let is_routine = *self == Self::Starting || condition.is_blocked();
        if is_routine || condition.detail.reason == Reason::NoControlPlane {
            return Priority::Debug;
        }
        Priority::Info
    }
}

/// Decides which of one step's reports are logged.
#[derive(Default)]
pub struct LogDeduplicator {
    last: Option<Condition>,
    episode: Option<Episode>,
    has_been_well: bool,
}

impl LogDeduplicator {
    /// Takes the step's next report, and returns the line that it deserves, if any.
    pub fn see(&mut self, condition: &Condition, now: Instant) -> Option<Line> {
        let has_changed = self.last.as_ref() != Some(condition);
        self.last = Some(condition.clone());
        if condition.state == State::Ok && condition.detail.reason != Reason::KubeletNotWatched {
            self.has_been_well = true;
        }
        if condition.state.is_alarm() {
            let episode = self.episode.get_or_insert_with(|| Episode::new(now));
            return episode.see(condition, now);
        }
        // One trouble that follows another would read as the last word in `journalctl -p warning`.
        // It ends well or in an alarm within minutes.
        let may_be_trouble =
            condition.state == State::Waiting && NORMAL_AT_START.contains(&condition.detail.reason);
        if self.episode.is_some() && may_be_trouble {
            return None;
        }
        if let Some(episode) = self.episode.take() {
            return Some(Line::Recovered { lasted: now - episode.began });
        }
        if !has_changed {
            return None;
        }
        if !self.has_been_well && NORMAL_AT_START.contains(&condition.detail.reason) {
            return Some(Line::Starting);
        }
        Some(Line::Changed)
    }
}

/// An unbroken stretch of degraded or failed reports.
struct Episode {
    began: Instant,
    reports: u64,
    /// How long after `began` the next reminder is due.
    remind_after: Duration,
    /// An outage often alternates between two symptoms; each is logged once.
    logged_symptoms: Vec<(State, Reason)>,
}

impl Episode {
    fn new(began: Instant) -> Self {
        Self { began, reports: 0, remind_after: FIRST_REMINDER_AFTER, logged_symptoms: Vec::new() }
    }

    fn see(&mut self, condition: &Condition, now: Instant) -> Option<Line> {
        self.reports += 1;
        let symptom = (condition.state, condition.detail.reason);
        if !self.logged_symptoms.contains(&symptom) {
            self.logged_symptoms.push(symptom);
            return Some(Line::Changed);
        }
        let lasted = now - self.began;
        if lasted < self.remind_after {
            return None;
        }
        // Reminders come after 5, 20 and 80 minutes, and then hourly.
        let pause = (lasted * 3).min(LONGEST_BETWEEN_REMINDERS);
        self.remind_after = lasted + pause;
        Some(Line::Still { lasted, count: self.reports })
    }
}

/// The warnings of one step that have been logged, and have yet to get their all-clear.
#[derive(Default)]
pub struct WarningLog(BTreeMap<Reason, LoggedWarning>);

struct LoggedWarning {
    /// The warning as it was last seen.
    problem: Problem,
    gone_since: Option<Instant>,
}

/// The warnings that deserve a journal line.
pub struct WarningChanges {
    /// Those that have not been logged yet.
    pub new: Vec<Problem>,
    /// Those that have stayed away for long enough to get their all-clear.
    pub cleared: Vec<Problem>,
}

impl WarningLog {
    /// Takes the warnings that the step has now, and returns those to log.
    pub fn see(&mut self, standing: &[Problem], now: Instant) -> WarningChanges {
        let is_new = |warning: &&Problem| !self.0.contains_key(&warning.reason);
        let new = standing.iter().filter(is_new).cloned().collect();
        for warning in standing {
            let logged = LoggedWarning { problem: warning.clone(), gone_since: None };
            self.0.insert(warning.reason, logged);
        }

        let mut cleared = Vec::new();
        for (reason, logged) in &mut self.0 {
            if standing.iter().any(|warning| warning.reason == *reason) {
                continue;
            }
            let gone_since = *logged.gone_since.get_or_insert(now);
            if now - gone_since >= CLEAR_AFTER {
                cleared.push(logged.problem.clone());
            }
        }
        for warning in &cleared {
            self.0.remove(&warning.reason);
        }
        WarningChanges { new, cleared }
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
            let changes = log.see(standing, start + Duration::from_secs(second));
            (changes.new.len(), changes.cleared.len())
        };
        assert_eq!([see(&warning, 0), see(&[], 10), see(&warning, 60)], [(1, 0), (0, 0), (0, 0)]);
        assert_eq!([see(&[], 70), see(&[], 129), see(&[], 130)], [(0, 0), (0, 0), (0, 1)]);
        assert_eq!([see(&[], 200), see(&warning, 201)], [(0, 0), (1, 0)]);
    }

    #[test]
    fn an_alarm_and_its_end_are_at_least_warnings_and_a_blocked_step_is_for_debugging() {
        let problem = Problem::new(Reason::DnsFailed, "", "");
        let fine = Condition::ok(Reason::UpToDate, "fine");
        assert_eq!(Line::Changed.priority(&Condition::failed(problem.clone())), Priority::Error);
        assert_eq!(Line::Changed.priority(&Condition::degraded(problem)), Priority::Warning);
        assert_eq!(Line::Recovered { lasted: CLEAR_AFTER }.priority(&fine), Priority::Warning);
        assert_eq!(Line::Changed.priority(&fine), Priority::Info);
        let blocked = Condition::waiting_for(StepName::Identity);
        assert_eq!(Line::Changed.priority(&blocked), Priority::Debug);
    }

    #[test]
    fn only_an_alarms_line_has_the_remedy() {
        let problem = Problem::new(Reason::DnsFailed, "no answer", "mend it");
        let text = |condition| Line::Changed.text(StepName::Assets, &condition);
        assert_eq!(
            text(Condition::waiting(problem.clone())),
            "assets waiting: no answer [dns-failed]"
        );
        assert_eq!(
            text(Condition::failed(problem)),
            "assets failed: no answer [dns-failed]. Remedy: mend it"
        );
    }

    #[test]
    fn kubelets_absence_is_news_only_once_it_has_been_heard_or_is_an_alarm() {
        let absent = || Problem::new(Reason::KubeletNotRunning, "", "");
        let seen = lines(30, |second| match second {
            0 => Condition::ok(Reason::KubeletNotWatched, ""),
            20 => Condition::ok(Reason::KubeletHeard, ""),
            _ => Condition::waiting(absent()),
        });
        assert_eq!(seen, [Line::Changed, Line::Starting, Line::Changed, Line::Changed]);
        assert_eq!(Line::Starting.priority(&Condition::waiting(absent())), Priority::Debug);
        assert_eq!(lines(0, |_| Condition::degraded(absent())), [Line::Changed]);
    }

    #[test]
    fn an_alarm_ends_when_the_step_is_well_and_not_when_kubelet_is_only_starting() {
        let seen = lines(20, |second| match second {
            0 => Condition::degraded(Problem::new(Reason::KubeadmFailed, "", "")),
            10 => Condition::waiting(Problem::new(Reason::KubeletUnhealthy, "", "")),
            _ => Condition::ok(Reason::KubeletHeard, ""),
        });
        assert_eq!(seen, [Line::Changed, Line::Recovered { lasted: Duration::from_secs(20) }]);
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
