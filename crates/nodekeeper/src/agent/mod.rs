//! Runs the steps, each on a thread of its own. `run`, `apply` and `renew` all start one of these.

mod board;
pub mod control;
pub mod daemon;
mod errand;
mod lane;
pub mod logging;
mod step;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::condition::StepName;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result, Time};
use tokio::runtime::{Builder, Handle, Runtime};

pub use self::board::{Board, Notice};
pub use self::errand::Errand;
pub use self::step::{Cycle, Facts, Gauges, POLL, Report, Step, jitter};
use crate::host::Host;
use crate::host::watch::Watcher;
use crate::steps;

/// How often files are looked at when inotify cannot say that they changed.
const BLIND_POLL: Duration = Duration::from_secs(1);

pub struct Agent {
    pub board: Arc<Board>,
    pub host: Arc<Host>,
    pub runtime: Runtime,
    _lock: Option<File>,
}

impl Agent {
    /// Becomes the one writer, and clears up after a run that was killed.
    pub fn new(host: Host, config: Config, steps: &[StepName]) -> Result<Self> {
        let lock = host.plan().is_none().then(|| host.lock()).transpose()?;
        if lock.is_some() {
            steps::recover(&host, &config);
        }
        let board = Arc::new(Board::new(config, steps));
        Ok(Self { board, host: Arc::new(host), runtime: runtime()?, _lock: lock })
    }

    /// Only an agent that stays has a use for watching files.
    pub fn start(&self, watch_files: bool) -> Result<()> {
        let board = Arc::clone(&self.board);
        let watcher = watch_files.then(|| Arc::new(Watcher::new(move |step| board.nudge(step))));
        for step in self.board.steps() {
            let (board, host) = (Arc::clone(&self.board), Arc::clone(&self.host));
            let (runtime, watcher) = (self.runtime.handle().clone(), watcher.clone());
            let thread = std::thread::Builder::new().name(step.to_string());
            let run = move || drive(step, &board, &host, &runtime, watcher.as_deref());
            thread.spawn(run).map_err(no_threads)?;
        }
        Ok(())
    }

    /// Ends the process between writes. The steps are not asked: one may be waiting on a request.
    pub fn exit(&self, status: u8) -> ! {
        let _no_more_writes = self.host.quiesce();
        std::process::exit(status.into())
    }
}

pub fn runtime() -> Result<Runtime> {
    // A fixed number, so that a node with 192 cores pays no more than one with two.
    Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(no_threads)
}

fn no_threads(error: std::io::Error) -> Problem {
    let remedy = "check the node's free memory, and the unit's TasksMax= and LimitNOFILE=";
    Problem::new(Reason::LimitExceeded, format!("cannot start a thread: {error}"), remedy)
}

fn drive(
    name: StepName,
    board: &Arc<Board>,
    host: &Host,
    runtime: &Handle,
    watcher: Option<&Watcher>,
) {
    let (mut step, mut instance) = (steps::new(name), None);
    loop {
        let turn = board.next_turn(name);
        let known = turn.facts.identity.as_ref().map(|identity| identity.instance_id.clone());
        // What a step remembers holds for one instance.
        if name != StepName::Identity && instance.is_some() && instance != known {
            step = steps::new(name);
        }
        instance = known;
        let span = logging::span(Some(name), &turn.facts);
        let cx = Cycle {
            host,
            config: turn.config,
            facts: turn.facts,
            now: Time::now_utc(),
            reloaded: turn.reloaded,
            renew: turn.renew,
            runtime,
            counters: &board.counters,
            board,
            step: name,
        };
        let mut report = span.in_scope(|| step.cycle(&cx));
        let paths = std::mem::take(&mut report.watch);
        match watcher.map(|watcher| watcher.watch(host, name, &paths)) {
            Some(Ok(true)) => board.nudge(name),
            Some(Err(problem)) if !paths.is_empty() => {
                report.again = report.again.min(BLIND_POLL);
                report.warnings.push(problem);
            }
            _ => {}
        }
        board.report(&cx, report);
    }
}
