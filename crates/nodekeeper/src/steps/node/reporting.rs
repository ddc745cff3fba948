//! Writes the Node's condition, report and Events when [`Reporter`] says so. A failure shows in the
//! request metrics, and otherwise harms nothing.

use std::time::{Duration, Instant};

use nodekeeper_core::Result;
use nodekeeper_core::fleet::report::NodeReport;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::status::cluster::{NodeCondition, NodeEvent};
use nodekeeper_core::status::reporter::{Action, Reporter};

use super::annotation::node_report;
use super::login::Login;
use crate::host::FileSpec;
use crate::runtime::{Context, Report, jitter};

/// Holds `true` or `false`: whether the Node was last told that it is healthy. With it, a restart of
/// the agent does not move the condition's `lastTransitionTime`. Nothing else depends on it, so
/// errors are ignored.
const LAST_WRITTEN: &str = "/run/nodekeeper/node-condition";

const WHILE_STARTING: Duration = Duration::from_secs(1);

/// Makes at most one write. `report` is what the node step is about to report.
pub fn run(
    reporter: &mut Reporter,
    cx: &Context,
    name: &NodeName,
    login: &Login,
    report: &mut Report,
) {
    let now = Instant::now();
    let status = cx.status();
    let node_report = node_report(cx, &status);
    match reporter.next_action(&report.condition, &status, &node_report, || cx.take_event(), now) {
        Action::Nothing => {}
        Action::ForgetCondition => forget(reporter, cx),
        Action::AskAgain => report.again = Duration::ZERO,
        Action::AskSoon => report.again = report.again.min(WHILE_STARTING),
        Action::SendCondition(condition) => {
            let outcome = send_condition(cx, name, login, &condition, &node_report);
            log_failure(&outcome);
            reporter.condition_sent(condition.message, node_report, &outcome, now, jitter());
        }
        Action::SendEvent(event) => {
            let outcome = send_event(cx, name, login, &event);
            log_failure(&outcome);
            reporter.event_sent(event, &outcome, now, jitter());
        }
    }
}

/// For when the Node is gone or has been made anew, and so lacks what was written.
pub fn forget(reporter: &mut Reporter, cx: &Context) {
    reporter.forget_condition();
    let _ = cx.host.files.remove(LAST_WRITTEN.as_ref());
}

fn send_condition(
    cx: &Context,
    name: &NodeName,
    login: &Login,
    condition: &NodeCondition,
    report: &NodeReport,
) -> Result<()> {
    let files = &cx.host.files;
    let is_healthy = condition.is_healthy.to_string();
    let was_healthy = files.read_line(LAST_WRITTEN.as_ref()).unwrap_or_default();
    let is_transition = was_healthy.as_ref() != Some(&is_healthy);
    let client = login.client_for_reports(cx)?;
    cx.block_on(client.set_condition(name.as_str(), condition, report, is_transition))?;
    let _ = files.write_own(LAST_WRITTEN.as_ref(), is_healthy.as_bytes(), &FileSpec::PUBLIC);
    Ok(())
}

fn send_event(cx: &Context, name: &NodeName, login: &Login, event: &NodeEvent) -> Result<()> {
    cx.block_on(login.client_for_reports(cx)?.create_event(name.as_str(), event))
}

fn log_failure(outcome: &Result<()>) {
    if let Err(problem) = outcome {
        tracing::debug!("cannot report to the cluster: {problem}");
    }
}
