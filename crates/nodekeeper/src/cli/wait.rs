//! `wait`: blocks until the daemon says that the node is ready for kubelet.

use std::time::{Duration, Instant};

use nodekeeper_core::status::Status;
use nodekeeper_core::status::obstacle::{self, Obstacle};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::{Globals, Outcome, note};
use crate::host::Host;
use crate::report::client::Client;

/// A wait shorter than this prints nothing.
const QUIET_PERIOD: Duration = Duration::from_millis(500);
/// How long one read waits for a change, before the timeout is looked at again.
const READ_TIMEOUT: Duration = Duration::from_millis(500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

pub fn wait(globals: &Globals, timeout: Option<Duration>) -> Result<Outcome> {
    let timeout = timeout.unwrap_or_else(|| configured_hold(globals));
    let started = Instant::now();
    let mut watch = StatusWatch { host: globals.host(), client: None };
    let mut cause = Cause::plain("the daemon has not answered");
    let mut last_printed = None;
    loop {
        match watch.next_status() {
            Ok(Some(status)) if status.ready => return Ok(Outcome::Success),
            Ok(Some(status)) => cause = Cause::in_status(&status),
            Ok(None) => {}
            Err(problem) if problem.reason == Reason::AgentNotRunning => {
                // An invalid configuration is the likely reason that the daemon is not running.
                let why = globals.config().err().unwrap_or(problem);
                cause = Cause::without_status(why, started.elapsed());
                std::thread::sleep(RECONNECT_PAUSE);
            }
            Err(problem) => return Err(problem),
        }
        if started.elapsed() >= timeout {
            let waited = text::span(timeout);
            note(format_args!("the node is not ready after {waited}: {}", cause.in_the_end));
            return Ok(Outcome::Failure);
        }
        if started.elapsed() >= QUIET_PERIOD && last_printed.as_ref() != Some(&cause.meanwhile) {
            note(format_args!("waiting: {}", cause.meanwhile));
            last_printed = Some(cause.meanwhile.clone());
        }
    }
}

/// A broken file must not fail the wait: the daemon may be running on the previous configuration.
fn configured_hold(globals: &Globals) -> Duration {
    *globals.config().unwrap_or_default().boot.hold
}

/// Why the node is not ready. A wait that is normal needs its remedy only once time has run out.
struct Cause {
    meanwhile: String,
    in_the_end: String,
}

impl Cause {
    fn plain(words: &str) -> Self {
        Self { meanwhile: words.to_owned(), in_the_end: words.to_owned() }
    }

    fn in_status(status: &Status) -> Self {
        let Some(Obstacle { step, condition }) = obstacle::to_readiness(status) else {
            return Self::plain("the steps are starting");
        };
        Self {
            meanwhile: format!("{step} {}: {}", condition.state, condition.describe()),
            in_the_end: format!("{step} {}: {}", condition.state, condition.detail),
        }
    }

    fn without_status(why: Problem, waited: Duration) -> Self {
        let in_the_end = why.to_string();
        Self { meanwhile: obstacle::without_status(why, waited).describe(), in_the_end }
    }
}

/// Follows the daemon's status, across restarts of the daemon.
struct StatusWatch {
    host: Host,
    client: Option<Client>,
}

impl StatusWatch {
    /// `None` if the status has not changed. After an error, the next call connects again.
    fn next_status(&mut self) -> Result<Option<Status>> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => Client::watch(&self.host)?,
        };
        let status = client.next_status(READ_TIMEOUT)?;
        self.client = Some(client);
        Ok(status)
    }
}
