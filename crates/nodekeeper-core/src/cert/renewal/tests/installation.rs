//! Which answers are installed, and the restart of their reader.

use super::*;

#[test]
fn nothing_is_installed_while_the_store_cannot_be_read_and_the_csr_is_kept() {
    let hang = || Event::ObservationFailed(problem(Reason::DiskUnresponsive));
    let mut rig = Rig::at(DUE, &[]);
    assert!(is_rest(&rig.tell(hang())));
    rig.poll(Certificate);
    rig.hand_out(&rig.fresh());
    assert_eq!(rig.tell(Event::Verified(Ok(true))), [Action::Observe]);
    assert!(is_rest(&rig.tell(hang())));
    assert_eq!(rig.says(), (State::Degraded, Reason::DiskUnresponsive));
    assert_eq!(rig.after(600), [Action::Poll(Certificate)]);
}

#[test]
fn an_answer_that_the_server_refuses_or_cannot_be_asked_about_is_not_installed() {
    for (outcome, reason, is_kept) in [
        (Ok(false), Reason::IssuedCertificateInvalid, false),
        (Err(problem(Reason::ConnectFailed)), Reason::ConnectFailed, true),
    ] {
        let mut rig = Rig::at(DUE, &[]);
        rig.poll(Certificate);
        rig.hand_out(&rig.fresh());
        assert!(is_rest(&rig.tell(Event::Verified(outcome))));
        assert_eq!((rig.says().1, rig.machine.state().pending.is_some()), (reason, is_kept));
    }
}

#[test]
fn an_answer_from_the_future_is_kept_for_an_hour() {
    let mut rig = Rig::at(DUE, &[]);
    rig.poll(Certificate);
    for is_kept in [true, false] {
        assert!(is_rest(&rig.hand_out(&issued(at(LIFE * 9), LIFE))));
        assert_eq!(
            (rig.says().1, rig.machine.state().pending.is_some()),
            (Reason::ClockSkew, is_kept)
        );
        rig.after(3600);
    }
}

#[test]
fn an_answer_is_dropped_if_the_node_was_reset_or_renewed_meanwhile() {
    let reset = Stored::NotJoined(problem(Reason::NotJoined));
    for stored in [reset, Stored::Present(Box::new(issued(at(DUE), LIFE * 2)))] {
        let mut rig = Rig::at(DUE, &[]);
        rig.poll(Certificate);
        rig.hand_out(&rig.fresh());
        rig.tell(Event::Verified(Ok(true)));
        rig.snapshot.observed.named.stored = stored;
        assert!(is_rest(&rig.observe()));
        assert_eq!(rig.machine.state().pending, None);
    }
}

#[test]
fn a_failed_installation_keeps_the_csr() {
    let mut rig = Rig::at(DUE, &[]);
    rig.poll(Certificate);
    rig.install(Certificate);
    assert!(is_rest(&rig.tell(Event::Stored(Err(problem(Reason::DiskFull))))));
    assert_eq!(rig.after(1), [Action::Poll(Certificate)]);
}

#[test]
fn renewals_that_keep_being_undone_are_slowed() {
    let mut rig = Rig::at(DUE, &[]);
    for _ in 0..5 {
        rig.renew(Certificate);
        rig.put(&issued(T, LIFE));
    }
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Degraded, Reason::KeepsChanging));
}

#[test]
fn a_reader_that_holds_a_rejected_certificate_is_restarted_at_once() {
    let mut rig = Rig::at(1, &[BootstrapToken]).with_kubelet();
    rig.reject();
    rig.submit(Certificate);
    assert_eq!(rig.fail(Reason::ApiUnauthorized), [Action::Poll(BootstrapToken)]);
    let new = rig.install(BootstrapToken);
    rig.put(&new);
    rig.tell(Event::Stored(Ok(())));
    assert!(matches!(rig.observe()[..], [Action::ReloadConsumer(Some(_))]));
}

#[test]
fn an_owed_restart_is_repeated_after_a_failure_and_made_only_once() {
    let mut rig = Rig::at(LIFE, &[BootstrapToken]).with_kubelet();
    let is_restart = |actions: Vec<_>| matches!(actions[..], [Action::ReloadConsumer(Some(_))]);
    rig.renew(BootstrapToken);
    assert!(is_restart(rig.observe()));
    assert!(is_rest(&rig.tell(Event::ConsumerReloaded(Err(problem(Reason::SystemctlFailed))))));
    assert_eq!(rig.says(), (State::Degraded, Reason::SystemctlFailed));
    assert!(is_restart(rig.after(1)));
    assert!(is_rest(&rig.tell(Event::ConsumerReloaded(Ok(())))));
    assert!(is_rest(&rig.after(119)));
    assert_eq!(rig.says(), (State::Ok, Reason::CertificateValid));
    assert!(is_rest(&rig.after(1)));
    assert_eq!(rig.says(), (State::Degraded, Reason::KubeletRestartNeeded));
}

#[test]
fn a_restart_that_is_not_ours_to_make_is_only_reported() {
    let mut rig = Rig::at(LIFE, &[BootstrapToken]).with_kubelet();
    rig.snapshot.restart.is_allowed = false;
    rig.renew(BootstrapToken);
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Degraded, Reason::KubeletRestartNeeded));
}
