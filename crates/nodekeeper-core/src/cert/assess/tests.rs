use super::*;
use crate::cert::samples::{T, at, ca, issued, policy, profile, signed_by};

fn place(name: &str, stored: Stored) -> Place {
    Place { name: name.into(), is_ours: name == "store", stored }
}

fn holding(name: &str, certificate: &CertInfo) -> Place {
    place(name, Stored::Present(Box::new(certificate.clone())))
}

fn corrupt(reason: Reason) -> Stored {
    Stored::Corrupt(Problem::new(reason, "", ""))
}

fn anothers(life: u64) -> CertInfo {
    let mut certificate = issued(T, life);
    certificate.subject.common_name = Some("system:node:b".into());
    certificate
}

fn verdict(observed: &Observed, seconds: u64) -> Assessment {
    assess(observed, &profile(), &TrustBundle::default(), &policy(0.0), at(seconds))
}

#[test]
fn a_certificate_goes_from_not_yet_valid_through_due_to_expired() {
    let observed = Observed::new(holding("store", &issued(at(1000), 100)));
    let healths = [0, 1000, 1050, 1100].map(|seconds| verdict(&observed, seconds).health);
    let valid = CertHealth::Valid { renew_at: at(1050) };
    assert_eq!(healths, [CertHealth::NotYetValid, valid, CertHealth::Due, CertHealth::Expired]);
}

#[test]
fn history_and_the_bundle_outrank_good_dates() {
    let certificate = signed_by("old", issued(T, 100));
    let (known, mut observed) =
        (certificate.fingerprint().to_owned(), Observed::new(holding("store", &certificate)));
    let moved_on = TrustBundle(vec![ca("new", 900), ca("old", 900)]);
    assert_eq!(assess(&observed, &profile(), &moved_on, &policy(0.0), T).health, CertHealth::Due);
    observed.history.temporary = Some(known.clone());
    assert_eq!(verdict(&observed, 0).health, CertHealth::Due);
    observed.history.rejected.push(known);
    assert_eq!(verdict(&observed, 0).health, CertHealth::Rejected);
}

#[test]
fn anothers_certificate_is_never_ours_to_replace_but_its_end_is_named() {
    let observed = Observed {
        spares: vec![issued(T, 900)],
        ..Observed::new(holding("store", &anothers(100)))
    };
    for (seconds, health) in [(0, CertHealth::Unmanaged), (100, CertHealth::Expired)] {
        let verdict = verdict(&observed, seconds);
        assert_eq!((verdict.health, verdict.is_renewable, verdict.fallback), (health, false, None));
    }
}

#[test]
fn the_fallback_is_the_nodes_own_longest_lived_pair_that_is_in_date_and_not_refused() {
    let [short, long, refused, future] =
        [issued(T, 500), issued(T, 600), issued(T, 700), issued(at(5000), 100)];
    let mut observed = Observed::new(holding("store", &issued(T, 100)));
    observed.spares = vec![anothers(900), future];
    assert_eq!(verdict(&observed, 100).fallback, None);
    observed.history.rejected.push(refused.fingerprint().clone());
    observed.spares.extend([short, long.clone(), refused]);
    assert_eq!(verdict(&observed, 100).fallback, Some(long));
    assert_eq!(verdict(&observed, 99).fallback, None, "one that is only due is renewed instead");
}

#[test]
fn an_expired_pair_is_better_than_none_but_only_in_a_place_of_ours_that_can_be_read() {
    let fallback = |named| {
        verdict(&Observed { spares: vec![issued(T, 1)], ..Observed::new(named) }, 9).fallback
    };
    assert_eq!(fallback(place("store", corrupt(Reason::PemInvalid))), Some(issued(T, 1)));
    assert_eq!(fallback(place("kubeconfig", corrupt(Reason::PemInvalid))), None);
    assert_eq!(fallback(place("store", corrupt(Reason::FileUnreadable))), None);
}

#[test]
fn of_two_places_in_use_the_worse_is_judged_and_the_better_is_its_fallback() {
    let (expired, good) = (issued(T, 10), issued(T, 900));
    for (embedded, stored, worse) in [(&expired, &good, "kubeconfig"), (&good, &expired, "store")] {
        let preferred = Some(holding("store", stored));
        let verdict =
            verdict(&Observed { preferred, ..Observed::new(holding("kubeconfig", embedded)) }, 10);
        assert_eq!((&*verdict.place.name, verdict.fallback.as_ref()), (worse, Some(&good)));
    }
}

#[test]
fn a_staged_pair_takes_over_once_the_named_one_is_due_or_at_once_if_we_wrote_it() {
    let staged = issued(at(10), 900);
    let named = holding("kubeconfig", &issued(T, 100));
    let mut observed = Observed { staged: Some(staged.clone()), ..Observed::new(named) };
    assert_eq!(verdict(&observed, 20).fallback, None);
    assert_eq!(verdict(&observed, 50).fallback.as_ref(), Some(&staged));
    observed.history.installed = Some(staged.fingerprint().clone());
    assert_eq!(verdict(&observed, 20).fallback, Some(staged));
}

#[test]
fn a_temporary_certificate_for_two_clocks_gives_way_to_a_pair_that_works_again() {
    let old = issued(T, 1000);
    let fallback = |life, spare: &CertInfo, seconds| {
        let temporary = issued(at(500), life);
        let mut observed = Observed::new(holding("store", &temporary));
        observed.history.temporary = Some(temporary.fingerprint().clone());
        observed.spares = vec![spare.clone(), temporary];
        verdict(&observed, seconds).fallback
    };
    assert_eq!(fallback(9000, &old, 600), Some(old.clone()));
    assert_eq!(fallback(9000, &old, 5000), None);
    assert_eq!(fallback(9000, &signed_by("another", old.clone()), 600), None);
    assert_eq!(fallback(3600, &old, 600), None);
}
