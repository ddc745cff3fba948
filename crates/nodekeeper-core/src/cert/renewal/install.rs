//! Checks a certificate that has just been issued, and has it installed.

use super::condition::SET_CLOCK;
use super::request::CSR_LIFETIME;
use super::{Action, Attempt, Phase, Renewal, TransitionContext};
use crate::cert::info::CertInfo;
use crate::cert::issuer::IssuerKind;
use crate::cert::policy::{Cooldown, Renewed};
use crate::{Fingerprint, Problem, Reason, Result, text};

impl Renewal {
    /// Checks a new certificate, and then has the server check it.
    pub(super) fn issued(
        &mut self,
        issuer: IssuerKind,
        certificate: Box<CertInfo>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if let Err(why) = self.check_issued(&certificate, cx) {
            return self.wrongly_issued(issuer, &why, cx);
        }
        if certificate.dates.is_not_yet_valid(cx.now.wall) {
            return self.issued_ahead_of_clock(&certificate, cx);
        }
        // The server may be waiting for this very certificate to start, so the CA key does not
        // wait for the server, unless that is up and refusing.
        if cx.snapshot.can_verify && (!issuer.is_local() || self.is_current_refused(cx)) {
            let verify = Action::Verify(certificate.fingerprint().clone());
            self.phase = Phase::Issued { issuer, certificate };
            return vec![verify];
        }
        self.begin_install(issuer, certificate)
    }

    /// The error says why `new` must not replace the certificate in use.
    fn check_issued(&self, new: &CertInfo, cx: &TransitionContext) -> Result<(), String> {
        cx.snapshot.profile.check(new)?;
        if new.dates.is_expired(cx.now.wall) {
            return Err("by this node's clock it has expired already".into());
        }
        if self.is_cut_short_of_current(new, cx) {
            let end = text::timestamp(new.dates.not_after);
            return Err(format!("its CA cuts it short at {end}, before the end of the one in use"));
        }
        Ok(())
    }

    /// Whether the end of its CA makes `new` stop working before the certificate in use does. A
    /// shorter life is the signer's to choose, but a CA that ends first is no such choice.
    fn is_cut_short_of_current(&self, new: &CertInfo, cx: &TransitionContext) -> bool {
        let Some(current) = cx.assessment.certificate() else { return false };
        if !cx.assessment.health.is_usable() || self.is_current_refused(cx) {
            return false;
        }
        let trust = &cx.snapshot.trust;
        let Some(new_limit) = trust.limit(new, cx.now.wall) else { return false };
        let current_end = match trust.limit(current, cx.now.wall) {
            Some(limit) => limit.min(current.dates.not_after),
            None => current.dates.not_after,
        };
        new_limit <= new.dates.not_after && new_limit < current_end
    }

    /// Keeps the CSR, so that its answer is installed once the clock is right or has caught up.
    /// After an hour the CSR is given up, since it may be the signer's clock that was wrong.
    fn issued_ahead_of_clock(&mut self, new: &CertInfo, cx: &TransitionContext) -> Vec<Action> {
        let start = text::timestamp(new.dates.not_before);
        let message = format!("the new certificate starts at {start}, ahead of this node's clock");
        let why = Problem::new(Reason::ClockSkew, message, SET_CLOCK);
        match &self.state.pending {
            Some(pending) if cx.now.wall >= pending.created + CSR_LIFETIME => {
                self.cool_down(why, cx)
            }
            _ => self.back_off(why, cx),
        }
    }

    /// Discards a certificate that is not fit to install, for the reason `why`.
    pub(super) fn wrongly_issued(
        &mut self,
        issuer: IssuerKind,
        why: &str,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        match &self.state.pending {
            Some(pending) if !issuer.is_local() => {
                let origin = format!("issued for CSR {}", pending.name);
                self.cool_down(not_installed(&origin, why), cx)
            }
            _ => self.issuer_failed(issuer, not_installed("that it signed", why), cx),
        }
    }

    /// Takes the server's answer about a new certificate.
    pub(super) fn verified_new(
        &mut self,
        issuer: IssuerKind,
        certificate: Box<CertInfo>,
        outcome: Result<bool>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        match outcome {
            Ok(true) => self.begin_install(issuer, certificate),
            Ok(false) => self.wrongly_issued(issuer, "the API server does not accept it", cx),
            Err(why) => self.back_off(why, cx),
        }
    }

    /// Looks at the store once more before the install. The requests took time, and `kubeadm reset`
    /// or the reader itself may have been at work.
    fn begin_install(&mut self, issuer: IssuerKind, certificate: Box<CertInfo>) -> Vec<Action> {
        self.phase = Phase::Installing { issuer, certificate };
        vec![Action::Observe]
    }

    /// Saves that the new certificate is ours, and then has it installed.
    pub(super) fn install(
        &mut self,
        issuer: IssuerKind,
        fingerprint: Fingerprint,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if issuer == IssuerKind::Temporary {
            self.state.temporary = Some(fingerprint.clone());
        }
        self.note_replacement(fingerprint, cx);
        vec![Action::SaveState, Action::Install(issuer)]
    }

    /// Takes the outcome of [`Action::Install`].
    pub(super) fn installed(
        &mut self,
        issuer: IssuerKind,
        new: &CertInfo,
        outcome: Result<()>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if let Err(why) = outcome {
            return self.back_off(why, cx);
        }
        if issuer != IssuerKind::Temporary {
            self.record_renewal(issuer, new, cx);
        } else if let Some(old) = cx.assessment.certificate()
            && let Some(pause) = Cooldown::after_temporary(&old.dates, &new.dates, cx.now.wall)
        {
            self.state.cooldown = Some(pause);
        }
        // A certificate that is due already has a cooldown, but that goes if the certificate does.
        // So a renewal in the first quarter of the life that is left counts as early in any case.
        let first_quarter_end = cx.now.wall + (new.dates.not_after - cx.now.wall) / 4;
        let due = cx.snapshot.policy.renewal_time(&new.dates).max(first_quarter_end);
        self.early_renewals.note(due, cx.now);
        self.attempt = Attempt::default();

        // A reader that kept exiting for want of a certificate need not sit out its pause.
        let is_reader_down = !cx.assessment.health.is_usable() && cx.snapshot.consumer.is_none();
        if is_reader_down && cx.snapshot.restart.is_allowed {
            return vec![Action::ReloadConsumer(None)];
        }
        vec![Action::Observe]
    }

    fn record_renewal(&mut self, issuer: IssuerKind, new: &CertInfo, cx: &TransitionContext) {
        let renewed = Renewed {
            old: cx.assessment.certificate().map(|old| &old.dates),
            new,
            trust: &cx.snapshot.trust,
            policy: &cx.snapshot.policy,
        };
        let before = self.state.cooldown.as_ref();
        self.state.cooldown = Cooldown::after_issue(before, renewed, cx.now.wall, cx.jitter);
        self.state.pending = None;
        self.state.approved = match issuer {
            IssuerKind::Certificate => Some(new.fingerprint().clone()),
            _ => None,
        };
        self.renewals += 1;
    }
}

/// `origin` says which certificate is meant, as in `issued for CSR x`.
fn not_installed(origin: &str, why: &str) -> Problem {
    Problem::new(
        Reason::IssuedCertificateInvalid,
        format!("the certificate {origin} was not installed: {why}"),
        "check that kube-controller-manager signs with the cluster's CA",
    )
}
