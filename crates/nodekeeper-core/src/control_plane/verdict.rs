//! Turns the dates of a control plane's certificates into a condition and warnings.

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use crate::cert::info::Dates;
use crate::cert::renewal::SET_CLOCK;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Result, Time, text};

/// A certificate that ends within this time is warned about.
pub const WARNING_WITHIN: Duration = Duration::from_secs(60 * 86400);
/// A certificate that ends within this time makes the step degraded.
pub const DEGRADED_WITHIN: Duration = Duration::from_secs(14 * 86400);
/// That a certificate cannot be renewed is no news until it ends within this time. kubespray gives
/// etcd's certificates and their CA the same hundred years.
const NOT_RENEWABLE_WITHIN: Duration = Duration::from_secs(2 * 365 * 86400);

/// The API server makes this certificate at its start, to call itself with, and never renews it.
pub const LOOPBACK: &str = "apiserver-loopback-client";

const TURN_ON_RENEWAL: &str = "set [control_plane] renew = true and [certificate] ca_key, and run \
    `systemctl reload-or-restart nodekeeper`: it does the work of `kubeadm certs renew all`";
const RUN_THE_AGENT: &str = "a running nodekeeper renews them: run `systemctl reload-or-restart \
    nodekeeper`";

const NOT_KUBEADMS: &str =
    "nodekeeper signs only kubeadm's own certificates: renew it where it came from";
const RENEW_CA: &str =
    "have that CA issued again; with [control_plane] renew_ca = true, nodekeeper does that";
const RESTORE: &str = "restore it from /var/lib/nodekeeper/backup";

/// kubeadm writes a key before its certificate, and a manifest before or after the files that it
/// names. So these problems come and go while it runs.
const NORMAL_WHILE_KUBEADM_RUNS: [Reason; 5] = [
    Reason::SharedPkiRefused,
    Reason::ControlPlaneCertificateUnusable,
    Reason::ControlPlaneNotRenewable,
    Reason::ControlPlaneUntrusted,
    Reason::ControlPlaneUnchecked,
];

/// Who replaces a certificate before it ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Renewer {
    /// The agent renews it at `due`.
    Agent { due: Time },
    /// The agent could, but `[control_plane] renew` is off.
    Operator,
    /// The agent cannot, for this reason.
    Other(Problem),
    /// It is not one of kubeadm's, so it is left to whoever issued it.
    Owner,
    /// It is a CA that the agent is not asked to issue again.
    CaOwner,
}

impl Renewer {
    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent { .. })
    }

    /// What the operator does to have the certificate replaced.
    fn remedy(&self) -> String {
        match self {
            Self::Agent { .. } => RUN_THE_AGENT.into(),
            Self::Operator => TURN_ON_RENEWAL.into(),
            Self::Other(why) => format!("{}, so {}", why.message, why.remedy),
            Self::Owner => NOT_KUBEADMS.into(),
            Self::CaOwner => RENEW_CA.into(),
        }
    }
}

/// One certificate or CA, as it is on the disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub path: PathBuf,
    pub is_ca: bool,
    /// Its dates, or why it could not be read.
    pub dates: Result<Dates>,
    /// Why the server that it is presented to would refuse it, whatever its dates.
    pub distrust: Option<Problem>,
    pub renewer: Renewer,
    /// What keeps the agent from renewing it for now.
    pub obstacle: Option<Problem>,
    /// The control plane needs it. Any other is worth a warning at most.
    pub is_needed: bool,
}

impl Entry {
    /// When it ends, if it could be read.
    pub fn end(&self) -> Option<Time> {
        self.dates.as_ref().ok().map(|dates| dates.not_after)
    }

    /// When it stops working: its end, or that of the one which a pod still holds in its place.
    pub fn expiry(&self, outdated: &[Outdated]) -> Option<Time> {
        let held =
            outdated.iter().filter(|one| one.name == self.name && one.uptake != Uptake::Unknown);
        Some(held.filter_map(|one| one.end).fold(self.end()?, Time::min))
    }

    fn remedy(&self) -> String {
        match &self.obstacle {
            Some(why) => format!("{}: {}", why.message, why.remedy),
            None => self.renewer.remedy(),
        }
    }

    fn is_expired(&self, now: Time) -> bool {
        self.dates.as_ref().is_ok_and(|dates| dates.is_expired(now))
    }

    fn is_not_yet_valid(&self, now: Time) -> bool {
        self.dates.as_ref().is_ok_and(|dates| dates.is_not_yet_valid(now))
    }

    /// Whether its end is past, or near enough to report.
    fn is_ending(&self, now: Time) -> bool {
        // A short certificate is always near its end, which is no news while its renewal lies ahead.
        if matches!(self.renewer, Renewer::Agent { due } if now < due) {
            return false;
        }
        let Ok(dates) = &self.dates else { return false };
        // Another's short certificate may be renewed just as well, which is usually done by then.
        let notice = if self.renewer == Renewer::Owner {
            WARNING_WITHIN.min(dates.life() / 5)
        } else {
            WARNING_WITHIN
        };
        dates.not_after <= now + notice
    }

    fn why_unusable(&self) -> Option<&Problem> {
        match &self.dates {
            Ok(_) => self.distrust.as_ref(),
            Err(why) => Some(why),
        }
    }

    /// `None` also for one that cannot be read, which is reported as unusable instead.
    fn why_not_renewable(&self) -> Option<&Problem> {
        match &self.renewer {
            Renewer::Other(why) if self.dates.is_ok() => Some(why),
            _ => None,
        }
    }
}

/// A certificate that a running pod has loaded, and that is no longer the one on the disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Outdated {
    pub name: String,
    pub pod: String,
    /// `None` if it was gone from the disk before we looked.
    pub end: Option<Time>,
    pub uptake: Uptake,
}

/// How a pod will come by the certificate on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uptake {
    ByOurRestart,
    ByOperatorsRestart,
    /// We do not know its program, which may have read the file again by itself.
    Unknown,
}

impl Outdated {
    /// The API server's loopback certificate, if its `end` is near enough to report.
    pub fn loopback(pod: &str, end: Time, now: Time) -> Option<Self> {
        if end > now + WARNING_WITHIN {
            return None;
        }
        let uptake = Uptake::ByOperatorsRestart;
        Some(Self { name: LOOPBACK.to_owned(), pod: pod.to_owned(), end: Some(end), uptake })
    }

    pub fn describe(&self) -> String {
        let Self { name, pod, end, uptake } = self;
        let Some(end) = end else {
            return format!("{pod} started before its certificate ({name}) was made");
        };
        let runs = if *uptake == Uptake::Unknown { "may still run" } else { "runs" };
        format!("{pod} {runs} with a certificate ({name}) that ends at {}", text::timestamp(*end))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ControlPlaneHealth {
    pub condition: Condition,
    pub warnings: Vec<Problem>,
    /// The alarms that are among the warnings only because the condition is at least as bad.
    outranked: Vec<Condition>,
}

impl ControlPlaneHealth {
    fn new(condition: Condition) -> Self {
        Self { condition, warnings: Vec::new(), outranked: Vec::new() }
    }

    /// Keeps the worse of the two conditions, or the earlier if they are equally bad. The other one
    /// becomes a warning if it is an alarm.
    pub fn add(&mut self, condition: Condition) {
        let lesser = if condition.state > self.condition.state {
            std::mem::replace(&mut self.condition, condition)
        } else {
            condition
        };
        if lesser.state.is_alarm() {
            self.warnings.push(lesser.detail.clone());
            self.outranked.push(lesser);
        }
    }

    /// Turns what a running kubeadm explains into a wait for it.
    pub(super) fn allow_for_kubeadm(&mut self, kubeadm_running: Problem) {
        let is_explained = |problem: &Problem| NORMAL_WHILE_KUBEADM_RUNS.contains(&problem.reason);
        self.warnings.retain(|warning| !is_explained(warning));
        self.outranked.retain(|alarm| !is_explained(&alarm.detail));
        if !is_explained(&self.condition.detail) {
            return;
        }
        self.condition = Condition::waiting(kubeadm_running);
        // An alarm that kubeadm does not explain outranks the wait.
        for alarm in std::mem::take(&mut self.outranked) {
            self.warnings.retain(|warning| *warning != alarm.detail);
            self.add(alarm);
        }
    }

    /// Adds a problem that is the graver, the nearer `end` is.
    fn add_by_end(&mut self, problem: Problem, end: Time, now: Time) {
        if end <= now {
            self.add(Condition::failed(problem));
        } else if end <= now + DEGRADED_WITHIN {
            self.add(Condition::degraded(problem));
        } else {
            self.warnings.push(problem);
        }
    }

    /// Reports what has expired or soon will. The CAs come first, since they are the cause.
    fn add_ending(&mut self, entries: &[Entry], now: Time) {
        let mut expired_cas = Vec::new();
        let mut expiring_cas = Vec::new();
        let mut expired = Vec::new();
        let mut expiring = Vec::new();
        for entry in entries.iter().filter(|entry| entry.is_ending(now)) {
            match (entry.is_ca, entry.is_expired(now)) {
                (true, true) => expired_cas.push(entry),
                (true, false) => expiring_cas.push(entry),
                (false, true) => expired.push(entry),
                (false, false) => expiring.push(entry),
            }
        }
        self.add_ending_group(&expired_cas, Reason::CaExpired, now);
        self.add_ending_group(&expiring_cas, Reason::CaExpiring, now);
        self.add_ending_group(&expired, Reason::ControlPlaneCertificateExpired, now);
        self.add_ending_group(&expiring, Reason::ControlPlaneCertificateExpiring, now);
    }

    fn add_ending_group(&mut self, group: &[&Entry], reason: Reason, now: Time) {
        let Some(first_end) = group.iter().filter_map(|entry| entry.end()).min() else { return };
        let verb = if first_end <= now { "expired" } else { "expiring" };
        let when = if group.len() > 1 { ", the first at" } else { " at" };
        let end = text::timestamp(first_end);
        let message = format!("{verb}{when} {end}: the control plane's {}", names(group));
        // Any other remedy is given once this one has been followed.
        self.add_by_end(Problem::new(reason, message, group[0].remedy()), first_end, now);
    }

    fn add_unusable(&mut self, entries: &[Entry]) {
        if let Some(message) = describe_by_cause(entries, "cannot be used", Entry::why_unusable) {
            let problem = Problem::new(Reason::ControlPlaneCertificateUnusable, message, RESTORE);
            self.add(Condition::degraded(problem));
        }
    }

    fn add_not_yet_valid(&mut self, entries: &[Entry], now: Time) {
        let group: Vec<_> = entries.iter().filter(|entry| entry.is_not_yet_valid(now)).collect();
        if group.is_empty() {
            return;
        }
        let message =
            format!("not yet valid by this node's clock: the control plane's {}", names(&group));
        self.add(Condition::failed(Problem::new(Reason::ClockSkew, message, SET_CLOCK)));
    }

    fn add_outdated(&mut self, outdated: &[Outdated], now: Time) {
        if outdated.is_empty() {
            return;
        }
        let pods: Vec<&str> = outdated.iter().map(|loaded| loaded.pod.as_str()).collect();
        let descriptions: Vec<String> = outdated.iter().map(Outdated::describe).collect();
        let problem = Problem::new(
            Reason::ControlPlaneRestartNeeded,
            format!("{}, and gets another only at a restart", descriptions.join("; ")),
            restart_remedy(&pods),
        );
        let certain = outdated.iter().filter(|loaded| loaded.uptake != Uptake::Unknown);
        match certain.filter_map(|loaded| loaded.end).min() {
            Some(first_end) => self.add_by_end(problem, first_end, now),
            None => self.warnings.push(problem),
        }
    }
}

/// Judges the certificates on the disk, and those that running components still hold.
pub(super) fn judge(entries: &[Entry], outdated: &[Outdated], now: Time) -> ControlPlaneHealth {
    if entries.is_empty() {
        let condition = Condition::ok(Reason::NoControlPlane, "this node runs no control plane");
        return ControlPlaneHealth::new(condition);
    }
    let (needed, others): (Vec<Entry>, Vec<Entry>) =
        entries.iter().cloned().partition(|entry| entry.is_needed);
    let mut health = judge_files(&needed, now);
    health.add_outdated(outdated, now);

    let of_others = judge_files(&others, now);
    if of_others.condition.state.is_alarm() {
        health.warnings.push(of_others.condition.detail);
    }
    health.warnings.extend(of_others.warnings);
    health
}

fn judge_files(entries: &[Entry], now: Time) -> ControlPlaneHealth {
    // If no entry could be read, this message gives way to the one that says so.
    let first_end = entries.iter().filter_map(Entry::end).min().unwrap_or(now);
    let message = format!(
        "{} certificates and CAs are valid until {} or later",
        entries.len(),
        text::timestamp(first_end)
    );
    let mut health = ControlPlaneHealth::new(Condition::ok(Reason::CertificateValid, message));
    health.add_ending(entries, now);
    health.add_unusable(entries);
    health.add_not_yet_valid(entries, now);
    health
}

/// For an operator who has asked for renewal: the certificates that will not get it, and why.
pub(super) fn not_renewable(entries: &[Entry], now: Time) -> Option<Problem> {
    let mut entries = entries.to_vec();
    entries.retain(|entry| entry.end().is_some_and(|end| end <= now + NOT_RENEWABLE_WITHIN));
    let message = describe_by_cause(&entries, "will not be renewed", Entry::why_not_renewable)?;
    let first_cause = entries.iter().find_map(Entry::why_not_renewable)?;
    Some(Problem::new(Reason::ControlPlaneNotRenewable, message, &first_cause.remedy))
}

/// Gives each cause once, after the certificates that share it: `the control plane's a, b cannot
/// be used: CAUSE`. `None` if no entry has a cause.
fn describe_by_cause(
    entries: &[Entry],
    consequence: &str,
    cause_of: fn(&Entry) -> Option<&Problem>,
) -> Option<String> {
    let causes = distinct(entries.iter().filter_map(cause_of).map(|why| why.message.clone()));
    if causes.is_empty() {
        return None;
    }
    let mut sentences = Vec::new();
    for cause in causes {
        let sharing: Vec<&Entry> = entries
            .iter()
            .filter(|entry| cause_of(entry).is_some_and(|why| why.message == cause))
            .collect();
        sentences.push(format!("{} {consequence}: {cause}", names(&sharing)));
    }
    Some(format!("the control plane's {}", sentences.join("; ")))
}

fn names(entries: &[&Entry]) -> String {
    entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// Each text once, in the order of first appearance.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for text in texts {
        if !distinct.contains(&text) {
            distinct.push(text);
        }
    }
    distinct
}

/// How an operator restarts the static pods with these names. Kubelet adds the node's name to each.
pub fn restart_remedy(pods: &[&str]) -> String {
    let commands = pods.iter().map(|pod| format!("`crictl stopp $(crictl pods -q --name {pod}-)`"));
    format!("restart each, on one node at a time: {}", distinct(commands).join(", then "))
}
