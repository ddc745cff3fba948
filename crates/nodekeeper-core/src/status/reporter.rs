//! Decides when the daemon writes the Node condition, with its report, and Events. The pauses keep a
//! fault that comes and goes, or a server that refuses, from causing a flood of requests.

use std::time::{Duration, Instant};

use super::Status;
use super::cluster::{NodeCondition, NodeEvent, first_cause};
use super::condition::{Condition, State, StepName};
use super::flapping::RecentChanges;
use crate::fleet::report::NodeReport;
use crate::reason::RetryClass;
use crate::{Problem, Reason, Result, backoff};

/// How often a condition that has not changed is written again. Jitter adds up to a tenth.
const HEARTBEAT: Duration = Duration::from_secs(15 * 60);
/// Half of the time between two runs of the node step, so that each run can make one write.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(7500);
/// The base of the backoff after failed writes, which grows to [`HEARTBEAT`].
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// The least time between two writes of one fault in different words.
const PAUSE_BEFORE_NEW_WORDS: Duration = Duration::from_secs(120);
/// Trouble with the API server or the pod network gives these faults to every node at once.
const CLUSTER_WIDE: [Reason; 11] = [
    Reason::NodeNotReady,
    Reason::LeaseStale,
    Reason::DnsFailed,
    Reason::ConnectFailed,
    Reason::ProxyFailed,
    Reason::TlsFailed,
    Reason::RequestTimedOut,
    Reason::BadReply,
    Reason::ServiceUnavailable,
    Reason::Throttled,
    Reason::ApiUnauthorized,
];

/// What the caller of [`Reporter::next_action`] is to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    Nothing,
    /// The Node is gone, and with it the condition that was written.
    ForgetCondition,
    /// Ask again as soon as the node step's new condition is in the status.
    AskAgain,
    /// Ask again shortly: another step has yet to report, so the Node's report would be incomplete.
    AskSoon,
    /// Write this and the report, then call [`Reporter::condition_sent`].
    SendCondition(NodeCondition),
    /// Write this, then call [`Reporter::event_sent`].
    SendEvent(NodeEvent),
}

#[derive(Default)]
pub struct Reporter {
    written: Option<WrittenCondition>,
    changes: RecentChanges,
    /// An event whose write failed for a reason that may pass.
    unsent_event: Option<NodeEvent>,
    paused_until: Option<Instant>,
    /// When a fault is tried again, ahead of `paused_until`, after a write failed in an outage.
    fault_paused_until: Option<Instant>,
    /// How many writes in a row have failed.
    failures: u32,
    was_kubelet_well: bool,
}

/// What the Node has. The report holds the condition's reason.
struct WrittenCondition {
    report: NodeReport,
    message: String,
    sent: Instant,
    next_heartbeat: Instant,
}

impl Reporter {
    /// `kubelet` is the condition that the node step is about to report, and `report` is made from
    /// `status`. `take_event` is called only when an event can be sent.
    pub fn next_action(
        &mut self,
        kubelet: &Condition,
        status: &Status,
        report: &NodeReport,
        take_event: impl FnOnce() -> Option<NodeEvent>,
        now: Instant,
    ) -> Action {
        let is_kubelet_well = kubelet.state == State::Ok;
        if is_kubelet_well && !self.was_kubelet_well && self.failures > 0 {
            // What made the writes fail has probably ended too.
            self.paused_until = None;
            self.fault_paused_until = None;
        }
        self.was_kubelet_well = is_kubelet_well;

        if kubelet.detail.reason == Reason::NodeNotRegistered {
            self.forget_condition();
            return Action::ForgetCondition;
        }
        if self.is_paused(kubelet, report, now) {
            return Action::Nothing;
        }
        if status.steps.get(&StepName::Node).is_some_and(|step| step.condition != *kubelet) {
            return Action::AskAgain;
        }
        if is_starting(status) {
            return Action::AskSoon;
        }
        if let Some(condition) = self.condition_to_send(kubelet, status, report, now) {
            return Action::SendCondition(condition);
        }
        match self.unsent_event.take().or_else(take_event) {
            Some(event) => Action::SendEvent(event),
            None => Action::Nothing,
        }
    }

    /// A node with a fault of its own cannot tell when an outage ends, and its Node may still say
    /// that it is healthy. It does not back off until the Node has that fault.
    fn is_paused(&self, kubelet: &Condition, report: &NodeReport, now: Instant) -> bool {
        let is_news = !report.healthy
            && !CLUSTER_WIDE.contains(&kubelet.detail.reason)
            && self.written.as_ref().is_none_or(|old| old.report != *report);
        let end = match self.fault_paused_until {
            Some(end) if is_news => Some(end),
            _ => self.paused_until,
        };
        end.is_some_and(|end| now < end)
    }

    /// For when the Node is gone, or has been made anew.
    pub fn forget_condition(&mut self) {
        self.written = None;
    }

    fn condition_to_send(
        &self,
        kubelet: &Condition,
        status: &Status,
        report: &NodeReport,
        now: Instant,
    ) -> Option<NodeCondition> {
        let condition = NodeCondition::of(status)?;
        // The agent is still healthy while a failed check of kubelet is in its grace period, or the
        // Lease has yet to be read. Neither is a reason to tell the cluster that all is well.
        if condition.is_healthy && kubelet.state != State::Ok {
            return None;
        }
        let Some(old) = &self.written else { return Some(condition) };
        let has_new_report = old.report != *report && !self.changes.must_wait(report, now);
        // Once one cause is mended, kubelet may fail for the next.
        let has_new_cause = first_cause(status) == Some(&kubelet.detail)
            && !CLUSTER_WIDE.contains(&kubelet.detail.reason)
            && old.report == *report
            && old.message != condition.message
            && now >= old.sent + PAUSE_BEFORE_NEW_WORDS;
        if has_new_report || has_new_cause || now >= old.next_heartbeat {
            return Some(condition);
        }
        None
    }

    /// Takes the outcome of [`Action::SendCondition`]. `jitter` is in `0..1`.
    pub fn condition_sent(
        &mut self,
        message: String,
        report: NodeReport,
        outcome: &Result<()>,
        now: Instant,
        jitter: f64,
    ) {
        if outcome.is_ok() {
            let next_heartbeat = now + HEARTBEAT.mul_f64(1.0 + jitter / 10.0);
            self.changes.record(&report, now);
            self.written = Some(WrittenCondition { report, message, sent: now, next_heartbeat });
        }
        self.pause(outcome, now, jitter);
    }

    /// Takes the outcome of [`Action::SendEvent`]. An event that the server refused is dropped, so
    /// that it does not hold up the later ones.
    pub fn event_sent(
        &mut self,
        event: NodeEvent,
        outcome: &Result<()>,
        now: Instant,
        jitter: f64,
    ) {
        if outcome.as_ref().is_err_and(may_pass) {
            self.unsent_event = Some(event);
        }
        self.pause(outcome, now, jitter);
    }

    fn pause(&mut self, outcome: &Result<()>, now: Instant, jitter: f64) {
        let pause = match outcome {
            Ok(()) => {
                self.failures = 0;
                PAUSE_AFTER_WRITE
            }
            Err(problem) => {
                self.failures = self.failures.saturating_add(1);
                let backoff = backoff::delay(PAUSE_AFTER_FAILURE, HEARTBEAT, self.failures, jitter);
                backoff.max(problem.retry_after.unwrap_or_default())
            }
        };
        self.paused_until = Some(now + pause);
        self.fault_paused_until = match outcome {
            Err(problem) if may_pass(problem) && problem.retry_after.is_none() => {
                Some(now + pause.min(PAUSE_AFTER_FAILURE.mul_f64(0.5 + jitter / 2.0)))
            }
            _ => None,
        };
    }
}

/// Whether a step has yet to finish its first real run. It may call itself ready before that.
fn is_starting(status: &Status) -> bool {
    status.steps.values().any(|step| {
        let condition = &step.condition;
        condition.detail.reason == Reason::Starting || (status.healthy && condition.is_blocked())
    })
}

/// Whether the same request may succeed later.
fn may_pass(problem: &Problem) -> bool {
    problem.reason.retry_class() == RetryClass::Retry && problem.reason != Reason::BadReply
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;
    use crate::node::lease::LeaseSchedule;
    use crate::status::StepStatus;
    use crate::status::cluster::EventKind;

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn problem(reason: Reason) -> Problem {
        Problem::new(reason, "it failed", "")
    }

    fn well() -> Condition {
        Condition::ok(Reason::KubeletHeard, "kubelet runs")
    }

    fn blank() -> NodeReport {
        NodeReport::default()
    }

    /// The status of an agent whose only step is the node step.
    fn status_with(kubelet: &Condition) -> Status {
        let step = StepStatus { condition: kubelet.clone(), since: Time::UNIX_EPOCH };
        Status {
            version: String::new(),
            node_name: None,
            instance_id: None,
            ready: true,
            healthy: !kubelet.state.is_alarm(),
            fault: None,
            warnings: Vec::new(),
            steps: [(StepName::Node, step)].into(),
            certificate: None,
        }
    }

    /// One run of the node step. Returns the reason of the condition that it sent, if any.
    fn run(
        reporter: &mut Reporter,
        kubelet: &Condition,
        outcome: Result<()>,
        now: Instant,
        jitter: f64,
    ) -> Option<String> {
        let reason = Some(kubelet.detail.reason.to_string());
        let report = NodeReport { healthy: !kubelet.state.is_alarm(), reason, ..blank() };
        let action = reporter.next_action(kubelet, &status_with(kubelet), &report, || None, now);
        let Action::SendCondition(condition) = action else { return None };
        reporter.condition_sent(condition.message, report, &outcome, now, jitter);
        Some(condition.reason)
    }

    #[test]
    fn a_healthy_node_sends_a_heartbeat_every_15_to_17_minutes_and_under_one_request_a_minute() {
        const MINUTES: u64 = 6 * 60;
        for jitter in [0.0, 0.5, 0.999] {
            let start = Instant::now();
            let mut reporter = Reporter::default();
            let mut lease = LeaseSchedule::default();
            let mut heartbeats = Vec::new();
            let mut lease_readings = 0;
            for second in 0..MINUTES * 60 {
                let now = start + secs(second);
                if lease.is_due(now) {
                    lease.was_read(None, now, jitter);
                    lease_readings += 1;
                }
                if second % 15 == 0 && run(&mut reporter, &well(), Ok(()), now, jitter).is_some() {
                    heartbeats.push(second);
                }
            }
            assert!(heartbeats[0] == 0 && heartbeats.len() > 20, "{heartbeats:?}");
            for pair in heartbeats.windows(2) {
                assert!((15 * 60..=17 * 60).contains(&(pair[1] - pair[0])), "{heartbeats:?}");
            }
            assert!(lease_readings + heartbeats.len() as u64 <= MINUTES, "{lease_readings}");
        }
    }

    #[test]
    fn a_new_reason_is_sent_after_a_short_pause_and_a_grace_period_is_no_good_news() {
        let start = Instant::now();
        let mut reporter = Reporter::default();
        let mut sent =
            |kubelet, second| run(&mut reporter, &kubelet, Ok(()), start + secs(second), 0.0);
        let stale = || problem(Reason::LeaseStale);
        assert_eq!(sent(Condition::waiting(stale()), 0), None);
        assert_eq!(sent(Condition::degraded(stale()), 1).as_deref(), Some("LeaseStale"));
        assert_eq!(sent(well(), 2), None);
        assert_eq!(sent(well(), 16).as_deref(), Some("Healthy"));
    }

    #[test]
    fn failed_writes_back_off_until_kubelet_is_well_again() {
        let start = Instant::now();
        let mut reporter = Reporter::default();
        let down = Condition::degraded(problem(Reason::ConnectFailed));
        let mut tries = Vec::new();
        for second in 0..1800 {
            let outcome = Err(problem(Reason::ConnectFailed));
            if run(&mut reporter, &down, outcome, start + secs(second), 1.0).is_some() {
                tries.push(second);
            }
        }
        assert_eq!(tries, [0, 120, 360, 840, 1740]);
        assert!(run(&mut reporter, &well(), Ok(()), start + secs(1800), 1.0).is_some());
    }

    #[test]
    fn a_nodes_own_fault_is_tried_every_minute_in_an_outage_but_not_after_a_refusal() {
        let tries = |failure: Problem| {
            let (mut reporter, start) = (Reporter::default(), Instant::now());
            let down = Condition::degraded(problem(Reason::KubeletNotRunning));
            let mut is_tried = |second: &u64| {
                run(&mut reporter, &down, Err(failure.clone()), start + secs(*second), 1.0)
                    .is_some()
            };
            Vec::from_iter((0..200).filter(&mut is_tried))
        };
        assert_eq!(tries(problem(Reason::ConnectFailed)), [0, 60, 120, 180]);
        assert_eq!(tries(problem(Reason::ApiForbidden)), [0, 120]);
        let throttled = Problem { retry_after: Some(secs(150)), ..problem(Reason::Throttled) };
        assert_eq!(tries(throttled), [0, 150]);
    }

    #[test]
    fn a_new_cause_of_the_same_fault_is_sent_after_two_minutes_unless_every_node_may_have_it() {
        for (reason, expected) in
            [(Reason::KubeletNotRunning, vec![0, 120, 240]), (Reason::LeaseStale, vec![0])]
        {
            let (mut reporter, start) = (Reporter::default(), Instant::now());
            let is_sent = |second: &u64| {
                let down = Condition::degraded(Problem::new(reason, second.to_string(), ""));
                run(&mut reporter, &down, Ok(()), start + secs(*second), 0.0).is_some()
            };
            assert_eq!(Vec::from_iter((0..300).filter(is_sent)), expected);
        }
    }

    #[test]
    fn a_node_that_registers_again_gets_the_condition_again() {
        let start = Instant::now();
        let mut reporter = Reporter::default();
        assert!(run(&mut reporter, &well(), Ok(()), start, 0.0).is_some());
        let gone = Condition::waiting(problem(Reason::NodeNotRegistered));
        let action =
            reporter.next_action(&gone, &status_with(&gone), &blank(), || None, start + secs(15));
        assert_eq!(action, Action::ForgetCondition);
        assert!(run(&mut reporter, &well(), Ok(()), start + secs(30), 0.0).is_some());
    }

    #[test]
    fn a_report_is_sent_when_it_changes_and_not_before_every_step_has_reported() {
        let start = Instant::now();
        let mut reporter = Reporter::default();
        let mut status = status_with(&well());
        reporter.condition_sent(String::new(), blank(), &Ok(()), start, 0.0);
        let mut action = |status: &Status, report| {
            reporter.next_action(&well(), status, &report, || None, start + secs(15))
        };
        let changed = || crate::fleet::samples::worker("ab", 'a');
        assert_eq!(action(&status, blank()), Action::Nothing);
        assert!(matches!(action(&status, changed()), Action::SendCondition(_)));

        let condition = Condition::waiting(problem(Reason::Starting));
        status
            .steps
            .insert(StepName::ControlPlane, StepStatus { condition, since: Time::UNIX_EPOCH });
        assert_eq!(action(&status, changed()), Action::AskSoon);
    }

    #[test]
    fn nothing_is_sent_from_a_status_that_lacks_the_steps_new_condition() {
        let new = Condition::degraded(problem(Reason::LeaseStale));
        let old = status_with(&well());
        let action = Reporter::default().next_action(&new, &old, &blank(), || None, Instant::now());
        assert_eq!(action, Action::AskAgain);
    }

    #[test]
    fn an_event_is_sent_again_after_an_outage_and_dropped_after_a_refusal() {
        let event = NodeEvent {
            kind: EventKind::Renewed,
            message: "renewed".into(),
            time: Time::UNIX_EPOCH,
        };
        for (reason, next) in [
            (Reason::ConnectFailed, Action::SendEvent(event.clone())),
            (Reason::ApiForbidden, Action::Nothing),
            (Reason::BadReply, Action::Nothing),
        ] {
            let start = Instant::now();
            let mut reporter = Reporter::default();
            run(&mut reporter, &well(), Ok(()), start, 0.0);
            reporter.event_sent(event.clone(), &Err(problem(reason)), start, 0.0);
            let later = start + secs(300);
            let report = reporter.written.as_ref().unwrap().report.clone();
            let status = status_with(&well());
            assert_eq!(reporter.next_action(&well(), &status, &report, || None, later), next);
        }
    }
}
