//! Waiting for conditions, with deadlines that a loaded machine still meets.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long anything is waited for. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until the answer is `Ok`. The last `Err` is shown on failure, so say there what was seen.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}: {seen}"),
        }
        // Prompt for what is quick, and cheap for what is not.
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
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
