//! Only kubeadm's own identities are signed again, and never for longer than they were meant.

use base64::prelude::*;
use nodekeeper_sim::{Ca, Pair, Validity};
use nodekeeper_tests::quick::PKI;
use time::Duration;

use crate::shape::{ADMIN, Plane, Profile, kubeadm_profile};
use crate::{API_SERVER, SCHEDULER, with_days_left};

fn days(start: i64, end: i64) -> Validity {
    Validity::between(Duration::days(start), Duration::days(end))
}

fn is_embedded(plane: &Plane, path: &str, pem: &str) -> bool {
    plane.read(path).contains(&BASE64_STANDARD.encode(pem))
}

/// `own` has ten days left, and shares the kubeconfig with a guest whose week is over.
#[track_caller]
fn assert_only_own_is_renewed(plane: &Plane, path: &str, own: &Pair, guest: &Pair) {
    let subject = own.info().common_name;
    assert_eq!(plane.certs().end(path, &subject), own.info().validity.not_after);

    plane.assert_changes_only(&[path]);
    assert!(is_embedded(plane, path, &guest.cert_pem), "the guest was signed again");
    assert!(is_embedded(plane, path, &own.key_pem));
    let certs = plane.certs();
    assert!(certs.end(path, &subject) > with_days_left(364).not_after);
    assert_eq!(certs.row(path, &subject)["renewed_by"], "nodekeeper");
    assert_eq!(certs.end(path, "guest"), guest.info().validity.not_after);
    assert_eq!(certs.row(path, "guest")["renewed_by"], "operator");
    plane.assert_changes_only(&[]).says(certs.name(path, "guest"));
}

#[test]
fn a_guest_in_the_current_context_stays_expired_and_the_administrator_is_renewed() {
    let plane = Plane::kubeadm(300);
    let admin = kubeadm_profile(ADMIN).signed_by(&plane.ca, with_days_left(10));
    let guest = Profile::client("guest").in_group("auditors").signed_by(&plane.ca, days(-8, -1));
    plane.put_kubeconfig(ADMIN, &[&guest, &admin]);
    assert_only_own_is_renewed(&plane, ADMIN, &admin, &guest);
}

#[test]
fn a_guest_in_the_administrators_group_stays_expired_beside_a_components_own_user() {
    let plane = Plane::kubeadm(300);
    let own = kubeadm_profile(SCHEDULER).signed_by(&plane.ca, with_days_left(10));
    let guest = Profile::client("guest").in_group("kubeadm:cluster-admins");
    let guest = guest.signed_by(&plane.ca, days(-8, -1));
    plane.put_kubeconfig(SCHEDULER, &[&own, &guest]);
    assert_only_own_is_renewed(&plane, SCHEDULER, &own, &guest);
}

#[test]
fn a_kubeconfig_that_started_with_a_ca_that_was_since_extended_keeps_its_year() {
    let plane = Plane::kubeadm(300);
    let extended = Profile::ca("kubernetes").self_signed(plane.ca.key_pem(), days(-1, 3650));
    plane.write(&format!("{PKI}/ca.crt"), extended);
    // kubeadm starts a kubeconfig's certificate when its CA starts, whenever it signs it.
    let not_before = plane.ca.info().validity.not_before;
    let ending_in = |left| Validity { not_before, ..with_days_left(left) };

    plane.reissue(ADMIN, ending_in(300));
    plane.assert_changes_only(&[]).exits(0);
    plane.reissue(ADMIN, ending_in(100));
    plane.assert_renews_only(&[ADMIN]).exits(0);
}

#[test]
fn a_short_lifetime_stays_short_among_siblings_of_a_year() {
    let plane = Plane::kubeadm(300);
    plane.reissue(ADMIN, days(-28, 2));
    plane.assert_changes_only(&[ADMIN]).exits(0);
    assert_eq!(plane.days_left(ADMIN), 30);
}

#[test]
fn one_that_ends_before_it_starts_or_as_it_starts_is_renewed_for_a_year() {
    let plane = Plane::kubeadm(300);
    plane.reissue(API_SERVER, days(0, -1));
    plane.reissue(ADMIN, days(-1, -1));
    plane.assert_renews_only(&[API_SERVER, ADMIN]).exits(0);
}

#[test]
fn a_kubeadm_identity_from_another_ca_of_the_same_name_is_not_signed() {
    let plane = Plane::kubeadm(300);
    let foreign = kubeadm_profile(ADMIN).signed_by(&Ca::new("kubernetes"), with_days_left(100));
    plane.put_kubeconfig(ADMIN, &[&foreign]);
    plane.assert_changes_only(&[]).exits(1).says("control-plane-certificate-unusable");
}
