//! A running `nodekeeper run`, watched through its HTTP routes.

use std::net::SocketAddr;
use std::process::Command;

use super::{Output, Process, Response, Signal, Status, eventually, request};
use crate::Reporter;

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

impl Reporter for Daemon {
    fn try_status(&self) -> Result<Status, String> {
        Ok(self.status())
    }
}

impl std::ops::Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// The variables that the unit gives the daemon.
pub fn unit_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    let unit = include_str!("../../../systemd/nodekeeper.service");
    unit.lines().filter_map(|line| line.strip_prefix("Environment=")?.split_once('='))
}
