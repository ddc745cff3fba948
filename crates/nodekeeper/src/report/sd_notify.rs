//! Keeps systemd informed: readiness, the status line and the watchdog.

use std::time::Duration;

use nodekeeper_core::Problem;
use nodekeeper_core::config::Span;
use sd_notify::NotifyState;

use crate::runtime::{POLL, SharedState, log};

pub struct Notifier {
    /// How long boot waits for the node to be ready.
    hold: Span,
    watchdog: Option<Duration>,
    announced: bool,
    was_ready: bool,
    summary: String,
}

impl Notifier {
    pub fn start(hold: Span) -> Self {
        let start_limit = u32::try_from((*hold + POLL).as_micros()).unwrap_or(u32::MAX);
        notify(&[NotifyState::ExtendTimeoutUsec(start_limit)]);
        let watchdog = sd_notify::watchdog_enabled();
        Self { hold, watchdog, announced: false, was_ready: false, summary: String::new() }
    }

    /// Whether systemd has been told that boot may go on.
    pub fn has_announced(&self) -> bool {
        self.announced
    }

    /// How often to call [`Self::feed_watchdog`].
    pub fn interval(&self) -> Duration {
        self.watchdog.map_or(POLL, |limit| (limit / 4).max(Duration::from_millis(10)))
    }

    pub fn feed_watchdog(&self, shared: &SharedState) {
        match shared.wedged() {
            Some(step) => tracing::error!(
                step = step.as_str(),
                "the {step} step is stuck, so the watchdog is not fed"
            ),
            None if self.watchdog.is_some() => notify(&[NotifyState::Watchdog]),
            None => {}
        }
    }

    pub fn around_reload(&self, reload: impl FnOnce()) {
        if self.announced
            && let Ok(moment) = NotifyState::monotonic_usec_now()
        {
            notify(&[NotifyState::Reloading, moment]);
        }
        reload();
        if self.announced {
            notify(&[NotifyState::Ready]);
        }
    }

    pub fn update(&mut self, shared: &SharedState, hold_is_over: bool) {
        let status = shared.status();
        let _context = log::span(None, &shared.facts()).entered();
        if self.summary != status.summary() {
            self.summary = status.summary();
            notify(&[NotifyState::Status(&self.summary)]);
        }
        if !self.announced && (status.ready || hold_is_over) {
            self.announced = true;
            notify(&[NotifyState::Ready]);
            if !status.ready {
                tracing::warn!("boot goes on after {}, with the node {}", self.hold, self.summary);
            }
        }
        if !self.was_ready
            && let Some(took) = shared.ready_after()
        {
            self.was_ready = true;
            tracing::info!("the node is ready for kubelet after {} ms", took.as_millis());
        }
    }

    pub fn stop(self) {
        notify(&[NotifyState::Stopping]);
    }
}

pub fn cannot_start(problem: &Problem) {
    notify(&[NotifyState::Status(&problem.to_string())]);
}

/// Without systemd there is nobody to tell.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
