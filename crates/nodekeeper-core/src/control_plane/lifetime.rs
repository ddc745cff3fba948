//! How long a control-plane certificate is meant to last, which its dates do not always tell.
//!
//! kubeadm starts a kubeconfig's certificate when its CA starts, and before 1.31 it did so with
//! every certificate. One that it renews thus seems to last as long as the CA has, and a year.

use std::time::Duration;

use super::inventory::{Inventory, Leaf, LeafCertificate};
use super::state::ControlPlaneState;
use crate::Time;
use crate::cert::info::{BACKDATE, Dates};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86400);
pub const YEAR: Duration = Duration::from_secs(365 * 86400);
/// Some certificates end in the year 9999, and a successor of that length could not be dated.
pub const LONGEST: Duration = YEAR.saturating_mul(101);
/// A certificate that is shorter than this would be due again as soon as it is signed.
const SHORTEST: Duration = Duration::from_secs(5);

/// The lifetime of the certificate of `leaf`, and so of its successor.
pub fn of(
    leaf: &Leaf,
    certificate: &LeafCertificate,
    inventory: &Inventory,
    state: &ControlPlaneState,
) -> Duration {
    let dates = &certificate.own_dates;
    if let Some(recorded) = recorded(leaf, dates, state) {
        return recorded;
    }
    if dates.life() < SHORTEST {
        return YEAR;
    }
    let own = by_own_dates(certificate);
    if let Some(own) = own
        && !leaf.is_in_kubeconfig
    {
        return own;
    }
    let at_most = own.unwrap_or(dates.life());
    if let Some(made_with_it) =
        longest_sibling(certificate, inventory, state, Some(dates.not_after))
    {
        return made_with_it.min(at_most);
    }
    if let Some(own) = own
        && !starts_with_ca(certificate)
    {
        return own;
    }
    longest_sibling(certificate, inventory, state, None)
        .unwrap_or(YEAR)
        .min(own.unwrap_or(YEAR))
        .min(at_most)
}

/// Whether `leaf` ends with another of kubeadm's certificates, or with the one that we replaced by
/// that, and is no shorter. An installer makes them all in one go.
pub fn was_made_with_the_others(
    leaf: &Leaf,
    inventory: &Inventory,
    state: &ControlPlaneState,
) -> bool {
    let Ok(certificate) = &leaf.certificate else { return false };
    let own = &certificate.own_dates;
    let is_alike = |other: &Dates| {
        is_about(other.not_after, own.not_after) && own.not_before - other.not_before <= HOUR
    };
    siblings(certificate, inventory).any(|(leaf, sibling)| {
        let replaced = state.signed.get(&leaf.name).and_then(|signing| signing.replaces.as_ref());
        is_alike(&sibling.own_dates) || replaced.is_some_and(is_alike)
    })
}

/// What we meant it to be, if we signed the certificate or set out to replace it. Its own dates
/// may differ, because of its CA's end or a wrong clock.
pub fn recorded(leaf: &Leaf, dates: &Dates, state: &ControlPlaneState) -> Option<Duration> {
    let lifetime = state.signing_of(&leaf.name, &dates.fingerprint)?.lifetime();
    // Version 0.2.0 could record a CA's age as a lifetime.
    let is_sound = lifetime >= SHORTEST
        && (lifetime <= YEAR
            || is_multiple(lifetime, DAY)
            || is_multiple(lifetime + BACKDATE, DAY));
    if is_sound { Some(lifetime) } else { None }
}

/// `None` if its start may be its CA's and not its own. That CA may have been issued again since,
/// so a lifetime of more than a year is believed only if it looks chosen.
fn by_own_dates(certificate: &LeafCertificate) -> Option<Duration> {
    let dates = &certificate.own_dates;
    let life = dates.life();
    if life < SHORTEST {
        return None;
    }
    let looks_chosen = if starts_with_ca(certificate) {
        is_multiple(life, YEAR)
    } else {
        is_multiple(life, DAY) || is_whole_years(dates)
    };
    if life <= YEAR || looks_chosen { Some(life) } else { None }
}

fn starts_with_ca(certificate: &LeafCertificate) -> bool {
    certificate
        .signer
        .as_ref()
        .is_ok_and(|ca| ca.dates.not_before == certificate.own_dates.not_before)
}

/// The longest lifetime among the siblings of `certificate`, or among those that end at about `end`.
fn longest_sibling(
    certificate: &LeafCertificate,
    inventory: &Inventory,
    state: &ControlPlaneState,
    end: Option<Time>,
) -> Option<Duration> {
    let mut lifetimes = Vec::new();
    for (leaf, sibling) in siblings(certificate, inventory) {
        if end.is_none_or(|end| is_about(sibling.own_dates.not_after, end)) {
            lifetimes.extend(recorded(leaf, &sibling.own_dates, state).or(by_own_dates(sibling)));
        }
    }
    lifetimes.into_iter().max()
}

/// kubeadm's PEM files that the CA of `certificate` has signed.
fn siblings<'a>(
    certificate: &'a LeafCertificate,
    inventory: &'a Inventory,
) -> impl Iterator<Item = (&'a Leaf, &'a LeafCertificate)> {
    let ca_key = |one: &'a LeafCertificate| one.signer.as_ref().ok().map(|ca| &ca.key_fingerprint);
    let files =
        inventory.leaves.iter().filter(|leaf| leaf.kubeadm.is_some() && !leaf.is_in_kubeconfig);
    let readable = files.filter_map(|leaf| Some((leaf, leaf.certificate.as_ref().ok()?)));
    readable.filter(move |(_, sibling)| ca_key(sibling) == ca_key(certificate))
}

fn is_about(one: Time, other: Time) -> bool {
    (one - other).unsigned_abs() <= HOUR
}

/// Whether `duration` is within five seconds of a multiple of `unit`.
fn is_multiple(duration: Duration, unit: Duration) -> bool {
    let rest = duration.as_secs() % unit.as_secs();
    rest <= 5 || rest >= unit.as_secs() - 5
}

/// OpenSSL and cfssl give such dates: years of 365 days, or with their leap days.
fn is_whole_years(dates: &Dates) -> bool {
    let span = (dates.not_after - dates.not_before).unsigned_abs();
    let days = (span + HOUR).as_secs() / DAY.as_secs();
    is_multiple(span, DAY) && days % 365 <= (days / 365).div_ceil(4)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::{CA_START, day, leaf};

    /// In days, of the last of these leaves. Each is its name, its start and its end.
    fn days(leaves: &[(&'static str, Time, Time)]) -> u64 {
        let leaves = leaves.iter().map(|(name, start, end)| leaf(name, *start, *end)).collect();
        let inventory = Inventory { leaves, ..Inventory::default() };
        let last = inventory.leaves.last().unwrap();
        let certificate = last.certificate.as_ref().unwrap();
        (of(last, certificate, &inventory, &ControlPlaneState::default()) + HOUR).as_secs() / 86400
    }

    const ODD: Duration = Duration::from_secs(1234);

    #[test]
    fn a_lifetime_that_was_chosen_stays() {
        assert_eq!(days(&[("apiserver", day(9) - BACKDATE, day(39))]), 30);
        assert_eq!(days(&[("apiserver", CA_START, day(1095))]), 1095);
        assert_eq!(days(&[("apiserver", day(9), day(9 + 3650))]), 3650);
        assert_eq!(days(&[("admin.conf", day(9), day(9 + 3652))]), 3652);
    }

    #[test]
    fn a_start_that_may_be_a_cas_gives_a_year_whether_or_not_that_ca_is_still_there() {
        assert_eq!(days(&[("apiserver", CA_START, day(1095) + ODD)]), 365);
        assert_eq!(days(&[("apiserver", CA_START, day(1010))]), 365);
        assert_eq!(days(&[("apiserver", day(1) - BACKDATE, day(1010) + HOUR)]), 365);
        assert_eq!(days(&[("admin.conf", day(1), day(3365))]), 365);
        assert_eq!(days(&[("admin.conf", day(1), day(3365) + ODD)]), 365);
    }

    #[test]
    fn a_kubeconfig_takes_the_lifetime_of_the_file_that_was_made_with_it() {
        let month = ("apiserver", day(100) - BACKDATE, day(130));
        assert_eq!(days(&[month, ("admin.conf", CA_START, day(130))]), 30);
        assert_eq!(days(&[month, ("admin.conf", CA_START, day(210))]), 30);
        assert_eq!(days(&[month, ("admin.conf", day(100) - BACKDATE, day(465))]), 365);
        let two_years = ("apiserver", day(100) - BACKDATE, day(830));
        assert_eq!(days(&[two_years, ("admin.conf", CA_START, day(830) + ODD)]), 730);
    }

    #[test]
    fn one_that_ends_before_it_starts_gets_a_year() {
        assert_eq!(days(&[("apiserver", day(9), day(8))]), 365);
        assert_eq!(days(&[("apiserver", day(9), day(9))]), 365);
    }
}
