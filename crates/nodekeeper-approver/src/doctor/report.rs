//! Doctor's findings, as text and as JSON.

use nodekeeper_core::instance_identity::health::{HealthCheck, Passed};
use nodekeeper_core::{Problem, Result};
use nodekeeper_service::command::{print, print_report};
use serde_json::{Value, json};

/// The findings, with each cause ahead of its effects. A check whose prerequisite failed is left out.
pub struct Report(Vec<Finding>);

pub struct Finding {
    check: HealthCheck,
    state: State,
}

enum State {
    /// With what works.
    Ok(String),
    /// It may be as intended, or may pass by itself.
    Warning(Problem),
    Failed(Problem),
}

impl Report {
    pub fn new(mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| finding.check);
        Self(findings)
    }

    pub fn is_healthy(&self) -> bool {
        self.first_cause().is_none()
    }

    fn first_cause(&self) -> Option<&Finding> {
        self.0.iter().find(|finding| matches!(finding.state, State::Failed(_)))
    }

    pub fn print_json(&self) {
        let checks: Vec<Value> = self.0.iter().map(Finding::to_json).collect();
        let report = json!({
            "healthy": self.is_healthy(),
            "first_cause": self.first_cause().map(Finding::to_json),
            "checks": checks,
        });
        print(format_args!("{report:#}\n"));
    }

    pub fn print_text(&self) {
        for finding in &self.0 {
            finding.print_text();
        }
        if let Some(Finding { check, state: State::Failed(why) }) = self.first_cause() {
            print(format_args!("\nFIRST CAUSE: {} ({})\n", why.reason, check.as_str()));
        } else if self.0.iter().any(|finding| matches!(finding.state, State::Warning(_))) {
            print("\nNo check failed, but see the warnings.\n");
        } else {
            print("\nNo fault found.\n");
        }
    }
}

impl Finding {
    /// The finding of the check that `T` belongs to.
    pub fn of<T: Passed>(result: Result<T>, if_passed: impl Into<String>) -> Self {
        match result {
            Ok(_) => Self::ok(T::CHECK, if_passed),
            Err(why) => Self::failed(T::CHECK, why),
        }
    }

    pub fn ok(check: HealthCheck, message: impl Into<String>) -> Self {
        Self { check, state: State::Ok(message.into()) }
    }

    pub fn warning(check: HealthCheck, why: Problem) -> Self {
        Self { check, state: State::Warning(why) }
    }

    pub fn failed(check: HealthCheck, why: Problem) -> Self {
        Self { check, state: State::Failed(why) }
    }

    fn print_text(&self) {
        let check = self.check.as_str();
        let (label, why) = match &self.state {
            State::Ok(message) => {
                return print_report(format_args!("ok      {check:11} {message}\n"));
            }
            State::Warning(why) => ("warning", why),
            State::Failed(why) => ("FAILED", why),
        };
        print_report(format_args!("{label:7} {check:11} {} [{}]\n", why.message, why.reason));
        if !why.remedy.is_empty() {
            print_report(format_args!("{:20}remedy: {}\n", "", why.remedy));
        }
    }

    fn to_json(&self) -> Value {
        let check = self.check.as_str();
        let (state, why) = match &self.state {
            State::Ok(message) => {
                return json!({ "check": check, "state": "ok", "message": message });
            }
            State::Warning(why) => ("warning", why),
            State::Failed(why) => ("failed", why),
        };
        json!({
            "check": check,
            "state": state,
            "reason": why.reason,
            "message": why.message,
            "remedy": why.remedy,
        })
    }
}
