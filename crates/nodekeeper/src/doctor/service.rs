//! The checks of the agent as a service: its units, and what its daemon knows that no probe can show.

use nodekeeper_core::config::Config;
use nodekeeper_core::status::Status;
use nodekeeper_core::status::condition::{Condition, State, StepName};
use nodekeeper_core::{Problem, Reason, Result};

use super::{Check, CheckState, Finding};
use crate::host::Host;
use crate::host::systemd::{AGENT_UNIT, UnitFile};

/// The remedy for whatever a running daemon would put right.
pub const START_AGENT: &str = "run `systemctl enable --now nodekeeper`";
const HOLD_UNIT: &str = "nodekeeper-hold.service";
const DROP_IN: &str = "20-nodekeeper.conf";

/// `None` on a node without systemd.
pub fn units(host: &Host, config: &Config) -> Option<Finding> {
    if !host.systemd.is_installed() {
        return None;
    }
    let kubelet = &config.kubelet.unit;
    let all_is_well = format!("{AGENT_UNIT} is enabled, and {kubelet} has the drop-in");
    Some(Check::Units.judge(CheckState::Degraded, check_units(host, kubelet).map(|()| all_is_well)))
}

fn check_units(host: &Host, kubelet: &str) -> Result<()> {
    let install_package = "install the nodekeeper package";
    check_unit_file(host, AGENT_UNIT, install_package)?;
    // Masking this unit is the documented way to do without it.
    if !matches!(host.systemd.unit_file(HOLD_UNIT), UnitFile::Masked) {
        check_unit_file(host, HOLD_UNIT, install_package)?;
    }
    check_unit_file(host, kubelet, "set [kubelet] unit to the name of kubelet's installed unit")?;
    let copy_drop_in = format!("copy the package's kubelet.service.d/{DROP_IN} there");
    check_unit_file(host, &format!("{kubelet}.d/{DROP_IN}"), &copy_drop_in)?;
    if !host.systemd.is_wanted(AGENT_UNIT) {
        let message = format!("{AGENT_UNIT} is not enabled, so it will not start at boot");
        let remedy = "run `systemctl enable nodekeeper`";
        return Err(Problem::new(Reason::UnitNotInstalled, message, remedy));
    }
    Ok(())
}

fn check_unit_file(host: &Host, name: &str, remedy_if_missing: &str) -> Result<()> {
    let reason = Reason::UnitNotInstalled;
    match host.systemd.unit_file(name) {
        UnitFile::Present => Ok(()),
        UnitFile::Missing => {
            Err(Problem::new(reason, format!("systemd has no {name}"), remedy_if_missing))
        }
        UnitFile::Masked => {
            Err(Problem::new(reason, format!("{name} is masked"), format!("unmask {name}")))
        }
    }
}

/// Doctor can see that a certificate or a file is lacking, but only the daemon has tried to supply
/// it. Where the daemon says why it has not, that takes the place of doctor's own finding.
pub fn take_daemons_word(status: &Status, findings: &mut Vec<Finding>) {
    if let Some(step) = status.steps.get(&StepName::Certificate)
        && step.condition.state == State::Failed
    {
        explain_certificate(&step.condition, findings);
    }
    if let Some(step) = status.steps.get(&StepName::Assets)
        && step.condition.state == State::Waiting
    {
        for finding in findings.iter_mut() {
            if finding.reason == Some(Reason::AssetNotInstalled) && finding.state.is_fault() {
                finding.restate(step.condition.clone());
            }
        }
    }
    if let Some(step) = status.steps.get(&StepName::ControlPlane)
        && step.condition.state == State::Waiting
    {
        explain_control_plane_wait(&step.condition, findings);
    }
    // The load balancer may have given doctor the right cluster this time.
    if let Some(step) = status.steps.get(&StepName::Node)
        && step.condition.detail.reason == Reason::TwoClusters
        && let Some(own) = findings.iter_mut().find(|finding| finding.check == Check::OwnServers)
        && !own.state.is_fault()
    {
        own.restate(Condition::failed(step.condition.detail.clone()));
    }
}

/// Only the daemon asks the other nodes whether it may go on. Its `wait` takes the place of "all is
/// well", and of the advice to restart a pod out of turn.
fn explain_control_plane_wait(wait: &Condition, findings: &mut Vec<Finding>) {
    let is_own = |finding: &Finding| finding.check == Check::ControlPlane;
    let Some(place) = findings.iter().position(is_own) else { return };
    if findings.iter().any(|own| is_own(own) && own.reason == Some(wait.detail.reason)) {
        return;
    }
    findings.retain(|finding| {
        let is_restart_advice = finding.reason == Some(Reason::ControlPlaneRestartNeeded)
            && !finding.state.is_fault()
            && wait.detail.reason == Reason::ControlPlaneWaitingForTurn;
        !is_own(finding) || (finding.state != CheckState::Ok && !is_restart_advice)
    });
    findings.insert(place, Check::ControlPlane.reports(wait.clone()).needs([Check::Clock]));
}

/// `failure` is the condition of the daemon's certificate step.
fn explain_certificate(failure: &Condition, findings: &mut Vec<Finding>) {
    let own = findings.iter_mut().find(|finding| finding.check == Check::Certificate);
    let Some(own) = own else {
        // The node is joining, and so has no certificate to check.
        let finding = Check::Certificate.reports(failure.clone());
        return findings.push(finding.needs([Check::Clock, Check::Ca]));
    };
    if own.state == CheckState::Failed && own.reason != Some(failure.detail.reason) {
        own.restate(failure.clone());
    }
}

/// Passes on the daemon's alarms and warnings, except those that are among the `known` findings.
pub fn daemon(host: &Host, status: &Result<Status>, known: &[Finding]) -> Vec<Finding> {
    let status = match status {
        Ok(status) => status,
        Err(problem) => return vec![no_answer(host, problem.clone()).needs([Check::Config])],
    };
    let mut findings = complaints(status);
    findings.retain(|complaint| !is_known(complaint, known));
    if findings.is_empty() {
        findings.push(Check::Daemon.ok(format!("version {} is running", status.version)));
    }
    findings
}

fn no_answer(host: &Host, mut problem: Problem) -> Finding {
    if problem.reason != Reason::AgentNotRunning {
        return Check::Daemon.finds(CheckState::Degraded, problem);
    }
    problem.remedy = "run `systemctl start nodekeeper`".into();
    // Without systemd, `apply` may be all that is ever run.
    let state = if host.systemd.is_running() { CheckState::Degraded } else { CheckState::Warning };
    Check::Daemon.finds(state, problem)
}

fn complaints(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, step) in &status.steps {
        if step.condition.state.is_alarm() {
            let subject = format_args!("at its last check, its {name} step");
            let detail = step.condition.detail.clone().about(subject);
            let condition = Condition { state: step.condition.state, detail };
            findings.push(Check::Daemon.reports(condition).of(name));
        }
    }
    for warning in &status.warnings {
        findings.push(Check::Daemon.finds(CheckState::Warning, warning.clone()));
    }
    findings
}

/// Whether one of doctor's own findings has the same reason, and is a fault if `complaint` is one.
fn is_known(complaint: &Finding, known: &[Finding]) -> bool {
    let least_state = complaint.state.min(CheckState::Degraded);
    known.iter().any(|own| own.reason == complaint.reason && own.state >= least_state)
}
