//! How an attempt to get a certificate stands, and whether that is a wait or a fault. The renewal
//! machine and `doctor` both judge by this.

use super::Answer;
use super::request::{APPROVAL_TIMEOUT, csr_denied, csr_failed};
use crate::cert::assess::Assessment;
use crate::cert::issuer::{APPROVER_REMEDY, BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY, IssuerKind};
use crate::cert::policy::Cooldown;
use crate::cert::state::Pending;
use crate::problem::split_remedy;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// There is nothing to report.
    Idle,
    /// The CSR is young enough for nothing to be wrong.
    Waiting(Problem),
    Stuck(Problem),
}

impl Progress {
    /// For the outstanding `csr`, of which the server last gave this `answer`.
    pub fn of_csr(csr: &Pending, answer: &Answer, now: Time) -> Self {
        let is_young = csr.age(now) < APPROVAL_TIMEOUT;
        let why = match answer {
            Answer::Pending if is_young => {
                unapproved(csr, Reason::CsrPending, "is waiting to be approved")
            }
            Answer::Pending => unapproved(csr, Reason::CsrNotApproved, "has not been approved"),
            Answer::Held(why) => held(csr, why),
            Answer::Approved => unsigned(csr),
            Answer::Denied(why) => return Self::Stuck(csr_denied(&csr.name, csr.requester, why)),
            Answer::Failed(why) => return Self::Stuck(csr_failed(&csr.name, why)),
            // The machine acts on any other answer at once.
            _ => return Self::Idle,
        };
        if is_young { Self::Waiting(why) } else { Self::Stuck(why) }
    }

    /// A denial stands until the next CSR has an answer, so that asking again does not look like a cure.
    pub fn after(self, cooldown: Option<&Cooldown>) -> Self {
        if let Self::Waiting(wait) = &self
            && wait.reason == Reason::CsrPending
            && let Some(Cooldown { why: Some(why), .. }) = cooldown
            && why.reason == Reason::CsrDenied
        {
            return Self::Stuck(why.clone());
        }
        self
    }

    /// The condition of a certificate that still works, or `None` if there is nothing to report.
    pub fn condition_when_usable(self) -> Option<Condition> {
        match self {
            Self::Idle => None,
            Self::Waiting(why) => Some(Condition::waiting(why)),
            Self::Stuck(why) => Some(Condition::degraded(why)),
        }
    }

    /// The condition of a certificate that does not work: its `fault`, followed by why it has not
    /// been replaced. `None` if nothing is known of that.
    pub fn condition_when_unusable(
        self,
        fault: &Problem,
        assessment: &Assessment,
    ) -> Option<Condition> {
        match self {
            Self::Idle => None,
            // A node that has no certificate yet is joining, and nothing has broken.
            Self::Waiting(why) if assessment.certificate().is_none() => {
                Some(Condition::waiting(why))
            }
            Self::Waiting(why) | Self::Stuck(why) => {
                Some(Condition::failed(why.about(&fault.message)))
            }
        }
    }
}

fn unapproved(csr: &Pending, reason: Reason, how: &str) -> Problem {
    Problem::new(reason, format!("CSR {} {how}", csr.name), approval_remedy(csr))
}

/// The approver's own remedy, if it gives one, takes the place of ours.
fn held(csr: &Pending, written: &str) -> Problem {
    let (why, remedy) = split_remedy(written);
    let problem = unapproved(csr, Reason::CsrHeld, &format!("is held by the approver: {why}"));
    if remedy.is_empty() { problem } else { Problem::new(problem.reason, problem.message, remedy) }
}

fn unsigned(csr: &Pending) -> Problem {
    Problem::new(
        Reason::CsrUnsigned,
        format!("CSR {} is approved, but not signed", csr.name),
        "check that kube-controller-manager runs, with the CA's key in --cluster-signing-key-file",
    )
}

/// What an operator does about a CSR that is not approved, which depends on who sent it.
fn approval_remedy(csr: &Pending) -> String {
    let binding = match csr.requester {
        IssuerKind::InstanceIdentity => return APPROVER_REMEDY.into(),
        IssuerKind::Certificate => BINDING_REMEDY,
        _ => BOOTSTRAP_BINDING_REMEDY,
    };
    format!("check that kube-controller-manager runs, and {binding}")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Secret;
    use crate::status::condition::State::{Degraded, Waiting};

    fn csr() -> Pending {
        Pending {
            name: "csr".into(),
            holder: "node".into(),
            key: Secret::new(Vec::new()),
            requester: IssuerKind::Certificate,
            replaces: None,
            created: Time::UNIX_EPOCH,
        }
    }

    #[test]
    fn the_approvers_remedy_is_the_only_one_for_a_held_or_denied_request() {
        let written = Problem::new(Reason::InstanceNotAllowed, "why", "add a rule").to_string();
        for answer in [Answer::Held(written.clone()), Answer::Denied(written)] {
            let progress = Progress::of_csr(&csr(), &answer, Time::UNIX_EPOCH);
            let problem = progress.condition_when_usable().unwrap().detail;
            assert_eq!(problem.remedy, "add a rule");
            assert!(problem.message.ends_with("why [instance-not-allowed]"), "{problem}");
        }
    }

    #[test]
    fn an_open_csr_is_a_wait_for_thirty_seconds_and_a_refused_one_is_a_fault_at_once() {
        let csr = csr();
        for (answer, age, expected) in [
            (Answer::Pending, 29, Some((Waiting, Reason::CsrPending))),
            (Answer::Pending, 30, Some((Degraded, Reason::CsrNotApproved))),
            (Answer::Held("why".into()), 29, Some((Waiting, Reason::CsrHeld))),
            (Answer::Held("why".into()), 30, Some((Degraded, Reason::CsrHeld))),
            (Answer::Approved, 29, Some((Waiting, Reason::CsrUnsigned))),
            (Answer::Approved, 30, Some((Degraded, Reason::CsrUnsigned))),
            (Answer::Denied("why".into()), 0, Some((Degraded, Reason::CsrDenied))),
            (Answer::Failed("why".into()), 0, Some((Degraded, Reason::CsrFailed))),
            (Answer::Gone, 30, None),
        ] {
            let now = csr.created + Duration::from_secs(age);
            let condition = Progress::of_csr(&csr, &answer, now).condition_when_usable();
            assert_eq!(condition.map(|found| (found.state, found.detail.reason)), expected);
        }
    }
}
