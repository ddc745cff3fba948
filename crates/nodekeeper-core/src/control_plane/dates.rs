//! How long a control-plane certificate is meant to last.

use std::time::Duration;

use crate::Time;
use crate::cert::info::{BACKDATE, Dates};

const YEAR: Duration = Duration::from_secs(365 * 86400);

/// The dates of `leaf`, with the start that its lifetime should be counted from.
///
/// kubeadm before 1.31 gives every certificate its CA's start, and ends it a year after signing, so
/// one that it has renewed seems to last for several years. Later releases give a lifetime of whole
/// hours, and share the CA's start only at `kubeadm init`.
pub fn as_issued(leaf: &Dates, ca: &Dates) -> Dates {
    let starts_with_ca = leaf.not_before == ca.not_before;
    if starts_with_ca && leaf.life() > YEAR && !is_whole_hours(leaf.life()) {
        return Dates { not_before: leaf.not_after - YEAR - BACKDATE, ..leaf.clone() };
    }
    leaf.clone()
}

/// Whether `life` is within five seconds of a whole number of hours.
fn is_whole_hours(life: Duration) -> bool {
    let past_the_hour = life.as_secs() % 3600;
    past_the_hour <= 5 || past_the_hour >= 3600 - 5
}

/// Whether a certificate seems to have been signed by a wrong clock: it has not begun, or it lasts
/// longer than it was meant to. It is signed again once the clocks agree.
pub fn looks_misdated(dates: &Dates, intended_life: Option<Duration>, now: Time) -> bool {
    let lasts_too_long = intended_life.is_some_and(|life| dates.life() > life + BACKDATE);
    dates.is_not_yet_valid(now) || lasts_too_long
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, ca, issued};

    const DAY: Duration = Duration::from_secs(86400);

    fn day(number: u32) -> Time {
        T + number * DAY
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
