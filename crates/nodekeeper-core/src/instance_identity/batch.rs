//! When to ask EC2. A lone request is prompt, and a crowd shares its calls.

use std::time::{Duration, Instant};

pub const MAX_INSTANCES: usize = 100;
/// Between two full batches. EC2 allows an account twenty calls a second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const QUIET_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BatchTimer {
    /// The last call, and how long a batch that is not full waits after it.
    last: Option<(Instant, Duration)>,
}

impl BatchTimer {
    /// Whether to call now for this many instances. If so, the call is counted.
    pub fn admit(&mut self, waiting: usize, now: Instant) -> bool {
        let recent = self.last.filter(|(last, _)| now < *last + QUIET_AFTER);
        let is_due = |(last, pause)| {
            now >= last + if waiting >= MAX_INSTANCES { SHORTEST_PAUSE } else { pause }
        };
        let calls = waiting > 0 && recent.is_none_or(is_due);
        if calls {
            self.last = Some((
                now,
                recent.map_or(SHORTEST_PAUSE, |(_, pause)| (4 * pause).min(LONGEST_PAUSE)),
            ));
        }
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_instances_take_few_calls_however_fast_they_come() {
        for per_second in [1000, 100, 50, 20] {
            let (mut timer, start) = (BatchTimer::default(), Instant::now());
            let (mut asked, mut calls) = (0, 0);
            for tick in 1..=600 {
                let waiting = (tick * per_second / 10).min(1000) - asked;
                if timer.admit(waiting, start + Duration::from_millis(100 * tick as u64)) {
                    (asked, calls) = (asked + waiting.min(MAX_INSTANCES), calls + 1);
                }
            }
            assert!(asked == 1000 && calls <= 14, "{per_second}/s: {asked} in {calls}");
        }
    }
}
