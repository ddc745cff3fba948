//! The dates that the agent signs with, given that this node's clock may be wrong.

use std::time::Duration;

use super::info::{BACKDATE, Dates};
use super::issuer::TEMPORARY_LIFE;
use super::renewal::SET_CLOCK;
use super::trust::ca_trouble;
use crate::{Problem, Reason, Result, Time, text};

/// A clock that is off by less than this signs what other machines accept, thanks to the backdating.
const HARMLESS_SKEW: Duration = BACKDATE.saturating_sub(Duration::from_secs(60));

/// What is known of the time.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// The time by this node's clock.
    pub own: Time,
    /// The time by IMDS, if it answered.
    pub imds: Option<Time>,
}

impl Clocks {
    /// The time by IMDS, if it is so far from ours that other machines could reject what we sign.
    pub fn imds_if_skewed(self) -> Option<Time> {
        let imds = self.imds?;
        let skew = (imds - self.own).unsigned_abs();
        if skew >= HARMLESS_SKEW { Some(imds) } else { None }
    }

    /// Whether IMDS has answered, and confirms this node's clock.
    pub fn agree(self) -> bool {
        self.imds.is_some() && self.imds_if_skewed().is_none()
    }
}

/// The dates to sign a certificate with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Time,
    pub not_after: Time,
}

impl Validity {
    /// Cuts the dates to the end of `ca`. It fails if `ca` is not in date at `now`.
    fn under(self, ca: &Dates, now: Time) -> Result<Self> {
        if !ca.is_in_date(now) {
            let message = "by this node's clock, the CA is not in date, so nothing is signed";
            return Err(Problem::new(Reason::ClockSkew, message, SET_CLOCK));
        }
        Ok(Self { not_after: self.not_after.min(ca.not_after), ..self })
    }
}

/// The dates of the certificate that follows `old`. If this node's clock and that of IMDS differ,
/// the new certificate is valid by both. The error says why nothing should be signed.
pub fn successor(old: &Dates, life: Duration, ca: &Dates, clocks: Clocks) -> Result<Validity> {
    successor_without_ca(old, life, clocks)?.under(ca, clocks.own)
}

/// Like [`successor`], for a certificate whose CA is made together with it.
pub fn successor_without_ca(old: &Dates, life: Duration, clocks: Clocks) -> Result<Validity> {
    let now = clocks.own;
    // A certificate that is good by IMDS stays, unless this node takes it to have expired.
    if let Some(imds) = clocks.imds_if_skewed()
        && old.is_in_date(imds)
        && !old.is_expired(now)
    {
        return Err(clocks_differ(now, imds));
    }
    let mut validity = valid_by_both(life, clocks);
    // This node's clock may be behind, and nothing can tell. So the end is never brought forward.
    if old.is_not_yet_valid(now) && clocks.imds.is_none() {
        validity.not_after = validity.not_after.max(old.not_after);
    }
    Ok(validity)
}

/// The dates of the temporary certificate that `[certificate] ca_key` signs in place of `old`.
pub fn temporary(old: Option<&Dates>, ca: &Dates, clocks: Clocks) -> Result<Validity> {
    let true_time = clocks.imds_if_skewed().unwrap_or(clocks.own);
    if ca.is_expired(true_time)
        && let Some(problem) = ca_trouble(ca.not_after, true_time)
    {
        return Err(problem);
    }
    match old {
        Some(old) if !old.is_in_date(clocks.own) => successor(old, TEMPORARY_LIFE, ca, clocks),
        // One that is in date is replaced because the server refuses it, so it is not worth keeping.
        _ => valid_by_both(TEMPORARY_LIFE, clocks).under(ca, clocks.own),
    }
}

fn valid_by_both(life: Duration, clocks: Clocks) -> Validity {
    let other = clocks.imds_if_skewed().unwrap_or(clocks.own);
    Validity {
        not_before: clocks.own.min(other) - BACKDATE,
        not_after: clocks.own.max(other) + life,
    }
}

/// The problem for a signature that waits until this node's clock is set.
pub fn clocks_differ(own: Time, imds: Time) -> Problem {
    let gap = text::span(rounded((imds - own).unsigned_abs()));
    let message =
        format!("nothing is signed while this node's clock is about {gap} from that of IMDS");
    Problem::new(Reason::ClockSkew, message, SET_CLOCK)
}

/// Rounds a gap between clocks, so that a message does not change with every measurement.
fn rounded(gap: Duration) -> Duration {
    let seconds = gap.as_secs();
    let step = match seconds {
        0..3600 => 60,
        3600..86400 => 300,
        _ => 3600,
    };
    Duration::from_secs((seconds + step / 2) / step * step)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, at, ca, issued};

    const DAY: Duration = Duration::from_secs(86400);
    const YEAR: Duration = Duration::from_secs(365 * 86400);

    fn day(number: u32) -> Time {
        T + number * DAY
    }

    /// The days on which the successor of a certificate of days 400 to 765 starts and ends.
    fn next(own: u32, imds: Option<u32>, ca_days: u64) -> Option<(i64, i64)> {
        let (old, ca) = (issued(day(400), YEAR.as_secs()), ca("ca", ca_days * 86400));
        let clocks = Clocks { own: day(own), imds: imds.map(day) };
        let new = successor(&old.dates, YEAR, &ca.dates, clocks).ok()?;
        Some(((new.not_before + BACKDATE - T).whole_days(), (new.not_after - T).whole_days()))
    }

    #[test]
    fn a_successor_lasts_as_long_again_and_never_outlasts_the_ca() {
        assert_eq!(next(600, Some(600), 3650), Some((600, 965)));
        assert_eq!(next(800, None, 3650), Some((800, 1165)));
        assert_eq!(next(600, None, 900), Some((600, 900)));
        assert_eq!(next(901, None, 900), None);
    }

    #[test]
    fn a_wrong_clock_keeps_a_good_certificate_or_gets_one_that_is_valid_by_both() {
        assert_eq!(next(700, Some(410), 3650), None);
        assert_eq!(next(10, Some(410), 3650), None);
        assert_eq!(next(1000, Some(410), 3650), Some((410, 1365)));
        assert_eq!(next(700, Some(800), 3650), Some((700, 1165)));
        assert_eq!(next(10, None, 3650), Some((10, 765)));
        assert_eq!(next(10, Some(10), 3650), Some((10, 375)));
    }

    /// The times between which a temporary certificate is meant to work, under a CA of days 1000 to
    /// 2000. The old certificate lasts a year from the day `old`.
    fn temporary_at(own: u32, imds: Option<u32>, old: Option<u32>) -> Result<[Time; 2], Reason> {
        let ca = issued(day(1000), 1000 * 86400).dates;
        let old = old.map(|start| issued(day(start), YEAR.as_secs()).dates);
        match temporary(old.as_ref(), &ca, Clocks { own: day(own), imds: imds.map(day) }) {
            Ok(new) => Ok([new.not_before + BACKDATE, new.not_after - TEMPORARY_LIFE]),
            Err(problem) => Err(problem.reason),
        }
    }

    #[test]
    fn a_temporary_certificate_is_valid_by_both_clocks() {
        assert_eq!(temporary_at(1500, None, Some(1000)), Ok([day(1500), day(1500)]));
        assert_eq!(temporary_at(1500, Some(1600), None), Ok([day(1500), day(1600)]));
        assert_eq!(temporary_at(1500, Some(1100), Some(1000)), Ok([day(1100), day(1500)]));
        assert_eq!(temporary_at(1200, Some(1100), Some(1000)), Ok([day(1100), day(1200)]));
    }

    #[test]
    fn no_temporary_certificate_is_signed_by_a_clock_that_is_outside_the_cas_dates() {
        assert_eq!(temporary_at(24, Some(1000), None), Err(Reason::ClockSkew));
        assert_eq!(temporary_at(24, None, Some(1000)), Err(Reason::ClockSkew));
        assert_eq!(temporary_at(2500, Some(1500), Some(1000)), Err(Reason::ClockSkew));
        assert_eq!(temporary_at(2500, Some(2500), Some(1000)), Err(Reason::CaExpired));
        assert_eq!(temporary_at(2500, None, None), Err(Reason::CaExpired));
    }

    #[test]
    fn a_certificate_that_only_a_slow_clock_faults_is_not_replaced_by_a_temporary_one() {
        assert_eq!(temporary_at(1100, Some(1300), Some(1200)), Err(Reason::ClockSkew));
    }

    #[test]
    fn a_skew_is_told_as_it_is_and_the_same_from_one_measurement_to_the_next() {
        for (seconds, told) in
            [(240, "4m"), (3000, "50m"), (19_800, "5h 30m"), (84_326_400, "976d")]
        {
            for measured in seconds - 2..=seconds + 2 {
                for problem in [clocks_differ(T, at(measured)), clocks_differ(at(measured), T)] {
                    assert!(problem.message.contains(&format!("about {told} from")), "{problem}");
                }
            }
        }
    }
}
