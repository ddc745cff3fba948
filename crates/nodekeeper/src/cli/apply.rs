//! `apply`: runs every step in this process, until more time would change nothing.

use std::time::Duration;

use nodekeeper_core::status::condition::{State, StepName};
use nodekeeper_core::{Result, Time, text};

use super::render::{self, Palette};
use super::{Globals, Outcome, note, one_shot, print, print_report};
use crate::host::Plan;

pub fn apply(globals: &Globals, timeout: Duration, dry_run: bool) -> Result<Outcome> {
    let host = if dry_run { globals.dry_run_host() } else { globals.host() };
    let agent = one_shot::start(globals, host, &StepName::ALL)?;
    let has_timed_out = one_shot::wait_for(&agent, timeout, agent.shared.settled()).is_none();

    let status = agent.shared.status();
    match agent.host.plan() {
        Some(plan) => print_plan(plan),
        None => print_report(render::status(&status, Time::now_utc(), Palette::for_stdout())),
    }
    if has_timed_out && let Some(worst) = status.complaints(State::Waiting).first() {
        note(format_args!("gave up after {}: {worst}", text::span(timeout)));
        agent.exit(Outcome::Failure.exit_status());
    }
    // A step that has settled on waiting, as for `kubeadm join`, is no failure.
    let outcome = Outcome::success_if(status.complaints(State::Degraded).is_empty());
    agent.exit(outcome.exit_status())
}

fn print_plan(plan: &Plan) {
    let changes = plan.changes();
    if changes.is_empty() {
        print("nothing would change\n");
    }
    for change in changes {
        print(format_args!("would {change}\n"));
    }
}
