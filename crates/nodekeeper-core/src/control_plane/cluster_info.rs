//! When the CA in `kube-public/cluster-info`, which joining nodes take, gives way to this node's issue.

use crate::Time;
use crate::cert::info::Dates;

/// Two issues whose ends differ by less than this share of a lifetime are as good as each other.
/// A CA that was re-issued for its age ends four fifths of a lifetime after the old one.
const SAME_END_WITHIN: f64 = 0.1;

/// One self-signed certificate of the cluster's CA.
#[derive(Clone, Debug)]
pub struct Issue {
    pub dates: Dates,
    pub lacks_key_identifier: bool,
}

/// Whether `own` should replace the `published` issues of the same CA. With none, `cluster-info`
/// has only other keys, and is not ours to change.
pub fn is_outdated(published: &[Issue], own: &Issue, now: Time) -> bool {
    own.dates.is_in_date(now)
        && !published.is_empty()
        && published.iter().all(|issue| is_worse(issue, own, now))
}

/// It never holds both ways round, so two nodes cannot keep replacing each other's issue.
fn is_worse(issue: &Issue, own: &Issue, now: Time) -> bool {
    if issue.dates.is_expired(now) {
        return true;
    }
    if issue.lacks_key_identifier != own.lacks_key_identifier {
        return issue.lacks_key_identifier;
    }
    let margin = issue.dates.life().min(own.dates.life()).mul_f64(SAME_END_WITHIN);
    own.dates.not_after - issue.dates.not_after > margin
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time::UNIX_EPOCH;

    /// An issue of ten years that has this many days left.
    fn issue(days: i64) -> Issue {
        let not_after = NOW + time::Duration::days(days);
        let not_before = not_after - time::Duration::days(3650);
        let dates = Dates { fingerprint: "an issue".into(), not_before, not_after };
        Issue { dates, lacks_key_identifier: false }
    }

    fn bare(days: i64) -> Issue {
        Issue { lacks_key_identifier: true, ..issue(days) }
    }

    fn replaces(own: &Issue, published: &Issue) -> bool {
        is_outdated(std::slice::from_ref(published), own, NOW)
    }

    #[test]
    fn an_issue_that_has_ended_ends_much_sooner_or_lacks_the_identifier_is_replaced() {
        for published in [issue(-1), issue(700), bare(3600)] {
            assert!(replaces(&issue(3600), &published), "{published:?}");
        }
    }

    #[test]
    fn of_two_nodes_issues_at_most_one_replaces_the_other() {
        let all = [issue(-1), issue(700), issue(3400), issue(3600), bare(700), bare(3650)];
        for (one, other) in all.iter().flat_map(|one| all.iter().map(move |other| (one, other))) {
            assert!(!(replaces(one, other) && replaces(other, one)), "{one:?} {other:?}");
        }
        assert!(!replaces(&issue(3600), &issue(3400)));
    }

    #[test]
    fn an_issue_that_is_not_valid_yet_is_not_published() {
        assert!(!replaces(&issue(4000), &issue(700)));
    }

    #[test]
    fn nothing_is_replaced_if_the_ca_is_not_there_or_a_good_issue_of_it_is() {
        assert!(!is_outdated(&[], &issue(3600), NOW));
        assert!(!is_outdated(&[issue(700), issue(3590)], &issue(3600), NOW));
    }
}
