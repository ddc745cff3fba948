//! A running `nodekeeper run`, watched through its HTTP routes.

use std::net::SocketAddr;
use std::process::Command;

use super::{Condition, Output, Process, Response, Signal, Status, eventually, request};

/// Dereferences to its [`Process`], for the log and for signals.
pub struct Daemon {
    process: Process,
    health: SocketAddr,
}

impl Daemon {
    /// Returns once `command` answers on `health`.
    #[track_caller]
    pub fn start(command: &mut Command, health: SocketAddr) -> Self {
        let daemon = Self { process: Process::start(command), health };
        daemon.get("/livez");
        daemon
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        eventually(&format!("an answer to GET {path}"), || {
            assert!(self.is_running(), "the agent has exited");
            request(self.health, "GET", path)
        })
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        let body = self.get("/status").body;
        Status(serde_json::from_str(&body).unwrap_or_else(|error| panic!("{error} in {body:?}")))
    }

    /// The value of the first series whose name and labels hold all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> Option<f64> {
        let body = self.get("/metrics").body;
        let mut series = body.lines().filter(|line| !line.starts_with('#'));
        let line = series.find(|line| parts.iter().all(|part| line.contains(part)))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    /// Waits for any condition, on the status or not. A failure shows the status and the log.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut(&Status) -> bool) -> Status {
        eventually(what, || {
            let status = self.status();
            if holds(&status) { Ok(status) } else { Err(status) }
        })
    }

    #[track_caller]
    pub fn wait_for(&self, step: &str, state: &str, reason: &str) -> Condition {
        let status = self.wait_until(&format!("{step} to be {state} with {reason}"), |status| {
            let now = status.step(step);
            now.state == state && now.reason == reason
        });
        status.step(step)
    }

    /// In whatever state.
    #[track_caller]
    pub fn wait_for_reason(&self, step: &str, reason: &str) -> Condition {
        let what = format!("{step} to give the reason {reason}");
        self.wait_until(&what, |status| status.step(step).reason == reason).step(step)
    }

    #[track_caller]
    pub fn wait_for_warning(&self, reason: &str) -> Condition {
        eventually(&format!("the warning {reason}"), || {
            let status = self.status();
            status.warning(reason).ok_or(status)
        })
    }

    #[track_caller]
    pub fn wait_ready(&self) -> Status {
        self.wait_until("readiness", Status::is_ready)
    }

    /// Ready, with every step ok or waiting for the node to join.
    #[track_caller]
    pub fn wait_healthy(&self) -> Status {
        self.wait_until("every step to be ok", |status| {
            let fine = |step: &Condition| step.state == "ok" || step.reason == "not-joined";
            status.is_ready() && status.steps().iter().all(|(_, step)| fine(step))
        })
    }

    /// SIGHUP, which also makes every step try again at once.
    pub fn reload(&self) {
        self.signal(Signal::SIGHUP);
    }

    /// SIGTERM, which must end it with status 0.
    #[track_caller]
    pub fn stop(self) -> Output {
        self.signal(Signal::SIGTERM);
        self.process.finish().exits(0)
    }

    #[track_caller]
    pub fn kill(self) -> Output {
        self.signal(Signal::SIGKILL);
        self.process.finish()
    }
}

impl std::ops::Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
