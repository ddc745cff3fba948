//! The holds that are on CSRs, and which of them somebody should look at.

use std::time::Duration;

use super::csr::Csr;
use super::decision::CsrKind;
use crate::config::approver::ApproverConfig;
use crate::problem::split_remedy;
use crate::reason::RetryClass;
use crate::status::cluster::camel_case;
use crate::{Problem, Reason, Time, text};

/// EC2 shows a new instance, and a kubelet registers, well within this.
const LONGEST_PASSING_HOLD: Duration = Duration::from_secs(120);

/// The hold on one CSR, whichever approver wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub kind: CsrKind,
    pub reason: Reason,
    pub filed: Time,
}

impl Hold {
    /// The hold on `csr`, if it has one and is for this approver to decide.
    pub fn on(csr: &Csr, config: &ApproverConfig) -> Option<Self> {
        let kind = CsrKind::of(csr, config)?;
        let written = csr.hold.as_deref()?;
        let known = Reason::ALL.iter().find(|reason| camel_case(reason.as_str()) == written);
        Some(Self { kind, reason: known.copied().unwrap_or(Reason::Unknown), filed: csr.created })
    }

    /// Whether it has lasted, or keeps a node out until someone acts. A kubelet may ask for a serving
    /// certificate before its Node is complete, so such a hold always gets time.
    pub fn is_standing(&self, now: Time) -> bool {
        let needs_operator = self.reason.retry_class() == RetryClass::Operator;
        let blocks_join = self.kind == CsrKind::Client && needs_operator;
        blocks_join || self.filed + LONGEST_PASSING_HOLD <= now
    }

    /// The problem that the approver wrote on `csr`, with the CSR's name and age.
    pub fn problem(&self, csr: &Csr, now: Time) -> Problem {
        let written = csr.hold_message.as_deref().unwrap_or("no reason is given");
        let (message, remedy) = split_remedy(written);
        let message = message.trim_end_matches(&format!(" [{}]", self.reason));
        let age = text::relative(self.filed, now);
        let subject = format!("{} CSR {}, filed {age}, is held", self.kind.as_str(), csr.name);
        Problem::new(self.reason, message, remedy).about(subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance_identity::samples::{NOW, config, csr};

    fn held(reason: Reason) -> (Csr, Hold) {
        let mut csr = csr("a");
        csr.hold = Some(camel_case(reason.as_str()));
        csr.hold_message = Some(Problem::new(reason, "it waits", "act").to_string());
        let hold = Hold::on(&csr, &config("")).unwrap();
        (csr, hold)
    }

    #[test]
    fn a_hold_stands_at_once_if_it_needs_an_operator_and_otherwise_after_two_minutes() {
        assert!(held(Reason::ProviderIdMismatch).1.is_standing(NOW));
        let (_, passing) = held(Reason::InstanceNotVisible);
        assert!(!passing.is_standing(NOW + Duration::from_secs(119)));
        assert!(passing.is_standing(NOW + Duration::from_secs(120)));
    }

    #[test]
    fn the_reason_and_the_remedy_are_read_back_as_they_were_written() {
        let (csr, hold) = held(Reason::Ec2AccessDenied);
        let message = "client CSR a, filed 1m ago, is held: it waits";
        let expected = Problem::new(Reason::Ec2AccessDenied, message, "act");
        assert_eq!(hold.problem(&csr, NOW + Duration::from_secs(60)), expected);
    }
}
