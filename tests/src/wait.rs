//! Waiting for conditions, with deadlines that a loaded machine still meets.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long anything is waited for. Only a failing test waits this long, and real software is slow
/// on a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(150);

/// `NODEKEEPER_TEST_WAIT` gives other seconds, so that a test which is being written fails sooner.
fn timeout() -> Duration {
    let seconds = std::env::var("NODEKEEPER_TEST_WAIT").ok();
    seconds.map_or(WAIT_TIMEOUT, |text| Duration::from_secs(text.parse().expect("whole seconds")))
}

/// Asks until the answer is `Ok`. The last `Err` is shown on failure, so say there what was seen.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let (start, timeout) = (Instant::now(), timeout());
    loop {
        let asked = Instant::now();
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < timeout, "gave up waiting for {what}: {seen}"),
        }
        // Prompt for what is quick. A probe that starts a heavy program, as kubectl is, is repeated
        // less often, so that it leaves the machine to what is being waited for.
        let for_age = (start.elapsed() / 10).min(Duration::from_millis(100));
        let for_cost = (asked.elapsed() * 4).min(start.elapsed()).min(Duration::from_millis(1500));
        std::thread::sleep(for_age.max(for_cost).max(Duration::from_millis(2)));
    }
}

/// Shows that something does not happen. A slow machine can hide a fault here, but not invent one.
#[track_caller]
pub fn holds_for(span: Duration, what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(check(), "after {:.1?} it was no longer so that {what}", start.elapsed());
        if start.elapsed() >= span {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
