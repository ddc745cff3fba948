//! The CAs that a node trusts, and what they mean for a certificate's dates.

use std::time::Duration;

use super::info::CertInfo;
use crate::{Problem, Reason, Time, text};

/// How long before its end a CA is warned about.
const CA_NOTICE: Duration = Duration::from_secs(90 * 86400);

/// The trusted CAs, in the order of their file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrustBundle(pub Vec<CertInfo>);

impl TrustBundle {
    /// The CA that signed `certificate`; of several issues of one CA, the one that lasts longest.
    pub fn issuer_of(&self, certificate: &CertInfo) -> Option<&CertInfo> {
        let nearest_signer = certificate.signed_by.first()?;
        let signer = self.0.iter().find(|ca| ca.fingerprint() == nearest_signer)?;
        self.0
            .iter()
            .filter(|ca| ca.key_fingerprint == signer.key_fingerprint)
            .max_by_key(|ca| ca.dates.not_after)
    }

    /// Whether the bundle has moved on from the CA that signed `certificate`. The first CA that is
    /// in date is the one that certificates should come from.
    pub fn has_superseded(&self, certificate: &CertInfo, now: Time) -> bool {
        // The cluster has a separate client CA, on which this bundle has no say.
        if certificate.signed_by.is_empty() {
            return false;
        }
        match self.0.iter().find(|ca| ca.dates.is_in_date(now)) {
            Some(current_ca) => !certificate.signed_by.contains(current_ca.fingerprint()),
            None => false,
        }
    }

    /// Whether the first CA that is in date has signed `certificate`.
    pub fn is_from_first_ca(&self, certificate: &CertInfo, now: Time) -> bool {
        let first = self.0.iter().find(|ca| ca.dates.is_in_date(now));
        first.is_some_and(|ca| certificate.signed_by.contains(ca.fingerprint()))
    }

    /// The end of the CA that signed `certificate`, or failing that of the longest-lived one. The
    /// CA of an expired certificate does not count: it may have been replaced since.
    pub fn end(&self, certificate: Option<&CertInfo>, now: Time) -> Option<Time> {
        if let Some(certificate) = certificate
            && !certificate.dates.is_expired(now)
            && let Some(issuer) = self.issuer_of(certificate)
        {
            return Some(issuer.dates.not_after);
        }
        self.0.iter().map(|ca| ca.dates.not_after).max()
    }

    /// The time that no renewal of `certificate` can outlast: the end of its CA, or of an
    /// intermediate CA if that comes first.
    pub fn limit(&self, certificate: &CertInfo, now: Time) -> Option<Time> {
        match (self.end(Some(certificate), now), certificate.intermediates_end) {
            (Some(ca_end), Some(intermediates_end)) => Some(ca_end.min(intermediates_end)),
            (ca_end, intermediates_end) => ca_end.or(intermediates_end),
        }
    }
}

/// The problem to report for a CA that ends at `end`, if that is near or past.
pub fn ca_trouble(end: Time, now: Time) -> Option<Problem> {
    if now + CA_NOTICE < end {
        return None;
    }
    let (reason, verb) =
        if now >= end { (Reason::CaExpired, "expired") } else { (Reason::CaExpiring, "expires") };
    let message = format!(
        "the cluster's CA {verb} at {}, and every node's certificate with it",
        text::timestamp(end)
    );
    Some(Problem::new(
        reason,
        message,
        "set [control_plane] renew_ca = true on the control-plane nodes",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, at, ca, issued, signed_by};

    #[test]
    fn a_certificate_is_superseded_only_by_a_first_ca_that_is_in_date() {
        let certificate = signed_by("old", issued(T, 100));
        let superseded = |cas: &[CertInfo]| TrustBundle(cas.into()).has_superseded(&certificate, T);
        assert!(superseded(&[ca("new", 900), ca("old", 500)]));
        assert!(!superseded(&[ca("old", 500), ca("new", 900)]));
        assert!(!superseded(&[ca("ended", 0), ca("old", 500)]));
        assert!(!TrustBundle(vec![ca("servers", 900)]).has_superseded(&issued(T, 100), T));
    }

    #[test]
    fn the_end_that_counts_is_the_issuers_until_the_certificate_has_expired() {
        let bundle = TrustBundle(vec![ca("old", 500), ca("new", 900)]);
        let mut certificate = signed_by("old", issued(T, 100));
        assert_eq!(bundle.end(Some(&certificate), T), Some(at(500)));
        assert_eq!(bundle.end(Some(&certificate), at(100)), Some(at(900)));
        certificate.intermediates_end = Some(at(300));
        assert_eq!(bundle.limit(&certificate, T), Some(at(300)));
    }

    #[test]
    fn a_ca_that_was_issued_again_with_its_key_ends_with_its_last_issue() {
        let again = CertInfo { key_fingerprint: ca("old", 0).key_fingerprint, ..ca("again", 900) };
        let bundle = TrustBundle(vec![ca("old", 500), again]);
        assert_eq!(bundle.end(Some(&signed_by("old", issued(T, 100))), T), Some(at(900)));
    }
}
