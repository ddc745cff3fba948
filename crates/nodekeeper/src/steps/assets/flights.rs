//! Runs fetches in the background, and has their outcomes collected in batches, since each batch
//! costs a round of fsyncs and a look at every asset.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::fetch::Outcome;
use crate::agent::Cycle;
use crate::lock;

/// How long an outcome waits for others to join it, at least.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Flights {
    tally: Arc<Mutex<Tally>>,
    /// What the last batch took to install.
    pub batch_cost: Duration,
}

#[derive(Default)]
struct Tally {
    flying: usize,
    first_landing: Option<Instant>,
}

/// One fetch. Dropping it cancels it.
pub struct Flight {
    outcome: oneshot::Receiver<Outcome>,
    task: AbortHandle,
}

impl Flight {
    pub fn outcome(&mut self) -> Option<Outcome> {
        self.outcome.try_recv().ok()
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Counts a flight as over when dropped, whether it finished or was cancelled.
struct Landing<W: Fn()>(Arc<Mutex<Tally>>, W);

impl<W: Fn()> Drop for Landing<W> {
    fn drop(&mut self) {
        let mut tally = lock(&self.0);
        tally.flying -= 1;
        let is_news = tally.flying == 0 || tally.first_landing.is_none();
        tally.first_landing.get_or_insert_with(Instant::now);
        drop(tally);
        if is_news {
            self.1();
        }
    }
}

impl Flights {
    pub fn launch(
        &self,
        cx: &Cycle,
        fetch: impl Future<Output = Outcome> + Send + 'static,
    ) -> Flight {
        lock(&self.tally).flying += 1;
        let landing = Landing(Arc::clone(&self.tally), cx.waker());
        let (sender, outcome) = oneshot::channel();
        let task = cx.runtime.spawn(async move {
            let _ = sender.send(fetch.await);
            drop(landing);
        });
        Flight { outcome, task: task.abort_handle() }
    }

    /// How long until the outcomes that are waiting should be collected; `None` if there are none.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let tally = lock(&self.tally);
        // Dearer batches are rarer, so installing stays a fixed share of the whole time.
        let linger =
            if tally.flying == 0 { Duration::ZERO } else { LINGER.max(self.batch_cost * 4) };
        Some((tally.first_landing? + linger).saturating_duration_since(now))
    }

    /// Whether to collect now.
    pub fn start_batch(&self) -> bool {
        let is_due = self.wait(Instant::now()) == Some(Duration::ZERO);
        if is_due {
            lock(&self.tally).first_landing = None;
        }
        is_due
    }
}
