//! Each transition, by the actions that follow an event.

mod installation;
mod recovery;
mod requests;
mod stored;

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
