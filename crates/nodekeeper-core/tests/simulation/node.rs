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

use crate::cluster::{Cluster, Outage, SPAN, START, spell};
use crate::disk::{Disk, key_name};

/// The step runs this often when nothing wakes it. The simulation skips the runs that do nothing.
const POLL: Duration = Duration::seconds(15);
/// Until the agent may take it that kubelet has re-read its files.
const REREAD: Duration = Duration::minutes(6);

/// A certificate that was on the disk.
#[derive(Debug)]
pub struct Stored {
    pub since: Time,
    pub dates: Dates,
    /// The agent obtained it, not kubelet or an operator.
    pub ours: bool,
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
    pub certificates: Vec<Stored>,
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
    acts: Time,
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
        let mut off: Vec<_> = (0..6).map(|_| spell(&mut rng, Duration::days(250))).collect();
        off.sort_by_key(|span| span.start);
        let modes = [ReloadMode::Rotates, ReloadMode::Rereads, ReloadMode::Never];
        let (reload_mode, first) = (rng.choice(modes).unwrap(), cluster.issue("joined", START));
        let certificates = vec![Stored { since: START, dates: first.dates.clone(), ours: false }];
        let (loaded, loaded_before) = (first.clone(), first.clone());
        let mut node = Self {
            cluster,
            policy: Policy { renew_at: RenewAt::default(), jitter: node_jitter(&instance) },
            history: History { has_token: rng.bool(), off, certificates, ..History::default() },
            rng,
            disk: Disk::holding(first),
            kubelet: Kubelet { starts: 0, reload_mode, loaded, loaded_before, acts: START },
            csr: None,
            issued: None,
            changed: START,
        };
        node.start_kubelet(START);
        node
    }

    pub fn live(mut self) -> History {
        let (mut now, mut off) = (START, self.history.off.clone().into_iter().peekable());
        let (mut renewal, mut jitter, boot) = (Renewal::default(), self.rng.fork(), Instant::now());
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
            let operator = self.run_operator(now);
            let (clock, starts) = (
                Now { wall: now, monotonic: boot + (now - START).unsigned_abs() },
                self.kubelet.starts,
            );
            let perform = |action, renewal: &Renewal| self.perform(action, renewal, now);
            let pause = renewal.run(|| clock, || jitter.f64(), perform).unwrap();
            self.disk.saved = renewal.state().clone();

            let is_rereading =
                self.kubelet.reload_mode == ReloadMode::Rereads && now < self.changed + REREAD;
            let poll = (is_rereading || self.kubelet.starts != starts).then_some(now + POLL);
            let (power, rotation) =
                (off.peek().map(|span| span.start), self.cluster.next_rotation(now));
            let others = [Some(self.kubelet.acts), poll, operator, power, rotation];
            // With no credential to try, the machine only goes on saying so.
            let is_stranded = operator.is_some() && self.current().dates.is_expired(now);
            let pause = if is_stranded { SPAN.unsigned_abs() } else { pause };
            let next = others.into_iter().flatten().fold(now + pause, Time::min);
            assert!(next > now, "the machine does not rest at {now}: {:?}", renewal.phase());
            now = next;
        }
        self.history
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
            Action::SaveState | Action::SaveKey => {
                self.disk.saved = renewal.state().clone();
                (action == Action::SaveKey).then_some(Event::KeySaved(Ok(())))?
            }
            Action::CreateKey => Event::KeyCreated(self.disk.new_key()),
            Action::Submit(issuer) => Event::Answered(self.reach(issuer, now).map(|()| {
                // From the disk, so that a key which was not saved shows.
                self.csr = Some(self.disk.saved.pending.as_ref().unwrap().name.clone());
                self.history.csrs.push(now);
                Answer::Submitted
            })),
            Action::Poll(issuer) => {
                Event::Answered(self.reach(issuer, now).map(|()| self.poll(now)))
            }
            Action::Verify(_) => {
                Event::Verified(self.reach(IssuerKind::BootstrapToken, now).map(|()| true))
            }
            Action::Install(_) => {
                let issued = self.issued.take().unwrap();
                self.install(issued, true, now);
                Event::Stored(Ok(()))
            }
            Action::FallBack(spare) => {
                self.install(*spare, true, now);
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
        let token = self.history.has_token.then_some(IssuerKind::BootstrapToken);
        let consumer = Some(Consumer {
            predates_disk: false,
            process: self.kubelet.starts.to_string(),
            reload_mode: self.kubelet.reload_mode,
            can_bootstrap: false,
            reads_own_files: false,
        });
        Snapshot {
            consumer,
            ..self.disk.snapshot(self.cluster.trust(now), self.policy, token.as_slice())
        }
    }

    fn reach(&self, issuer: IssuerKind, now: Time) -> Result<()> {
        let is_expired = self.current().dates.is_expired(now);
        assert!(issuer != IssuerKind::Certificate || !is_expired, "an expired one was presented");
        match self.cluster.outage(now) {
            Some(Outage::Unreachable) => Err(Problem::new(Reason::ConnectFailed, "", "")),
            _ => Ok(()),
        }
    }

    fn poll(&mut self, now: Time) -> Answer {
        let pending = self.disk.saved.pending.as_ref().unwrap();
        match self.cluster.outage(now) {
            _ if self.csr.as_ref() != Some(&pending.name) => Answer::Gone,
            Some(Outage::Denying) => Answer::Denied("no".into()),
            Some(_) => Answer::Approved,
            None => {
                let issued = self.issued.insert(self.cluster.issue(key_name(&pending.key), now));
                Answer::Issued(Ok(Box::new(issued.clone())))
            }
        }
    }

    fn install(&mut self, new: CertInfo, ours: bool, now: Time) {
        self.history.certificates.push(Stored { since: now, dates: new.dates.clone(), ours });
        self.disk.install(new);
        (self.kubelet.loaded_before, self.changed) = (self.kubelet.loaded.clone(), now);
        if self.kubelet.reload_mode == ReloadMode::Rereads {
            self.kubelet.acts = now + Duration::minutes(5) * self.rng.f64();
        }
    }

    /// Joins a node that cannot recover again, a day later. Returns when to look again.
    fn run_operator(&mut self, now: Time) -> Option<Time> {
        let noticed = self.current().dates.not_after + Duration::DAY;
        if !self.history.has_token && now >= noticed && self.cluster.outage(now).is_none() {
            self.install(self.cluster.issue("joined again", now), false, now);
            self.start_kubelet(now);
        }
        (!self.history.has_token).then_some(noticed.max(now + Duration::HOUR))
    }

    fn restart_kubelet(&mut self, time: Time) {
        // The agent cannot see whether kubelet happened to re-read its files early.
        let Kubelet { reload_mode, loaded, loaded_before, .. } = &self.kubelet;
        let loaded = if *reload_mode == ReloadMode::Rereads { loaded_before } else { loaded };
        let has_new_issuer = loaded.signed_by != self.current().signed_by;
        let (reload_mode, loaded) = (*reload_mode, loaded.dates.clone());
        self.history.restarts.push(Restart { time, reload_mode, loaded, has_new_issuer });
        self.start_kubelet(time);
    }

    fn start_kubelet(&mut self, now: Time) {
        // By now the agent has pointed the kubeconfig at the store.
        let is_ours = self.history.certificates.last().is_some_and(|last| last.ours);
        if self.kubelet.reload_mode == ReloadMode::Never && is_ours {
            self.kubelet.reload_mode = ReloadMode::Rereads;
        }
        self.kubelet.starts += 1;
        self.load(now);
    }

    fn load(&mut self, now: Time) {
        (self.kubelet.loaded, self.changed) = (self.current().clone(), now);
        let Dates { not_before, not_after, .. } = self.kubelet.loaded.dates;
        let own_time = not_before + (not_after - not_before) * (0.7 + self.rng.f64() / 5.0);
        self.kubelet.acts = match self.kubelet.reload_mode {
            ReloadMode::Rotates => own_time.max(now + Duration::MINUTE),
            _ => START + SPAN,
        };
    }

    fn run_kubelet(&mut self, now: Time) {
        if now < self.kubelet.acts {
            return;
        }
        if self.kubelet.reload_mode == ReloadMode::Rotates {
            if self.kubelet.loaded.dates.is_expired(now) || self.cluster.outage(now).is_some() {
                self.kubelet.acts = now + Duration::HOUR;
                return;
            }
            self.install(self.cluster.issue("kubelet's own", now), false, now);
        }
        self.load(now);
    }
}
