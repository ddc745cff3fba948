//! Follows which certificate the running reader has loaded, and restarts it if nothing else will do.

use std::time::{Duration, Instant};

use super::{Action, Renewal, TransitionContext};
use crate::backoff::Schedule;
use crate::cert::loaded::{LoadedCert, OnDisk, ReloadMode};
use crate::{Fingerprint, Problem, Result, Time, text};

/// How long a restart may take before it is held to have failed.
const RESTART_TIMEOUT: Duration = Duration::from_secs(120);
/// `apply` stays for a restart that is only waiting out its jitter.
const IMMINENT_WITHIN: Duration = Duration::from_secs(5);

/// The tries at restarting the reader for one certificate.
#[derive(Default)]
pub(super) struct RestartAttempt {
    /// Since when the old process has been seen running, although its restart was asked for.
    requested_at: Option<Instant>,
    failure: Option<Problem>,
    schedule: Schedule,
}

/// What the machine does about restarting the reader, at the end of an exchange.
pub(super) enum RestartDecision {
    /// Restart it, for this reason.
    Now(Problem),
    After(Duration),
    /// No restart is needed, or it is the operator's to make, or it has been asked for already.
    NothingToDo,
}

/// What the machine reports about restarting the reader.
pub(super) enum RestartStatus {
    NotNeeded,
    /// We will restart the reader or have asked for that, or its own rotation will make it needless.
    Planned,
    /// We will restart the reader within seconds.
    Imminent,
    /// The operator will have to restart the reader, but there is still time.
    NeedsOperator(Problem),
    Overdue(Problem),
}

impl Renewal {
    /// What the reader would load if it started now.
    fn on_disk<'a>(&self, cx: &TransitionContext<'a>) -> Option<OnDisk<'a>> {
        let certificate = cx.snapshot.observed.loaded_at_start()?;
        Some(OnDisk {
            dates: &certificate.dates,
            issuer: cx.snapshot.trust.issuer_of(certificate).map(|ca| &ca.key_fingerprint),
            is_ours: self.state.installed.as_ref() == Some(certificate.fingerprint()),
        })
    }

    /// Brings the record of what the running reader has loaded up to date.
    pub(super) fn track_consumer(&mut self, cx: &TransitionContext) {
        let Some(consumer) = &cx.snapshot.consumer else {
            self.state.loaded = None;
            return;
        };
        let before = self.state.loaded.take();
        self.state.loaded =
            Some(LoadedCert::track(before, consumer, self.on_disk(cx), cx.now.wall));
    }

    /// Records that we are about to make the certificate with `fingerprint` current. It is saved
    /// ahead of the change to the store, so that a crash cannot lose the restart that this calls for.
    pub(super) fn note_replacement(&mut self, fingerprint: Fingerprint, cx: &TransitionContext) {
        let is_refused = self.is_current_refused(cx);
        if let Some(loaded) = &mut self.state.loaded
            && let Some(old) = &loaded.certificate
            && (is_refused || old.is_not_yet_valid(cx.now.wall))
        {
            // What the reader holds is useless, whatever its end, so it is restarted at once.
            loaded.certificate = None;
        }
        self.state.installed = Some(fingerprint);
    }

    /// When the reader must be restarted, if at all.
    fn restart_time(&self, cx: &TransitionContext) -> Option<Time> {
        let loaded = self.state.loaded.as_ref()?;
        let disk = self.on_disk(cx)?;
        // A restart is for something better, so not while the server refuses what is on the disk.
        if self.acceptance.was_refused(&disk.dates.fingerprint) {
            return None;
        }
        loaded.restart_time(Some(disk), cx.snapshot.policy.jitter, cx.now.wall)
    }

    pub(super) fn decide_restart(&mut self, cx: &TransitionContext) -> RestartDecision {
        let Some(time) = self.restart_time(cx) else {
            self.restart = RestartAttempt::default();
            return RestartDecision::NothingToDo;
        };
        let wait = cx.now.until(time).max(self.restart.schedule.wait(cx.now.monotonic));
        if !wait.is_zero() {
            return RestartDecision::After(wait);
        }
        if !cx.snapshot.restart.is_allowed {
            return RestartDecision::NothingToDo;
        }
        if self.state.loaded.as_ref().is_some_and(|loaded| loaded.restarted) {
            self.restart.requested_at.get_or_insert(cx.now.monotonic);
            return RestartDecision::NothingToDo;
        }
        RestartDecision::Now(self.why_restart_is_needed(cx))
    }

    /// Takes the outcome of [`Action::ReloadConsumer`].
    pub(super) fn consumer_reloaded(
        &mut self,
        outcome: Result<()>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        let Some(loaded) = &mut self.state.loaded else { return vec![Action::Observe] };
        match outcome {
            Ok(()) => {
                loaded.restarted = true;
                self.restart = RestartAttempt::default();
            }
            Err(why) => {
                self.restart.schedule.failed_with(&why, cx.now.monotonic, cx.jitter);
                self.restart.failure = Some(why);
            }
        }
        self.end_exchange(cx)
    }

    pub(super) fn restart_status(&self, cx: &TransitionContext) -> RestartStatus {
        let Some(loaded) = &self.state.loaded else { return RestartStatus::NotNeeded };
        let Some(time) = self.restart_time(cx) else { return RestartStatus::NotNeeded };
        if let Some(why) = &self.restart.failure {
            return RestartStatus::Overdue(why.clone());
        }
        let wait = cx.now.until(time);
        let is_allowed = cx.snapshot.restart.is_allowed;
        if wait.is_zero() && (!is_allowed || self.has_restart_timed_out(cx.now.monotonic)) {
            return RestartStatus::Overdue(self.why_restart_is_needed(cx));
        }
        if !is_allowed && loaded.reload_mode != ReloadMode::Rotates {
            return RestartStatus::NeedsOperator(self.why_restart_is_needed(cx));
        }
        if is_allowed && !wait.is_zero() && wait < IMMINENT_WITHIN {
            return RestartStatus::Imminent;
        }
        RestartStatus::Planned
    }

    fn has_restart_timed_out(&self, now: Instant) -> bool {
        let Some(requested_at) = self.restart.requested_at else { return false };
        now.saturating_duration_since(requested_at) >= RESTART_TIMEOUT
    }

    fn why_restart_is_needed(&self, cx: &TransitionContext) -> Problem {
        let restart = &cx.snapshot.restart;
        let message = format!(
            "{} holds {}, and takes the better one on disk only at a restart",
            restart.reader,
            self.describe_loaded(cx)
        );
        Problem::new(restart.reason, message, &restart.remedy)
    }

    /// Names the certificate that the reader holds, by what is wrong with it.
    fn describe_loaded(&self, cx: &TransitionContext) -> String {
        const NO_CERTIFICATE: &str = "no usable client certificate";
        let Some(loaded) = &self.state.loaded else { return NO_CERTIFICATE.into() };
        let disk_issuer = self.on_disk(cx).and_then(|disk| disk.issuer);
        match &loaded.certificate {
            None => NO_CERTIFICATE.into(),
            Some(_) if loaded.has_other_issuer_than(disk_issuer) => {
                "a client certificate from the previous CA".into()
            }
            Some(old) => {
                format!("a client certificate that ends at {}", text::timestamp(old.not_after))
            }
        }
    }
}
