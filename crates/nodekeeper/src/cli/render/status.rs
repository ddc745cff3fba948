//! The text of `nodekeeper status`.

use nodekeeper_core::status::condition::{State, StepName};
use nodekeeper_core::status::{CertificateStatus, Status, StepStatus};
use nodekeeper_core::{Problem, Reason, Time, text};

use super::Palette;

/// A headline, a line for each step with the worst first, the warnings and the certificate.
pub fn status(status: &Status, now: Time, palette: Palette) -> String {
    let steps = status.worst_first();
    let worst = steps.first().map_or(State::Ok, |(_, step)| step.condition.state);
    let mut out = headline(status, worst, palette);
    for (name, step) in steps {
        out += &step_lines(name, step, now, palette);
    }
    for warning in &status.warnings {
        let label = palette.paint(State::Degraded, "warning");
        out += &format!("{label}  {}", problem_lines(warning));
    }
    if let Some(certificate) = &status.certificate {
        out += &certificate_line(certificate, now);
    }
    if worst.is_alarm() {
        out += "\n`nodekeeper doctor` looks further.\n";
    }
    out
}

fn headline(status: &Status, worst: State, palette: Palette) -> String {
    let health = if status.healthy && worst == State::Waiting {
        palette.paint(State::Waiting, "healthy so far, but a step is waiting")
    } else if status.healthy {
        palette.paint(State::Ok, "healthy")
    } else if status.ready {
        palette.paint(worst.max(State::Degraded), "ready, but not healthy")
    } else {
        palette.paint(worst.max(State::Waiting), "not ready")
    };
    let name = status.node_name.as_ref().map_or("this node", |name| name.as_str());
    match &status.instance_id {
        Some(instance_id) => format!("{name} ({instance_id}) is {health}\n\n"),
        None => format!("{name} is {health}\n\n"),
    }
}

fn step_lines(name: StepName, step: &StepStatus, now: Time, palette: Palette) -> String {
    let state = step.condition.state;
    let detail = &step.condition.detail;
    // It is padded first, since the codes for a colour would count towards the width.
    let label = palette.paint(state, &format!("{state:8}"));
    let age = text::span((now - step.since).unsigned_abs());
    let description =
        if state == State::Ok { format!("{}\n", detail.message) } else { problem_lines(detail) };
    format!("{label} {name:13} {age:>7}  {description}")
}

/// The message and reason, and the remedy on a line of its own.
fn problem_lines(problem: &Problem) -> String {
    let mut lines = format!("{} [{}]\n", problem.message, problem.reason);
    // A blocked step's remedy only points to another step, which is on the same screen.
    if !problem.remedy.is_empty() && problem.reason != Reason::WaitingForStep {
        lines += &format!("         remedy: {}\n", problem.remedy);
    }
    lines
}

fn certificate_line(certificate: &CertificateStatus, now: Time) -> String {
    let verb = if certificate.not_after > now { "expires" } else { "expired" };
    let expiry = text::relative(certificate.not_after, now);
    let renewal = text::relative(certificate.renew_at, now);
    format!("\nclient certificate: {verb} {expiry}, renewal due {renewal}\n")
}
