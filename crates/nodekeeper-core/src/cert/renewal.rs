//! When kubelet's client certificate is renewed, and with which credential.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use crate::config::RenewAt;
use crate::identity::InstanceId;
use crate::reason::RetryClass;
use crate::{Problem, Reason, Time, backoff, text};

/// How far Kubernetes' signer sets `notBefore` back.
pub const BACKDATE: Duration = Duration::from_secs(300);
/// The life of a certificate signed with the CA key.
pub const STOPGAP_LIFE: Duration = Duration::from_secs(3600);
/// How long before its end a CA is warned about.
pub const CA_NOTICE: Duration = Duration::from_secs(90 * 86400);

/// A certificate, as far as timing is concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dates {
    pub fingerprint: String,
    #[serde(with = "rfc3339")]
    pub not_before: Time,
    #[serde(with = "rfc3339")]
    pub not_after: Time,
}

impl Dates {
    /// From the real moment of issue. Counted from `notBefore`, a short certificate would be
    /// born due.
    pub fn life(&self) -> Duration {
        let span = Duration::try_from(self.not_after - self.not_before).unwrap_or_default();
        if span > BACKDATE { span - BACKDATE } else { span }
    }

    pub fn is_expired(&self, now: Time) -> bool {
        now >= self.not_after
    }
}

/// A number in `0..1` that is fixed for an instance, so that nodes born together drift apart.
pub fn node_jitter(instance: &InstanceId) -> f64 {
    let mix = |hash: u64, byte| {
        let hash = (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash ^ (hash >> 29)
    };
    let hash = instance.as_str().bytes().chain([0, 0]).fold(0, mix);
    f64::from((hash >> 32) as u32) / 2f64.powi(32)
}

/// One node's renewal timing.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub renew_at: RenewAt,
    pub jitter: f64,
}

/// A pause between CSRs, so that one that was refused or gained nothing is not sent in a loop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooldown {
    #[serde(with = "rfc3339")]
    since: Time,
    #[serde(with = "rfc3339")]
    until: Time,
    refusals: u32,
    /// Reported for as long as the certificate that it is about stays in use.
    pub why: Option<Problem>,
    pub fingerprint: Option<String>,
}

impl Cooldown {
    /// After a CSR that was denied, failed or wrongly signed.
    pub fn refused(
        before: Option<&Cooldown>,
        why: Problem,
        current: Option<&Dates>,
        now: Time,
        jitter: f64,
    ) -> Self {
        let refusals = before.map_or(0, |cooldown| cooldown.refusals);
        let pause =
            backoff::delay(Duration::from_secs(40), Duration::from_secs(3600), refusals, jitter);
        Self {
            since: now,
            until: now + pause,
            refusals: refusals.saturating_add(1),
            why: Some(why),
            fingerprint: current.map(|dates| dates.fingerprint.clone()),
        }
    }

    /// The clock has gone back to before the pause began, and may have been its whole cause.
    pub fn is_ahead_of(&self, now: Time) -> bool {
        now < self.since
    }

    /// A clock that has gone back to before the pause began does not stretch it.
    fn is_on(&self, now: Time) -> bool {
        (self.since..self.until).contains(&now)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing to do before this time.
    Rest(Time),
    /// Send the CSR, or look after the one that is out.
    Request,
}

/// What renewal depends on.
#[derive(Default)]
pub struct Situation<'a> {
    pub current: Option<&'a Dates>,
    /// Someone asked, a CSR is out already, or the certificate is a stopgap.
    pub urgent: bool,
    pub cooldown: Option<&'a Cooldown>,
}

impl Policy {
    pub fn renewal_time(&self, dates: &Dates) -> Time {
        let left = 1.0 - self.renew_at.get() - 0.1 * self.jitter;
        let moment = dates.not_after - dates.life().mul_f64(left);
        moment.replace_nanosecond(0).unwrap_or(moment)
    }

    pub fn is_due(&self, dates: &Dates, now: Time) -> bool {
        now >= self.renewal_time(dates)
    }

    pub fn next(&self, situation: &Situation, now: Time) -> Next {
        let due =
            situation.current.filter(|_| !situation.urgent).map_or(now, |d| self.renewal_time(d));
        let due = situation
            .cooldown
            .filter(|cooldown| cooldown.is_on(now))
            .map_or(due, |cooldown| due.max(cooldown.until));
        if now >= due { Next::Request } else { Next::Rest(due) }
    }

    /// The pause that a fresh certificate calls for, if any. The signer cuts `notAfter` to the
    /// CA's, and a clock that runs ahead makes any certificate look used.
    pub fn after_issue(
        &self,
        old: Option<&Dates>,
        new: &Dates,
        ca_end: Option<Time>,
        now: Time,
    ) -> Option<Cooldown> {
        let at_limit = ca_end.is_some_and(|end| new.not_after >= end);
        let gained_nothing = at_limit && old.is_some_and(|old| new.not_after <= old.not_after);
        if !gained_nothing && !self.is_due(new, now + Duration::from_secs(1)) {
            return None;
        }
        let why = gained_nothing.then(|| {
            let end = text::timestamp(new.not_after);
            let message = format!(
                "renewal gains nothing: no certificate can outlast the CA, which ends {end}"
            );
            Problem::new(
                Reason::RenewalGainsNothing,
                message,
                "rotate the cluster's CA before then",
            )
        });
        let floor = Duration::from_secs(if gained_nothing { 600 } else { 5 });
        let half = Duration::try_from(new.not_after - now).unwrap_or_default() / 2;
        let fingerprint = Some(new.fingerprint.clone());
        Some(Cooldown { since: now, until: now + half.max(floor), refusals: 0, why, fingerprint })
    }
}

/// What can obtain a certificate, in the order tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IssuerKind {
    Certificate,
    BootstrapKubeconfig,
    BootstrapToken,
    CaKey,
}

impl IssuerKind {
    /// An expired certificate is never presented, and the CA key signs only when no valid one is left.
    pub fn in_order(has_valid_certificate: bool, recovery: &[Self]) -> Vec<Self> {
        let own = has_valid_certificate.then_some(Self::Certificate);
        let rest = recovery.iter().copied().filter(|c| *c != Self::CaKey || !has_valid_certificate);
        own.into_iter().chain(rest).collect()
    }

    /// Only a definite no moves on to the next credential. An outage never does.
    pub fn is_spent_by(reason: Reason) -> bool {
        reason.retry_class() == RetryClass::Operator
    }
}

#[cfg(test)]
pub(crate) fn issued(at: Time, life_seconds: u64) -> Dates {
    let not_after = at + Duration::from_secs(life_seconds);
    Dates { fingerprint: format!("{at}+{life_seconds}"), not_before: at - BACKDATE, not_after }
}

#[cfg(test)]
mod tests {
    use super::*;

    const T: Time = Time::UNIX_EPOCH;

    fn at(seconds: u64) -> Time {
        T + Duration::from_secs(seconds)
    }

    fn policy(jitter: f64) -> Policy {
        Policy { renew_at: RenewAt::default(), jitter }
    }

    #[test]
    fn a_backdated_short_certificate_is_not_born_due() {
        assert_eq!(policy(0.0).renewal_time(&issued(T, 90)), at(45));
        assert_eq!(policy(0.5).renewal_time(&issued(T, 1001)), at(550));
        assert_eq!(policy(0.0).after_issue(None, &issued(T, 90), None, T), None);
    }

    #[test]
    fn a_renewal_that_gains_nothing_is_named_and_not_repeated_at_once() {
        let (old, new) = (issued(T, 100), issued(at(60), 40));
        let cooldown = policy(0.0).after_issue(Some(&old), &new, Some(at(100)), at(60)).unwrap();
        assert_eq!(cooldown.why.as_ref().unwrap().reason, Reason::RenewalGainsNothing);
        let situation = Situation { current: Some(&new), urgent: false, cooldown: Some(&cooldown) };
        assert_eq!(policy(0.0).next(&situation, at(95)), Next::Rest(at(660)));
    }

    #[test]
    fn refusals_back_off_and_a_clock_set_back_does_not_stretch_the_pause() {
        let why = || Problem::new(Reason::CsrDenied, "no", "");
        let first = Cooldown::refused(None, why(), None, at(9000), 1.0);
        let second = Cooldown::refused(Some(&first), why(), None, at(9000), 1.0);
        let next = |cooldown, now| {
            policy(0.0).next(&Situation { cooldown: Some(cooldown), ..Situation::default() }, now)
        };
        assert_eq!(next(&first, at(9001)), Next::Rest(at(9040)));
        assert_eq!(next(&second, at(9001)), Next::Rest(at(9080)));
        assert_eq!(next(&second, T), Next::Request);
    }

    #[test]
    fn the_ca_key_is_for_when_no_valid_certificate_is_left() {
        use IssuerKind::*;
        assert_eq!(
            IssuerKind::in_order(true, &[BootstrapToken, CaKey]),
            [Certificate, BootstrapToken]
        );
        assert_eq!(IssuerKind::in_order(false, &[BootstrapToken, CaKey]), [BootstrapToken, CaKey]);
        assert!(IssuerKind::is_spent_by(Reason::ApiUnauthorized));
        assert!(!IssuerKind::is_spent_by(Reason::ServiceUnavailable));
    }
}
