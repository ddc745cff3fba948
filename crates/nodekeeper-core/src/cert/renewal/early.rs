//! Slows down renewals that keep coming before their time: something undoes each, or the server
//! turns against every certificate that it has just accepted.

use std::time::{Duration, Instant};

use super::Now;
use crate::{Time, backoff};

/// A recovery takes two: the CA key's, and the CSR that follows.
const FREE: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Renewals that are this far apart have nothing to do with each other.
const UNRELATED: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub(super) struct EarlyRenewals {
    /// When the last certificate was installed, and when it falls due.
    last: Option<(Instant, Time)>,
    count: u32,
}

impl EarlyRenewals {
    fn since_last(&self, now: Now) -> Option<Duration> {
        let (installed, _) = self.last.filter(|(_, due)| now.wall < *due)?;
        Some(now.monotonic.saturating_duration_since(installed)).filter(|span| *span < UNRELATED)
    }

    pub fn note(&mut self, due: Time, now: Now) {
        self.count = self.since_last(now).map_or(0, |_| self.count.saturating_add(1));
        self.last = Some((now.monotonic, due));
    }

    /// How long the next renewal must wait, if at all.
    pub fn wait(&self, now: Now) -> Option<Duration> {
        let over = self.count.checked_sub(FREE)?;
        let pause = backoff::delay(Duration::from_secs(30), LONGEST_PAUSE, over, 1.0);
        pause.checked_sub(self.since_last(now)?).filter(|wait| !wait.is_zero())
    }
}
