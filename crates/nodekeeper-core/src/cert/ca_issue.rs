//! Several certificates of one self-signed CA: which stands in for which, and when to ask the
//! cluster for a newer one.

use std::time::{Duration, Instant};

use super::info::Dates;
use super::trust::ca_trouble;
use crate::{Fingerprint, Problem, Reason, Time, text};

/// One certificate of a CA. The crypto crate fills it in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaIssue {
    /// A hash of what every issue of one CA has in common: its key, subject and name constraints.
    pub ca: Fingerprint,
    pub dates: Dates,
    pub has_key_id: bool,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Its own key has signed it, and Go takes it as a root for servers and for clients.
    SoundRoot,
    /// It names itself as its issuer, and is not known to be sound.
    OtherRoot,
    /// Another CA has set its limits, which its own key must not be able to lift.
    Intermediate,
}

impl CaIssue {
    /// Whether whoever trusts `old` may trust this in its place, wherever it comes from.
    pub fn replaces(&self, old: &Self, now: Time) -> bool {
        self.ca == old.ca
            && self.form == Form::SoundRoot
            && old.form != Form::Intermediate
            && self.dates.is_in_date(now)
            && self.rank(now) > old.rank(now)
    }

    /// An issue that has not begun is of no use, however long it lasts.
    fn rank(&self, now: Time) -> (bool, Time, bool) {
        (!self.dates.is_not_yet_valid(now), self.dates.not_after, self.has_key_id)
    }

    /// What files are compared by. The sound issues of one CA count as one, and any other
    /// certificate counts only as itself.
    pub fn id(&self) -> &Fingerprint {
        if self.form == Form::SoundRoot { &self.ca } else { &self.dates.fingerprint }
    }

    /// Whether it is worth a warning that this has not replaced `old`. Control-plane nodes each
    /// sign their own issue, and those end a little apart.
    pub fn gains_much_on(&self, old: &Self, now: Time) -> bool {
        let gain = self.dates.not_after - old.dates.not_after;
        !old.dates.is_in_date(now) || gain > (old.dates.not_after - now) / 4
    }
}

/// Corrects the remedy of a `problem` that is cured by a known issue which ends at `newer_end`.
pub fn advise_newer_issue(problem: &mut Problem, newer_end: Time) {
    use Reason::{CaExpired, CaExpiring, RenewalGainsNothing};

    if matches!(problem.reason, CaExpired | CaExpiring | RenewalGainsNothing) {
        problem.remedy = format!(
            "the CA has been issued again with its key, until {}: set [cluster] sync_ca = true to \
             take that issue",
            text::timestamp(newer_end)
        );
    }
}

/// What a node does with a newer issue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewerIssues {
    Taken,
    /// It is only named in a remedy.
    Reported,
}

/// When to ask the cluster for a newer issue. The pause is worked out anew at each look, so a step
/// of the clock or a hibernation shortens it.
#[derive(Clone, Debug, Default)]
pub struct IssueSchedule {
    last: Option<LastRequest>,
    /// Requests in a row that had no answer.
    failures: u32,
    /// The first request since the CA has ended.
    first_after_end: Option<Instant>,
}

#[derive(Clone, Debug)]
struct LastRequest {
    at: Instant,
    jitter: f64,
    retry_after: Duration,
}

/// The CA that a node depends on, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct CaStanding {
    pub end: Time,
    pub now: Time,
    pub newer_issues: NewerIssues,
}

impl IssueSchedule {
    const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
    const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 86400);
    /// A node whose CA has ended is out of the cluster for as long as it pauses.
    const LONGEST_PAUSE_AFTER_END: Duration = Duration::from_secs(60);
    const SHORTEST_PAUSE_TO_REPORT: Duration = Duration::from_secs(600);
    /// A pause is the time that the CA has left, or that the node has waited, divided by this.
    const SPAN_TO_PAUSE: u32 = 20;

    /// How long it is until the next request. `None` if none is called for.
    pub fn wait(&self, ca: CaStanding, now: Instant) -> Option<Duration> {
        let is_only_reported = ca.newer_issues == NewerIssues::Reported;
        if is_only_reported && ca_trouble(ca.end, ca.now).is_none() {
            return None;
        }
        let Some(last) = &self.last else { return Some(Duration::ZERO) };
        let mut pause = self.pause(ca, last);
        if is_only_reported {
            pause = pause.max(Self::SHORTEST_PAUSE_TO_REPORT);
        }
        let pause = pause.mul_f64(0.5 + last.jitter / 2.0).max(last.retry_after);
        Some((last.at + pause).saturating_duration_since(now))
    }

    fn pause(&self, ca: CaStanding, last: &LastRequest) -> Duration {
        if ca.end <= ca.now {
            let waited = last.at - self.first_after_end.unwrap_or(last.at);
            let pause = waited / Self::SPAN_TO_PAUSE;
            return pause.clamp(Self::SHORTEST_PAUSE, Self::LONGEST_PAUSE_AFTER_END);
        }
        let left = (ca.end - ca.now).unsigned_abs();
        let pause = (left / Self::SPAN_TO_PAUSE).clamp(Self::SHORTEST_PAUSE, Self::LONGEST_PAUSE);
        if self.failures == 0 {
            return pause;
        }
        pause.min(Self::SHORTEST_PAUSE.saturating_mul(1 << self.failures.min(30)))
    }

    /// Notes a request. `jitter` is in `0..1`.
    pub fn asked(&mut self, ca: CaStanding, failure: Option<&Problem>, now: Instant, jitter: f64) {
        if ca.end <= ca.now {
            self.first_after_end.get_or_insert(now);
        } else {
            self.first_after_end = None;
        }
        self.failures = match failure {
            Some(why) if !is_refusal(why) => self.failures.saturating_add(1),
            _ => 0,
        };
        let retry_after = failure.and_then(|why| why.retry_after).unwrap_or_default();
        self.last = Some(LastRequest { at: now, jitter, retry_after });
    }
}

/// Whether the cluster refuses anonymous requests, so that it will refuse the next one too.
pub fn is_refusal(why: &Problem) -> bool {
    matches!(why.reason, Reason::ApiUnauthorized | Reason::ApiForbidden)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, at, issued};

    const DAY: u64 = 86400;

    fn issue(life: u64) -> CaIssue {
        let dates = issued(T, life).dates;
        CaIssue { ca: "ca".into(), dates, has_key_id: true, form: Form::SoundRoot }
    }

    #[test]
    fn only_a_sound_issue_of_the_same_root_that_is_in_date_and_ends_later_replaces_one() {
        let (old, new) = (issue(100), issue(900));
        assert!(new.replaces(&old, T) && new.replaces(&old, at(500)));
        assert!(!old.replaces(&new, T) && !new.replaces(&new, T));
        assert!(!new.replaces(&old, at(900)));
        assert!(!CaIssue { dates: issued(at(1000), 900).dates, ..new.clone() }.replaces(&old, T));
        assert!(!CaIssue { ca: "other".into(), ..new.clone() }.replaces(&old, T));
        assert!(!CaIssue { form: Form::OtherRoot, ..new.clone() }.replaces(&old, T));
        assert!(new.replaces(&CaIssue { form: Form::OtherRoot, ..old.clone() }, T));
        assert!(!new.replaces(&CaIssue { form: Form::Intermediate, ..old }, T));
    }

    #[test]
    fn a_key_identifier_decides_only_between_issues_that_end_together() {
        let without = |life| CaIssue { has_key_id: false, ..issue(life) };
        assert!(issue(100).replaces(&without(100), T));
        assert!(!without(100).replaces(&issue(100), T));
        assert!(!issue(99).replaces(&without(100), T));
    }

    #[test]
    fn an_issue_from_a_clock_that_ran_ahead_gives_way_until_it_begins() {
        let ahead = CaIssue { dates: issued(at(DAY), 9 * DAY).dates, ..issue(0) };
        assert!(issue(2 * DAY).replaces(&ahead, T));
        assert!(ahead.replaces(&issue(2 * DAY), at(DAY)));
    }

    #[test]
    fn issues_that_were_signed_days_apart_count_as_one_and_are_not_warned_of() {
        let (first, second) = (issue(3650 * DAY), issue(3653 * DAY));
        assert_eq!(first.id(), second.id());
        assert!(!second.gains_much_on(&first, T));
        assert!(second.gains_much_on(&first, at(3649 * DAY)));
        assert!(second.gains_much_on(&issue(730 * DAY), T));
        assert_ne!(CaIssue { form: Form::OtherRoot, ..second }.id(), first.id());
    }

    /// The seconds at which a node asks during `span`, if its CA ends at `end`.
    fn requests(end: u64, span: u64, newer_issues: NewerIssues, why: Option<Reason>) -> Vec<u64> {
        let (start, mut schedule) = (Instant::now(), IssueSchedule::default());
        let failure = why.map(|reason| Problem::new(reason, "", ""));
        let mut times = Vec::new();
        for second in (0..span).step_by(if span > DAY { 600 } else { 1 }) {
            let ca = CaStanding { end: at(end), now: at(second), newer_issues };
            let now = start + Duration::from_secs(second);
            if schedule.wait(ca, now) == Some(Duration::ZERO) {
                schedule.asked(ca, failure.as_ref(), now, 1.0);
                times.push(second);
            }
        }
        times
    }

    #[test]
    fn a_ca_with_years_left_costs_a_request_a_week_and_none_without_sync_ca() {
        let count = |newer_issues, why| requests(3000 * DAY, 70 * DAY, newer_issues, why).len();
        assert_eq!(count(NewerIssues::Taken, None), 10);
        assert_eq!(count(NewerIssues::Taken, Some(Reason::ApiUnauthorized)), 10);
        assert!((20..30).contains(&count(NewerIssues::Taken, Some(Reason::ConnectFailed))));
        assert_eq!(count(NewerIssues::Reported, None), 0);
    }

    #[test]
    fn a_node_asks_many_times_in_the_last_fifth_and_once_a_minute_long_after_the_end() {
        let times = requests(600, 7200, NewerIssues::Taken, None);
        let between = |from, to| times.iter().filter(|time| (from..to).contains(*time)).count();
        assert!(between(480, 600) >= 20);
        assert_eq!(between(3600, 7200), 60);
        assert_eq!(requests(0, 3600, NewerIssues::Reported, None).len(), 6);
    }

    #[test]
    fn a_step_of_the_clock_past_the_end_shortens_the_pause_but_not_one_that_the_server_named() {
        let (now, mut schedule) = (Instant::now(), IssueSchedule::default());
        let sound = CaStanding { end: at(3000 * DAY), now: T, newer_issues: NewerIssues::Taken };
        let ended = CaStanding { now: sound.end, ..sound };
        schedule.asked(sound, None, now, 1.0);
        assert_eq!(schedule.wait(ended, now), Some(Duration::from_secs(2)));

        let retry_after = Some(Duration::from_secs(90));
        let throttled = Problem { retry_after, ..Problem::new(Reason::Throttled, "", "") };
        schedule.asked(ended, Some(&throttled), now, 1.0);
        assert_eq!(schedule.wait(ended, now), retry_after);
    }
}
