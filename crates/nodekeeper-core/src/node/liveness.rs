//! Whether kubelet is alive and reaches the cluster, and whether trouble with that has lasted long
//! enough to be an alarm.

use std::time::{Duration, Instant};

use super::lease::awaiting_first_lease;
use crate::status::condition::{Condition, StepName};
use crate::{Problem, Reason, Result};

/// Longer than a boot, a join or an upgrade keeps kubelet or the API server down.
pub const GRACE: Duration = Duration::from_secs(120);
/// How long a new kubelet process must run to count. One that keeps exiting looks well for a moment
/// after each start.
const MIN_UPTIME: Duration = Duration::from_secs(14);
/// The same once kubelet is crash-looping. A process that ends sooner than this has had a short run.
const MIN_UPTIME_IN_CRASH_LOOP: Duration = Duration::from_secs(75);
/// This many short runs in a row are a crash loop.
const SHORT_RUNS_IN_CRASH_LOOP: u32 = 3;

/// Times one spell of trouble, which counts only once it has lasted for [`GRACE`].
#[derive(Default)]
pub struct GracePeriod {
    first_seen: Option<Instant>,
}

impl GracePeriod {
    /// For trouble that had lasted before `now`.
    pub fn over_at(now: Instant) -> Self {
        Self { first_seen: now.checked_sub(GRACE) }
    }

    /// Notes that the trouble was there at `seen`, and says whether it had lasted by then.
    pub fn is_over(&mut self, seen: Instant) -> bool {
        let first_seen = *self.first_seen.get_or_insert(seen);
        seen.saturating_duration_since(first_seen) >= GRACE
    }
}

/// What one round of the checks on kubelet has found.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// Every check passed.
    RenewsLease,
    /// The checks on this node passed, and there is no credential to read the Lease with.
    RunsWithoutCredential,
    /// The checks on this node passed, and kubelet's certificate is of no use.
    LacksCertificate,
    /// The checks on this node passed, and the Lease has not been read since they last failed.
    LeaseNotYetRead,
    /// The checks on this node passed, and kubelet may not have had the time to make its Lease.
    NoLeaseYet { seen: Instant },
    /// The first check that failed. A reading of the Lease stands for about a minute, so `seen`
    /// may lie in the past.
    Failed { problem: Problem, seen: Instant },
}

/// Turns observations of kubelet into the node step's condition.
#[derive(Default)]
pub struct Liveness {
    grace_period: GracePeriod,
    /// The condition that the last failure gave. `None` once kubelet has been found well.
    last_failure: Option<Condition>,
    last_run: Option<KubeletRun>,
}

/// One kubelet process, for as long as it has been seen.
struct KubeletRun {
    process_id: String,
    first_seen: Instant,
    last_seen: Instant,
    /// When it will have run for long enough to count.
    counts_from: Instant,
    /// How many short runs came just before it.
    short_runs_before: u32,
}

impl Liveness {
    /// Carries on an alarm from before a restart of the agent, so that the restart does not clear it.
    pub fn resuming(alarm: Problem, now: Instant) -> Self {
        Self {
            grace_period: GracePeriod::over_at(now),
            last_failure: Some(Condition::degraded(alarm)),
            last_run: None,
        }
    }

    /// Fails while the kubelet process has not run for long enough to rule out a crash loop.
    pub fn check_uptime(&mut self, process_id: &str, unit: &str, now: Instant) -> Result<()> {
        let mut run = match self.last_run.take() {
            Some(run) if run.process_id == process_id => run,
            previous => self.new_run(process_id, previous, now),
        };
        run.last_seen = now;
        let counts = now >= run.counts_from;
        self.last_run = Some(run);
        if counts {
            return Ok(());
        }
        let remedy = format!("if it keeps exiting, `journalctl -u {unit}` says why");
        Err(Problem::new(Reason::KubeletNotRunning, "kubelet has only just started", remedy))
    }

    fn new_run(&self, process_id: &str, previous: Option<KubeletRun>, now: Instant) -> KubeletRun {
        let short_runs_before = match &previous {
            Some(run) if run.last_seen - run.first_seen < MIN_UPTIME_IN_CRASH_LOOP => {
                run.short_runs_before.saturating_add(1)
            }
            _ => 0,
        };
        // A kubelet that is there at the agent's first look is taken to have been running all along.
        let is_first_look = previous.is_none() && self.last_failure.is_none();
        let min_uptime = if is_first_look {
            Duration::ZERO
        } else if short_runs_before < SHORT_RUNS_IN_CRASH_LOOP {
            MIN_UPTIME
        } else {
            MIN_UPTIME_IN_CRASH_LOOP
        };
        KubeletRun {
            process_id: process_id.to_owned(),
            first_seen: now,
            last_seen: now,
            counts_from: now + min_uptime,
            short_runs_before,
        }
    }

    /// A failure is `waiting` at first, and `degraded` once checks have failed for [`GRACE`].
    pub fn judge(&mut self, observation: Observation) -> Condition {
        match observation {
            Observation::RenewsLease => self.passed("kubelet runs, and renews its Lease"),
            Observation::RunsWithoutCredential => self.passed(
                "kubelet runs with a credential that nodekeeper cannot present, so its Lease is not read",
            ),
            Observation::LacksCertificate => {
                self.forget_failures();
                Condition::waiting_for(StepName::Certificate)
            }
            Observation::LeaseNotYetRead => self.awaiting_lease(),
            Observation::NoLeaseYet { seen } => self.no_lease_yet(seen),
            Observation::Failed { problem, seen } => self.failed(problem, seen),
        }
    }

    fn passed(&mut self, message: &str) -> Condition {
        self.forget_failures();
        Condition::ok(Reason::KubeletHeard, message)
    }

    fn forget_failures(&mut self) {
        self.grace_period = GracePeriod::default();
        self.last_failure = None;
    }

    fn failed(&mut self, problem: Problem, seen: Instant) -> Condition {
        // No boot or upgrade looks like these, and they do not pass.
        let is_final = matches!(problem.reason, Reason::EtcdMemberRemoved | Reason::TwoClusters);
        let has_had_grace = problem.reason == Reason::StaticPodDown;
        let condition = if self.grace_period.is_over(seen) || is_final || has_had_grace {
            Condition::degraded(problem)
        } else {
            Condition::waiting(problem)
        };
        self.last_failure = Some(condition.clone());
        condition
    }

    /// The wait counts towards the grace period, but neither raises an alarm nor ends one.
    fn no_lease_yet(&mut self, seen: Instant) -> Condition {
        self.grace_period.is_over(seen);
        match self.last_failure.as_ref().filter(|failure| failure.state.is_alarm()) {
            Some(alarm) if alarm.detail.reason == Reason::NodeNotRegistered => alarm.clone(),
            Some(alarm) => Condition::degraded(Problem {
                reason: alarm.detail.reason,
                ..awaiting_first_lease()
            }),
            None => Condition::waiting(awaiting_first_lease()),
        }
    }

    /// An alarm stands, with its reason, until the Lease shows that it is over.
    fn awaiting_lease(&self) -> Condition {
        let message = "the node's Lease has yet to be read";
        match &self.last_failure {
            Some(failure) if failure.state.is_alarm() => Condition::degraded(Problem::new(
                failure.detail.reason,
                format!("the fault is no longer seen, but {message}"),
                "none is needed if this clears within a minute",
            )),
            _ => Condition::waiting(Problem::new(Reason::Fetching, message, "")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::condition::State;

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn failed(reason: Reason, seen: Instant) -> Observation {
        Observation::Failed { problem: Problem::new(reason, "it failed", ""), seen }
    }

    #[test]
    fn two_minutes_of_any_failures_are_an_alarm_and_only_a_renewed_lease_ends_it() {
        let start = Instant::now();
        let mut liveness = Liveness::default();
        for (observation, state, reason) in [
            (failed(Reason::RuntimeUnreachable, start), State::Waiting, Reason::RuntimeUnreachable),
            (Observation::LeaseNotYetRead, State::Waiting, Reason::Fetching),
            (failed(Reason::TlsFailed, start + secs(119)), State::Waiting, Reason::TlsFailed),
            (failed(Reason::LeaseStale, start + secs(120)), State::Degraded, Reason::LeaseStale),
            (Observation::LeaseNotYetRead, State::Degraded, Reason::LeaseStale),
            (Observation::RenewsLease, State::Ok, Reason::KubeletHeard),
            (failed(Reason::LeaseStale, start + secs(200)), State::Waiting, Reason::LeaseStale),
        ] {
            let condition = liveness.judge(observation);
            assert_eq!((condition.state, condition.detail.reason), (state, reason));
        }
    }

    #[test]
    fn an_alarm_that_awaits_the_lease_says_why_it_stands() {
        let alarm = Problem::new(Reason::KubeletNotRunning, "it is not running", "");
        let mut liveness = Liveness::resuming(alarm, Instant::now() + GRACE);
        let condition = liveness.judge(Observation::LeaseNotYetRead);
        assert_eq!(condition.state, State::Degraded);
        assert_eq!(
            condition.detail.message,
            "the fault is no longer seen, but the node's Lease has yet to be read"
        );
    }

    #[test]
    fn a_fault_that_cannot_pass_or_has_lasted_is_an_alarm_at_once() {
        for reason in [Reason::EtcdMemberRemoved, Reason::TwoClusters, Reason::StaticPodDown] {
            let condition = Liveness::default().judge(failed(reason, Instant::now()));
            assert_eq!(condition.state, State::Degraded);
        }
    }

    #[test]
    fn an_alarm_from_before_a_restart_of_the_agent_gets_no_new_grace_period() {
        let now = Instant::now() + GRACE;
        let alarm = Problem::new(Reason::KubeletNotRunning, "it is not running", "");
        let mut liveness = Liveness::resuming(alarm, now);
        assert!(liveness.check_uptime("new", "kubelet", now).is_err());
        assert_eq!(liveness.judge(failed(Reason::KubeletNotRunning, now)).state, State::Degraded);
    }

    #[test]
    fn the_wait_for_the_first_lease_has_no_remedy_and_ends_no_alarm() {
        let seen = Instant::now() + GRACE;
        let mut liveness = Liveness::default();
        let wait = liveness.judge(Observation::NoLeaseYet { seen });
        assert_eq!((wait.state, wait.detail.remedy.as_str()), (State::Waiting, ""));
        let alarm = liveness.judge(failed(Reason::NodeNotRegistered, seen + GRACE));
        assert_eq!(alarm.state, State::Degraded);

        let mut liveness = Liveness::resuming(alarm.detail.clone(), seen);
        assert_eq!(liveness.judge(Observation::NoLeaseYet { seen }), alarm);
    }

    #[test]
    fn a_kubelet_that_is_new_at_each_look_never_counts_as_running() {
        let start = Instant::now();
        let mut liveness = Liveness::default();
        assert!(liveness.check_uptime("first", "", start).is_ok());
        for look in 1..20 {
            assert!(liveness.check_uptime(&look.to_string(), "", start + secs(15 * look)).is_err());
        }
        let later = start + secs(15 * 19) + MIN_UPTIME_IN_CRASH_LOOP;
        assert!(liveness.check_uptime("19", "", later).is_ok());
    }

    #[test]
    fn a_kubelet_that_keeps_exiting_after_a_minute_stops_counting_as_running() {
        let start = Instant::now();
        let mut liveness = Liveness::default();
        let mut counts_at = |look: u64| {
            liveness.check_uptime(&(look / 4).to_string(), "", start + secs(15 * look)).is_ok()
        };
        assert_eq!((0..12).filter(|look| counts_at(*look)).count(), 10);
        assert_eq!((12..40).filter(|look| counts_at(*look)).count(), 0);
    }
}
