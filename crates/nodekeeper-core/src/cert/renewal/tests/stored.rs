//! What is done about a stored certificate that is corrupt, rejected or not ours.

use super::*;

#[test]
fn a_corrupt_pair_is_set_aside_and_a_spare_takes_its_place_or_the_disk_is_named() {
    let (mut rig, spare) = (Rig::at(1, &[]), issued(T, LIFE));
    rig.snapshot.observed.spares.push(spare.clone());
    rig.snapshot.observed.named.stored = Stored::Corrupt(problem(Reason::PemInvalid));
    assert_eq!(rig.observe(), [Action::SetAside]);
    assert_eq!(rig.tell(Event::Stored(Ok(()))), [Action::Observe]);
    rig.snapshot.observed.named.stored = Stored::Missing(problem(Reason::CertificateUnusable));
    assert_eq!(rig.observe(), fall_back(&spare));
    assert!(is_rest(&rig.tell(Event::Stored(Err(problem(Reason::DiskReadOnly))))));
    assert_eq!(rig.says(), (State::Failed, Reason::DiskReadOnly));
}

#[test]
fn a_certificate_from_the_future_stays_unless_the_server_refuses_it() {
    let (future, spare) = (issued(at(LIFE), LIFE), issued(T, LIFE));
    let asked = |outcome| {
        let mut rig = Rig::at(1, &[BootstrapToken]);
        rig.put(&future);
        rig.snapshot.observed.spares.push(spare.clone());
        assert_eq!(rig.observe(), verify(&future));
        rig.tell(Event::Verified(outcome));
        (rig.observe(), rig)
    };
    for outcome in [Ok(true), Err(problem(Reason::ConnectFailed))] {
        let (actions, rig) = asked(outcome);
        assert!(is_rest(&actions));
        assert_eq!(rig.says(), (State::Degraded, Reason::ClockSkew));
    }
    let (actions, mut rig) = asked(Ok(false));
    assert_eq!(actions, verify(&spare));
    rig.tell(Event::Verified(Ok(true)));
    assert_eq!(rig.observe(), fall_back(&spare));
}

#[test]
fn what_we_signed_while_the_clock_ran_ahead_is_replaced_without_the_server() {
    let (mut rig, future) = (Rig::at(1, &[Temporary]), issued(at(LIFE), 3600));
    rig.machine.state.temporary = Some(future.fingerprint().clone());
    rig.put(&future);
    assert_eq!(rig.observe(), [Action::Submit(Temporary)]);
}

#[test]
fn one_refusal_is_forgotten_when_the_server_relents() {
    let (mut rig, current) = (Rig::at(1, &[BootstrapToken]), issued(T, LIFE));
    rig.tell(Event::Presented { fingerprint: current.fingerprint().clone(), accepted: false });
    assert_eq!(rig.observe(), verify(&current));
    rig.tell(Event::Verified(Ok(true)));
    assert!(is_rest(&rig.after(3600)) && !rig.machine.has_refusals());
}

#[test]
fn a_rejected_certificate_gives_way_only_to_one_that_is_accepted() {
    let (mut rig, spare) = (Rig::at(1, &[Temporary]), issued(T, LIFE - 1));
    rig.snapshot.observed.spares.push(spare.clone());
    rig.reject();
    assert_eq!(rig.observe(), verify(&spare));
    rig.tell(Event::Verified(Ok(false)));
    rig.submit(Certificate);
    assert_eq!(rig.fail(Reason::ApiUnauthorized), [Action::Submit(Temporary)]);
    assert_eq!(rig.hand_out(&rig.fresh()), verify(&rig.fresh()));
    assert!(is_rest(&rig.tell(Event::Verified(Ok(false)))));
    assert_eq!(rig.says(), (State::Failed, Reason::IssuedCertificateInvalid));
}

#[test]
fn what_is_not_ours_is_left_alone() {
    let mut rig = Rig::at(LIFE, &[BootstrapToken]);
    rig.snapshot.observed.named.stored = Stored::Unmanaged("a token".into());
    rig.tell(Event::RenewRequested);
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Ok, Reason::CertificateNotManaged));
}
