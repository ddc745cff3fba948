//! A change to the cluster that is tried until it holds, and is a warning once that takes long.

use std::time::{Duration, Instant};

use nodekeeper_core::{Problem, Result};

use crate::runtime::{Context, PeriodicTask, Report};

pub struct Attempts<T> {
    began: Instant,
    task: PeriodicTask<T>,
    /// Why it is not done. `None` until the first answer.
    obstacle: Option<Problem>,
}

impl<T: Send + 'static> Attempts<T> {
    pub fn begin() -> Self {
        Self { began: Instant::now(), task: PeriodicTask::default(), obstacle: None }
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    /// The answer of an attempt that has just succeeded. The next is then due after `pause`.
    pub fn collect(&mut self, pause: Duration) -> Option<T> {
        match self.task.collect(pause)? {
            Ok(answer) => Some(answer),
            Err(why) => {
                self.note_obstacle(why);
                None
            }
        }
    }

    pub fn note_obstacle(&mut self, why: Problem) {
        self.obstacle = Some(why);
    }

    pub fn start_if_due<F>(&mut self, cx: &Context, make_request: impl FnOnce() -> F)
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.task.start_if_due(cx, make_request);
    }

    /// After `warn_after`, the obstacle is reported as its `warning`.
    pub fn add_to(
        &self,
        report: &mut Report,
        warn_after: Duration,
        warning: fn(Problem) -> Problem,
    ) {
        report.again = report.again.min(self.task.wait());
        let Some(why) = &self.obstacle else {
            // `apply` waits for the first attempt only.
            report.working = true;
            return;
        };
        if self.age() >= warn_after {
            report.warnings.push(warning(why.clone()));
        }
    }
}
