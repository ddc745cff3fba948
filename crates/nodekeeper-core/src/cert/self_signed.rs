//! The serving certificate that kubelet signs for itself, and never renews: how to know it, and what
//! follows it.

use std::time::Duration;

use super::clocks::{Clocks, Validity, successor_without_ca};
use super::info::{BACKDATE, CertInfo, Dates, Subject};
use super::policy::Policy;
use super::profile::CertProfile;
use crate::{Result, Time};

/// From `notBefore` to `notAfter`, as kubelet has it.
const SPAN: Duration = Duration::from_secs(365 * 86400);

/// A certificate that kubelet made. Kubelet names it `HOST@TIME`, and signs it with a CA named
/// `HOST-ca@TIME` whose key it throws away.
#[derive(Clone, Debug, PartialEq)]
pub struct SelfSigned {
    host: String,
    leaf: CertInfo,
}

/// What to sign in place of a [`SelfSigned`], for the same key.
#[derive(Clone, Debug, PartialEq)]
pub struct Successor {
    pub ca_name: String,
    pub profile: CertProfile,
    pub validity: Validity,
}

impl SelfSigned {
    /// `leaf` and `ca` are the two certificates of the file, each described as verified against `ca`.
    /// `None` if anyone but kubelet, or the agent in its place, signed it.
    pub fn recognize(leaf: &CertInfo, ca: &CertInfo) -> Option<Self> {
        let host = name_before_time(leaf)?;
        let is_kubelets_ca = name_before_time(ca)?.strip_suffix("-ca") == Some(host);
        let is_signed_by_ca = |one: &CertInfo| one.signed_by.contains(ca.fingerprint());
        if !is_kubelets_ca || !is_signed_by_ca(leaf) || !is_signed_by_ca(ca) {
            return None;
        }
        Some(Self { host: host.to_owned(), leaf: leaf.clone() })
    }

    /// The error says why nothing should be signed.
    pub fn successor(&self, clocks: Clocks) -> Result<Successor> {
        let validity = successor_without_ca(&self.leaf.dates, SPAN - BACKDATE, clocks)?;
        let (host, time) = (&self.host, clocks.own.unix_timestamp());
        let subject = Subject { common_name: Some(format!("{host}@{time}")), ..Subject::default() };
        Ok(Successor {
            ca_name: format!("{host}-ca@{time}"),
            profile: CertProfile { subject, ..CertProfile::like(&self.leaf) },
            validity,
        })
    }
}

/// One that has not begun is due too, since kubelet may have made it while the clock was ahead.
pub fn is_due(dates: &Dates, policy: &Policy, now: Time) -> bool {
    policy.is_due(dates, now) || dates.is_not_yet_valid(now)
}

/// The part of a common name before `@` and a number.
fn name_before_time(certificate: &CertInfo) -> Option<&str> {
    let (name, time) = certificate.subject.common_name.as_deref()?.rsplit_once('@')?;
    time.parse::<u64>().ok()?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;
    use crate::cert::info::San;
    use crate::cert::samples::{T, ca, issued, policy, signed_by};

    fn day(number: u32) -> Time {
        T + number * Duration::from_secs(86400)
    }

    fn named(name: &str, signer: &str, mut certificate: CertInfo) -> CertInfo {
        certificate.subject.common_name = Some(name.into());
        signed_by(signer, certificate)
    }

    /// Of days 100 to 465.
    fn leaf(name: &str, signer: &str) -> CertInfo {
        let sans = vec![San::Dns("a".into())];
        named(name, signer, CertInfo { sans, ..issued(day(100), SPAN.as_secs()) })
    }

    fn kubelets_own() -> SelfSigned {
        SelfSigned::recognize(&leaf("a@7", "ca"), &named("a-ca@7", "ca", ca("ca", 1))).unwrap()
    }

    #[test]
    fn only_kubelets_names_and_a_ca_of_its_own_make_it_kubelets() {
        for (name, signer, ca_name, ca_signer, expected) in [
            ("a@7", "ca", "a-ca@6", "ca", true),
            ("a@7", "ca", "kubernetes", "ca", false),
            ("a@7", "ca", "b-ca@7", "ca", false),
            ("a", "ca", "a-ca", "ca", false),
            ("a@corp", "ca", "a-ca@corp", "ca", false),
            ("a@7", "another", "a-ca@7", "ca", false),
            ("a@7", "ca", "a-ca@7", "another", false),
        ] {
            let ca = named(ca_name, ca_signer, ca("ca", 1));
            let found = SelfSigned::recognize(&leaf(name, signer), &ca);
            assert_eq!(found.is_some(), expected, "{name} {signer} {ca_name} {ca_signer}");
        }
    }

    #[test]
    fn it_is_due_from_renew_at_on_and_before_it_begins() {
        let due = |on| is_due(&kubelets_own().leaf.dates, &policy(0.0), day(on));
        assert_eq!([99, 100, 282, 283, 900].map(due), [true, false, false, true, true]);
    }

    #[test]
    fn a_successor_has_kubelets_names_and_lifetime() {
        let new = kubelets_own().successor(Clocks { own: day(500), imds: None }).unwrap();
        assert_eq!(new.ca_name, "a-ca@43200000");
        assert_eq!(new.profile.subject.common_name.as_deref(), Some("a@43200000"));
        assert_eq!(new.profile.sans, kubelets_own().leaf.sans);
        assert_eq!(new.validity.not_before, day(500) - BACKDATE);
        assert_eq!(new.validity.not_after - new.validity.not_before, SPAN);
    }

    #[test]
    fn a_wrong_clock_keeps_a_good_certificate_or_gets_one_that_is_valid_by_both() {
        let at =
            |own, imds| kubelets_own().successor(Clocks { own: day(own), imds: Some(day(imds)) });
        assert_eq!(at(400, 110).unwrap_err().reason, Reason::ClockSkew);
        assert_eq!(at(10, 110).unwrap_err().reason, Reason::ClockSkew);
        let Validity { not_before, not_after } = at(900, 110).unwrap().validity;
        assert!(not_before < day(110) && not_after > day(1200));
    }
}
