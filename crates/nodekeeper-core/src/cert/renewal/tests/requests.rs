//! From a certificate that is due to a CSR that is answered: waits, refusals and backoff.

use super::*;

#[test]
fn a_valid_certificate_rests_until_it_is_due() {
    let mut rig = Rig::at(DUE - 7, &[]);
    assert_eq!(rig.observe(), [Action::WakeAfter(Duration::from_secs(7))]);
    assert_eq!(rig.says(), (State::Ok, Reason::CertificateValid));
    assert_eq!(rig.after(7), [Action::CreateKey]);
}

#[test]
fn a_renewal_ends_idle_with_no_key_left_in_the_state() {
    let mut rig = Rig::at(DUE, &[]);
    assert_eq!(rig.renew(Certificate), [Action::Observe]);
    assert!(is_rest(&rig.observe()));
    let machine = &rig.machine;
    assert_eq!(
        (machine.phase(), &machine.state().pending, machine.renewals()),
        (&Phase::Idle, &None, 1)
    );
}

#[test]
fn no_csr_is_sent_for_a_key_that_could_not_be_saved() {
    let mut rig = Rig::at(DUE, &[BootstrapToken]);
    rig.observe();
    rig.create_key();
    assert!(is_rest(&rig.tell(Event::KeySaved(Err(problem(Reason::DiskReadOnly))))));
    assert_eq!(rig.says(), (State::Degraded, Reason::DiskReadOnly));
    assert_eq!(rig.after(9), [Action::Poll(Certificate)]);
    assert_eq!(rig.answer(Answer::Gone), [Action::SaveKey]);
}

#[test]
fn after_a_crash_the_same_csr_is_polled() {
    let mut rig = Rig::at(DUE, &[]);
    rig.submit(Certificate);
    rig.machine = Renewal::new(rig.machine.state().clone());
    assert_eq!(rig.observe(), [Action::Poll(Certificate)]);
}

#[test]
fn an_open_csr_is_waited_for_and_then_reported() {
    let mut rig = Rig::at(DUE, &[]);
    rig.poll(Certificate);
    rig.answer(Answer::Pending);
    assert_eq!(rig.says(), (State::Waiting, Reason::CsrPending));
    assert!(is_rest(&rig.observe()), "a poll before its time");
    for (answer, reason) in
        [(Answer::Pending, Reason::CsrNotApproved), (Answer::Approved, Reason::CsrUnsigned)]
    {
        assert_eq!(rig.after(30), [Action::Poll(Certificate)]);
        rig.answer(answer);
        assert_eq!(rig.says(), (State::Degraded, reason));
    }
}

#[test]
fn a_refusal_of_the_csr_cools_down_and_never_moves_on_to_the_next_issuer() {
    let mut anothers = issued(at(DUE), LIFE);
    anothers.subject.common_name = None;
    for (answer, reason) in [
        (Answer::Denied("".into()), Reason::CsrDenied),
        (Answer::Failed("".into()), Reason::CsrFailed),
        (Answer::Invalid(problem(Reason::CsrFailed)), Reason::CsrFailed),
        (Answer::Issued(Err("".into())), Reason::IssuedCertificateInvalid),
        (Answer::Issued(Ok(Box::new(anothers))), Reason::IssuedCertificateInvalid),
        (Answer::Issued(Ok(Box::new(issued(T, 1)))), Reason::IssuedCertificateInvalid),
    ] {
        let mut rig = Rig::at(DUE, &[BootstrapToken]);
        rig.poll(Certificate);
        assert_eq!(rig.answer(answer), [Action::WakeAfter(Duration::from_secs(40))]);
        assert!(is_rest(&rig.after(39)));
        assert_eq!(rig.says(), (State::Degraded, reason));
        rig.now.wall += Duration::from_secs(1);
        rig.submit(Certificate);
    }
}

#[test]
fn a_reload_or_a_request_ends_a_cooldown() {
    for event in [Event::Reloaded, Event::RenewRequested] {
        let mut rig = Rig::at(DUE, &[]);
        rig.poll(Certificate);
        rig.answer(Answer::Denied("".into()));
        assert_eq!(rig.tell(event), []);
        assert_eq!(rig.observe(), [Action::CreateKey]);
    }
}

#[test]
fn a_request_renews_a_fresh_certificate_once() {
    let mut rig = Rig::at(1, &[]);
    rig.tell(Event::RenewRequested);
    rig.renew(Certificate);
    assert!(is_rest(&rig.observe()));
}

#[test]
fn a_csr_that_vanishes_is_sent_twice_more_and_then_counts_as_refused() {
    let mut rig = Rig::at(DUE, &[]);
    rig.poll(Certificate);
    for _ in 0..2 {
        assert_eq!(rig.answer(Answer::Gone), [Action::SaveKey]);
        rig.tell(Event::KeySaved(Ok(())));
        rig.answer(Answer::Submitted);
        rig.after(1);
    }
    assert!(is_rest(&rig.answer(Answer::Gone)));
    assert_eq!(rig.says(), (State::Degraded, Reason::CsrDeleted));
}

#[test]
fn an_outage_backs_off_for_as_long_as_the_server_asks_and_keeps_the_issuer() {
    let mut rig = Rig::at(DUE, &[BootstrapToken]);
    rig.submit(Certificate);
    let throttled =
        Problem { retry_after: Some(Duration::from_secs(20)), ..problem(Reason::Throttled) };
    assert_eq!(
        rig.tell(Event::Answered(Err(throttled))),
        [Action::WakeAfter(Duration::from_secs(25))]
    );
    assert!(is_rest(&rig.after(24)));
    assert_eq!(rig.after(1), [Action::Poll(Certificate)]);
}

#[test]
fn a_changed_input_ends_a_backoff() {
    let mut rig = Rig::at(DUE, &[]);
    rig.submit(Certificate);
    rig.fail(Reason::ConnectFailed);
    rig.snapshot.revision += 1;
    assert_eq!(rig.observe(), [Action::Poll(Certificate)]);
}
