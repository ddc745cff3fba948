//! The tests that need root, other software or a long wait: `tests/run --all`.

mod clocks;
mod kubelet;
mod mounts;
mod obstacles;
mod openssl;
mod readers;
mod reissue;
mod renewal;
mod restarts;
mod saved_state;
mod turns;

use nodekeeper_tests::quick::Output;

/// The first finding about the control plane in the output of `doctor --json`.
fn doctors_finding(output: &Output) -> serde_json::Value {
    let report = output.json();
    let mut checks = report["checks"].as_array().expect("a list of checks").iter();
    checks.find(|finding| finding["check"] == crate::STEP).expect("a finding").clone()
}
