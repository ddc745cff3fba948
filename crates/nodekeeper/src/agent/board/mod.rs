//! Where the steps' reports meet, and what wakes the steps. Its lock is never held across I/O, so
//! the health server and the watchdog can always read it.

mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nodekeeper_core::condition::StepName;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Time};
use nodekeeper_net::Counters;
use tokio::sync::watch;

use super::lane::{Lane, is_echo};
use super::{Cycle, Facts, POLL, Report, logging};
use crate::lock;

/// Lets whoever is changing a file finish first.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// A warning that belongs to the agent rather than to a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    Reload,
    Health,
    Control,
}

pub struct Board {
    inner: Mutex<Inner>,
    alarms: [Condvar; StepName::ALL.len()],
    changed: watch::Sender<()>,
    started: Instant,
    pub counters: Counters,
}

struct Inner {
    lanes: BTreeMap<StepName, Lane>,
    facts: Facts,
    notices: BTreeMap<Notice, Problem>,
    ready_after: Option<Duration>,
}

/// What a step is handed for one cycle.
pub(super) struct Turn {
    pub config: Arc<Config>,
    pub facts: Facts,
    pub reloaded: bool,
    pub renew: bool,
}

impl Board {
    pub fn new(config: Config, steps: &[StepName]) -> Self {
        let config = Arc::new(config);
        let lanes = steps.iter().map(|&step| (step, Lane::new(step, Arc::clone(&config))));
        let assets_ready = (!steps.contains(&StepName::Assets)).then_some(true);
        Self {
            inner: Mutex::new(Inner {
                lanes: lanes.collect(),
                facts: Facts { assets_ready, ..Facts::default() },
                notices: BTreeMap::new(),
                ready_after: None,
            }),
            alarms: Default::default(),
            changed: watch::Sender::new(()),
            started: Instant::now(),
            counters: Counters::default(),
        }
    }

    pub(super) fn steps(&self) -> Vec<StepName> {
        lock(&self.inner).lanes.keys().copied().collect()
    }

    /// Blocks until `step` is due.
    pub(super) fn next_turn(&self, step: StepName) -> Turn {
        let mut inner = lock(&self.inner);
        loop {
            let (now, Inner { lanes, facts, .. }) = (Instant::now(), &mut *inner);
            let pause = match lanes.get_mut(&step) {
                Some(lane) if lane.woken || lane.due <= now => {
                    (lane.woken, lane.busy, lane.heartbeat, lane.due) =
                        (false, true, now, now + POLL);
                    return Turn {
                        config: Arc::clone(&lane.config),
                        facts: facts.clone(),
                        reloaded: std::mem::take(&mut lane.reloaded),
                        renew: std::mem::take(&mut lane.renew),
                    };
                }
                lane => lane.map_or(POLL, |lane| lane.due - now),
            };
            let woken = self.alarms[step as usize].wait_timeout(inner, pause);
            inner = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn report(&self, cx: &Cycle, report: Report) {
        let (step, mut inner) = (cx.step, lock(&self.inner));
        if step == StepName::Assets && !is_echo(&report.condition) {
            self.note_assets(&mut inner, report.ready);
        }
        if step == StepName::Identity && cx.reloaded {
            // Only now, so that no step uses the new configuration with the old clients.
            self.wake_others(&mut inner, step, |lane| {
                (lane.config, lane.reloaded) = (Arc::clone(&cx.config), true)
            });
        }
        let Some(lane) = inner.lanes.get_mut(&step) else { return };
        let news = lane.accept(report, Instant::now(), Time::now_utc());
        let facts = inner.facts.clone();
        drop(inner);
        logging::tell(step, &facts, news);
        // Only now, so that the journal is whole when a waiting `apply` exits.
        self.update(step, |lane| lane.busy = false);
    }

    pub(super) fn mark_ready(&self, step: StepName) {
        if step == StepName::Assets {
            self.note_assets(&mut lock(&self.inner), true);
        }
        self.update(step, |lane| lane.report.ready = true);
    }

    fn update(&self, step: StepName, change: impl FnOnce(&mut Lane)) {
        let mut inner = lock(&self.inner);
        inner.lanes.get_mut(&step).map(change);
        if inner.ready_after.is_none() && inner.is_ready() {
            inner.ready_after = Some(self.started.elapsed());
        }
        self.changed.send_replace(());
    }

    fn note_assets(&self, inner: &mut Inner, ready: bool) {
        if inner.facts.assets_ready.replace(ready) != Some(ready) {
            self.wake_others(inner, StepName::Assets, |_| {});
        }
    }

    pub(super) fn publish(&self, by: StepName, learn: impl FnOnce(&mut Facts)) {
        let mut inner = lock(&self.inner);
        learn(&mut inner.facts);
        self.wake_others(&mut inner, by, |_| {});
    }

    fn wake_others(&self, inner: &mut Inner, by: StepName, change: impl Fn(&mut Lane)) {
        for (step, lane) in inner.lanes.iter_mut().filter(|(step, _)| **step != by) {
            change(lane);
            lane.woken = true;
            self.alarms[*step as usize].notify_one();
        }
    }

    fn ring(&self, step: StepName, change: impl FnOnce(&mut Lane)) {
        lock(&self.inner).lanes.get_mut(&step).map(change);
        self.alarms[step as usize].notify_one();
    }

    pub(super) fn wake(&self, step: StepName) {
        self.ring(step, |lane| lane.woken = true);
    }

    /// Wakes `step` shortly, because one of its files changed.
    pub(super) fn nudge(&self, step: StepName) {
        self.ring(step, |lane| lane.due = lane.due.min(Instant::now() + DEBOUNCE));
    }

    pub(super) fn heartbeat(&self, step: StepName) {
        self.ring(step, |lane| lane.heartbeat = Instant::now());
    }

    pub fn reload(&self, config: Config) {
        let config = Arc::new(config);
        self.ring(StepName::Identity, |lane| {
            (lane.config, lane.reloaded, lane.woken) = (config, true, true)
        });
    }

    /// Sets or clears a warning of the agent's own.
    pub fn notice(&self, notice: Notice, problem: Option<Problem>) {
        let mut inner = lock(&self.inner);
        let before = match &problem {
            Some(problem) => inner.notices.insert(notice, problem.clone()),
            None => inner.notices.remove(&notice),
        };
        let facts = inner.facts.clone();
        drop(inner);
        if let Some(problem) = problem.filter(|problem| before.as_ref() != Some(problem)) {
            logging::span(None, &facts).in_scope(|| logging::warn(&problem));
        }
        self.changed.send_replace(());
    }
}

impl Inner {
    fn is_ready(&self) -> bool {
        self.lanes.values().all(|lane| lane.report.ready)
    }
}
