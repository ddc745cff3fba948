//! The controller manager's approver and signer, working and otherwise.

use rcgen::{CertificateSigningRequestParams, ExtendedKeyUsagePurpose};
use time::Duration;

use super::{Access, Binding, Csr};
use crate::pki::{BACKDATE, new_key, params};
use crate::{Ca, Time, Validity};

/// What becomes of a CSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    /// Approved if the bindings allow it, and signed. Anything else stays pending.
    Working,
    /// The approver is not running.
    Pending,
    /// Approved, but the signer is not running.
    Unsigned,
    Denied,
    /// Something removes it as soon as it is made.
    Deleted,
    /// Approved, then marked `Failed`.
    Failed,
    /// Approved, and answered with something that must not be installed.
    Wrong(Flaw),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    OtherKey,
    OtherName,
    OtherGroup,
    /// Signed by a stranger that has the CA's name.
    OtherCa,
    /// For servers only.
    OtherUsage,
    Expired,
    NotYetValid,
    NotPem,
}

impl Flaw {
    pub const ALL: [Self; 8] = [
        Self::OtherKey,
        Self::OtherName,
        Self::OtherGroup,
        Self::OtherCa,
        Self::OtherUsage,
        Self::Expired,
        Self::NotYetValid,
        Self::NotPem,
    ];
}

pub(super) struct Controllers {
    pub ca: Ca,
    pub signer: Signer,
    pub duration: Duration,
}

impl Controllers {
    pub fn new(ca: &Ca) -> Self {
        Self { ca: ca.clone(), signer: Signer::Working, duration: Duration::days(365) }
    }

    /// Conditions and certificates are permanent, so only an open CSR moves.
    pub fn advance(&self, csr: &mut Csr, access: &Access, now: Time) {
        let own = csr.user.name == csr.common_name;
        let permitted = access.holds(&csr.user, Binding::NodeClient)
            || (own && access.holds(&csr.user, Binding::SelfNodeClient));
        if csr.conditions.is_empty() {
            match self.signer {
                Signer::Pending => {}
                Signer::Deleted => csr.deleted = true,
                Signer::Denied => csr.conditions.push("Denied"),
                _ if permitted && csr.is_node_client => csr.conditions.push("Approved"),
                _ => {}
            }
        }
        if csr.conditions == ["Approved"] && csr.answer.is_none() {
            match self.signer {
                Signer::Pending | Signer::Unsigned | Signer::Denied | Signer::Deleted => {}
                Signer::Failed => csr.conditions.push("Failed"),
                Signer::Working => csr.answer = Some(self.sign(csr, None, now)),
                Signer::Wrong(flaw) => csr.answer = Some(self.sign(csr, Some(flaw), now)),
            }
        }
    }

    fn sign(&self, csr: &Csr, flaw: Option<Flaw>, now: Time) -> String {
        let (mut name, mut group) = (csr.common_name.as_str(), "system:nodes");
        let (mut ca, mut usage) = (self.ca.clone(), ExtendedKeyUsagePurpose::ClientAuth);
        let mut validity = self.validity(csr.expiration, now);
        if csr.is_serving {
            usage = ExtendedKeyUsagePurpose::ServerAuth;
        }
        match flaw {
            Some(Flaw::OtherName) => name = "system:node:another",
            Some(Flaw::OtherGroup) => group = "system:masters",
            Some(Flaw::OtherCa) => ca = Ca::new(&ca.info().common_name),
            Some(Flaw::OtherUsage) => usage = ExtendedKeyUsagePurpose::ServerAuth,
            Some(Flaw::Expired) => validity = Validity::expired(),
            Some(Flaw::NotYetValid) => validity.not_before = now + Duration::days(1),
            Some(Flaw::NotPem) => return "not a certificate\n".into(),
            Some(Flaw::OtherKey) | None => {}
        }
        let mut params = params(name, Some(group), validity);
        params.extended_key_usages.push(usage);
        if flaw == Some(Flaw::OtherKey) {
            return ca.sign(&params, &new_key());
        }
        let request = CertificateSigningRequestParams::from_pem(&csr.request_pem);
        let request = request.expect("checked on admission");
        params.subject_alt_names = request.params.subject_alt_names;
        ca.sign(&params, &request.public_key)
    }

    /// The start is backdated, and so is the end of a long life. Nothing outlasts the CA.
    fn validity(&self, asked: Option<Duration>, now: Time) -> Validity {
        let life = asked.map_or(self.duration, |asked| asked.min(self.duration));
        let end = now + life - if life >= Duration::hours(8) { BACKDATE } else { Duration::ZERO };
        let not_after = end.min(self.ca.info().validity.not_after);
        Validity { not_before: now - BACKDATE, not_after }
    }
}
