//! A repeated request that runs in the background, so that its step stays free for other work.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::Schedule;
use nodekeeper_core::{Problem, Result};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Context, POLL, jitter};

/// A new one is due at once. Replacing one discards the answer that it was waiting for.
pub struct PeriodicTask<T> {
    schedule: Schedule,
    answer: Option<oneshot::Receiver<Result<T>>>,
}

impl<T> Default for PeriodicTask<T> {
    fn default() -> Self {
        Self { schedule: Schedule::default(), answer: None }
    }
}

impl<T: Send + 'static> PeriodicTask<T> {
    /// The answer, once. The next request is due after `interval`, or sooner after a failure.
    pub fn collect(&mut self, interval: Duration) -> Option<Result<T>> {
        self.collect_unless(interval, |_| None)
    }

    /// The same, where an answer may be worth having and still count as a failure.
    pub fn collect_unless(
        &mut self,
        interval: Duration,
        lacks: impl FnOnce(&T) -> Option<Problem>,
    ) -> Option<Result<T>> {
        let answer = self.answer.as_mut()?.try_recv().ok()?;
        self.answer = None;
        match &answer.as_ref().map_or_else(|problem| Some(problem.clone()), lacks) {
            None => self.schedule.succeeded(interval, Instant::now(), jitter()),
            Some(problem) => self.schedule.failed_with(problem, Instant::now(), jitter()),
        }
        Some(answer)
    }

    /// Starts the request if one is due. The step is woken when it ends.
    pub fn start_if_due<F>(&mut self, cx: &Context, request: impl FnOnce() -> F)
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if self.is_out() || !self.schedule.is_due(Instant::now()) {
            return;
        }
        let ((sender, receiver), wake, request) = (oneshot::channel(), cx.waker(), request());
        self.answer = Some(receiver);
        let task = async move {
            let _ = sender.send(request.await);
            wake();
        };
        cx.runtime.spawn(task.in_current_span());
    }

    pub fn is_out(&self) -> bool {
        self.answer.is_some()
    }

    /// How long it can be left alone.
    pub fn wait(&self) -> Duration {
        if self.is_out() { POLL } else { self.schedule.wait(Instant::now()) }
    }
}
