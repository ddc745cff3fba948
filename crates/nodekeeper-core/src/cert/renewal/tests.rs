//! Each transition, by the actions that follow an event.

use IssuerKind::{BootstrapToken, Certificate, Temporary};

use super::*;
use crate::cert::assess::{Observed, Place, Stored};
use crate::cert::loaded::{Consumer, ReloadMode};
use crate::cert::samples::{T, at, issued, policy, profile};
use crate::cert::trust::TrustBundle;
use crate::status::condition::State;
use crate::{Reason, Secret};

const LIFE: u64 = 100_000;
const DUE: u64 = LIFE / 2;

struct Rig {
    machine: Renewal,
    snapshot: Snapshot,
    now: Now,
}

fn problem(reason: Reason) -> Problem {
    Problem::new(reason, "", "")
}

fn is_rest(actions: &[Action]) -> bool {
    matches!(actions, [Action::WakeAfter(pause)] if !pause.is_zero())
}

fn verify(certificate: &CertInfo) -> [Action; 1] {
    [Action::Verify(certificate.fingerprint().clone())]
}

fn fall_back(spare: &CertInfo) -> [Action; 2] {
    [Action::SaveState, Action::FallBack(Box::new(spare.clone()))]
}

impl Rig {
    /// A certificate that was issued at 0, seen this many seconds later.
    fn at(seconds: u64, recovery: &[IssuerKind]) -> Self {
        let stored = Stored::Present(Box::new(issued(T, LIFE)));
        let snapshot = Snapshot {
            name: "certificate".into(),
            observed: Observed::new(Place { name: "store".into(), is_ours: true, stored }),
            profile: profile(),
            trust: TrustBundle::default(),
            policy: policy(0.0),
            issuers: [&[Certificate], recovery].concat(),
            blocked: None,
            can_verify: true,
            consumer: None,
            restart: RestartMethod {
                reader: "k".into(),
                is_allowed: true,
                remedy: "".into(),
                reason: crate::Reason::KubeletRestartNeeded,
            },
            revision: 0,
        };
        let now = Now { wall: at(seconds), monotonic: Instant::now() };
        Self { machine: Renewal::default(), snapshot, now }
    }

    fn with_kubelet(mut self) -> Self {
        let (process, reload_mode) = ("1".into(), ReloadMode::Rotates);
        self.snapshot.consumer =
            Some(Consumer { process, reload_mode, can_bootstrap: false, reads_own_files: false });
        self
    }

    fn tell(&mut self, event: Event) -> Vec<Action> {
        self.machine.handle(event, self.now, 1.0)
    }

    fn observe(&mut self) -> Vec<Action> {
        self.tell(Event::Observed(Box::new(self.snapshot.clone())))
    }

    fn after(&mut self, seconds: u64) -> Vec<Action> {
        let span = Duration::from_secs(seconds);
        self.now = Now { wall: self.now.wall + span, monotonic: self.now.monotonic + span };
        self.observe()
    }

    fn answer(&mut self, answer: Answer) -> Vec<Action> {
        self.tell(Event::Answered(Ok(answer)))
    }

    fn fail(&mut self, reason: Reason) -> Vec<Action> {
        self.tell(Event::Answered(Err(problem(reason))))
    }

    fn put(&mut self, certificate: &CertInfo) {
        self.snapshot.observed.named.stored = Stored::Present(Box::new(certificate.clone()));
    }

    fn fresh(&self) -> CertInfo {
        issued(self.now.wall, LIFE)
    }

    fn hand_out(&mut self, certificate: &CertInfo) -> Vec<Action> {
        self.answer(Answer::Issued(Ok(Box::new(certificate.clone()))))
    }

    fn create_key(&mut self) -> Vec<Action> {
        self.tell(Event::KeyCreated(NewKey { pem: Secret::new("key"), fingerprint: "f".into() }))
    }

    /// Up to the moment that the CSR is sent.
    #[track_caller]
    fn submit(&mut self, issuer: IssuerKind) {
        assert_eq!(self.observe(), [Action::CreateKey]);
        assert_eq!(self.create_key(), [Action::SaveKey]);
        assert_eq!(self.tell(Event::KeySaved(Ok(()))), [Action::Submit(issuer)]);
    }

    /// Up to the first poll.
    #[track_caller]
    fn poll(&mut self, issuer: IssuerKind) {
        self.submit(issuer);
        assert!(is_rest(&self.answer(Answer::Submitted)));
        assert_eq!(self.after(1), [Action::Poll(issuer)]);
    }

    /// From the poll to the installation.
    #[track_caller]
    fn install(&mut self, issuer: IssuerKind) -> CertInfo {
        let new = self.fresh();
        assert_eq!(self.hand_out(&new), verify(&new));
        assert_eq!(self.tell(Event::Verified(Ok(true))), [Action::Observe]);
        assert_eq!(self.observe(), [Action::SaveState, Action::Install(issuer)]);
        new
    }

    #[track_caller]
    fn renew(&mut self, issuer: IssuerKind) -> Vec<Action> {
        self.poll(issuer);
        let new = self.install(issuer);
        self.put(&new);
        self.tell(Event::Stored(Ok(())))
    }

    /// Has the server refuse the certificate in use until the machine believes it.
    #[track_caller]
    fn reject(&mut self) {
        let current = self.snapshot.observed.named.certificate().unwrap().clone();
        self.tell(Event::Presented { fingerprint: current.fingerprint().clone(), accepted: false });
        assert_eq!(self.observe(), verify(&current));
        assert!(is_rest(&self.tell(Event::Verified(Ok(false)))));
        assert_eq!(self.says(), (State::Ok, Reason::CertificateValid));
        assert_eq!(self.after(5), verify(&current));
        assert!(is_rest(&self.tell(Event::Verified(Ok(false)))));
        assert_eq!(self.says(), (State::Degraded, Reason::ApiUnauthorized));
        assert_eq!(self.after(25), verify(&current));
        assert_eq!(self.tell(Event::Verified(Ok(false))), [Action::Observe]);
    }

    fn says(&self) -> (State, Reason) {
        let condition = self.machine.status(self.now).unwrap().condition;
        (condition.state, condition.detail.reason)
    }
}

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

#[test]
fn what_is_not_ours_is_left_alone() {
    let mut rig = Rig::at(LIFE, &[BootstrapToken]);
    rig.snapshot.observed.named.stored = Stored::Unmanaged("a token".into());
    rig.tell(Event::RenewRequested);
    assert!(is_rest(&rig.observe()));
    assert_eq!(rig.says(), (State::Ok, Reason::CertificateNotManaged));
}

#[test]
fn the_remedy_for_a_refused_ticket_names_the_ticket() {
    let mut rig = Rig::at(LIFE, &[IssuerKind::InstanceIdentity]);
    rig.submit(IssuerKind::InstanceIdentity);
    rig.fail(Reason::ApiUnauthorized);
    let remedy = rig.machine.status(rig.now).unwrap().condition.detail.remedy;
    assert!(remedy.starts_with("check [certificate.instance_identity] ticket"), "{remedy}");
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
