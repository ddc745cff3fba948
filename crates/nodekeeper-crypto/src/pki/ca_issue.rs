//! Describes a CA's certificate as one of its issues, and picks the newest of several.

use nodekeeper_core::Time;
use nodekeeper_core::cert::ca_issue::{CaIssue, Form};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::OID_X509_EXT_NAME_CONSTRAINTS;

use super::certificate::{self, Certificate};
use super::{sha256_hex, verify};

impl Certificate {
    /// Whether it is a root: a CA that has signed itself.
    pub fn is_root(&self) -> bool {
        self.is_signed_by(self)
    }

    /// Whether it is `root`, or another issue of that CA.
    pub fn is_an_issue_of(&self, root: &Certificate) -> bool {
        let lasting =
            |one: &Certificate| certificate::parse(one.der()).map(|x509| lasting_fields(&x509));
        self.key_fingerprint() == root.key_fingerprint()
            && lasting(self) == lasting(root)
            && self.is_root()
    }
}

pub fn ca_issue(ca: &Certificate) -> CaIssue {
    let dates = ca.info().dates.clone();
    let Some(x509) = certificate::parse(ca.der()) else {
        let ca = dates.fingerprint.clone();
        return CaIssue { ca, dates, has_key_id: false, form: Form::Intermediate };
    };
    let form = if x509.subject().as_raw() != x509.issuer().as_raw() {
        Form::Intermediate
    } else if verify::is_sound_root(ca) {
        Form::SoundRoot
    } else {
        Form::OtherRoot
    };
    let has_key_id = ca.key_identifier().is_some();
    CaIssue { ca: sha256_hex(&lasting_fields(&x509)).as_str().into(), dates, has_key_id, form }
}

fn lasting_fields(x509: &X509Certificate) -> Vec<u8> {
    let mut der = [x509.public_key().raw, x509.subject().as_raw()].concat();
    for extension in x509.extensions() {
        if extension.oid == OID_X509_EXT_NAME_CONSTRAINTS {
            der.extend(extension.value);
        }
    }
    der
}

/// The best of `candidates` that may stand in for `ca`, if any may.
pub fn newer_issue<'a>(
    ca: &Certificate,
    candidates: &'a [Certificate],
    now: Time,
) -> Option<&'a Certificate> {
    let mut newest = None;
    for candidate in candidates {
        let best = newest.unwrap_or(ca);
        if candidate.key_fingerprint() == best.key_fingerprint()
            && candidate != best
            && ca_issue(candidate).replaces(&ca_issue(best), now)
        {
            newest = Some(candidate);
        }
    }
    newest
}

/// `cas` in their order, each in its newest issue. `None` if `candidates` have nothing to add.
pub fn with_newer_issues(
    cas: &[Certificate],
    candidates: &[Certificate],
    now: Time,
) -> Option<Vec<Certificate>> {
    let mut newest = Vec::new();
    for ca in cas {
        let issue = newer_issue(ca, candidates, now).unwrap_or(ca);
        if !newest.contains(issue) {
            newest.push(issue.clone());
        }
    }
    if newest.iter().all(|issue| cas.contains(issue)) { None } else { Some(newest) }
}
