//! Why kubelet, the container runtime or a static pod does not work, from what systemd knows and
//! what the program has logged. It changes the words of a fault, and never its reason.

pub mod containerd;
mod error_line;
pub mod journal;
pub mod pod;
mod quote;
pub mod unit;

use std::time::{Duration, Instant};

pub(super) use self::quote::quote;
use crate::{Problem, Reason};

/// Reading the journal takes another program, so it is not done at every check.
const KEEP_FOR: Duration = Duration::from_secs(30);

/// The last search for a cause, whether or not it found one.
#[derive(Default)]
pub struct CauseCache(Option<Search>);

struct Search {
    reason: Reason,
    made: Instant,
    found: Option<Problem>,
}

impl CauseCache {
    /// `fault` with its cause, for which `search` is called unless it has been lately.
    pub fn explain(
        &mut self,
        fault: Problem,
        now: Instant,
        search: impl FnOnce(&Problem) -> Option<Problem>,
    ) -> Problem {
        let last = match self.0.take() {
            Some(last) if last.reason == fault.reason && now < last.made + KEEP_FOR => last,
            _ => Search { reason: fault.reason, made: now, found: search(&fault) },
        };
        self.0.insert(last).found.clone().unwrap_or(fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_kept_for_half_a_minute_and_only_for_the_same_reason() {
        let (mut cache, start) = (CauseCache::default(), Instant::now());
        let mut explain = |reason, second, cause: Option<&str>| {
            let now = start + Duration::from_secs(second);
            let search = |_: &Problem| cause.map(|cause| Problem::new(reason, cause, ""));
            cache.explain(Problem::new(reason, "plain", ""), now, search).message
        };
        assert_eq!(explain(Reason::KubeletNotRunning, 0, Some("first")), "first");
        assert_eq!(explain(Reason::KubeletNotRunning, 29, Some("second")), "first");
        assert_eq!(explain(Reason::KubeletNotRunning, 30, Some("second")), "second");
        assert_eq!(explain(Reason::LeaseStale, 31, None), "plain");
        assert_eq!(explain(Reason::LeaseStale, 32, Some("third")), "plain");
    }
}
