//! Whether and when each leaf is signed again, and with which dates.

use std::time::Duration;

use super::inventory::{Leaf, LeafCertificate};
use super::lifetime;
use super::origin::Origin;
use super::plan::{Change, Situation};
use super::verdict::{DEGRADED_WITHIN, Renewer};
use crate::cert::clocks::{Validity, successor};
use crate::cert::info::{BACKDATE, CertInfo, Dates};
use crate::{Problem, Reason, Result, Time, text};

/// Signs a leaf again, for the same key.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafSigning {
    /// Its place in the inventory.
    pub leaf: usize,
    pub validity: Validity,
    /// How long it is meant to last, which the CA's end or a wrong clock may keep it from.
    pub lifetime: Duration,
}

impl Situation<'_> {
    /// Who replaces the certificate of `leaf`, and when if it is the agent.
    pub fn renewer(&self, leaf: &Leaf) -> Renewer {
        let certificate = match &leaf.certificate {
            Ok(certificate) => certificate,
            Err(why) => return Renewer::Other(why.clone()),
        };
        if !self.is_kubeadms(leaf, certificate) {
            return Renewer::Owner;
        }
        if let Err(why) = self.check_signable(leaf, certificate) {
            return Renewer::Other(why);
        }
        if !self.wanted.renew {
            return Renewer::Operator;
        }
        if certificate.is_from_a_former_signer {
            return Renewer::Agent { due: self.clocks.own };
        }
        let own = &certificate.own_dates;
        let not_before = own.not_after - self.lifetime(leaf, certificate) - BACKDATE;
        Renewer::Agent {
            due: self.wanted.policy.renewal_time(&Dates { not_before, ..own.clone() }),
        }
    }

    pub(super) fn is_due_or_out_of_date(&self, leaf: &Leaf) -> bool {
        let now = self.clocks.own;
        let Ok(certificate) = &leaf.certificate else { return false };
        if leaf.is_needed() && !certificate.info.dates.is_in_date(now) {
            return true;
        }
        let Renewer::Agent { due } = self.renewer(leaf) else { return false };
        due <= now || self.lasts_too_long(leaf, certificate) || self.is_incomplete(certificate)
    }

    fn lifetime(&self, leaf: &Leaf, certificate: &LeafCertificate) -> Duration {
        lifetime::of(leaf, certificate, self.inventory, self.state).min(lifetime::LONGEST)
    }

    fn is_kubeadms(&self, leaf: &Leaf, certificate: &LeafCertificate) -> bool {
        match leaf.origin {
            Origin::Kubeadm => true,
            Origin::Other => false,
            Origin::Doubtful => {
                // One that we have signed may no longer end with the others.
                let signing = self.state.signing_of(&leaf.name, certificate.info.fingerprint());
                signing.is_some_and(|signing| signing.replaces.is_some())
                    || lifetime::was_made_with_the_others(leaf, self.inventory, self.state)
            }
        }
    }

    /// Fails if the certificate cannot be signed again, or if that would gain nothing.
    fn check_signable(&self, leaf: &Leaf, certificate: &LeafCertificate) -> Result<()> {
        if let Some(why) = self.wanted.off_limits.get(&certificate.file) {
            return Err(why.clone());
        }
        let ca = certificate.signer.as_ref().map_err(Problem::clone)?;
        let (own_end, chain_end) =
            (certificate.own_dates.not_after, certificate.info.dates.not_after);
        if chain_end < own_end {
            let issuer = format!("an intermediate CA in {}", leaf.path.display());
            return Err(cannot_outlast(&issuer, chain_end, "put a later issue of it there"));
        }
        if !self.has_room_under(ca, certificate) && !self.renews_ca(&ca.key_fingerprint) {
            let name = text::quoted(ca.subject.common_name.as_deref().unwrap_or_default());
            let issuer = format!("the CA {name}");
            return Err(cannot_outlast(
                &issuer,
                ca.dates.not_after,
                "have that CA issued again; with [control_plane] renew_ca = true, nodekeeper does \
                 that",
            ));
        }
        Ok(())
    }

    /// Whether a successor of `certificate` could end later than it does, or need not.
    fn has_room_under(&self, ca: &CertInfo, certificate: &LeafCertificate) -> bool {
        let ends_sooner = certificate.own_dates.not_after < ca.dates.not_after;
        !ca.dates.is_expired(self.true_time())
            && (ends_sooner || certificate.is_from_a_former_signer)
    }

    fn is_incomplete(&self, certificate: &LeafCertificate) -> bool {
        let has_room =
            certificate.signer.as_ref().is_ok_and(|ca| self.has_room_under(ca, certificate));
        self.wanted.renew_ca && certificate.lacks_key_identifier && has_room
    }

    /// Whether one of `changes` writes the file of `leaf`, or gives it a CA with more time. It is
    /// not put off if that CA still works and its own end is near.
    pub(super) fn waits_for_its_ca(&self, leaf: &Leaf, changes: &[Change]) -> bool {
        let Ok(certificate) = &leaf.certificate else { return false };
        let Ok(ca) = &certificate.signer else { return false };
        let copies = &self.inventory.ca_copies;
        let has_time = self.clocks.own + DEGRADED_WITHIN < certificate.own_dates.not_after;
        let mut changes = changes.iter().filter(|change| self.is_likely_to_work(change));
        changes.any(|change| match change {
            Change::ReissueCa(reissue) => has_time && copies[reissue.copy].dates == ca.dates,
            Change::UpdateCopy(copy) => {
                copies[*copy].is_embedded && copies[*copy].file == certificate.file
            }
            Change::Rotate(_) | Change::Sign(_) | Change::Restart(_) | Change::Report(_) => false,
        })
    }

    /// `None` if nothing is due. The error says why the clock forbids what is.
    pub(super) fn signing(&self, index: usize, leaf: &Leaf) -> Result<Option<LeafSigning>> {
        let Renewer::Agent { due } = self.renewer(leaf) else { return Ok(None) };
        let Ok(certificate) = &leaf.certificate else { return Ok(None) };
        let Ok(ca) = &certificate.signer else { return Ok(None) };
        let now = self.clocks.own;
        let is_misdated = certificate.own_dates.is_not_yet_valid(now)
            || (self.lasts_too_long(leaf, certificate) && self.clocks.agree());
        let is_due = due <= now || is_misdated || self.is_incomplete(certificate);
        if !is_due || !self.has_room_under(ca, certificate) {
            return Ok(None);
        }
        let lifetime = self.lifetime(leaf, certificate);
        let validity = successor(&certificate.own_dates, lifetime, &ca.dates, self.clocks)?;
        Ok(Some(LeafSigning { leaf: index, validity, lifetime }))
    }

    /// Whether it is longer than we meant it to be, since it had to suit a wrong clock too.
    fn lasts_too_long(&self, leaf: &Leaf, certificate: &LeafCertificate) -> bool {
        let dates = &certificate.own_dates;
        lifetime::recorded(leaf, dates, self.state)
            .is_some_and(|meant| dates.life() > meant + BACKDATE)
    }
}

fn cannot_outlast(issuer: &str, end: Time, remedy: &str) -> Problem {
    let end = text::timestamp(end);
    let message = format!("no certificate can outlast {issuer}, whose end is {end}");
    Problem::new(Reason::ControlPlaneNotRenewable, message, remedy)
}
