//! Says what differs from what is wanted: which CAs and certificates to sign, and which pod to restart.
//!
//! The plan follows from the node as it is, so it can be made again after any change or crash.

#[cfg(test)]
pub(super) mod node;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::authorities::CaReissue;
use super::inventory::{Inventory, Reader, Reload};
use super::leaves::LeafSigning;
use super::manifest::ContainerId;
use super::processes::ProcessMatch;
use super::readers::{self, PodRestart};
use super::rotation::admission::ClusterTrust;
use super::rotation::files::CaFileChange;
use super::state::ControlPlaneState;
use crate::cert::clocks::Clocks;
use crate::cert::policy::Policy;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Result, Time};

/// An upgrade takes a few minutes. A kubeadm that is older than this has probably been forgotten.
const KUBEADM_TAKES_AT_MOST: Duration = Duration::from_secs(15 * 60);
/// A manifest that changes between kubelet's first read of it and the start of its sync loop
/// costs the pod two minutes, in which kubelet waits for the volumes of the pod that has gone.
const KUBELET_STARTS_WITHIN: Duration = Duration::from_secs(15);
/// With `sync_ca`, a new issue of the CA has kubelet restarted within this time.
const KUBELET_FOLLOWS_WITHIN: Duration = Duration::from_secs(5);

/// What the configuration asks for.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub renew: bool,
    pub renew_ca: bool,
    pub policy: Policy,
    /// The certificates and manifests that the step must not write, such as assets, and why.
    pub off_limits: BTreeMap<PathBuf, Problem>,
}

/// What runs on the node. Under `--root` nothing does.
#[derive(Clone, Debug, Default)]
pub struct Running {
    pub processes: BTreeMap<ContainerId, ProcessMatch>,
    pub kubeadm: Option<Kubeadm>,
    pub kubelet_started: Option<Time>,
    /// The pods whose restart has taken too long.
    pub failed_restarts: BTreeSet<String>,
    /// The files whose last write has failed. They are tried again, but nothing waits for them.
    pub unwritable: BTreeSet<PathBuf>,
    /// The node has asked for its turn to restart etcd or the API server, and has to wait.
    pub is_waiting_for_turn: bool,
    /// `None` unless a rotation has had to ask the cluster.
    pub cluster: Option<Arc<Result<ClusterTrust>>>,
}

/// A kubeadm process that may write the control plane's files.
#[derive(Clone, Debug)]
pub struct Kubeadm {
    pub pid: u32,
    /// See [`Kubeadm::command_among`].
    pub command: &'static str,
    pub age: Duration,
}

/// All that a plan is made from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub inventory: &'a Inventory,
    pub wanted: &'a Wanted,
    pub running: &'a Running,
    pub state: &'a ControlPlaneState,
    pub clocks: Clocks,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Rotate(CaFileChange),
    ReissueCa(CaReissue),
    /// Puts its CA's latest issue in the copy that has this place in the inventory.
    UpdateCopy(usize),
    Sign(LeafSigning),
    Restart(PodRestart),
    /// Something is to be done, and this is why it cannot be yet.
    Report(Condition),
}

/// Every change to a file that is due, followed by at most one restart. A change may call for
/// others, which the next plan then has.
pub fn plan(situation: &Situation) -> Vec<Change> {
    let mut changes = Vec::from_iter(situation.ca_file_changes().into_iter().map(Change::Rotate));
    // What else is due depends on the CAs, so it is left to the next plan.
    if changes.iter().any(|change| situation.is_likely_to_work(change)) {
        return match &situation.running.kubeadm {
            Some(kubeadm) => vec![Change::Report(kubeadm.condition())],
            None => changes,
        };
    }
    let obstacles = add_renewals(situation, &mut changes);
    let restart = next_restart(situation, &changes);
    if let Some(kubeadm) = &situation.running.kubeadm
        && (!changes.is_empty() || restart.is_some())
    {
        return vec![Change::Report(kubeadm.condition())];
    }
    // Only the clock is an obstacle, and it is the same for all.
    if let Some(why) = obstacles.into_iter().next() {
        changes.push(Change::Report(Condition::degraded(why)));
    }
    match restart {
        Some(restart) if situation.is_kubelet_starting() => {
            let pod = &situation.inventory.pods[restart.pod].name;
            let message = format!("{pod} is about to restart, once kubelet has started");
            let why = Problem::new(Reason::ControlPlaneRestarting, message, "");
            changes.push(Change::Report(Condition::waiting(why)));
        }
        Some(restart) => changes.push(Change::Restart(restart)),
        None => {}
    }
    changes
}

/// Adds the CAs and leaves that are due. Returns what keeps others from being added.
fn add_renewals(situation: &Situation, changes: &mut Vec<Change>) -> Vec<Problem> {
    let mut obstacles = Vec::new();
    for change in situation.ca_changes() {
        match change {
            Ok(change) => changes.push(change),
            Err(why) => obstacles.push(why),
        }
    }
    for (index, leaf) in situation.inventory.leaves.iter().enumerate() {
        match situation.signing(index, leaf) {
            Ok(Some(signing)) if !situation.waits_for_its_ca(leaf, changes) => {
                changes.push(Change::Sign(signing))
            }
            Ok(_) => {}
            Err(why) => obstacles.push(why),
        }
    }
    obstacles
}

/// A pod is not restarted while one of `changes` is about to give it yet another file.
fn next_restart(situation: &Situation, changes: &[Change]) -> Option<PodRestart> {
    let inventory = situation.inventory;
    let mut affected: Vec<&Reader> = Vec::new();
    for change in changes.iter().filter(|change| situation.is_likely_to_work(change)) {
        match change {
            Change::ReissueCa(reissue) => {
                let authority = inventory.ca_copies[reissue.copy].authority;
                let copies = inventory.ca_copies.iter().filter(|copy| copy.authority == authority);
                affected.extend(copies.flat_map(|copy| &copy.readers));
            }
            Change::UpdateCopy(copy) => affected.extend(&inventory.ca_copies[*copy].readers),
            Change::Sign(signing) => affected.extend(&inventory.leaves[signing.leaf].readers),
            Change::Rotate(_) | Change::Restart(_) | Change::Report(_) => {}
        }
    }
    affected.retain(|reader| reader.reload != Reload::ByItself);
    let mut needed = readers::restarts_needed(situation);
    if let Some(restart) = situation.signing_file_restart() {
        needed.retain(|other| other.pod != restart.pod);
        needed.insert(0, restart);
    }
    needed.retain(|restart| !situation.lacks_its_signing_file(restart.pod));
    needed.sort_by_key(|one| {
        situation.running.unwritable.contains(&inventory.pods[one.pod].manifest)
    });
    needed.into_iter().find(|restart| {
        !affected.iter().any(|reader| reader.container.pod == restart.pod)
            && situation.is_next(restart)
    })
}

impl Situation<'_> {
    /// Whether anything would be signed or reported on the word of this node's clock alone. Only
    /// then is IMDS asked for the time.
    pub fn depends_on_the_clock(&self) -> bool {
        let now = self.clocks.own;
        let mut cas = self.inventory.cas.iter().filter_map(|ca| ca.dates.as_ref().ok());
        self.inventory.leaves.iter().any(|leaf| self.is_due_or_out_of_date(leaf))
            || self.is_any_ca_due()
            || cas.any(|ca| !ca.is_in_date(now))
    }

    /// Whether the last write to the file of `change`, if there was one, has worked.
    pub(super) fn is_likely_to_work(&self, change: &Change) -> bool {
        let inventory = self.inventory;
        let file = match change {
            Change::Rotate(change) => match inventory.own_ca() {
                Some(own) => change.file(own),
                None => return false,
            },
            Change::ReissueCa(CaReissue { copy, .. }) | Change::UpdateCopy(copy) => {
                &inventory.ca_copies[*copy].file
            }
            Change::Sign(signing) => &inventory.leaves[signing.leaf].path,
            Change::Restart(restart) => &inventory.pods[restart.pod].manifest,
            Change::Report(_) => return true,
        };
        !self.running.unwritable.contains(file)
    }

    /// This node's time, unless that of IMDS contradicts it.
    pub(super) fn true_time(&self) -> Time {
        self.clocks.imds_if_skewed().unwrap_or(self.clocks.own)
    }

    /// A restart waits for every other. One that has failed holds up only those that have time.
    fn is_next(&self, next: &PodRestart) -> bool {
        let pod = &self.inventory.pods[next.pod];
        let is_asked_for = self.state.restart_of(&pod.name).is_some()
            && pod.restarted_for.as_ref() == Some(&next.certificate);
        if is_asked_for && next.signing_file.is_none() {
            return false;
        }
        let mut others = self.state.restarts.iter().filter(|other| other.pod != pod.name);
        others.all(|other| next.is_urgent && self.running.failed_restarts.contains(&other.pod))
    }

    /// Whether it has only just started, or may be about to restart for a CA that has just changed.
    fn is_kubelet_starting(&self) -> bool {
        let Some(started) = self.running.kubelet_started else { return false };
        let now = self.clocks.own;
        let is_recent = |written: Time| written <= now && now < written + KUBELET_FOLLOWS_WITHIN;
        let mut writes = self.inventory.ca_copies.iter().filter_map(|copy| copy.written);
        now < started + KUBELET_STARTS_WITHIN || (self.updates_cas() && writes.any(is_recent))
    }
}

impl Kubeadm {
    /// Its command line, as far as that is safe to show: the other arguments may hold a token.
    pub fn command_among(args: &[String]) -> &'static str {
        let commands =
            ["kubeadm reset", "kubeadm upgrade", "kubeadm init", "kubeadm join", "kubeadm certs"];
        let is_given =
            |command: &&str| args.iter().any(|arg| command.strip_prefix("kubeadm ") == Some(arg));
        commands.into_iter().find(is_given).unwrap_or("kubeadm")
    }

    pub fn is_forgotten(&self) -> bool {
        self.age > KUBEADM_TAKES_AT_MOST
    }

    pub fn problem(&self) -> Problem {
        let Self { pid, command, .. } = self;
        Problem::new(
            Reason::KubeadmRunning,
            format!("`{command}` is running as process {pid}, so nothing is changed"),
            format!("let it finish; if it was left at a prompt, run `kill {pid}`"),
        )
    }

    fn condition(&self) -> Condition {
        if self.is_forgotten() {
            Condition::degraded(self.problem())
        } else {
            Condition::waiting(self.problem())
        }
    }
}
