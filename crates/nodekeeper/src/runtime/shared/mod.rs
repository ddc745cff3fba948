//! Where the steps' reports meet, and what wakes the steps. Its lock is never held across I/O, so
//! the health server and the watchdog can always read it.

mod view;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::status::cluster::NodeEvent;
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Problem, Time};
use nodekeeper_net::Counters;
use tokio::sync::watch;

use super::state::StepState;
use super::{Context, Facts, POLL, Report, Role, StepSpec, Subscriber, log};
use crate::lock;

/// Lets whoever is changing a file finish first.
const DEBOUNCE: Duration = Duration::from_millis(50);
const MAX_EVENTS: usize = 16;

/// Trouble that belongs to the agent rather than to a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    /// The only one that makes the node unhealthy: what runs is not what the operator wrote, and
    /// nobody was at hand to see the mistake.
    Fallback,
    Reload,
    Health,
    Control,
}

pub struct SharedState {
    inner: Mutex<Inner>,
    specs: Vec<StepSpec>,
    subscriber: Subscriber,
    alarms: [Condvar; StepName::ALL.len()],
    changed: watch::Sender<()>,
    started: Instant,
    pub counters: Counters,
}

struct Inner {
    steps: BTreeMap<StepName, StepState>,
    facts: Facts,
    notices: BTreeMap<Notice, Problem>,
    ready_after: Option<Duration>,
    /// Those that the cluster has yet to be told of, oldest first.
    events: VecDeque<NodeEvent>,
}

/// What a step is handed for one run.
pub(super) struct Trigger {
    pub config: Arc<Config>,
    pub facts: Facts,
    pub reloaded: bool,
    pub renew: bool,
}

impl SharedState {
    /// `facts` is what is known before any step has run.
    pub fn new(config: Config, specs: Vec<StepSpec>, facts: Facts, subscriber: Subscriber) -> Self {
        let config = Arc::new(config);
        let steps =
            specs.iter().map(|spec| (spec.name, StepState::new(spec.name, Arc::clone(&config))));
        Self {
            inner: Mutex::new(Inner {
                steps: steps.collect(),
                facts,
                notices: BTreeMap::new(),
                ready_after: None,
                events: VecDeque::new(),
            }),
            specs,
            subscriber,
            alarms: Default::default(),
            changed: watch::Sender::new(()),
            started: Instant::now(),
            counters: Counters::default(),
        }
    }

    pub(super) fn specs(&self) -> &[StepSpec] {
        &self.specs
    }

    fn step_that(&self, role: Role) -> Option<StepName> {
        self.specs.iter().find(|spec| spec.role == role).map(|spec| spec.name)
    }

    /// Blocks until `step` is due.
    pub(super) fn next_trigger(&self, step: StepName) -> Trigger {
        let mut inner = lock(&self.inner);
        loop {
            let (now, Inner { steps, facts, .. }) = (Instant::now(), &mut *inner);
            let pause = match steps.get_mut(&step) {
                Some(state) if state.woken || state.due <= now => {
                    (state.woken, state.busy, state.heartbeat, state.due) =
                        (false, true, now, now + POLL);
                    return Trigger {
                        config: Arc::clone(&state.config),
                        facts: facts.clone(),
                        reloaded: std::mem::take(&mut state.reloaded),
                        renew: std::mem::take(&mut state.renew),
                    };
                }
                state => state.map_or(POLL, |state| state.due - now),
            };
            let woken = self.alarms[step as usize].wait_timeout(inner, pause);
            inner = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn report(&self, cx: &Context, report: Report) {
        let (step, mut inner) = (cx.step, lock(&self.inner));
        if cx.reloaded && self.step_that(Role::Identifies) == Some(step) {
            // Only now, so that no step uses the new configuration with the old clients.
            self.wake_others(&mut inner, step, |state| {
                (state.config, state.reloaded) = (Arc::clone(&cx.config), true)
            });
        }
        let Some(state) = inner.steps.get_mut(&step) else { return };
        let news = state.accept(report, Instant::now(), Time::now_utc());
        let facts = inner.facts.clone();
        drop(inner);
        (self.subscriber)(step, &facts, news);
        // Only now, so that the journal is whole when a waiting `apply` exits.
        self.update(step, |state| state.busy = false);
    }

    pub(super) fn mark_ready(&self, step: StepName) {
        self.update(step, |state| state.report.ready = true);
    }

    fn update(&self, step: StepName, change: impl FnOnce(&mut StepState)) {
        let mut inner = lock(&self.inner);
        inner.steps.get_mut(&step).map(change);
        if inner.ready_after.is_none() && inner.is_ready() {
            inner.ready_after = Some(self.started.elapsed());
        }
        self.changed.send_replace(());
    }

    pub(super) fn publish(&self, by: StepName, learn: impl FnOnce(&mut Facts)) {
        let mut inner = lock(&self.inner);
        learn(&mut inner.facts);
        self.wake_others(&mut inner, by, |_| {});
    }

    pub(super) fn add_event(&self, event: NodeEvent) {
        let events = &mut lock(&self.inner).events;
        events.drain(..events.len().saturating_sub(MAX_EVENTS - 1));
        events.push_back(event);
    }

    pub(super) fn take_event(&self) -> Option<NodeEvent> {
        lock(&self.inner).events.pop_front()
    }

    fn wake_others(&self, inner: &mut Inner, by: StepName, change: impl Fn(&mut StepState)) {
        for (step, state) in inner.steps.iter_mut().filter(|(step, _)| **step != by) {
            change(state);
            state.woken = true;
            self.alarms[*step as usize].notify_one();
        }
    }

    fn signal(&self, step: StepName, change: impl FnOnce(&mut StepState)) {
        lock(&self.inner).steps.get_mut(&step).map(change);
        self.alarms[step as usize].notify_one();
    }

    pub(super) fn wake(&self, step: StepName) {
        self.signal(step, |state| state.woken = true);
    }

    /// Wakes `step` shortly, because one of its files changed.
    pub(super) fn wake_soon(&self, step: StepName) {
        self.signal(step, |state| state.due = state.due.min(Instant::now() + DEBOUNCE));
    }

    pub(super) fn heartbeat(&self, step: StepName) {
        self.signal(step, |state| state.heartbeat = Instant::now());
    }

    pub fn reload(&self, config: Config) {
        let config = Arc::new(config);
        let Some(first) = self.step_that(Role::Identifies) else { return };
        self.signal(first, |state| {
            (state.config, state.reloaded, state.woken) = (config, true, true)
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
        log::span(None, &facts).in_scope(|| match (&before, &problem) {
            (Some(before), None) => log::all_clear(before),
            (_, Some(new)) if before != problem => log::warn(new),
            _ => {}
        });
        self.changed.send_replace(());
    }
}

impl Inner {
    fn is_ready(&self) -> bool {
        self.steps.values().all(|state| state.report.ready)
    }
}
