//! Which credential is used when the certificate cannot renew itself, and how soon.

use super::*;

#[test]
fn a_definite_no_moves_on_but_not_to_the_ca_key_while_the_certificate_is_usable() {
    let mut rig = Rig::at(DUE, &[BootstrapToken, Temporary]);
    rig.submit(Certificate);
    assert_eq!(rig.fail(Reason::ApiForbidden), [Action::Poll(BootstrapToken)]);
    assert!(is_rest(&rig.fail(Reason::S3AccessDenied)));
    assert_eq!(rig.says(), (State::Degraded, Reason::ApiForbidden));
    assert_eq!(rig.after(9), [Action::Poll(Certificate)]);
}

#[test]
fn a_csr_that_an_earlier_issuer_left_pending_is_asked_again_after_expiry() {
    let mut rig = Rig::at(DUE, &[BootstrapToken]);
    rig.poll(Certificate);
    rig.answer(Answer::Pending);
    assert_eq!(rig.after(DUE), [Action::Poll(BootstrapToken)]);
    assert_eq!(rig.answer(Answer::Pending), [Action::CreateKey]);
}

#[test]
fn with_no_issuer_or_nowhere_to_install_nothing_is_asked_and_the_cause_is_named() {
    let mut rig = Rig::at(LIFE, &[]);
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Failed, Reason::CertificateExpired));
    let mut rig = Rig::at(DUE, &[]);
    rig.snapshot.blocked = Some(problem(Reason::PathConflict));
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Degraded, Reason::PathConflict));
}

#[test]
fn the_ca_key_signs_without_the_server_and_a_csr_follows() {
    let mut rig = Rig::at(LIFE, &[Temporary]);
    assert_eq!(rig.observe(), [Action::Submit(Temporary)]);
    let temporary = issued(at(LIFE), 3600);
    assert_eq!(rig.hand_out(&temporary), [Action::Observe]);
    assert_eq!(rig.observe(), [Action::SaveState, Action::Install(Temporary)]);
    rig.put(&temporary);
    assert_eq!(rig.tell(Event::Stored(Ok(()))), [Action::ReloadConsumer(None)]);
    assert_eq!(rig.tell(Event::ConsumerReloaded(Ok(()))), [Action::Observe]);
    rig.submit(Certificate);
    assert_eq!(rig.machine.renewals(), 0);
}

#[test]
fn the_remedy_for_a_refused_ticket_names_the_ticket() {
    let mut rig = Rig::at(LIFE, &[IssuerKind::InstanceIdentity]);
    rig.submit(IssuerKind::InstanceIdentity);
    rig.fail(Reason::ApiUnauthorized);
    let remedy = rig.machine.status(rig.now).unwrap().condition.detail.remedy;
    assert!(remedy.contains("manifests --ticket-file"), "{remedy}");
}

#[test]
fn a_proof_that_has_waited_ten_minutes_is_made_again_for_the_same_key_under_another_name() {
    let identity = IssuerKind::InstanceIdentity;
    let mut rig = Rig::at(LIFE, &[identity, BootstrapToken]);
    rig.poll(identity);
    let first = rig.machine.state().pending.clone().unwrap();
    assert!(is_rest(&rig.answer(Answer::Held("the Node is Ready".into()))));
    assert_eq!(rig.after(600), [Action::Poll(identity)]);
    assert_eq!(rig.answer(Answer::Held("the Node is Ready".into())), [Action::SaveKey]);
    assert_eq!(rig.tell(Event::KeySaved(Ok(()))), [Action::Submit(identity)]);
    let second = rig.machine.state().pending.clone().unwrap();
    assert!(second.key == first.key && second.name != first.name);

    // With no approver at all, the token gets its turn.
    assert!(is_rest(&rig.answer(Answer::Submitted)));
    assert_eq!(rig.after(600), [Action::Poll(identity)]);
    assert_eq!(rig.answer(Answer::Pending), [Action::CreateKey]);
    assert_eq!(rig.create_key(), [Action::SaveKey]);
    assert_eq!(rig.tell(Event::KeySaved(Ok(()))), [Action::Submit(BootstrapToken)]);
}

const IDENTITY: IssuerKind = IssuerKind::InstanceIdentity;

fn sleep_of(actions: &[Action]) -> Duration {
    match actions {
        [Action::WakeAfter(pause)] => *pause,
        other => panic!("{other:?}"),
    }
}

impl Rig {
    fn joining(recovery: &[IssuerKind]) -> Self {
        let mut rig = Self::at(0, recovery);
        rig.snapshot.observed.named.stored = Stored::Missing(problem(Reason::NotJoined));
        rig
    }

    fn pass(&mut self, span: Duration) {
        self.now = Now { wall: self.now.wall + span, monotonic: self.now.monotonic + span };
    }

    /// The approver denies a CSR, and one with the token is about to be sent.
    #[track_caller]
    fn fall_back_on_token(&mut self) {
        self.poll(IDENTITY);
        assert_eq!(self.answer(Answer::Denied("its words".into())), [Action::CreateKey]);
        self.create_key();
        assert_eq!(self.tell(Event::KeySaved(Ok(()))), [Action::Submit(BootstrapToken)]);
    }

    /// Gives every request this `outcome` for `seconds`, and returns the pauses between them.
    fn pauses(&mut self, seconds: u64, outcome: Result<Answer, Problem>) -> Vec<Duration> {
        let end = self.now.monotonic + Duration::from_secs(seconds);
        let mut pauses = Vec::new();
        while self.now.monotonic < end {
            let pause = sleep_of(&self.tell(Event::Answered(outcome.clone())));
            pauses.push(pause);
            self.pass(pause);
            assert!(matches!(self.observe()[..], [Action::Poll(_)]));
        }
        pauses
    }
}

#[test]
fn a_denied_join_or_recovery_asks_again_soon_and_stays_failed_meanwhile() {
    for (mut rig, issuer) in [
        (Rig::joining(&[IDENTITY]), IDENTITY),
        (Rig::joining(&[BootstrapToken]), BootstrapToken),
        (Rig::at(LIFE, &[IDENTITY]), IDENTITY),
    ] {
        rig.poll(issuer);
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            let pause = sleep_of(&rig.answer(Answer::Denied("".into())));
            assert_eq!(pause.as_secs(), seconds);
            rig.pass(pause);
            rig.submit(issuer);
            rig.answer(Answer::Submitted);
            assert_eq!(rig.says(), (State::Failed, Reason::CsrDenied));
            assert!(rig.machine.status(rig.now).unwrap().is_working);
            rig.after(1);
        }
        rig.install(issuer);
    }
}

#[test]
fn after_the_approvers_denial_the_token_gets_the_certificate() {
    for mut rig in
        [Rig::joining(&[IDENTITY, BootstrapToken]), Rig::at(LIFE, &[IDENTITY, BootstrapToken])]
    {
        rig.fall_back_on_token();
        rig.answer(Answer::Submitted);
        // `enroll` would give up on that reason.
        assert_eq!(rig.says().1, Reason::CsrPending);
        assert_eq!(rig.after(1), [Action::Poll(BootstrapToken)]);
        rig.install(BootstrapToken);
    }
}

#[test]
fn whatever_becomes_of_the_token_the_denial_is_named_and_the_approver_is_asked_again_after_a_pause()
{
    let endings: [fn(&mut Rig) -> Vec<Action>; 4] = [
        |rig| rig.fail(Reason::ApiUnauthorized),
        |rig| rig.fail(Reason::ConnectFailed),
        |rig| rig.answer(Answer::Denied("".into())),
        |rig| {
            rig.answer(Answer::Submitted);
            rig.after(120);
            rig.answer(Answer::Pending)
        },
    ];
    for ending in endings {
        let mut rig = Rig::at(LIFE, &[IDENTITY, BootstrapToken]);
        for seconds in [10, 20] {
            rig.fall_back_on_token();
            let pause = sleep_of(&ending(&mut rig));
            assert_eq!((pause.as_secs(), rig.says().1), (seconds, Reason::CsrDenied));
            assert!(rig.machine.obstacle().unwrap().message.contains("its words; after that"));
            rig.pass(pause);
        }
    }
}

#[test]
fn without_a_certificate_the_first_minute_of_a_wait_has_no_pause_over_three_seconds() {
    let down = Err(problem(Reason::ConnectFailed));
    for (outcome, longest) in
        [(down, 15), (Ok(Answer::Held("".into())), 30), (Ok(Answer::Approved), 30)]
    {
        let mut rig = Rig::at(LIFE, &[BootstrapToken]);
        rig.poll(BootstrapToken);
        let first_minute = rig.pauses(59, outcome.clone());
        assert_eq!(first_minute.iter().max(), Some(&Duration::from_secs(3)));
        assert!(first_minute.len() < 30);
        assert!(rig.pauses(540, outcome.clone()).len() < 60);
        assert_eq!(rig.pauses(60, outcome).last(), Some(&Duration::from_secs(longest)));
    }
}

#[test]
fn a_node_with_a_certificate_and_a_server_that_throttles_keep_the_usual_backoff() {
    for (age, issuer, reason) in
        [(DUE, Certificate, Reason::ConnectFailed), (LIFE, BootstrapToken, Reason::Throttled)]
    {
        let mut rig = Rig::at(age, &[BootstrapToken]);
        rig.poll(issuer);
        assert_eq!(rig.pauses(60, Err(problem(reason))).last(), Some(&Duration::from_secs(30)));
    }
}
