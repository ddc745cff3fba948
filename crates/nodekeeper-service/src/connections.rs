//! Bounds the connections that a listener holds open.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::task::JoinHandle;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// The tasks that serve one listener's connections, oldest first.
pub struct Connections {
    open: VecDeque<JoinHandle<()>>,
    limit: usize,
}

impl Connections {
    pub fn at_most(limit: usize) -> Self {
        Self { open: VecDeque::new(), limit }
    }

    /// At the limit the oldest connection gives way, so that clients which only hold one open
    /// cannot shut others out.
    pub async fn spawn(&mut self, serve: impl Future<Output = ()> + Send + 'static) {
        self.open.retain(|task| !task.is_finished());
        if self.open.len() >= self.limit {
            self.close_oldest().await;
        }
        self.open.push_back(tokio::spawn(serve));
    }

    /// A failure to accept most likely means that the process is out of descriptors.
    pub async fn accept_failed(&mut self) {
        self.open.retain(|task| !task.is_finished());
        self.close_oldest().await;
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }

    async fn close_oldest(&mut self) {
        let Some(oldest) = self.open.pop_front() else { return };
        oldest.abort();
        // Its descriptor is closed only once the task has ended, and a burst would outrun that.
        let _ = oldest.await;
    }
}
