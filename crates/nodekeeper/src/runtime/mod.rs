//! Runs the steps, each on a thread of its own. `run`, `apply` and `renew` all start one [`Agent`].

mod context;
mod facts;
pub mod log;
mod periodic;
mod runner;
mod shared;
mod state;
mod step;

use std::fs::File;
use std::sync::Arc;

use nodekeeper_core::{Problem, Reason, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

pub use self::context::{Context, Request};
pub use self::facts::Facts;
pub use self::periodic::PeriodicTask;
use self::runner::StepRunner;
pub use self::shared::{Notice, SharedState};
pub use self::state::News;
pub use self::step::{Gauges, POLL, Report, Step, StepSpec, Subscriber};
use crate::host::Host;
use crate::host::files::watch::Watcher;

pub struct Agent {
    pub shared: Arc<SharedState>,
    pub host: Arc<Host>,
    pub runtime: Runtime,
    _lock: Option<File>,
}

impl Agent {
    /// `lock` is kept until the process ends. A dry run has none.
    pub fn new(host: Host, lock: Option<File>, shared: SharedState) -> Result<Self> {
        Ok(Self {
            shared: Arc::new(shared),
            host: Arc::new(host),
            runtime: runtime()?,
            _lock: lock,
        })
    }

    /// Starts the steps for a command that ends once they have settled.
    pub fn start(&self) -> Result<()> {
        self.start_steps(None)
    }

    /// Starts the steps for the daemon, which also wakes them when their files change.
    pub fn start_watching(&self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let watcher = Watcher::new(&self.host.files, move |step| shared.wake_soon(step));
        self.start_steps(Some(Arc::new(watcher)))
    }

    fn start_steps(&self, watcher: Option<Arc<Watcher>>) -> Result<()> {
        for &spec in self.shared.specs() {
            let runner = StepRunner {
                spec,
                shared: Arc::clone(&self.shared),
                host: Arc::clone(&self.host),
                runtime: self.runtime.handle().clone(),
                watcher: watcher.clone(),
            };
            // A child process has its thread's name until it runs its program, so none is `kubelet`.
            let thread = std::thread::Builder::new().name(format!("step-{}", spec.name));
            thread.spawn(move || runner.run_for_ever()).map_err(no_threads)?;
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
            let mut signal = signal(kind).map_err(no_threads)?;
            let host = Arc::clone(&self.host);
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
    let _no_more_writes = host.files.stop_writes();
    std::process::exit(status)
}

pub fn runtime() -> Result<Runtime> {
    // A fixed number, so that a node with 192 cores pays no more than one with two.
    Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(no_threads)
}

pub fn no_threads(error: std::io::Error) -> Problem {
    let remedy = "raise the unit's TasksMax= and LimitNOFILE=";
    Problem::new(Reason::LimitExceeded, format!("cannot start a thread: {error}"), remedy)
}

/// A fresh number in `0..1`, for spreading retries.
pub fn jitter() -> f64 {
    fastrand::f64()
}
