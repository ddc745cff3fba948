//! What follows from a look at the store: a repair, a question to the server, a request, or nothing.
//!
//! A certificate is *refused* when the server has answered it with a 401. It is *rejected* once
//! that is taken as final, and it is then replaced.

use std::time::Duration;

use super::{
    Action, AssessedSnapshot, Attempt, EarlyRenewals, IDLE_SLEEP, Now, Phase, Renewal, Snapshot,
    TransitionContext,
};
use crate::backoff::FlapDamper;
use crate::cert::assess::{CertHealth, History, assess};
use crate::cert::info::CertInfo;
use crate::cert::issuer::IssuerKind;
use crate::cert::trust::TrustBundle;
use crate::{Fingerprint, Problem, Reason, Result, Time};

/// When one of these changes, what failed before is worth trying again at once.
#[derive(PartialEq)]
pub(super) struct RetryTriggers {
    health: CertHealth,
    current: Option<Fingerprint>,
    fallback: Option<Fingerprint>,
    trust: TrustBundle,
    issuers: Vec<IssuerKind>,
    revision: u64,
}

impl RetryTriggers {
    fn of(cx: &TransitionContext) -> Self {
        Self {
            health: cx.assessment.health,
            current: cx.assessment.fingerprint().cloned(),
            fallback: cx.assessment.fallback.as_ref().map(|spare| spare.fingerprint().clone()),
            trust: cx.snapshot.trust.clone(),
            issuers: cx.snapshot.issuers.clone(),
            revision: cx.snapshot.revision,
        }
    }
}

impl Renewal {
    /// Adds what the machine remembers of the certificates to `snapshot`, and assesses it.
    pub(super) fn assess_snapshot(&mut self, mut snapshot: Snapshot, now: Now) -> AssessedSnapshot {
        self.acceptance.retain(|fingerprint| {
            snapshot.observed.all().any(|certificate| certificate.fingerprint() == fingerprint)
        });
        snapshot.observed.history = self.history(&snapshot, now.wall);
        let Snapshot { observed, profile, trust, policy, .. } = &snapshot;
        let assessment = assess(observed, profile, trust, policy, now.wall);
        AssessedSnapshot { snapshot, assessment }
    }

    fn history(&self, snapshot: &Snapshot, now: Time) -> History {
        let mut rejected = self.acceptance.rejected();
        // What we signed ourselves while the clock ran ahead is wrong, without a server to say so.
        for certificate in snapshot.observed.all() {
            if self.is_signed_here(certificate, snapshot) && certificate.dates.is_not_yet_valid(now)
            {
                rejected.push(certificate.fingerprint().clone());
            }
        }
        History {
            installed: self.state.installed.clone(),
            temporary: self.state.temporary.clone(),
            rejected,
        }
    }

    /// Whether a CA key on this node signed `certificate`, by this node's clock. Where there is no
    /// server to ask, that holds for whatever we installed.
    fn is_signed_here(&self, certificate: &CertInfo, snapshot: &Snapshot) -> bool {
        let fingerprint = Some(certificate.fingerprint());
        let is_temporary = self.state.temporary.as_ref() == fingerprint;
        let is_installed_by_us = self.state.installed.as_ref() == fingerprint;
        is_temporary || (is_installed_by_us && !snapshot.can_verify)
    }

    /// Decides what to do about a new snapshot.
    pub(super) fn observed(&mut self, cx: &TransitionContext) -> Vec<Action> {
        if !cx.assessment.is_renewable {
            return self.leave_alone(cx);
        }
        self.track_consumer(cx);
        self.drop_obsolete_csr(cx);
        self.start_over_if_changed(cx);

        // The phase is still `Installing` only if the store has not changed since the install began.
        if let Phase::Installing { issuer, certificate } = &self.phase {
            return self.install(*issuer, certificate.fingerprint().clone(), cx);
        }
        if self.phase.waits_until().is_some_and(|until| cx.now.monotonic < until) {
            return self.end_exchange(cx);
        }
        self.phase = Phase::Idle;
        if let Some(actions) = self.repair(cx) {
            return actions;
        }
        if self.next_request_time(cx).is_some_and(|time| time <= cx.now.wall) {
            return self.begin_request(cx);
        }
        if let Some(current) = cx.assessment.certificate()
            && self.should_verify_current(current, cx)
        {
            return self.verify(current);
        }
        self.attempt = Attempt::default();
        self.end_exchange(cx)
    }

    /// Stops all work on a certificate that is not ours to renew.
    fn leave_alone(&mut self, cx: &TransitionContext) -> Vec<Action> {
        // The node may have been reset, and what is saved would then be about its old cluster.
        if cx.assessment.health == CertHealth::NotJoined {
            self.state.pending = None;
            self.state.cooldown = None;
            self.state.loaded = None;
        }
        self.phase = Phase::Idle;
        self.retry_triggers = None;
        self.is_requested = false;
        vec![Action::WakeAfter(IDLE_SLEEP)]
    }

    /// Forgets the outstanding CSR if its answer is not needed.
    fn drop_obsolete_csr(&mut self, cx: &TransitionContext) {
        let Some(pending) = &self.state.pending else { return };
        let current = cx.assessment.certificate();
        let is_installed = current.is_some_and(|current| pending.has_key_of(current));
        let is_for_other_holder = pending.holder != cx.snapshot.profile.holder();
        let is_renewed_otherwise = matches!(cx.assessment.health, CertHealth::Valid { .. })
            && pending.replaces.as_ref() != cx.assessment.fingerprint();
        if is_installed || is_for_other_holder || is_renewed_otherwise {
            self.state.pending = None;
        }
    }

    /// Returns to `Idle` if a retry trigger has changed or an operator asked. That ends a backoff,
    /// and cancels an install that was decided on an older store. A cooldown whose cause may have
    /// gone is ended too.
    fn start_over_if_changed(&mut self, cx: &TransitionContext) {
        if self.should_skip_pauses || self.is_cooldown_obsolete(cx) {
            self.state.cooldown = None;
        }
        if self.should_skip_pauses {
            self.repairs = FlapDamper::default();
            self.early_renewals = EarlyRenewals::default();
        }
        let triggers = RetryTriggers::of(cx);
        if self.should_skip_pauses || self.retry_triggers.as_ref() != Some(&triggers) {
            // What the server said before the clock moved does not show whose clock is wrong.
            if cx.assessment.health == CertHealth::NotYetValid {
                self.acceptance.forget_accepted();
            }
            self.phase = Phase::Idle;
            self.attempt = Attempt::default();
            self.retry_triggers = Some(triggers);
        }
        self.should_skip_pauses = false;
    }

    fn is_cooldown_obsolete(&self, cx: &TransitionContext) -> bool {
        let Some(cooldown) = &self.state.cooldown else { return false };
        let is_about_other_certificate =
            cooldown.fingerprint.as_ref() != cx.assessment.fingerprint();
        let is_new_certificate_rejected =
            cooldown.follows_an_issue() && cx.assessment.health == CertHealth::Rejected;
        let has_trust_changed = self
            .retry_triggers
            .as_ref()
            .is_some_and(|before| !before.trust.0.is_empty() && before.trust != cx.snapshot.trust);
        is_about_other_certificate
            || is_new_certificate_rejected
            || has_trust_changed
            || cooldown.is_ahead_of(cx.now.wall)
    }

    /// Whether the server refused the certificate in use, when it was last presented, and its end
    /// does not explain that.
    pub(super) fn is_current_refused(&self, cx: &TransitionContext) -> bool {
        if cx.assessment.health == CertHealth::Expired {
            return false;
        }
        cx.assessment.fingerprint().is_some_and(|current| self.acceptance.was_refused(current))
    }

    /// When a new certificate is next to be asked for, if that is known.
    pub(super) fn next_request_time(&self, cx: &TransitionContext) -> Option<Time> {
        let now = cx.now.wall;
        let due = if self.is_requested || self.state.pending.is_some() {
            now
        } else {
            match cx.assessment.health {
                CertHealth::Valid { renew_at } => renew_at,
                CertHealth::NotYetValid => return None,
                _ => now,
            }
        };
        // The CA key asks nothing of the cluster, so the cluster's refusals do not hold it back.
        if self.next_issuer(cx) == Some(IssuerKind::Temporary) {
            return Some(due);
        }
        match self.state.cooldown.as_ref().and_then(|cooldown| cooldown.end(now)) {
            Some(cooldown_end) => Some(due.max(cooldown_end)),
            None => Some(due),
        }
    }

    /// Asks for a certificate, unless too many renewals in a row have come early.
    fn begin_request(&mut self, cx: &TransitionContext) -> Vec<Action> {
        self.is_requested = false;
        if let Some(wait) = self.early_renewals.wait(cx.now) {
            return self.slow_down(wait, cx);
        }
        self.attempt.has_begun = true;
        self.request(cx)
    }

    /// Pauses for `wait`, because something keeps undoing our repairs or renewals.
    pub(super) fn slow_down(&mut self, wait: Duration, cx: &TransitionContext) -> Vec<Action> {
        let title = cx.snapshot.title();
        let why = Problem::new(
            Reason::KeepsChanging,
            format!(
                "{title} is no sooner replaced than it needs replacing again, so that is slowed"
            ),
            format!("stop whatever else writes {}", cx.snapshot.observed.named.name),
        );
        self.phase = Phase::Backoff { until: cx.now.monotonic + wait, why };
        self.end_exchange(cx)
    }

    /// Whether there is a doubt about the certificate in use that the server can settle.
    fn should_verify_current(&self, current: &CertInfo, cx: &TransitionContext) -> bool {
        if !cx.snapshot.can_verify {
            return false;
        }
        match cx.assessment.health {
            CertHealth::NotYetValid => !self.acceptance.is_accepted(current.fingerprint()),
            health => health.is_usable() && self.is_current_refused(cx),
        }
    }

    /// Presents a certificate that is on the disk to the server.
    pub(super) fn verify(&mut self, certificate: &CertInfo) -> Vec<Action> {
        self.phase = Phase::Verifying { certificate: Box::new(certificate.clone()) };
        vec![Action::Verify(certificate.fingerprint().clone())]
    }

    /// Takes the server's answer about a certificate that is on the disk.
    pub(super) fn verified_stored(
        &mut self,
        certificate: &CertInfo,
        outcome: Result<bool>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        let is_accepted = match outcome {
            Ok(is_accepted) => is_accepted,
            Err(why) => return self.back_off(why, cx),
        };
        let fingerprint = certificate.fingerprint();
        let is_spare = cx.assessment.fingerprint() != Some(fingerprint);
        let is_one_refusal_enough = is_spare || cx.assessment.health == CertHealth::NotYetValid;
        if !is_accepted && is_one_refusal_enough {
            self.acceptance.reject(fingerprint, cx.now.monotonic);
        } else {
            self.acceptance.note(fingerprint, is_accepted, cx.now.monotonic);
        }
        if is_accepted || self.acceptance.is_rejected(fingerprint) {
            return vec![Action::Observe];
        }
        let message = format!("the API server did not accept {} (HTTP 401)", cx.snapshot.title());
        let remedy = "check that it belongs to this cluster; a recovery credential replaces it if \
             this lasts";
        self.back_off(Problem::new(Reason::ApiUnauthorized, message, remedy), cx)
    }
}
