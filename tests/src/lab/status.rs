//! Waits for the daemon on a booted node to report something.

use super::command::eventually;
use super::node::Node;
use crate::quick::{Condition, Status};

impl Node {
    #[track_caller]
    pub fn await_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        eventually(what, || {
            let text = self.try_sh("nodekeeper status --json 2>&1 || true")?;
            let status = serde_json::from_str(&text).map(Status).ok();
            let status = status.filter(|status| !status.steps().is_empty()).ok_or(text)?;
            if holds(&status) { Ok(status) } else { Err(status.to_string()) }
        })
    }

    /// Stricter than `/healthz`: no step is waiting either.
    #[track_caller]
    pub fn await_all_ok(&self) -> Status {
        self.await_status("every step is ok", |status| {
            status.steps().iter().all(|(_, step)| step.state == "ok")
        })
    }

    #[track_caller]
    pub fn await_reason(&self, step: &str, reason: &str) -> Condition {
        let what = format!("{step} reports {reason}");
        self.await_status(&what, |status| status.step(step).reason == reason).step(step)
    }

    #[track_caller]
    pub fn await_warning(&self, reason: &str) -> Condition {
        let status = self.await_status(reason, |status| status.warning(reason).is_some());
        status.warning(reason).expect("just seen")
    }
}
