//! Runs fetches in the background, and has their outcomes collected in batches, since each batch
//! costs a round of fsyncs and a look at every asset.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::lock;
use crate::runtime::Context;
use crate::sources::fetch::Outcome;
use crate::sources::limits::Limits;

/// How long an outcome waits for others to join it, at least.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct FetchTasks {
    progress: Arc<Mutex<Progress>>,
    /// What the last batch took to install.
    pub batch_cost: Duration,
    pub limits: Arc<Limits>,
}

#[derive(Default)]
struct Progress {
    running: usize,
    first_finish: Option<Instant>,
}

/// One fetch. Dropping it cancels it.
pub struct FetchTask {
    outcome: oneshot::Receiver<Outcome>,
    task: AbortHandle,
}

impl FetchTask {
    pub fn outcome(&mut self) -> Option<Outcome> {
        self.outcome.try_recv().ok()
    }
}

impl Drop for FetchTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Counts a fetch as over when dropped, whether it finished or was cancelled.
struct Completion<W: Fn()>(Arc<Mutex<Progress>>, W);

impl<W: Fn()> Drop for Completion<W> {
    fn drop(&mut self) {
        let mut progress = lock(&self.0);
        progress.running -= 1;
        let is_news = progress.running == 0 || progress.first_finish.is_none();
        progress.first_finish.get_or_insert_with(Instant::now);
        drop(progress);
        if is_news {
            self.1();
        }
    }
}

impl FetchTasks {
    pub fn start(
        &self,
        cx: &Context,
        fetch: impl Future<Output = Outcome> + Send + 'static,
    ) -> FetchTask {
        lock(&self.progress).running += 1;
        let completion = Completion(Arc::clone(&self.progress), cx.waker());
        let (sender, outcome) = oneshot::channel();
        let task = cx.runtime.spawn(async move {
            let _ = sender.send(fetch.await);
            drop(completion);
        });
        FetchTask { outcome, task: task.abort_handle() }
    }

    /// How long until the outcomes that are waiting should be collected; `None` if there are none.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let progress = lock(&self.progress);
        // Dearer batches are rarer, so installing stays a fixed share of the whole time.
        let nothing_can_join = progress.running == 0 || self.limits.is_short();
        let linger =
            if nothing_can_join { Duration::ZERO } else { LINGER.max(self.batch_cost * 4) };
        Some((progress.first_finish? + linger).saturating_duration_since(now))
    }

    /// Whether to collect now.
    pub fn start_batch(&self) -> bool {
        let is_due = self.wait(Instant::now()) == Some(Duration::ZERO);
        if is_due {
            lock(&self.progress).first_finish = None;
        }
        is_due
    }
}
