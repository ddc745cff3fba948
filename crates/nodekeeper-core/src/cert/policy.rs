//! When a certificate is due, and the pauses that keep renewal from looping.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use super::info::{BACKDATE, CertInfo, Dates};
use super::renewal::SET_CLOCK;
use super::trust::TrustBundle;
use crate::config::RenewAt;
use crate::identity::InstanceId;
use crate::{Fingerprint, Problem, Reason, Time, backoff, text};

const FIRST_PAUSE: Duration = Duration::from_secs(40);
const LONGEST_AFTER_REFUSAL: Duration = Duration::from_secs(3600);
/// A node that is out of the cluster asks again sooner. One approver may have been wrong, and the
/// next request may reach another.
const FIRST_WHEN_LOCKED_OUT: Duration = Duration::from_secs(10);
const LONGEST_WHEN_LOCKED_OUT: Duration = Duration::from_secs(300);
/// A bundle may stay in an order that the signer never follows.
const LONGEST_AWAITING_SIGNER: Duration = Duration::from_secs(86400);
/// The shortest pause after a new certificate that is due already.
const SHORTEST_WHEN_DUE: Duration = Duration::from_secs(5);
/// The shortest pause after a new certificate that ends no later than the one before it.
const SHORTEST_WITHOUT_GAIN: Duration = Duration::from_secs(600);
/// Time for chrony to set a clock that has jumped.
const AWAITING_CLOCK: Duration = Duration::from_secs(60);

/// A number in `0..1` that is fixed for an instance, so that nodes born together drift apart.
pub fn node_jitter(instance: &InstanceId) -> f64 {
    let mut hash: u64 = 0;
    // The two zeros are two more rounds, which spread the last bytes over the high bits.
    for byte in instance.as_str().bytes().chain([0, 0]) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash ^= hash >> 29;
    }
    let high_bits = (hash >> 32) as u32;
    f64::from(high_bits) / 2f64.powi(32)
}

/// One node's renewal timing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub renew_at: RenewAt,
    pub jitter: f64,
}

impl Policy {
    /// When a certificate falls due, to the second: once `renew_at` of its life has passed, and up
    /// to a tenth more by the node's jitter.
    pub fn renewal_time(&self, dates: &Dates) -> Time {
        let share_left = 1.0 - self.renew_at.get() - 0.1 * self.jitter;
        let time = dates.not_after - dates.life().mul_f64(share_left);
        time.replace_nanosecond(0).unwrap_or(time)
    }

    pub fn is_due(&self, dates: &Dates, now: Time) -> bool {
        now >= self.renewal_time(dates)
    }
}

/// A pause between requests, so that one that was refused or gained nothing is not repeated at
/// once. It is on the wall clock, since it outlasts the process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooldown {
    #[serde(with = "rfc3339")]
    since: Time,
    #[serde(with = "rfc3339")]
    until: Time,
    /// How many requests in a row were refused, or answered from a superseded CA.
    refusals: u32,
    /// Reported for as long as the certificate that it is about stays in use.
    pub why: Option<Problem>,
    /// The certificate that was in use when the pause began.
    pub fingerprint: Option<Fingerprint>,
}

/// A certificate that has just been issued, and what it replaces.
pub struct Renewed<'a> {
    pub old: Option<&'a Dates>,
    pub new: &'a CertInfo,
    pub trust: &'a TrustBundle,
    pub policy: &'a Policy,
}

impl Renewed<'_> {
    /// Whether the CA's end cuts the new certificate short, so that it ends no later than the old.
    fn gains_nothing(&self, now: Time) -> bool {
        let end = self.new.dates.not_after;
        let is_cut_short = self.trust.limit(self.new, now).is_some_and(|limit| end >= limit);
        is_cut_short && self.old.is_some_and(|old| end <= old.not_after)
    }

    /// The pause that the new certificate's dates call for, if it would be renewed again at once.
    /// The signer cuts `notAfter` to the CA's, and a clock that runs ahead makes any certificate
    /// look used. The pause is half of the life that is left.
    fn cooldown_if_due(&self, now: Time) -> Option<Cooldown> {
        let dates = &self.new.dates;
        let (shortest, why) = if self.gains_nothing(now) {
            (SHORTEST_WITHOUT_GAIN, Some(renewal_gains_nothing(dates.not_after)))
        } else if self.policy.is_due(dates, now + Duration::from_secs(1)) {
            (SHORTEST_WHEN_DUE, None)
        } else {
            return None;
        };
        let life_left = Duration::try_from(dates.not_after - now).unwrap_or_default();
        Some(Cooldown {
            since: now,
            until: now + (life_left / 2).max(shortest),
            refusals: 0,
            why,
            fingerprint: Some(dates.fingerprint.clone()),
        })
    }
}

impl Cooldown {
    /// The pause after a CSR that was denied, failed, deleted or wrongly signed.
    pub fn refused(
        before: Option<&Self>,
        why: Problem,
        current: Option<&Dates>,
        now: Time,
        jitter: f64,
    ) -> Self {
        let refusals = before.map_or(0, |cooldown| cooldown.refusals);
        let pause = backoff::delay(FIRST_PAUSE, LONGEST_AFTER_REFUSAL, refusals, jitter);
        Self::after_refusal(pause, refusals, why, current, now)
    }

    /// The shorter pause after a denial that keeps the node out of the cluster.
    pub fn locked_out(
        before: Option<&Self>,
        why: Problem,
        current: Option<&Dates>,
        now: Time,
        jitter: f64,
    ) -> Self {
        let refusals = before.map_or(0, |cooldown| cooldown.refusals);
        let pause =
            backoff::delay(FIRST_WHEN_LOCKED_OUT, LONGEST_WHEN_LOCKED_OUT, refusals, jitter);
        Self::after_refusal(pause, refusals, why, current, now)
    }

    fn after_refusal(
        pause: Duration,
        earlier_refusals: u32,
        why: Problem,
        current: Option<&Dates>,
        now: Time,
    ) -> Self {
        Self {
            since: now,
            until: now + pause,
            refusals: earlier_refusals.saturating_add(1),
            why: Some(why),
            fingerprint: current.map(|dates| dates.fingerprint.clone()),
        }
    }

    /// The pause that a fresh certificate calls for, if it is due already: by its dates, or because
    /// the signer has not moved to the bundle's first CA yet.
    pub fn after_issue(
        before: Option<&Self>,
        renewed: Renewed,
        now: Time,
        jitter: f64,
    ) -> Option<Self> {
        let for_dates = renewed.cooldown_if_due(now);
        if !renewed.trust.has_superseded(renewed.new, now) {
            return for_dates;
        }
        // The signer is asked again after ever longer pauses, but no later than the dates call for.
        let (latest, why) = match for_dates {
            Some(cooldown) => (cooldown.until, cooldown.why),
            None => (renewed.policy.renewal_time(&renewed.new.dates), None),
        };
        let refusals = before.map_or(0, |cooldown| cooldown.refusals);
        let pause = backoff::delay(FIRST_PAUSE, LONGEST_AWAITING_SIGNER, refusals, jitter);
        Some(Self {
            since: now,
            until: latest.min(now + pause),
            refusals: refusals.saturating_add(1),
            why,
            fingerprint: Some(renewed.new.fingerprint().clone()),
        })
    }

    /// The pause after a `temporary` certificate, if only this node's clock says that `old` has
    /// expired. Should the clock come back meanwhile, `old` is good again and no CSR is needed.
    pub fn after_temporary(old: &Dates, temporary: &Dates, now: Time) -> Option<Self> {
        let by_slower_clock = temporary.not_before + BACKDATE;
        if !old.is_expired(now) || !old.is_in_date(by_slower_clock) {
            return None;
        }
        let message = "the client certificate has expired by this node's clock, but not by IMDS";
        Some(Self {
            since: now,
            until: now + AWAITING_CLOCK,
            refusals: 0,
            why: Some(Problem::new(Reason::ClockSkew, message, SET_CLOCK)),
            fingerprint: Some(temporary.fingerprint.clone()),
        })
    }

    /// Whether the pause follows a certificate that was issued, and not a request that was refused.
    /// Such a pause only spares the cluster a renewal that would bring nothing new.
    pub fn follows_an_issue(&self) -> bool {
        self.why.as_ref().is_none_or(|why| why.reason == Reason::RenewalGainsNothing)
    }

    /// Whether the clock has gone back to before the pause began. The wrong time may have been the
    /// pause's whole cause.
    pub fn is_ahead_of(&self, now: Time) -> bool {
        now < self.since
    }

    /// When the pause ends, if it is running at `now`.
    pub fn end(&self, now: Time) -> Option<Time> {
        let is_running = self.since <= now && now < self.until;
        if is_running { Some(self.until) } else { None }
    }
}

fn renewal_gains_nothing(end: Time) -> Problem {
    let end = text::timestamp(end);
    Problem::new(
        Reason::RenewalGainsNothing,
        format!("renewal gains nothing: no certificate can outlast the CA, which ends {end}"),
        "before then, set [control_plane] renew_ca = true on the control-plane nodes, or rotate the CA",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, at, ca, issued, policy, signed_by};

    fn after(old: &CertInfo, new: &CertInfo, cas: &[CertInfo], now: Time) -> Option<Cooldown> {
        let (trust, policy) = (&TrustBundle(cas.into()), &policy(0.0));
        Cooldown::after_issue(None, Renewed { old: Some(&old.dates), new, trust, policy }, now, 1.0)
    }

    #[test]
    fn a_backdated_short_certificate_is_not_born_due() {
        assert_eq!(policy(0.0).renewal_time(&issued(T, 90).dates), at(45));
        assert_eq!(policy(0.5).renewal_time(&issued(T, 1001).dates), at(550));
        assert_eq!(after(&issued(T, 10), &issued(T, 90), &[], T), None);
    }

    #[test]
    fn a_renewal_that_gains_nothing_is_named_and_not_repeated_at_once() {
        let cooldown = after(&issued(T, 100), &issued(at(60), 40), &[ca("ca", 100)], at(60));
        let cooldown = cooldown.unwrap();
        assert_eq!(cooldown.why.as_ref().unwrap().reason, Reason::RenewalGainsNothing);
        assert_eq!(cooldown.end(at(95)), Some(at(660)));
    }

    #[test]
    fn a_signer_that_has_not_moved_is_asked_again_later_but_never_after_the_renewal_time() {
        let cas = [ca("new", 90_000), ca("old", 90_000)];
        let end = |life| {
            let cooldown = after(&issued(T, 10), &signed_by("old", issued(T, life)), &cas, T);
            cooldown.map(|cooldown| (cooldown.end(T), cooldown.why))
        };
        assert_eq!(end(10_000), Some((Some(at(40)), None)));
        assert_eq!(end(20), Some((Some(at(10)), None)));
    }

    #[test]
    fn a_csr_waits_for_the_clock_only_if_the_old_certificate_is_good_by_imds() {
        let old = issued(T, 1000).dates;
        let end = |imds, own| {
            let pause = Cooldown::after_temporary(&old, &issued(at(imds), 9000).dates, at(own));
            pause?.end(at(own))
        };
        assert_eq!(end(500, 5000), Some(at(5060)));
        assert_eq!([end(2000, 5000), end(5000, 5000), end(100, 900)], [None; 3]);
    }

    #[test]
    fn refusals_back_off_and_a_clock_set_back_does_not_stretch_the_pause() {
        let why = || Problem::new(Reason::CsrDenied, "no", "");
        let first = Cooldown::refused(None, why(), None, at(9000), 1.0);
        let second = Cooldown::refused(Some(&first), why(), None, at(9000), 1.0);
        assert_eq!(first.end(at(9001)), Some(at(9040)));
        assert_eq!(second.end(at(9001)), Some(at(9080)));
        assert_eq!(second.end(T), None);
    }
}
