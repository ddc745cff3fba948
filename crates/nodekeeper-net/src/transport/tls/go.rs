//! Judges a server's chain as Go does, dates included, and carries the answer through rustls.

use std::fmt;
use std::sync::Arc;

use nodekeeper_core::Time;
use nodekeeper_core::cert::verification::{Purpose, Refusal, Verification};
use nodekeeper_crypto::pki::{self, Certificate};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, Error, OtherError};

/// Why a chain is not known to be one that Go accepts.
#[derive(Debug)]
pub enum Objection {
    Refused(Refusal),
    Unknown(String),
}

impl Objection {
    pub fn within(error: &CertificateError) -> Option<&Self> {
        let CertificateError::Other(other) = error else { return None };
        other.0.downcast_ref()
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Unknown(why) => why.fmt(f),
        }
    }
}

impl std::error::Error for Objection {}

impl From<Objection> for Error {
    fn from(objection: Objection) -> Self {
        CertificateError::Other(OtherError(Arc::new(objection))).into()
    }
}

/// The caller has checked the dates of `leaf`. Any other certificate counts only while in date.
pub fn verify(
    leaf: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
    now: UnixTime,
) -> Result<(), Objection> {
    let Ok(leaf) = Certificate::from_der(leaf) else {
        return Err(Objection::Unknown("nodekeeper cannot read it".into()));
    };
    let now = Time::UNIX_EPOCH + std::time::Duration::from_secs(now.as_secs());
    let mut chain = vec![leaf];
    chain.extend(in_date(intermediates, now));
    match pki::verify(&chain, &in_date(roots, now), Purpose::Server) {
        Verification::Trusted(_) => Ok(()),
        Verification::Refused(refusal) => Err(Objection::Refused(refusal)),
        Verification::Unknown(why) => Err(Objection::Unknown(why)),
    }
}

fn in_date(certificates: &[CertificateDer], now: Time) -> Vec<Certificate> {
    let parsed = certificates.iter().filter_map(|der| Certificate::from_der(der).ok());
    parsed.filter(|certificate| certificate.info().dates.is_in_date(now)).collect()
}
