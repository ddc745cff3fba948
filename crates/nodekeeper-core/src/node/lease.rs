//! The node's Lease, which kubelet renews for as long as it reaches the API server: what a Lease
//! shows, and how often the daemon reads it.

use std::time::{Duration, Instant};

use crate::name::NodeName;
use crate::{Problem, Reason, Result, Time, text};

/// Jitter adds up to a tenth. Together with the heartbeat of the Node condition, this keeps a
/// healthy node under one request a minute.
const READ_INTERVAL: Duration = Duration::from_secs(65);
/// Kubelet tries every ten seconds.
const TIME_TO_RENEW: Duration = Duration::from_secs(15);
/// Between the readings of a Lease that has never been seen. Kubelet makes it about ten seconds
/// after its Node.
const FIRST_LEASE_PAUSES: [Duration; 4] = [
    Duration::from_secs(4),
    Duration::from_secs(8),
    Duration::from_secs(16),
    Duration::from_secs(16),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// By this node's clock, since kubelet writes it.
    pub renewed: Time,
    pub duration: Duration,
}

/// Fails unless the Lease exists and was renewed within its duration. `unit` is kubelet's.
pub fn check_lease(lease: Option<Lease>, name: &NodeName, unit: &str, now: Time) -> Result<()> {
    // The cluster removes a Lease with its Node, and kubelet makes no new one without a Node.
    let Some(Lease { renewed, duration }) = lease else {
        return Err(Problem::new(
            Reason::NodeNotRegistered,
            format!(
                "the cluster has no Lease for {name}, so its Node is deleted or was never registered"
            ),
            registration_remedy(unit),
        ));
    };
    if (now - renewed).unsigned_abs() <= duration {
        return Ok(());
    }
    Err(Problem::new(
        Reason::LeaseStale,
        format!(
            "kubelet runs and the API server answers, but the node's Lease was last renewed at {}",
            text::timestamp(renewed)
        ),
        format!(
            "see `journalctl -u {unit}`; kubelet reads its CA and its server's address only at start"
        ),
    ))
}

/// For a Lease whose absence says nothing about the Node yet.
pub fn awaiting_first_lease() -> Problem {
    Problem::new(Reason::Fetching, "kubelet has yet to make the node's Lease", "")
}

/// The remedy for a Node that does not exist. `unit` is kubelet's.
pub fn registration_remedy(unit: &str) -> String {
    format!("run `systemctl restart {unit}`: kubelet registers only at start")
}

/// When the Lease is to be read. A new schedule is due at once.
#[derive(Clone, Copy, Default)]
pub struct LeaseSchedule {
    next: Option<Instant>,
    /// How many of [`FIRST_LEASE_PAUSES`] are spent. A Lease that is found spends them all.
    first_pauses_spent: usize,
}

impl LeaseSchedule {
    pub fn is_due(&self, now: Instant) -> bool {
        self.next.is_none_or(|next| next <= now)
    }

    /// How long it is until the next reading. `None` if none is planned or its time has passed,
    /// which means that something else keeps the Lease from being read.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.next?.checked_duration_since(now)
    }

    /// Plans the reading that follows one made at `now`. A `failure` does not bring it forward, and
    /// puts it off if the server asked for that. `jitter` is in `0..1`.
    pub fn was_read(&mut self, failure: Option<&Problem>, now: Instant, jitter: f64) {
        let retry_after = failure.and_then(|problem| problem.retry_after).unwrap_or_default();
        let pause = READ_INTERVAL.max(retry_after);
        self.next = Some(now + pause.mul_f64(1.0 + jitter / 10.0));
    }

    /// For when a server that kubelet needs has come back. Kubelet is given the time to renew.
    pub fn server_came_back(&mut self, now: Instant) {
        self.next = Some(now + TIME_TO_RENEW);
    }

    pub fn lease_was_found(&mut self) {
        self.first_pauses_spent = FIRST_LEASE_PAUSES.len();
    }

    /// For a reading that found no Lease. If the first one may still be on its way, this brings the
    /// next reading forward and returns true.
    pub fn await_first_lease(&mut self, now: Instant) -> bool {
        let Some(&pause) = FIRST_LEASE_PAUSES.get(self.first_pauses_spent) else { return false };
        self.first_pauses_spent += 1;
        self.next = Some(now + pause);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_lease_is_good_for_its_duration_on_either_side_of_now() {
        let name = "n".parse().unwrap();
        let now = Time::UNIX_EPOCH + secs(1000);
        let check = |renewed: Option<Time>| {
            let lease = renewed.map(|renewed| Lease { renewed, duration: secs(40) });
            check_lease(lease, &name, "kubelet", now).map_err(|problem| problem.reason)
        };
        assert_eq!(check(Some(now - secs(40))), Ok(()));
        assert_eq!(check(Some(now - secs(41))), Err(Reason::LeaseStale));
        assert_eq!(check(Some(now + secs(41))), Err(Reason::LeaseStale));
        assert_eq!(check(None), Err(Reason::NodeNotRegistered));
    }

    #[test]
    fn only_the_first_lease_is_waited_for_and_only_for_a_few_prompt_readings() {
        let now = Instant::now();
        let mut schedule = LeaseSchedule::default();
        for (is_awaited, pause) in [(true, 4), (true, 8), (true, 16), (true, 16), (false, 65)] {
            schedule.was_read(None, now, 0.0);
            assert_eq!(schedule.await_first_lease(now), is_awaited);
            assert_eq!(schedule.wait(now), Some(secs(pause)));
        }
        let mut schedule = LeaseSchedule::default();
        schedule.lease_was_found();
        assert!(!schedule.await_first_lease(now));
    }

    #[test]
    fn a_failure_brings_no_reading_forward_and_the_server_may_put_one_off() {
        let now = Instant::now();
        let mut schedule = LeaseSchedule::default();
        assert!(schedule.is_due(now));

        let mut failure = Problem::new(Reason::Throttled, "slow down", "");
        schedule.was_read(Some(&failure), now, 0.0);
        assert_eq!(schedule.wait(now), Some(secs(65)));
        assert!(!schedule.is_due(now + secs(64)) && schedule.is_due(now + secs(65)));
        assert_eq!(schedule.wait(now + secs(66)), None);

        failure.retry_after = Some(secs(200));
        schedule.was_read(Some(&failure), now, 0.0);
        assert_eq!(schedule.wait(now), Some(secs(200)));
    }
}
