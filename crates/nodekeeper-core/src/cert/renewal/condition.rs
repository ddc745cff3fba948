//! What the machine says of its certificate.

use super::consumer::Owed;
use super::request::APPROVAL_TIMEOUT;
use super::{Moment, Now, Phase, Renewal};
use crate::cert::assess::{CertHealth, Stored};
use crate::cert::issuer::{APPROVER_REMEDY, BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY, IssuerKind};
use crate::cert::trust::ca_trouble;
use crate::status::condition::{Condition, State};
use crate::{Problem, Reason, text};

pub const SET_CLOCK: &str = "set the node's clock; see `chronyc tracking`";
const ONLY_NODES: &str = "only a certificate for system:node:NAME is renewed";

#[derive(Clone, Debug, PartialEq)]
pub struct RenewalStatus {
    pub condition: Condition,
    pub warnings: Vec<Problem>,
    /// Something is under way that should end by itself, and soon.
    pub is_working: bool,
}

/// How the attempt to get a certificate stands.
enum Progress {
    /// The CSR is young enough for nothing to be wrong.
    Waiting(Problem),
    Stuck(Problem),
}

impl Renewal {
    /// `None` before the first look at the store.
    pub fn status(&self, now: Now) -> Option<RenewalStatus> {
        let (snapshot, verdict) = self.last_seen()?;
        let at = &Moment { snapshot, verdict, now, jitter: 0.0 };
        if !verdict.is_renewable {
            let (condition, warnings) = (not_ours(at), Vec::new());
            return Some(RenewalStatus { condition, warnings, is_working: false });
        }
        let (mut warnings, mut progress) = (Vec::new(), self.progress(at));
        let mut is_working = matches!(progress, Some(Progress::Waiting(_)));
        if self.is_only_verifying(at) {
            // Nothing is needed from the server yet, so only its steady refusal is an alarm.
            is_working |= self.is_refused(at);
            let is_steady =
                verdict.fingerprint().is_some_and(|f| self.acceptance.is_worth_reporting(f));
            match progress.take() {
                Some(Progress::Stuck(why)) if why.reason != Reason::ApiUnauthorized => {
                    warnings.push(why)
                }
                refusal => progress = refusal.filter(|_| is_steady),
            }
        }
        let mut restart = None;
        match self.owed_restart(at) {
            Some(Owed::Planned { is_imminent }) => is_working |= is_imminent,
            Some(Owed::Foreseen(why)) => warnings.push(why),
            Some(Owed::Overdue(why)) => restart = Some(why),
            None => {}
        }
        let ca_end = snapshot.trust.end(verdict.certificate(), now.wall);
        let condition = match ca_end.and_then(|end| ca_trouble(end, now.wall)) {
            Some(why) if why.reason == Reason::CaExpired => Condition::failed(why),
            warning => {
                warnings.extend(warning);
                condition(progress, restart, at)
            }
        };
        Some(RenewalStatus { condition, warnings, is_working })
    }

    /// What is keeping a certificate that is needed from being obtained.
    pub fn obstacle(&self) -> Option<&Problem> {
        match &self.phase {
            Phase::Backoff { why, .. } => Some(why),
            _ => self.state.cooldown.as_ref()?.why.as_ref(),
        }
    }

    fn is_only_verifying(&self, at: &Moment) -> bool {
        let is_in_date =
            matches!(at.verdict.health, CertHealth::Valid { .. } | CertHealth::NotYetValid)
                || (at.verdict.health == CertHealth::Due && self.is_refused(at));
        let is_waiting = matches!(self.phase, Phase::Backoff { .. });
        is_in_date && is_waiting && !self.attempt.has_begun && at.verdict.fallback.is_none()
    }

    fn progress(&self, at: &Moment) -> Option<Progress> {
        match &self.phase {
            Phase::Pending { is_approved, .. } => self.csr_progress(*is_approved, at),
            _ => self.obstacle().cloned().map(Progress::Stuck),
        }
    }

    fn csr_progress(&self, is_approved: bool, at: &Moment) -> Option<Progress> {
        let pending = self.state.pending.as_ref()?;
        let (name, is_young) = (&pending.name, self.csr_age(at) < APPROVAL_TIMEOUT);
        let held = self.attempt.hold.as_ref().map(|why| format!("is held by the approver: {why}"));
        let (reason, state) = match (is_approved, is_young) {
            (false, _) if held.is_some() => (Reason::CsrHeld, held.as_deref().unwrap_or_default()),
            (true, _) => (Reason::CsrUnsigned, "is approved, but not signed"),
            (false, true) => (Reason::CsrPending, "is waiting to be approved"),
            (false, false) => (Reason::CsrNotApproved, "has not been approved"),
        };
        let binding = match pending.requester {
            IssuerKind::Certificate => BINDING_REMEDY,
            _ => BOOTSTRAP_BINDING_REMEDY,
        };
        let more = match is_approved {
            true => "with the CA's key in --cluster-signing-key-file".into(),
            false => format!("and {binding}; or run `kubectl certificate approve {name}`"),
        };
        let remedy = match pending.requester {
            IssuerKind::InstanceIdentity if !is_approved => APPROVER_REMEDY.into(),
            _ => format!("check that kube-controller-manager runs, {more}"),
        };
        let problem = Problem::new(reason, format!("CSR {name} {state}"), remedy);
        Some(if is_young { Progress::Waiting(problem) } else { Progress::Stuck(problem) })
    }
}

fn not_ours(at: &Moment) -> Condition {
    let (title, reader) = (&at.snapshot.title, &at.snapshot.restart.reader);
    let unmanaged = |why: &str| {
        let remedy = format!("none is needed; {ONLY_NODES}");
        Condition {
            state: State::Ok,
            detail: Problem::new(Reason::CertificateNotManaged, why, remedy),
        }
    };
    match (&at.verdict.place.stored, at.verdict.fault(title)) {
        (Stored::NotJoined(why), _) => Condition::waiting(why.clone()),
        (Stored::Unmanaged(why), _) => unmanaged(why),
        (_, None) => unmanaged(&format!("{reader}'s client certificate is not a node's own")),
        (_, Some(fault)) => {
            let remedy = format!("replace it where it came from; {ONLY_NODES}");
            Condition::failed(Problem { remedy, ..fault })
        }
    }
}

fn condition(progress: Option<Progress>, restart: Option<Problem>, at: &Moment) -> Condition {
    let (title, current) = (&at.snapshot.title, at.verdict.certificate());
    let fault = at.verdict.fault(title);
    if let Some(fault) = fault.as_ref().filter(|_| !at.verdict.health.is_usable()) {
        return match progress {
            Some(Progress::Waiting(why)) if current.is_none() => Condition::waiting(why),
            Some(Progress::Waiting(why) | Progress::Stuck(why)) => {
                Condition::failed(why.about(&fault.message))
            }
            // A cooldown with nothing to say follows a certificate that looked used when it came.
            None => {
                let why =
                    Problem::new(Reason::ClockSkew, "it was issued only moments ago", SET_CLOCK);
                Condition::failed(why.about(&fault.message))
            }
        };
    }
    let stuck = match progress {
        Some(Progress::Waiting(why)) => return Condition::waiting(why),
        Some(Progress::Stuck(why)) => Some(why),
        None => None,
    };
    let not_yet_valid = fault.map(|fault| Problem { remedy: SET_CLOCK.into(), ..fault });
    let end = current.map(|current| text::timestamp(current.dates.not_after)).unwrap_or_default();
    let ok = || Condition::ok(Reason::CertificateValid, format!("{title} is valid until {end}"));
    restart.or(stuck).or(not_yet_valid).map_or_else(ok, Condition::degraded)
}
