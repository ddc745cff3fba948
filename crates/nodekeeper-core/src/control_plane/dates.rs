//! How long a control-plane certificate is meant to last, and the dates of its successor.

use std::time::Duration;

use crate::cert::info::{BACKDATE, Dates};
use crate::cert::renewal::SET_CLOCK;
use crate::{Problem, Reason, Result, Time, text};

const YEAR: Duration = Duration::from_secs(365 * 86400);

/// kubeadm before 1.31 starts every certificate when its CA starts, and ends it a year after signing.
/// Later ones last whole hours, and share that start only at `kubeadm init`.
pub fn as_issued(leaf: &Dates, ca: &Dates) -> Dates {
    let is_whole = (leaf.life().as_secs() + 5) % 3600 <= 10;
    match leaf.not_before == ca.not_before && leaf.life() > YEAR && !is_whole {
        true => Dates { not_before: leaf.not_after - YEAR - BACKDATE, ..leaf.clone() },
        false => leaf.clone(),
    }
}

/// What is known of the time.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub own: Time,
    /// By IMDS, if it answered.
    pub imds: Option<Time>,
}

impl Clocks {
    /// IMDS's time, if other machines could reject what is signed by this node's.
    fn dissent(self) -> Option<Time> {
        self.imds.filter(|other| {
            (*other - self.own).unsigned_abs() >= BACKDATE - Duration::from_secs(60)
        })
    }

    pub fn agree(self) -> bool {
        self.imds.is_some() && self.dissent().is_none()
    }
}

/// Whether a wrong clock seems to have had a part in `dates`, which were `meant` to last that long.
/// If the clocks now agree, the certificate is signed again.
pub fn looks_misdated(dates: &Dates, meant: Option<Duration>, now: Time) -> bool {
    dates.is_not_yet_valid(now) || meant.is_some_and(|meant| dates.life() > meant + BACKDATE)
}

/// The start and the end of the certificate that follows `old`. Where the true time is in doubt, it
/// is valid by either clock, or `old` stays.
pub fn successor(old: &Dates, life: Duration, ca: &Dates, clocks: Clocks) -> Result<(Time, Time)> {
    let now = clocks.own;
    let other = clocks.dissent().unwrap_or(now);
    // Only an expired one is worth replacing then: the node works by neither clock without it.
    if other != now && !old.is_expired(now) && old.is_in_date(other) {
        let gap = text::span(
            Duration::from_secs((other - now).whole_hours().unsigned_abs() * 3600).max(BACKDATE),
        );
        let message =
            format!("nothing is signed while this node's clock is about {gap} from that of IMDS");
        return Err(Problem::new(Reason::ClockSkew, message, SET_CLOCK));
    }
    if !ca.is_in_date(now) {
        let message = "by this node's clock, the CA is not in date, so nothing is signed";
        return Err(Problem::new(Reason::ClockSkew, message, SET_CLOCK));
    }
    let mut end = now.max(other) + life;
    if old.is_not_yet_valid(now) && clocks.imds.is_none() {
        end = end.max(old.not_after);
    }
    Ok((now.min(other) - BACKDATE, end.min(ca.not_after)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, ca, issued};

    const DAY: Duration = Duration::from_secs(86400);

    fn day(number: u32) -> Time {
        T + number * DAY
    }

    /// The days on which the successor of a certificate of days 400 to 765 starts and ends.
    fn next(own: u32, imds: Option<u32>, ca_days: u64) -> Option<(i64, i64)> {
        let (old, ca) = (issued(day(400), YEAR.as_secs()), ca("ca", ca_days * 86400));
        let clocks = Clocks { own: day(own), imds: imds.map(day) };
        let (start, end) = successor(&old.dates, YEAR, &ca.dates, clocks).ok()?;
        Some(((start + BACKDATE - T).whole_days(), (end - T).whole_days()))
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

    #[test]
    fn a_certificate_that_starts_with_its_ca_is_of_a_year_unless_its_length_was_chosen() {
        let ca = ca("ca", 3650 * 86400).dates;
        let life = |start, seconds| as_issued(&issued(start, seconds).dates, &ca).life();
        assert_eq!(life(T, 3 * YEAR.as_secs() + 1234), YEAR);
        assert_eq!(life(T, 3 * YEAR.as_secs()), 3 * YEAR);
        assert_eq!(life(day(1), 3 * YEAR.as_secs() + 1234).as_secs(), 3 * YEAR.as_secs() + 1234);
    }
}
