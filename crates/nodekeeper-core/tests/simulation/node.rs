//! One node's three years. Every choice of when to act is the product's; this file stands in for
//! the certificate step's I/O, for kubelet and for the power switch.

use std::ops::Range;
use std::time::Instant;

use fastrand::Rng;
use nodekeeper_core::backoff::{self, Schedule};
use nodekeeper_core::cert::renewal::{
    Cooldown, Dates, IssuerKind, Next, Policy, Situation, node_jitter,
};
use nodekeeper_core::cert::restart::{LoadedCert, ReloadMode};
use nodekeeper_core::config::RenewAt;
use nodekeeper_core::{Problem, Reason, Time};
use time::Duration;

use crate::cluster::{Cluster, Outage, SPAN, START, spell};

/// The step runs this often when nothing wakes it. The simulation skips the runs that do nothing.
const POLL: Duration = Duration::seconds(15);

/// A certificate that was on the disk.
pub struct Stored {
    pub since: Time,
    pub dates: Dates,
    /// The agent obtained it, not kubelet or an operator.
    pub ours: bool,
}

/// What happened, for the tests to judge.
#[derive(Default)]
pub struct History {
    pub has_token: bool,
    pub off: Vec<Range<Time>>,
    pub certificates: Vec<Stored>,
    pub csrs: Vec<Time>,
    /// When the agent restarted kubelet, what kind of kubelet it was, and what that held.
    pub restarts: Vec<(Time, ReloadMode, Dates)>,
    /// The longest that kubelet held an expired certificate while a valid one was on the disk.
    pub longest_stale: Duration,
}

pub struct Node<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    policy: Policy,
    history: History,
    disk: Dates,
    /// The agent, not kubelet, put `disk` there.
    ours: bool,
    cooldown: Option<Cooldown>,
    /// When the outstanding CSR was sent.
    pending: Option<Time>,
    polls: u32,
    schedule: Schedule,
    monotonic_start: Instant,
    loaded: LoadedCert,
    /// What kubelet really holds, kept apart from what the agent believes it to hold.
    kubelet: Dates,
    /// What it held when the disk last changed.
    kubelet_before: Dates,
    /// When kubelet next rotates or re-reads its files.
    kubelet_acts: Time,
    /// Since when kubelet and the disk have been as they are.
    changed: Time,
}

impl<'a> Node<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let instance = format!("i-{:017x}", rng.u64(..)).parse().unwrap();
        let mut off: Vec<_> = (0..6).map(|_| spell(&mut rng, Duration::days(250))).collect();
        off.sort_by_key(|span| span.start);
        let reload_mode =
            rng.choice([ReloadMode::Rotates, ReloadMode::Rereads, ReloadMode::Never]).unwrap();
        let disk = cluster.issue(START);
        let certificates = vec![Stored { since: START, dates: disk.clone(), ours: false }];
        let mut node = Self {
            cluster,
            policy: Policy { renew_at: RenewAt::default(), jitter: node_jitter(&instance) },
            history: History { has_token: rng.bool(), off, certificates, ..History::default() },
            rng,
            ours: false,
            cooldown: None,
            pending: None,
            polls: 0,
            schedule: Schedule::default(),
            monotonic_start: Instant::now(),
            loaded: LoadedCert::at_start(String::new(), reload_mode, None),
            kubelet: disk.clone(),
            kubelet_before: disk.clone(),
            kubelet_acts: START,
            changed: START,
            disk,
        };
        node.start_kubelet(START);
        node
    }

    pub fn live(mut self) -> History {
        let (mut now, mut off) = (START, self.history.off.clone().into_iter().peekable());
        while now < START + SPAN {
            self.note_staleness(now);
            if let Some(span) = off.next_if(|span| span.start <= now) {
                // Only what is on the disk survives.
                now = now.max(span.end);
                (self.schedule, self.polls) = Default::default();
                self.start_kubelet(now);
                continue;
            }
            self.run_kubelet(now);
            let renewal = self.renew(now);
            let restart = self.tend_kubelet(now);
            let others = [Some(self.kubelet_acts), restart, off.peek().map(|span| span.start)];
            now = others.into_iter().flatten().fold(renewal, Time::min);
        }
        self.history
    }

    fn note_staleness(&mut self, now: Time) {
        let stale = now.min(self.disk.not_after) - self.changed.max(self.kubelet.not_after);
        self.history.longest_stale = self.history.longest_stale.max(stale);
    }

    /// Returns when to look again.
    fn renew(&mut self, now: Time) -> Time {
        let valid = Some(&self.disk).filter(|disk| !disk.is_expired(now));
        let situation = Situation {
            current: valid,
            urgent: self.pending.is_some(),
            cooldown: self.cooldown.as_ref(),
        };
        if let Next::Rest(until) = self.policy.next(&situation, now) {
            return until;
        }
        let recovery = self.history.has_token.then_some(IssuerKind::BootstrapToken);
        if IssuerKind::in_order(valid.is_some(), recovery.as_slice()).is_empty() {
            // An operator joins it again, some hours later.
            if now > self.disk.not_after + Duration::DAY && self.cluster.outage(now).is_none() {
                self.install(self.cluster.issue(now), false, now);
                self.start_kubelet(now);
            }
            return now + Duration::HOUR;
        }
        let instant = self.monotonic_start + (now - START).unsigned_abs();
        if self.schedule.is_due(instant) {
            self.request(now, instant);
        }
        now + self.schedule.wait(instant)
    }

    fn request(&mut self, now: Time, instant: Instant) {
        let jitter = self.rng.f64();
        match (self.cluster.outage(now), self.pending) {
            (Some(Outage::Unreachable), _) => {
                self.schedule.failed(Reason::ConnectFailed, instant, jitter);
            }
            (_, None) | (Some(Outage::Unsigned), _) => {
                let sent = *self.pending.get_or_insert_with(|| {
                    self.history.csrs.push(now);
                    now
                });
                // The step's own pauses for a CSR that is young, and for one that is not.
                let longest = if now - sent < Duration::seconds(30) { 3_000 } else { 30_000 };
                let [first, longest] = [50, longest].map(std::time::Duration::from_millis);
                let pause = backoff::delay(first, longest, self.polls, jitter);
                self.schedule.succeeded(pause, instant, 0.5);
                self.polls += 1;
            }
            (Some(Outage::Denying), Some(_)) => {
                let (why, disk) = (Problem::new(Reason::CsrDenied, "", ""), Some(&self.disk));
                self.cooldown =
                    Some(Cooldown::refused(self.cooldown.as_ref(), why, disk, now, jitter));
                (self.pending, self.schedule, self.polls) = Default::default();
            }
            (None, Some(_)) => {
                let (new, ca_end) = (self.cluster.issue(now), self.cluster.ca_end(now));
                let cooldown = self.policy.after_issue(Some(&self.disk), &new, Some(ca_end), now);
                self.install(new, true, now);
                self.cooldown = cooldown;
            }
        }
    }

    fn install(&mut self, new: Dates, ours: bool, now: Time) {
        self.loaded.observe(Some(&self.disk), self.ours, now);
        self.history.certificates.push(Stored { since: now, dates: new.clone(), ours });
        (self.disk, self.ours, self.changed) = (new, ours, now);
        self.kubelet_before = self.kubelet.clone();
        (self.pending, self.cooldown, self.schedule, self.polls) = Default::default();
        if self.loaded.reload_mode == ReloadMode::Rereads {
            self.kubelet_acts = now + Duration::minutes(5) * self.rng.f64();
        }
    }

    fn start_kubelet(&mut self, now: Time) {
        // By now the agent has pointed the kubeconfig at the store.
        let is_repointed = self.loaded.reload_mode == ReloadMode::Never && self.ours;
        let reload_mode = if is_repointed { ReloadMode::Rereads } else { self.loaded.reload_mode };
        self.loaded = LoadedCert::at_start(String::new(), reload_mode, Some(self.disk.clone()));
        self.load(now);
    }

    fn load(&mut self, now: Time) {
        (self.kubelet, self.changed) = (self.disk.clone(), now);
        let Dates { not_before, not_after, .. } = self.kubelet;
        let own_time = not_before + (not_after - not_before) * (0.7 + self.rng.f64() / 5.0);
        self.kubelet_acts = match self.loaded.reload_mode {
            ReloadMode::Rotates => own_time.max(now + Duration::MINUTE),
            _ => START + SPAN,
        };
    }

    fn run_kubelet(&mut self, now: Time) {
        if now < self.kubelet_acts {
            return;
        }
        if self.loaded.reload_mode == ReloadMode::Rotates {
            if self.kubelet.is_expired(now) || self.cluster.outage(now).is_some() {
                self.kubelet_acts = now + Duration::HOUR;
                return;
            }
            self.install(self.cluster.issue(now), false, now);
        }
        self.load(now);
    }

    /// Returns when to look again, if there is a reason to.
    fn tend_kubelet(&mut self, now: Time) -> Option<Time> {
        self.loaded.observe(Some(&self.disk), self.ours, now);
        let restart = self.loaded.restart_time(Some(&self.disk), self.policy.jitter, now);
        if restart.is_some_and(|time| time <= now) {
            // The agent cannot see whether kubelet happened to re-read its files early.
            let rereads = self.loaded.reload_mode == ReloadMode::Rereads;
            let loaded = if rereads { &self.kubelet_before } else { &self.kubelet };
            self.history.restarts.push((now, self.loaded.reload_mode, loaded.clone()));
            self.start_kubelet(now);
            return None;
        }
        let is_rereading =
            self.loaded.reload_mode == ReloadMode::Rereads && self.loaded.replaced.is_some();
        is_rereading.then_some(now + POLL).into_iter().chain(restart).min()
    }
}
