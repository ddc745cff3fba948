//! Obtains a certificate: one request at a time, from the first issuer that the cluster accepts.

use std::time::{Duration, Instant};

use super::{Action, Answer, NewKey, Phase, Renewal, TransitionContext, pace};
use crate::backoff::Schedule;
use crate::cert::assess::CertHealth;
use crate::cert::issuer::{APPROVER_REMEDY, IssuerKind, RECOVERY_REMEDY, TICKET_REMEDY};
use crate::cert::policy::Cooldown;
use crate::cert::state::Pending;
use crate::instance_identity::proof;
use crate::problem::split_remedy;
use crate::reason::RetryClass;
use crate::{Problem, Reason, Result};

/// A working cluster approves and signs within a second or two.
pub(super) const APPROVAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Kubernetes' own cleaner leaves a CSR for an hour at least.
pub(super) const CSR_LIFETIME: Duration = Duration::from_secs(3600);
/// How often one CSR is sent before its vanishing counts as a refusal.
const MAX_SUBMISSIONS: u32 = 3;
/// How long the CSR of a credential that stands in after a denial may stay unapproved.
const STAND_IN_TIMEOUT: Duration = Duration::from_secs(120);

/// The tries at getting one certificate. A new attempt is due at once.
#[derive(Default)]
pub(super) struct Attempt {
    /// A certificate has been asked for. Until then, only repairs and verifications can have failed.
    pub has_begun: bool,
    pub schedule: Schedule,
    /// When the failures that `schedule` counts began.
    pub failing_since: Option<Instant>,
    /// The issuers that were refused since the last backoff, in the order tried.
    pub refused_issuers: Vec<RefusedIssuer>,
    /// Why the approver holds the CSR back, if its last answer said so.
    pub hold_reason: Option<String>,
    polls: u32,
    submissions: u32,
}

pub(super) struct RefusedIssuer {
    issuer: IssuerKind,
    why: Problem,
}

impl Attempt {
    fn was_refused(&self, issuer: IssuerKind) -> bool {
        self.refused_issuers.iter().any(|refused| refused.issuer == issuer)
    }

    /// The approver's denial, if the later credentials are having their turn after one.
    fn denial(&self) -> Option<&Problem> {
        let mut refusals = self.refused_issuers.iter().map(|refused| &refused.why);
        refusals.find(|why| why.reason == Reason::CsrDenied)
    }
}

impl Renewal {
    /// The first issuer that suits the certificate's health and has not been refused.
    pub(super) fn next_issuer(&self, cx: &TransitionContext) -> Option<IssuerKind> {
        let mut issuers = cx.snapshot.issuers.iter().copied();
        issuers.find(|&issuer| self.can_use(issuer, cx) && !self.attempt.was_refused(issuer))
    }

    /// An expired certificate is never presented, and the CA key signs only when no usable one is
    /// left.
    fn can_use(&self, issuer: IssuerKind, cx: &TransitionContext) -> bool {
        let health = cx.assessment.health;
        match issuer {
            // One that the server itself rejected is tried too, in case it has relented.
            IssuerKind::Certificate => {
                health.is_usable()
                    || (health == CertHealth::Rejected && self.is_current_refused(cx))
            }
            IssuerKind::Temporary => !health.is_usable(),
            _ => true,
        }
    }

    /// Takes the next step with the next issuer: it signs, polls the outstanding CSR, or makes a
    /// key for a new one.
    pub(super) fn request(&mut self, cx: &TransitionContext) -> Vec<Action> {
        let Some(issuer) = self.next_issuer(cx) else {
            if self.attempt.denial().is_some()
                && let Some(last) = self.attempt.refused_issuers.last()
            {
                return self.cool_down(last.why.clone(), cx);
            }
            let why = self.why_no_issuer_is_left(cx);
            return self.back_off(why, cx);
        };
        if let Some(why) = &cx.snapshot.blocked {
            return self.back_off(why.clone(), cx);
        }
        self.phase = Phase::Requesting { issuer };
        if issuer.is_local() {
            vec![Action::Submit(issuer)]
        } else if self.state.pending.is_some() {
            vec![Action::Poll(issuer)]
        } else {
            vec![Action::CreateKey]
        }
    }

    /// The first refusal is the cause, since the later issuers only stood in.
    fn why_no_issuer_is_left(&self, cx: &TransitionContext) -> Problem {
        for refused in &self.attempt.refused_issuers {
            let is_known_already = refused.issuer == IssuerKind::Certificate
                && cx.assessment.health == CertHealth::Rejected;
            if !is_known_already {
                return refused.why.clone();
            }
        }
        let reason = match cx.assessment.fault(&cx.snapshot.title()) {
            Some(fault) => fault.reason,
            None => Reason::NoRecoveryCredential,
        };
        Problem::new(reason, "there is no credential to get a certificate with", RECOVERY_REMEDY)
    }

    /// Records a CSR for a new key, and has the key saved.
    pub(super) fn key_created(
        &mut self,
        issuer: IssuerKind,
        key: NewKey,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        let holder = cx.snapshot.profile.holder();
        self.state.pending = Some(Pending {
            name: Pending::name_for(holder, &key.fingerprint),
            holder: holder.to_owned(),
            key: key.pem,
            requester: issuer,
            replaces: cx.assessment.fingerprint().cloned(),
            created: cx.now.wall,
        });
        self.save_key(issuer)
    }

    /// The only way to [`Action::Submit`] for a CSR: the key is on disk before anyone can sign for it.
    fn save_key(&mut self, issuer: IssuerKind) -> Vec<Action> {
        self.phase = Phase::Requesting { issuer };
        vec![Action::SaveKey]
    }

    /// Sends the CSR, if its key could be saved.
    pub(super) fn key_saved(
        &mut self,
        issuer: IssuerKind,
        outcome: Result<()>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if let Err(why) = outcome {
            return self.back_off(why, cx);
        }
        self.phase = Phase::Requesting { issuer };
        vec![Action::Submit(issuer)]
    }

    /// Takes the outcome of [`Action::Submit`] or [`Action::Poll`].
    pub(super) fn issuer_answered(
        &mut self,
        issuer: IssuerKind,
        outcome: Result<Answer>,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if issuer == IssuerKind::Certificate {
            self.note_acceptance_of_current(&outcome, cx);
        }
        let answer = match outcome {
            Ok(answer) => answer,
            Err(why) => return self.issuer_failed(issuer, why, cx),
        };
        self.attempt.hold_reason = match &answer {
            Answer::Held(why) => Some(why.clone()),
            _ => None,
        };
        let is_proof_expired =
            issuer == IssuerKind::InstanceIdentity && self.csr_age(cx) >= proof::MAX_AGE;
        match answer {
            Answer::Pending if is_proof_expired => self.proof_went_unanswered(cx),
            Answer::Held(_) | Answer::Gone | Answer::Denied(_) if is_proof_expired => {
                self.prove_again(cx)
            }
            Answer::Submitted => self.csr_submitted(cx),
            Answer::Gone => self.submit_again(issuer, cx),
            Answer::Pending | Answer::Held(_) => self.csr_not_approved(issuer, cx),
            Answer::Approved => self.await_signature(cx),
            Answer::Denied(why) => self.csr_was_denied(issuer, &why, cx),
            Answer::Failed(why) => self.cool_down(csr_failed(self.csr_name(), &why), cx),
            Answer::Invalid(why) => self.cool_down(why, cx),
            Answer::Issued(Ok(certificate)) => self.issued(issuer, certificate, cx),
            Answer::Issued(Err(why)) => self.wrongly_issued(issuer, &why, cx),
        }
    }

    /// A request that was sent with the certificate in use also shows whether the server accepts it.
    fn note_acceptance_of_current(&mut self, outcome: &Result<Answer>, cx: &TransitionContext) {
        let Some(current) = cx.assessment.fingerprint() else { return };
        let is_accepted = match outcome {
            Ok(_) => true,
            Err(why) if why.reason == Reason::ApiUnauthorized => false,
            Err(_) => return,
        };
        self.acceptance.note(current, is_accepted, cx.now.monotonic);
    }

    /// An approver can be wrong about a good node, so its denial gives the next credential its turn.
    /// Any other denial is someone's decision about the request itself.
    fn csr_was_denied(
        &mut self,
        issuer: IssuerKind,
        why: &str,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        let requester = self.state.pending.as_ref().map_or(issuer, |pending| pending.requester);
        let why = csr_denied(self.csr_name(), requester, why);
        if issuer != IssuerKind::InstanceIdentity || requester != issuer {
            return self.cool_down(why, cx);
        }
        self.attempt.refused_issuers.push(RefusedIssuer { issuer, why });
        self.state.pending = None;
        self.request(cx)
    }

    /// No approver has said a word in the ten minutes that a proof is good for. There may be no
    /// approver, so the next credential gets its turn, if there is one.
    fn proof_went_unanswered(&mut self, cx: &TransitionContext) -> Vec<Action> {
        let issuer = IssuerKind::InstanceIdentity;
        let has_later_credential =
            cx.snapshot.issuers.iter().any(|other| *other > issuer && !other.is_local());
        let was_sent_with_proof =
            self.state.pending.as_ref().is_some_and(|pending| pending.requester == issuer);
        if !has_later_credential || !was_sent_with_proof {
            return self.prove_again(cx);
        }
        let message = format!("no approver has answered CSR {}", self.csr_name());
        let why = Problem::new(Reason::CsrNotApproved, message, APPROVER_REMEDY);
        self.attempt.refused_issuers.push(RefusedIssuer { issuer, why });
        // If the next credential fails too, instance identity starts afresh.
        self.state.pending = None;
        self.request(cx)
    }

    /// Replaces a CSR whose proof has expired by a new one for the same key.
    fn prove_again(&mut self, cx: &TransitionContext) -> Vec<Action> {
        self.attempt.hold_reason = None;
        let Some(pending) = &mut self.state.pending else { return self.request(cx) };
        pending.rename(cx.now.wall);
        pending.requester = IssuerKind::InstanceIdentity;
        self.attempt.submissions = 0;
        self.save_key(IssuerKind::InstanceIdentity)
    }

    /// Moves on to the next issuer after a definite no. An outage is waited out instead.
    pub(super) fn issuer_failed(
        &mut self,
        issuer: IssuerKind,
        why: Problem,
        cx: &TransitionContext,
    ) -> Vec<Action> {
        if why.reason.retry_class() != RetryClass::Operator {
            // A backoff would start again with instance identity, and send a new CSR each time.
            if self.attempt.denial().is_some() {
                return self.cool_down(why.about(format_args!("with {issuer}")), cx);
            }
            return self.back_off(why, cx);
        }
        let mut why = why.about(format_args!("with {issuer}"));
        if issuer == IssuerKind::InstanceIdentity && why.reason == Reason::ApiUnauthorized {
            why.remedy = TICKET_REMEDY.into();
        }
        self.attempt.refused_issuers.push(RefusedIssuer { issuer, why });
        self.request(cx)
    }

    fn csr_submitted(&mut self, cx: &TransitionContext) -> Vec<Action> {
        self.attempt.submissions += 1;
        self.attempt.polls = 0;
        self.await_approval(cx)
    }

    /// Approval goes by who asked, so a CSR that an earlier credential left pending would stay so.
    /// It is replaced by a new one; any other is waited for.
    fn csr_not_approved(&mut self, issuer: IssuerKind, cx: &TransitionContext) -> Vec<Action> {
        // A credential that nobody approves must not keep the node from asking the approver again.
        if self.attempt.denial().is_some() && self.csr_age(cx) >= STAND_IN_TIMEOUT {
            let message = format!("with {issuer}: CSR {} was not approved", self.csr_name());
            return self.cool_down(Problem::new(Reason::CsrNotApproved, message, ""), cx);
        }
        if self.state.pending.as_ref().is_some_and(|pending| pending.requester >= issuer) {
            return self.await_approval(cx);
        }
        self.state.pending = None;
        self.phase = Phase::Requesting { issuer };
        vec![Action::CreateKey]
    }

    fn await_approval(&mut self, cx: &TransitionContext) -> Vec<Action> {
        self.phase = Phase::Pending { until: self.schedule_poll(cx), is_approved: false };
        self.end_exchange(cx)
    }

    fn await_signature(&mut self, cx: &TransitionContext) -> Vec<Action> {
        self.phase = Phase::Pending { until: self.schedule_poll(cx), is_approved: true };
        self.end_exchange(cx)
    }

    /// Counts a poll that was answered, which ends any backoff, and returns the time of the next.
    fn schedule_poll(&mut self, cx: &TransitionContext) -> Instant {
        let pause =
            pace::poll_pause(cx.assessment.health, self.csr_age(cx), self.attempt.polls, cx.jitter);
        self.attempt.polls = self.attempt.polls.saturating_add(1);
        self.attempt.schedule = Schedule::default();
        self.attempt.failing_since = None;
        cx.now.monotonic + pause
    }

    /// The outstanding CSR's name, for messages.
    fn csr_name(&self) -> &str {
        self.state.pending.as_ref().map_or("", |pending| &pending.name)
    }

    /// How old the outstanding CSR is.
    pub(super) fn csr_age(&self, cx: &TransitionContext) -> Duration {
        match &self.state.pending {
            Some(pending) => pending.age(cx.now.wall),
            None => Duration::ZERO,
        }
    }

    /// Sends a CSR that the server does not have: it was never sent, or has been deleted.
    fn submit_again(&mut self, issuer: IssuerKind, cx: &TransitionContext) -> Vec<Action> {
        if self.csr_age(cx) >= CSR_LIFETIME {
            self.attempt.submissions = 0;
        }
        let Some(pending) = &mut self.state.pending else { return self.request(cx) };
        if self.attempt.submissions >= MAX_SUBMISSIONS {
            let why = csr_deleted(&pending.name);
            return self.cool_down(why, cx);
        }
        pending.requester = issuer;
        pending.created = cx.now.wall;
        self.save_key(issuer)
    }

    /// Gives up the CSR and pauses, because the cluster has said no to the request itself.
    pub(super) fn cool_down(&mut self, why: Problem, cx: &TransitionContext) -> Vec<Action> {
        let before = self.state.cooldown.as_ref();
        let current = cx.assessment.certificate().map(|current| &current.dates);
        let denial = self.attempt.denial();
        let is_join_denied = current.is_none() && why.reason == Reason::CsrDenied;
        let is_recovery_denied = denial.is_some() && !cx.assessment.health.is_usable();
        let why = match denial {
            Some(denial) => followed_by(denial, &why),
            None => why,
        };
        self.state.cooldown = Some(if is_join_denied || is_recovery_denied {
            Cooldown::locked_out(before, why, current, cx.now.wall, cx.jitter)
        } else {
            Cooldown::refused(before, why, current, cx.now.wall, cx.jitter)
        });
        self.state.pending = None;
        self.attempt = Attempt::default();
        self.end_exchange(cx)
    }
}

/// The approver's `denial` stays the cause, whatever became of the credential that stood in.
fn followed_by(denial: &Problem, last: &Problem) -> Problem {
    if last == denial {
        return denial.clone();
    }
    let message = format!("{}; after that, {}", denial.message, last.message);
    Problem::new(denial.reason, message, &denial.remedy)
}

pub(super) fn csr_denied(name: &str, issuer: IssuerKind, written: &str) -> Problem {
    let (why, approvers_remedy) = split_remedy(written);
    let remedy = if !approvers_remedy.is_empty() {
        approvers_remedy
    } else if issuer == IssuerKind::InstanceIdentity {
        "fix what the denial names; it is tried again by itself"
    } else {
        "find out who denied it, then run `nodekeeper renew`"
    };
    Problem::new(Reason::CsrDenied, format!("CSR {name} was denied: {why}"), remedy)
}

pub(super) fn csr_failed(name: &str, why: &str) -> Problem {
    let remedy = "see kube-controller-manager's log, then run `nodekeeper renew`";
    Problem::new(Reason::CsrFailed, format!("CSR {name} failed: {why}"), remedy)
}

fn csr_deleted(name: &str) -> Problem {
    let message = format!("CSR {name} was deleted each time before it was answered");
    let remedy = "find what deletes pending CSRs, say in the API server's audit log, then \
                  run `nodekeeper renew`";
    Problem::new(Reason::CsrDeleted, message, remedy)
}
