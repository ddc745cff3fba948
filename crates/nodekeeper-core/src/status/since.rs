//! When something began, kept true across steps of the wall clock.

use std::time::{Duration, Instant};

use crate::Time;

/// A smaller difference between the clocks is left alone, so that the time given stays the same.
const SMALLEST_STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Since {
    monotonic: Instant,
    wall: Time,
}

impl Since {
    pub fn new(now: Instant, wall: Time) -> Self {
        Self { monotonic: now, wall }
    }

    /// The beginning, by the wall clock as it is set at present.
    pub fn time(&mut self, now: Instant, wall: Time) -> Time {
        let began = wall - now.saturating_duration_since(self.monotonic);
        if (began - self.wall).unsigned_abs() >= SMALLEST_STEP {
            self.wall = began;
        }
        self.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_clock_changes_no_age_and_drift_changes_no_time() {
        let (start, wall) = (Instant::now(), Time::UNIX_EPOCH);
        let (minute, step) = (Duration::from_secs(60), Duration::from_secs(976 * 86400));
        let mut since = Since::new(start, wall);
        assert_eq!(since.time(start + minute, wall + minute + SMALLEST_STEP / 2), wall);
        assert_eq!(since.time(start + minute, wall + minute + step), wall + step);
        assert_eq!(since.time(start + minute, wall + minute - step), wall - step);
    }
}
