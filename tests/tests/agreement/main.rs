//! One fault at a time: the daemon and `doctor` must give the same reason for it, and agree on
//! whether it is a fault, a warning or a wait. What they say of it must have one remedy, and fit a
//! terminal.
//!
//! `doctor` passes on what a running daemon says, so it is asked twice: beside the daemon, and again
//! after the daemon has stopped, when it has only its own probes.
//!
//! This is a suite of its own because it keeps every core busy, and tests beside it would time out.

mod cases;
mod wording;

use std::any::Any;
use std::sync::Mutex;
use std::thread;

use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{Condition, Status};
use serde_json::Value;

/// A case often waits, so more of them run at once than a small machine has cores.
const CASES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// `/healthz` is 503, and `doctor` exits 1 with this as its first cause.
    Fault,
    /// It is reported, and the node is healthy.
    Warning,
    /// Something has yet to happen, and nothing is wrong.
    Wait,
}

/// Brings a fault about, and returns what must stay alive for it to last.
type Injection = Box<dyn Fn(&mut Patient) -> Box<dyn Any> + Send>;

struct Case {
    name: &'static str,
    reason: &'static str,
    daemon: Verdict,
    doctor: Verdict,
    /// Only a daemon that has tried to write or to get a certificate can know of it.
    needs_daemon: bool,
    inject: Injection,
}

impl Case {
    fn new<T: 'static>(
        verdict: Verdict,
        reason: &'static str,
        name: &'static str,
        inject: fn(&mut Patient) -> T,
    ) -> Self {
        let inject = Box::new(move |node: &mut Patient| -> Box<dyn Any> { Box::new(inject(node)) });
        Self { name, reason, daemon: verdict, doctor: verdict, needs_daemon: false, inject }
    }

    fn known_only_to_the_daemon(self) -> Self {
        Self { needs_daemon: true, ..self }
    }

    /// An intended difference: where the node needs nothing yet from what is broken, the daemon
    /// only warns, since its health raises alerts. `doctor` is run to find what is broken.
    fn with_only_a_warning_from_the_daemon(self) -> Self {
        Self { daemon: Verdict::Warning, ..self }
    }

    /// The daemon first gives it two minutes, as it does trouble with kubelet.
    fn within_the_daemons_grace_period(self) -> Self {
        Self { daemon: Verdict::Wait, ..self }
    }

    fn run(&self) {
        let mut node = Patient::new();
        let _kept = (self.inject)(&mut node);
        let agent = node.daemon();
        let expected = format!("{:?} {}", self.daemon, self.reason);
        let status =
            agent.wait_until(&expected, |status| daemon_says(status, self.daemon, self.reason));
        wording::assert_status_is_plain(&status);
        wording::assert_status_fits(&node);
        wording::assert_diagnosis_fits(&node);
        self.assert_doctor_agrees(&node, "beside the daemon");
        agent.stop();
        if !self.needs_daemon {
            self.assert_doctor_agrees(&node, "alone");
        }
    }

    fn assert_doctor_agrees(&self, node: &Patient, when: &str) {
        let report = node.run("doctor --json").json();
        let checks = report["checks"].as_array().unwrap();
        let notable: Vec<_> =
            checks.iter().filter(|check| check["state"] != "ok").map(Value::to_string).collect();
        assert!(
            doctor_says(&report, self.doctor, self.reason),
            "doctor {when} does not say {:?} {}:\n{}",
            self.doctor,
            self.reason,
            notable.join("\n")
        );
        wording::assert_findings_are_plain(&report);
    }
}

fn daemon_says(status: &Status, verdict: Verdict, reason: &str) -> bool {
    let steps: Vec<Condition> = status.steps().into_iter().map(|(_, step)| step).collect();
    let is_alarm = |step: &&Condition| step.state == "degraded" || step.state == "failed";
    let alarms: Vec<_> = steps.iter().filter(is_alarm).collect();
    let has_settled =
        steps.iter().all(|step| step.reason != "starting" && step.reason != "fetching");
    match verdict {
        Verdict::Fault => alarms.iter().any(|step| step.reason == reason),
        Verdict::Warning => has_settled && alarms.is_empty() && status.warning(reason).is_some(),
        Verdict::Wait => {
            let is_waiting =
                steps.iter().any(|step| step.state == "waiting" && step.reason == reason);
            has_settled && alarms.is_empty() && is_waiting
        }
    }
}

fn doctor_says(report: &Value, verdict: Verdict, reason: &str) -> bool {
    let state = match verdict {
        Verdict::Fault => return report["first_cause"]["reason"] == reason,
        Verdict::Warning => "warning",
        Verdict::Wait => "waiting",
    };
    let mut checks = report["checks"].as_array().unwrap().iter();
    report["healthy"] == true
        && checks.any(|check| check["state"] == state && check["reason"] == reason)
}

#[test]
fn the_daemon_and_doctor_give_the_same_reason_and_verdict_for_every_fault() {
    let queue = Mutex::new(cases::all());
    let next_case = || queue.lock().unwrap().pop();
    let failed = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                while let Some(case) = next_case() {
                    // On a thread of its own, so that a failure names its case and stops no other.
                    let name = case.name;
                    let thread = thread::Builder::new().name(name.into()).spawn(move || case.run());
                    if thread.unwrap().join().is_err() {
                        failed.lock().unwrap().push(name);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
}
