//! Runs the steps, each on a thread of its own. `run`, `apply` and `renew` all start one of these.

pub mod log;
mod periodic;
mod shared;
mod state;
mod step;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::{Problem, Reason, Result, Time};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};

pub use self::periodic::PeriodicTask;
pub use self::shared::{Notice, SharedState};
pub use self::state::News;
pub use self::step::{
    Context, Facts, Gauges, POLL, Report, Role, Step, StepSpec, Subscriber, jitter,
};
use crate::host::Host;
use crate::host::watch::Watcher;

/// How often files are looked at when inotify cannot say that they changed.
const BLIND_POLL: Duration = Duration::from_secs(1);

pub struct Agent {
    pub shared: Arc<SharedState>,
    pub host: Arc<Host>,
    pub runtime: Runtime,
    _lock: Option<File>,
}

impl Agent {
    /// `lock` is kept until the process ends. A dry run has none.
    pub fn new(host: Host, lock: Option<File>, shared: SharedState) -> Result<Self> {
        let (shared, host) = (Arc::new(shared), Arc::new(host));
        Ok(Self { shared, host, runtime: runtime()?, _lock: lock })
    }

    /// Only an agent that stays has a use for watching files.
    pub fn start(&self, watch_files: bool) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let watcher =
            watch_files.then(|| Arc::new(Watcher::new(move |step| shared.wake_soon(step))));
        for &step in self.shared.specs() {
            let (shared, host) = (Arc::clone(&self.shared), Arc::clone(&self.host));
            let (runtime, watcher) = (self.runtime.handle().clone(), watcher.clone());
            let thread = std::thread::Builder::new().name(step.name.to_string());
            let run = move || drive(step, &shared, &host, &runtime, watcher.as_deref());
            thread.spawn(run).map_err(no_threads)?;
        }
        Ok(())
    }

    pub fn exit(&self, status: u8) -> ! {
        exit(&self.host, status.into())
    }

    /// Has SIGTERM and SIGINT wait for a write to end. The status is the one that a shell reports.
    pub fn exit_on_signal(&self) -> Result<()> {
        let _runtime = self.runtime.enter();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, host) = (signal(kind).map_err(no_threads)?, Arc::clone(&self.host));
            tokio::spawn(async move {
                signal.recv().await;
                tokio::task::block_in_place(|| exit(&host, 128 + kind.as_raw_value()))
            });
        }
        Ok(())
    }
}

/// Ends the process between writes. The steps are not asked: one may be waiting on a request.
fn exit(host: &Host, status: i32) -> ! {
    let _no_more_writes = host.quiesce();
    std::process::exit(status)
}

pub fn runtime() -> Result<Runtime> {
    // A fixed number, so that a node with 192 cores pays no more than one with two.
    Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(no_threads)
}

pub fn no_threads(error: std::io::Error) -> Problem {
    let remedy = "check the node's free memory, and the unit's TasksMax= and LimitNOFILE=";
    Problem::new(Reason::LimitExceeded, format!("cannot start a thread: {error}"), remedy)
}

fn drive(
    spec: StepSpec,
    shared: &Arc<SharedState>,
    host: &Host,
    runtime: &Handle,
    watcher: Option<&Watcher>,
) {
    let (name, mut step, mut instance) = (spec.name, (spec.new)(), None);
    loop {
        let trigger = shared.next_trigger(name);
        let known = trigger.facts.identity.as_ref().map(|identity| identity.instance_id.clone());
        // What a step remembers holds for one instance.
        if spec.role != Role::Identifies && instance.is_some() && instance != known {
            step = (spec.new)();
        }
        instance = known;
        let span = log::span(Some(name), &trigger.facts);
        let cx = Context {
            host,
            config: trigger.config,
            facts: trigger.facts,
            now: Time::now_utc(),
            reloaded: trigger.reloaded,
            renew: trigger.renew,
            runtime,
            counters: &shared.counters,
            shared,
            step: name,
        };
        let mut report = span.in_scope(|| step.reconcile(&cx));
        let paths = std::mem::take(&mut report.watch);
        match watcher.map(|watcher| watcher.watch(host, name, &paths)) {
            Some(Ok(true)) => shared.wake_soon(name),
            Some(Err(problem)) if !paths.is_empty() => {
                report.again = report.again.min(BLIND_POLL);
                report.warnings.push(problem);
            }
            _ => {}
        }
        shared.report(&cx, report);
    }
}
