//! When to try again. Times are on the monotonic clock, which the caller passes in.

use std::time::{Duration, Instant};

use crate::reason::RetryClass;
use crate::{Problem, Reason};

/// `base * 2^attempt`, at most `cap`, then between half and all of that. `jitter` is in `0..1`.
pub fn delay(base: Duration, cap: Duration, attempt: u32, jitter: f64) -> Duration {
    base.saturating_mul(1 << attempt.min(30)).min(cap).mul_f64(0.5 + jitter.clamp(0.0, 1.0) / 2.0)
}

/// The schedule of one repeated request. A new one is due at once.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    failures: u32,
    /// Counted apart: a server that is back from an outage often refuses for its first seconds,
    /// and that must not cost the longest pause.
    refusals: u32,
    due: Option<Instant>,
}

impl Schedule {
    pub fn is_due(&self, now: Instant) -> bool {
        self.wait(now).is_zero()
    }

    pub fn wait(&self, now: Instant) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now))
    }

    /// Backs off: quickly for what may pass, slowly for what needs an operator.
    pub fn failed(&mut self, reason: Reason, now: Instant, jitter: f64) {
        let (base, cap, count) = match reason.retry_class() {
            RetryClass::Operator => {
                (Duration::from_secs(2), Duration::from_secs(300), &mut self.refusals)
            }
            RetryClass::Retry | RetryClass::NotNeeded => {
                (Duration::from_millis(250), Duration::from_secs(30), &mut self.failures)
            }
        };
        self.due = Some(now + delay(base, cap, *count, jitter));
        *count = count.saturating_add(1);
    }

    /// Backs off, and for at least as long as the server asked.
    pub fn failed_with(&mut self, problem: &Problem, now: Instant, jitter: f64) {
        self.failed(problem.reason, now, jitter);
        // Spread, or a fleet that was throttled together comes back together.
        let asked = problem.retry_after.map(|wait| now + wait.mul_f64(1.0 + jitter / 4.0));
        self.due = self.due.max(asked);
    }

    /// Next due after `interval`, give or take a tenth.
    pub fn succeeded(&mut self, interval: Duration, now: Instant, jitter: f64) {
        *self = Self { due: Some(now + interval.mul_f64(0.9 + jitter / 5.0)), ..Self::default() };
    }
}

/// Slows repairs down when something keeps undoing them, so that two programs do not fight at
/// full speed.
#[derive(Clone, Debug, Default)]
pub struct FlapDamper {
    repairs: u32,
    last: Option<Instant>,
}

impl FlapDamper {
    const FREE_REPAIRS: u32 = 5;
    const MAX_PAUSE: Duration = Duration::from_secs(300);

    fn pause(&self) -> Duration {
        let over = self.repairs.checked_sub(Self::FREE_REPAIRS);
        over.map_or(Duration::ZERO, |n| delay(Duration::from_secs(5), Self::MAX_PAUSE, n, 1.0))
    }

    /// A minute with no repair called for ends the flapping.
    fn is_calm(&self, now: Instant) -> bool {
        self.last.is_none_or(|last| now > last + self.pause() + Duration::from_secs(60))
    }

    /// Whether repairs are being slowed down.
    pub fn is_flapping(&self, now: Instant) -> bool {
        self.repairs >= Self::FREE_REPAIRS && !self.is_calm(now)
    }

    /// Counts a repair that may go ahead now, or says how long it must wait.
    pub fn admit(&mut self, now: Instant) -> Result<(), Duration> {
        if self.is_calm(now) {
            self.repairs = 0;
        }
        let wait = self
            .last
            .map_or(Duration::ZERO, |last| (last + self.pause()).saturating_duration_since(now));
        if !wait.is_zero() {
            return Err(wait);
        }
        *self = Self { repairs: self.repairs.saturating_add(1), last: Some(now) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_refusal_after_a_long_outage_is_retried_soon() {
        let (now, mut schedule) = (Instant::now(), Schedule::default());
        (0..20).for_each(|_| schedule.failed(Reason::ConnectFailed, now, 1.0));
        schedule.failed(Reason::ApiUnauthorized, now, 1.0);
        assert_eq!(schedule.wait(now), Duration::from_secs(2));
        schedule.failed(Reason::ConnectFailed, now, 1.0);
        assert_eq!(schedule.wait(now), Duration::from_secs(30));
    }

    #[test]
    fn a_server_that_names_a_pause_gets_it_and_a_short_one_does_not_undo_the_backoff() {
        let (now, mut schedule) = (Instant::now(), Schedule::default());
        let mut throttled = |seconds| {
            let retry_after = Some(Duration::from_secs(seconds));
            let problem = Problem { retry_after, ..Problem::new(Reason::Throttled, "", "") };
            schedule.failed_with(&problem, now, 1.0);
            schedule.wait(now).as_secs()
        };
        assert_eq!(throttled(20), 25);
        assert_eq!((0..20).map(|_| throttled(1)).last(), Some(30));
    }

    #[test]
    fn failures_back_off_to_a_cap_and_success_starts_over() {
        let (now, mut schedule) = (Instant::now(), Schedule::default());
        assert!(schedule.is_due(now));
        let mut fail = |reason, jitter| {
            schedule.failed(reason, now, jitter);
            schedule.wait(now).as_millis()
        };
        let waits: Vec<_> = (0..100).map(|_| fail(Reason::DnsFailed, 1.0)).collect();
        assert_eq!((waits[0], waits[1], waits[99]), (250, 500, 30_000));
        assert_eq!(fail(Reason::DnsFailed, 0.0), 15_000);
        assert_eq!((0..10).map(|_| fail(Reason::KmsAccessDenied, 1.0)).max(), Some(300_000));
        schedule.succeeded(Duration::from_secs(100), now, 0.0);
        assert_eq!(schedule.wait(now).as_secs(), 90);
        schedule.failed(Reason::DnsFailed, now, 1.0);
        assert_eq!(schedule.wait(now).as_millis(), 250);
    }

    #[test]
    fn a_fight_slows_down_and_calm_ends_it() {
        let (start, mut damper) = (Instant::now(), FlapDamper::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let repairs = (0..3600).filter(|second| damper.admit(at(*second)).is_ok()).count();
        assert!((10..25).contains(&repairs), "{repairs}");
        assert!(damper.is_flapping(at(3600)));
        assert!(!damper.is_flapping(at(4000)));
        assert!((0..5).all(|_| damper.admit(at(4000)).is_ok()));
    }
}
