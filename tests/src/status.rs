//! The agent's report, read as a script would read it: by its JSON names, not the product's types.

use std::fmt;

use serde_json::Value;

use crate::wait::eventually;

/// The body of `/status` or `status --json`.
#[derive(Clone, Debug)]
pub struct Status(pub Value);

/// A step's condition or, with `state` set to "warning", a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub state: String,
    pub reason: String,
    pub message: String,
    pub remedy: String,
}

/// A daemon whose status can be waited on, wherever it runs.
pub trait Reporter {
    /// The error says why there is none yet.
    fn try_status(&self) -> Result<Status, String>;

    /// Waits for any condition, on the status or not. A failure shows the status and the log.
    #[track_caller]
    fn wait_until(&self, what: &str, mut holds: impl FnMut(&Status) -> bool) -> Status {
        eventually(what, || {
            let status = self.try_status()?;
            if holds(&status) { Ok(status) } else { Err(status.to_string()) }
        })
    }

    #[track_caller]
    fn wait_for(&self, step: &str, state: &str, reason: &str) -> Condition {
        let status = self.wait_until(&format!("{step} to be {state} with {reason}"), |status| {
            let now = status.step(step);
            now.state == state && now.reason == reason
        });
        status.step(step)
    }

    /// In whatever state.
    #[track_caller]
    fn wait_for_reason(&self, step: &str, reason: &str) -> Condition {
        let what = format!("{step} to give the reason {reason}");
        self.wait_until(&what, |status| status.step(step).reason == reason).step(step)
    }

    #[track_caller]
    fn wait_for_warning(&self, reason: &str) -> Condition {
        let what = format!("the warning {reason}");
        let status = self.wait_until(&what, |status| status.warning(reason).is_some());
        status.warning(reason).expect("just seen")
    }

    #[track_caller]
    fn wait_ready(&self) -> Status {
        self.wait_until("readiness", Status::is_ready)
    }

    /// Ready, with every step ok or waiting for the node to join.
    #[track_caller]
    fn wait_healthy(&self) -> Status {
        self.wait_until("every step to be ok", |status| {
            let fine = |step: &Condition| step.state == "ok" || step.reason == "not-joined";
            status.is_ready() && status.steps().iter().all(|(_, step)| fine(step))
        })
    }

    /// Stricter than `/healthz`: no step is waiting either, but for the one that takes up to a minute
    /// to read the Lease.
    #[track_caller]
    fn wait_all_ok(&self) -> Status {
        self.wait_until("every step to be ok", |status| {
            status.steps().iter().all(|(name, step)| {
                step.state == "ok" || (*name == "node" && step.state == "waiting")
            })
        })
    }
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.0["ready"] == true
    }

    pub fn node_name(&self) -> Option<&str> {
        self.0["node_name"].as_str()
    }

    #[track_caller]
    pub fn step(&self, name: &str) -> Condition {
        Condition::of(self.0["steps"].get(name).unwrap_or_else(|| panic!("no {name} in {self}")))
    }

    pub fn steps(&self) -> Vec<(&str, Condition)> {
        let steps = self.0["steps"].as_object().into_iter().flatten();
        steps.map(|(name, step)| (name.as_str(), Condition::of(step))).collect()
    }

    pub fn warnings(&self) -> Vec<Condition> {
        self.0["warnings"].as_array().into_iter().flatten().map(Condition::of).collect()
    }

    pub fn warning(&self, reason: &str) -> Option<Condition> {
        self.warnings().into_iter().find(|warning| warning.reason == reason)
    }
}

impl Condition {
    fn of(json: &Value) -> Self {
        let text = |key: &str| json[key].as_str().unwrap_or_default().to_owned();
        let state = json["state"].as_str().unwrap_or("warning").to_owned();
        Self { state, reason: text("reason"), message: text("message"), remedy: text("remedy") }
    }

    /// Asserts that the message or the remedy holds these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let found = self.message.contains(words) || self.remedy.contains(words);
        assert!(found, "expected {words:?} in: {self}");
        self
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.state, self.reason, self.message)?;
        if self.remedy.is_empty() { Ok(()) } else { write!(f, " (remedy: {})", self.remedy) }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, ready: {}", self.node_name().unwrap_or("no name"), self.is_ready())?;
        self.steps().iter().try_for_each(|(name, step)| write!(f, "\n  {name} {step}"))?;
        self.warnings().iter().try_for_each(|warning| write!(f, "\n  {warning}"))
    }
}
