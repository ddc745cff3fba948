//! One node's three years. The product's renewal machine makes every choice; this file stands in
//! for its I/O, for kubelet and for the power switch.

use std::ops::Range;
use std::time::Instant;

use fastrand::Rng;
use nodekeeper_core::cert::info::{CertInfo, Dates};
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::cert::loaded::{Consumer, ReloadMode};
use nodekeeper_core::cert::policy::{Policy, node_jitter};
use nodekeeper_core::cert::renewal::{Action, Answer, Event, Now, Renewal, Snapshot};
use nodekeeper_core::config::RenewAt;
use nodekeeper_core::{Problem, Reason, Result, Time};
use time::Duration;

use crate::cluster::{Cluster, Fault, SPAN, START, random_span};
use crate::disk::{Disk, key_name};

/// The step runs this often when nothing wakes it. The simulation skips the runs that do nothing.
const POLL: Duration = Duration::seconds(15);
/// After this long, the agent may take it that kubelet has re-read its files.
const REREAD: Duration = Duration::minutes(6);

/// A certificate that was on the disk.
#[derive(Debug)]
pub struct Installed {
    pub since: Time,
    pub dates: Dates,
    pub obtainer: Obtainer,
}

/// Who obtained a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obtainer {
    Agent,
    Kubelet,
    Operator,
}

/// A restart of kubelet by the agent.
pub struct Restart {
    pub time: Time,
    pub reload_mode: ReloadMode,
    /// What kubelet held.
    pub loaded: Dates,
    /// What it was restarted for is from another CA.
    pub has_new_issuer: bool,
}

/// What happened, for the tests to judge.
#[derive(Default)]
pub struct History {
    pub has_token: bool,
    pub off: Vec<Range<Time>>,
    pub certificates: Vec<Installed>,
    pub csrs: Vec<Time>,
    pub restarts: Vec<Restart>,
    /// The longest that kubelet held an expired certificate while a valid one was on the disk.
    pub longest_stale: Duration,
}

struct Kubelet {
    starts: u32,
    reload_mode: ReloadMode,
    /// What it really holds, whatever the agent believes.
    loaded: CertInfo,
    /// What it held when the disk last changed.
    loaded_before: CertInfo,
    /// When it next rotates or re-reads its files.
    next_load: Time,
}

pub struct Node<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    policy: Policy,
    history: History,
    disk: Disk,
    kubelet: Kubelet,
    /// The name of the last CSR that the server was sent.
    csr: Option<String>,
    issued: Option<CertInfo>,
    /// Since when kubelet and the disk have been as they are.
    changed: Time,
}

impl<'a> Node<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let instance = format!("i-{:017x}", rng.u64(..)).parse().unwrap();
        let mut off: Vec<_> = (0..6).map(|_| random_span(&mut rng, Duration::days(250))).collect();
        off.sort_by_key(|span| span.start);
        let modes = [ReloadMode::Rotates, ReloadMode::Rereads, ReloadMode::Never];
        let reload_mode = rng.choice(modes).unwrap();
        let first = cluster.issue("joined", START);
        let certificates = vec![Installed {
            since: START,
            dates: first.dates.clone(),
            obtainer: Obtainer::Operator,
        }];
        let kubelet = Kubelet {
            starts: 0,
            reload_mode,
            loaded: first.clone(),
            loaded_before: first.clone(),
            next_load: START,
        };
        let mut node = Self {
            cluster,
            policy: Policy { renew_at: RenewAt::default(), jitter: node_jitter(&instance) },
            history: History { has_token: rng.bool(), off, certificates, ..History::default() },
            rng,
            disk: Disk::holding(first),
            kubelet,
            csr: None,
            issued: None,
            changed: START,
        };
        node.start_kubelet(START);
        node
    }

    /// Runs the three years, from each time at which something happens to the next.
    pub fn live(mut self) -> History {
        let mut now = START;
        let mut off = self.history.off.clone().into_iter().peekable();
        let mut renewal = Renewal::default();
        let mut jitter = self.rng.fork();
        let boot = Instant::now();
        while now < START + SPAN {
            self.note_staleness(now);
            if let Some(span) = off.next_if(|span| span.start <= now) {
                // Only what is on the disk survives.
                now = now.max(span.end);
                renewal = Renewal::new(self.disk.saved.clone());
                self.start_kubelet(now);
                continue;
            }
            self.run_kubelet(now);
            let operator_looks = self.run_operator(now);
            let clock = Now { wall: now, monotonic: boot + (now - START).unsigned_abs() };
            let agent_wakes = self.run_agent(&mut renewal, clock, &mut jitter);

            let power_fails = off.peek().map(|span| span.start);
            let ca_changes = self.cluster.next_rotation(now);
            let mut next = agent_wakes.min(self.kubelet.next_load);
            for time in [operator_looks, power_fails, ca_changes].into_iter().flatten() {
                next = next.min(time);
            }
            assert!(next > now, "the machine does not rest at {now}: {:?}", renewal.phase());
            now = next;
        }
        self.history
    }

    /// Runs one exchange with the machine. Returns when the next could make a difference.
    fn run_agent(&mut self, renewal: &mut Renewal, clock: Now, jitter: &mut Rng) -> Time {
        let now = clock.wall;
        let starts_before = self.kubelet.starts;
        let perform = |action, renewal: &Renewal| self.perform(action, renewal, now);
        let pause = renewal.run(|| clock, || jitter.f64(), perform).unwrap();
        self.disk.saved = renewal.state().clone();

        // With no credential to try, the machine only goes on saying so.
        let is_stranded = !self.history.has_token && self.current().dates.is_expired(now);
        let wakes = if is_stranded { now + SPAN } else { now + pause };
        let is_rereading =
            self.kubelet.reload_mode == ReloadMode::Rereads && now < self.changed + REREAD;
        if is_rereading || self.kubelet.starts != starts_before {
            return wakes.min(now + POLL);
        }
        wakes
    }

    fn current(&self) -> &CertInfo {
        self.disk.certificate().unwrap()
    }

    fn note_staleness(&mut self, now: Time) {
        let since = self.changed.max(self.kubelet.loaded.dates.not_after);
        let stale = now.min(self.current().dates.not_after) - since;
        self.history.longest_stale = self.history.longest_stale.max(stale);
    }

    fn perform(&mut self, action: Action, renewal: &Renewal, now: Time) -> Option<Event> {
        Some(match action {
            Action::Observe => Event::Observed(Box::new(self.snapshot(now))),
            Action::SaveState => {
                self.disk.saved = renewal.state().clone();
                return None;
            }
            Action::SaveKey => {
                self.disk.saved = renewal.state().clone();
                Event::KeySaved(Ok(()))
            }
            Action::CreateKey => Event::KeyCreated(self.disk.new_key()),
            Action::Submit(issuer) => Event::Answered(self.submit(issuer, now)),
            Action::Poll(issuer) => {
                Event::Answered(self.reach(issuer, now).map(|()| self.poll(now)))
            }
            Action::Verify(_) => {
                Event::Verified(self.reach(IssuerKind::BootstrapToken, now).map(|()| true))
            }
            Action::Install(_) => {
                let issued = self.issued.take().unwrap();
                self.install(issued, Obtainer::Agent, now);
                Event::Stored(Ok(()))
            }
            Action::FallBack(spare) => {
                self.install(*spare, Obtainer::Agent, now);
                Event::Stored(Ok(()))
            }
            Action::ReloadConsumer(_) => {
                self.restart_kubelet(now);
                Event::ConsumerReloaded(Ok(()))
            }
            Action::SetAside | Action::WakeAfter(_) => panic!("{action:?}"),
        })
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        let recovery: &[IssuerKind] =
            if self.history.has_token { &[IssuerKind::BootstrapToken] } else { &[] };
        let consumer = Some(Consumer {
            process: self.kubelet.starts.to_string(),
            reload_mode: self.kubelet.reload_mode,
            can_bootstrap: false,
            reads_own_files: false,
        });
        Snapshot { consumer, ..self.disk.snapshot(self.cluster.trust(now), self.policy, recovery) }
    }

    fn reach(&self, issuer: IssuerKind, now: Time) -> Result<()> {
        let is_expired = self.current().dates.is_expired(now);
        assert!(issuer != IssuerKind::Certificate || !is_expired, "an expired one was presented");
        match self.cluster.fault(now) {
            Some(Fault::Unreachable) => Err(Problem::new(Reason::ConnectFailed, "", "")),
            _ => Ok(()),
        }
    }

    fn submit(&mut self, issuer: IssuerKind, now: Time) -> Result<Answer> {
        self.reach(issuer, now)?;
        // The name is taken from the disk, so that a key which was not saved fails the test.
        self.csr = Some(self.disk.saved.pending.as_ref().unwrap().name.clone());
        self.history.csrs.push(now);
        Ok(Answer::Submitted)
    }

    fn poll(&mut self, now: Time) -> Answer {
        let pending = self.disk.saved.pending.as_ref().unwrap();
        if self.csr.as_ref() != Some(&pending.name) {
            return Answer::Gone;
        }
        match self.cluster.fault(now) {
            Some(Fault::Denying) => Answer::Denied("no".into()),
            Some(_) => Answer::Approved,
            None => {
                let issued = self.issued.insert(self.cluster.issue(key_name(&pending.key), now));
                Answer::Issued(Ok(Box::new(issued.clone())))
            }
        }
    }

    fn install(&mut self, new: CertInfo, obtainer: Obtainer, now: Time) {
        self.history.certificates.push(Installed {
            since: now,
            dates: new.dates.clone(),
            obtainer,
        });
        self.disk.install(new);
        self.kubelet.loaded_before = self.kubelet.loaded.clone();
        self.changed = now;
        if self.kubelet.reload_mode == ReloadMode::Rereads {
            self.kubelet.next_load = now + Duration::minutes(5) * self.rng.f64();
        }
    }

    /// A node without a token cannot recover, so an operator joins it again a day after its
    /// certificate has expired. Returns when the operator looks next.
    fn run_operator(&mut self, now: Time) -> Option<Time> {
        if self.history.has_token {
            return None;
        }
        let noticed = self.current().dates.not_after + Duration::DAY;
        if now >= noticed && self.cluster.fault(now).is_none() {
            self.install(self.cluster.issue("joined again", now), Obtainer::Operator, now);
            self.start_kubelet(now);
        }
        Some(noticed.max(now + Duration::HOUR))
    }

    fn restart_kubelet(&mut self, time: Time) {
        // The agent cannot see whether kubelet happened to re-read its files early.
        let Kubelet { reload_mode, loaded, loaded_before, .. } = &self.kubelet;
        let loaded = if *reload_mode == ReloadMode::Rereads { loaded_before } else { loaded };
        let has_new_issuer = loaded.signed_by != self.current().signed_by;
        let restart = Restart {
            time,
            reload_mode: *reload_mode,
            loaded: loaded.dates.clone(),
            has_new_issuer,
        };
        self.history.restarts.push(restart);
        self.start_kubelet(time);
    }

    fn start_kubelet(&mut self, now: Time) {
        // By now the agent has pointed the kubeconfig at the store.
        let is_ours =
            self.history.certificates.last().is_some_and(|last| last.obtainer == Obtainer::Agent);
        if self.kubelet.reload_mode == ReloadMode::Never && is_ours {
            self.kubelet.reload_mode = ReloadMode::Rereads;
        }
        self.kubelet.starts += 1;
        self.load(now);
    }

    fn load(&mut self, now: Time) {
        self.kubelet.loaded = self.current().clone();
        self.changed = now;
        let Dates { not_before, not_after, .. } = self.kubelet.loaded.dates;
        let own_time = not_before + (not_after - not_before) * (0.7 + self.rng.f64() / 5.0);
        self.kubelet.next_load = match self.kubelet.reload_mode {
            ReloadMode::Rotates => own_time.max(now + Duration::MINUTE),
            _ => START + SPAN,
        };
    }

    fn run_kubelet(&mut self, now: Time) {
        if now < self.kubelet.next_load {
            return;
        }
        if self.kubelet.reload_mode == ReloadMode::Rotates {
            if self.kubelet.loaded.dates.is_expired(now) || self.cluster.fault(now).is_some() {
                self.kubelet.next_load = now + Duration::HOUR;
                return;
            }
            self.install(self.cluster.issue("kubelet's own", now), Obtainer::Kubelet, now);
        }
        self.load(now);
    }
}
