//! `status` and `wait`, which ask the daemon.

use std::time::{Duration, Instant};

use nodekeeper_core::status::Status;
use nodekeeper_core::status::condition::{State, StepName};
use nodekeeper_core::{Reason, Result, Time, text};

use super::render::{self, Palette};
use super::{Globals, note, print};
use crate::report::control::Client;

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// A wait shorter than this is not worth a word.
const QUIET: Duration = Duration::from_millis(500);

pub fn status(globals: &Globals, json: bool) -> Result<bool> {
    let status = Client::status(&globals.host(), STATUS_TIMEOUT);
    if json {
        let document = match &status {
            Ok(status) => serde_json::to_string_pretty(status),
            Err(problem) => serde_json::to_string_pretty(
                &serde_json::json!({ "ready": false, "healthy": false, "error": problem }),
            ),
        };
        print(document.unwrap_or_default() + "\n");
    }
    let status = status?;
    if !json {
        print(render::status(&status, Time::now_utc(), Palette::for_stdout()));
    }
    Ok(status.healthy)
}

pub fn wait(globals: &Globals, timeout: Option<Duration>) -> Result<bool> {
    // A broken file must not fail the wait: the daemon may be running on the previous one.
    let timeout = timeout.unwrap_or_else(|| *globals.config().unwrap_or_default().boot.hold);
    let (host, started) = (globals.host(), Instant::now());
    let (mut client, mut obstacle, mut told) =
        (None, "the daemon has not answered".to_owned(), String::new());
    loop {
        let next = client.take().map_or_else(|| Client::watch(&host), Ok).and_then(|mut open| {
            let status = open.next::<Status>(QUIET)?;
            client = Some(open);
            Ok(status)
        });
        match next {
            Ok(Some(status)) if status.ready => return Ok(true),
            Ok(Some(status)) => obstacle = first_obstacle(&status),
            Ok(None) => {}
            Err(problem) if problem.reason == Reason::AgentNotRunning => {
                obstacle = globals.config().err().unwrap_or(problem).to_string();
                std::thread::sleep(Duration::from_millis(50));
            }
            Err(problem) => return Err(problem),
        }
        if started.elapsed() >= timeout {
            note(format_args!("the node is not ready after {}: {obstacle}", text::span(timeout)));
            return Ok(false);
        }
        if started.elapsed() >= QUIET && obstacle != told {
            note(format_args!("waiting: {obstacle}"));
            told.clone_from(&obstacle);
        }
    }
}

/// The first step in order that is not well, since its trouble may be the others' cause.
fn first_obstacle(status: &Status) -> String {
    let steps = status.steps.iter().map(|(name, step)| (name, &step.condition));
    let mut unwell = steps.filter(|(name, step)| {
        // Readiness never waits for the control plane's certificates.
        **name != StepName::ControlPlane
            && step.state != State::Ok
            && step.detail.reason != Reason::WaitingForStep
    });
    let first =
        unwell.clone().find(|(_, step)| step.state != State::Degraded).or_else(|| unwell.next());
    first.map_or("the steps are starting".into(), |(name, step)| {
        format!("{name} {}: {}", step.state, step.detail)
    })
}
