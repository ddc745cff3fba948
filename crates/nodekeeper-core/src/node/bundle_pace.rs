//! Slows kubelet's following of a CA bundle that keeps changing, since each change restarts it.

use std::time::{Duration, Instant};

use super::trust::CaSet;
use crate::backoff::{self, RepairTime};

/// Unlike a file that another program rewrites, a bundle changes only as often as it is fetched.
/// So this has a longer memory than a [`FlapDamper`](crate::backoff::FlapDamper).
#[derive(Clone, Debug, Default)]
pub struct BundlePace {
    /// The last bundle that was admitted. It takes several writes, which count as one change.
    admitted: CaSet,
    changes: u32,
    last_change: Option<Instant>,
    has_held_one: bool,
}

impl BundlePace {
    /// The three stages of a rotation, and one that is undone and done again.
    const FREE_CHANGES: u32 = 5;
    const FIRST_PAUSE: Duration = Duration::from_secs(60);
    const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
    /// The changes are forgotten if there is none within this time after a pause has ended.
    const CALM_AFTER: Duration = Duration::from_secs(3 * 3600);

    /// Counts a change to `bundle` that may go ahead now, or says how long it must wait.
    pub fn admit(&mut self, bundle: &CaSet, now: Instant) -> RepairTime {
        if *bundle == self.admitted {
            return RepairTime::Now;
        }
        match self.pause_end() {
            Some(end) if now < end => {
                self.has_held_one = true;
                return RepairTime::After(end - now);
            }
            Some(end) if now > end + Self::CALM_AFTER => *self = Self::default(),
            _ => {}
        }
        self.admitted.clone_from(bundle);
        self.changes = self.changes.saturating_add(1);
        self.last_change = Some(now);
        RepairTime::Now
    }

    /// Whether changes come fast enough to be held, and a pause is running.
    pub fn is_flapping(&self, now: Instant) -> bool {
        self.has_held_one && self.pause_end().is_some_and(|end| now < end)
    }

    fn pause_end(&self) -> Option<Instant> {
        let pause = match self.changes.checked_sub(Self::FREE_CHANGES) {
            Some(excess) => backoff::delay(Self::FIRST_PAUSE, Self::LONGEST_PAUSE, excess, 1.0),
            None => Duration::ZERO,
        };
        Some(self.last_change? + pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bundle(number: u64) -> CaSet {
        [number.to_string().as_str().into()].into()
    }

    #[test]
    fn two_publishers_that_take_turns_every_five_minutes_cost_about_a_restart_an_hour() {
        let (start, mut pace) = (Instant::now(), BundlePace::default());
        let minute = |count: u64| start + Duration::from_secs(count * 60);
        let mut in_use = CaSet::new();
        let mut restarts = 0;
        for count in 0..24 * 60 {
            let published = bundle(count / 5 % 2);
            if published != in_use && pace.admit(&published, minute(count)) == RepairTime::Now {
                in_use = published;
                restarts += 1;
            }
        }
        assert!((24..40).contains(&restarts), "{restarts}");
        assert!(!pace.is_flapping(minute(26 * 60)));
        assert!((2..7).all(|next| pace.admit(&bundle(next), minute(30 * 60)) == RepairTime::Now));
    }

    #[test]
    fn the_sixth_change_in_a_row_waits_and_is_reported_but_a_second_write_of_the_fifth_does_not() {
        let (now, mut pace) = (Instant::now(), BundlePace::default());
        assert!([1, 2, 3, 4, 5, 5].iter().all(|n| pace.admit(&bundle(*n), now) == RepairTime::Now));
        assert!(!pace.is_flapping(now));
        assert_eq!(pace.admit(&bundle(6), now), RepairTime::After(Duration::from_secs(60)));
        assert!(pace.is_flapping(now));
    }
}
