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
use std::time::Duration;

use super::authorities::CaReissue;
use super::inventory::{Inventory, Leaf, LeafCertificate, Reader, Reload};
use super::lifetime;
use super::manifest::ContainerId;
use super::origin::Origin;
use super::processes::ProcessMatch;
use super::readers::{self, PodRestart};
use super::state::ControlPlaneState;
use super::verdict::{DEGRADED_WITHIN, Renewer};
use crate::cert::clocks::{Clocks, Validity, successor};
use crate::cert::info::{BACKDATE, CertInfo, Dates};
use crate::cert::policy::Policy;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Result, Time, text};

/// An upgrade takes a few minutes. A kubeadm that is older than this has probably been forgotten.
const KUBEADM_TAKES_AT_MOST: Duration = Duration::from_secs(15 * 60);
/// A manifest that changes between kubelet's first read of it and the start of its sync loop
/// costs the pod two minutes, in which kubelet waits for the volumes of the pod that has gone.
const KUBELET_STARTS_WITHIN: Duration = Duration::from_secs(15);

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
    ReissueCa(CaReissue),
    /// Puts its CA's latest issue in the copy that has this place in the inventory.
    UpdateCopy(usize),
    Sign(LeafSigning),
    Restart(PodRestart),
    /// Something is to be done, and this is why it cannot be yet.
    Report(Condition),
}

/// Signs a leaf again, for the same key and with the CA that signed it before.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafSigning {
    /// Its place in the inventory.
    pub leaf: usize,
    pub validity: Validity,
    /// How long it is meant to last, which the CA's end or a wrong clock may keep it from.
    pub lifetime: Duration,
}

/// Every change to a file that is due, followed by at most one restart. A change may call for
/// others, which the next plan then has.
pub fn plan(situation: &Situation) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut obstacles = Vec::new();
    for change in situation.ca_changes() {
        match change {
            Ok(change) => changes.push(change),
            Err(why) => obstacles.push(why),
        }
    }
    for (index, leaf) in situation.inventory.leaves.iter().enumerate() {
        match situation.signing(index, leaf) {
            Ok(Some(signing)) if !situation.waits_for_its_ca(leaf, &changes) => {
                changes.push(Change::Sign(signing))
            }
            Ok(_) => {}
            Err(why) => obstacles.push(why),
        }
    }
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

/// A pod is not restarted while one of `changes` is about to give it yet another file.
fn next_restart(situation: &Situation, changes: &[Change]) -> Option<PodRestart> {
    let inventory = situation.inventory;
    let mut affected: Vec<&Reader> = Vec::new();
    for change in changes {
        match change {
            Change::ReissueCa(reissue) => {
                let authority = inventory.ca_copies[reissue.copy].authority;
                let copies = inventory.ca_copies.iter().filter(|copy| copy.authority == authority);
                affected.extend(copies.flat_map(|copy| &copy.readers));
            }
            Change::UpdateCopy(copy) => affected.extend(&inventory.ca_copies[*copy].readers),
            Change::Sign(signing) => affected.extend(&inventory.leaves[signing.leaf].readers),
            Change::Restart(_) | Change::Report(_) => {}
        }
    }
    affected.retain(|reader| reader.reload != Reload::ByItself);
    readers::restarts_needed(situation).into_iter().find(|restart| {
        !affected.iter().any(|reader| reader.container.pod == restart.pod)
            && situation.is_next(restart)
    })
}

impl Situation<'_> {
    /// Who replaces the certificate of `leaf`, and when if it is the agent.
    pub fn renewer(&self, leaf: &Leaf) -> Renewer {
        let certificate = match &leaf.certificate {
            Ok(certificate) => certificate,
            Err(why) => return Renewer::Other(why.clone()),
        };
        if !self.is_kubeadms(leaf, certificate) {
            return Renewer::Owner;
        }
        if let Err(why) = self.check_signable(leaf, certificate) {
            return Renewer::Other(why);
        }
        if !self.wanted.renew {
            return Renewer::Operator;
        }
        let own = &certificate.own_dates;
        let not_before = own.not_after - self.lifetime(leaf, certificate) - BACKDATE;
        Renewer::Agent {
            due: self.wanted.policy.renewal_time(&Dates { not_before, ..own.clone() }),
        }
    }

    /// Whether anything would be signed or reported on the word of this node's clock alone. Only
    /// then is IMDS asked for the time.
    pub fn depends_on_the_clock(&self) -> bool {
        let now = self.clocks.own;
        let is_doubtful = |leaf: &Leaf| {
            let Ok(certificate) = &leaf.certificate else { return false };
            if leaf.is_needed() && !certificate.info.dates.is_in_date(now) {
                return true;
            }
            let Renewer::Agent { due } = self.renewer(leaf) else { return false };
            due <= now || self.lasts_too_long(leaf, certificate) || self.is_incomplete(certificate)
        };
        let mut cas = self.inventory.cas.iter().filter_map(|ca| ca.dates.as_ref().ok());
        self.inventory.leaves.iter().any(is_doubtful)
            || self.is_any_ca_due()
            || cas.any(|ca| !ca.is_in_date(now))
    }

    /// This node's time, unless that of IMDS contradicts it.
    pub(super) fn true_time(&self) -> Time {
        self.clocks.imds_if_skewed().unwrap_or(self.clocks.own)
    }

    pub(super) fn lifetime(&self, leaf: &Leaf, certificate: &LeafCertificate) -> Duration {
        lifetime::of(leaf, certificate, self.inventory, self.state)
    }

    fn is_kubeadms(&self, leaf: &Leaf, certificate: &LeafCertificate) -> bool {
        match leaf.origin {
            Origin::Kubeadm => true,
            Origin::Other => false,
            Origin::Doubtful => {
                // One that we have signed may no longer end with the others.
                let signing = self.state.signing_of(&leaf.name, certificate.info.fingerprint());
                signing.is_some_and(|signing| signing.replaces.is_some())
                    || lifetime::was_made_with_the_others(leaf, self.inventory, self.state)
            }
        }
    }

    /// Fails if the certificate cannot be signed again, or if that would gain nothing.
    fn check_signable(&self, leaf: &Leaf, certificate: &LeafCertificate) -> Result<()> {
        if let Some(why) = self.wanted.off_limits.get(&certificate.file) {
            return Err(why.clone());
        }
        let ca = certificate.signer.as_ref().map_err(Problem::clone)?;
        let (own_end, chain_end) =
            (certificate.own_dates.not_after, certificate.info.dates.not_after);
        if chain_end < own_end {
            let issuer = format!("an intermediate CA in {}", leaf.path.display());
            return Err(cannot_outlast(&issuer, chain_end, "put a later issue of it there"));
        }
        if !self.has_room_under(ca, certificate) && !self.renews_ca(&ca.key_fingerprint) {
            let name = text::quoted(ca.subject.common_name.as_deref().unwrap_or_default());
            let issuer = format!("the CA {name}");
            return Err(cannot_outlast(
                &issuer,
                ca.dates.not_after,
                "set [control_plane] renew_ca = true, or have that CA issued again",
            ));
        }
        Ok(())
    }

    /// Whether a successor of `certificate` could end later than it does.
    fn has_room_under(&self, ca: &CertInfo, certificate: &LeafCertificate) -> bool {
        !ca.dates.is_expired(self.true_time())
            && certificate.own_dates.not_after < ca.dates.not_after
    }

    fn is_incomplete(&self, certificate: &LeafCertificate) -> bool {
        let has_room =
            certificate.signer.as_ref().is_ok_and(|ca| self.has_room_under(ca, certificate));
        self.wanted.renew_ca && certificate.lacks_key_identifier && has_room
    }

    /// Whether one of `changes` writes the file of `leaf`, or gives it a CA with more time. It is
    /// not put off if that CA still works and its own end is near.
    fn waits_for_its_ca(&self, leaf: &Leaf, changes: &[Change]) -> bool {
        let Ok(certificate) = &leaf.certificate else { return false };
        let Ok(ca) = &certificate.signer else { return false };
        let copies = &self.inventory.ca_copies;
        let has_time = self.clocks.own + DEGRADED_WITHIN < certificate.own_dates.not_after;
        changes.iter().any(|change| match change {
            Change::ReissueCa(reissue) => has_time && copies[reissue.copy].dates == ca.dates,
            Change::UpdateCopy(copy) => {
                copies[*copy].is_embedded && copies[*copy].file == certificate.file
            }
            Change::Sign(_) | Change::Restart(_) | Change::Report(_) => false,
        })
    }

    /// `None` if nothing is due. The error says why the clock forbids what is.
    fn signing(&self, index: usize, leaf: &Leaf) -> Result<Option<LeafSigning>> {
        let Renewer::Agent { due } = self.renewer(leaf) else { return Ok(None) };
        let Ok(certificate) = &leaf.certificate else { return Ok(None) };
        let Ok(ca) = &certificate.signer else { return Ok(None) };
        let now = self.clocks.own;
        let is_misdated = certificate.own_dates.is_not_yet_valid(now)
            || (self.lasts_too_long(leaf, certificate) && self.clocks.agree());
        let is_due = due <= now || is_misdated || self.is_incomplete(certificate);
        if !is_due || !self.has_room_under(ca, certificate) {
            return Ok(None);
        }
        let lifetime = self.lifetime(leaf, certificate);
        let validity = successor(&certificate.own_dates, lifetime, &ca.dates, self.clocks)?;
        Ok(Some(LeafSigning { leaf: index, validity, lifetime }))
    }

    /// Whether it is longer than we meant it to be, since it had to suit a wrong clock too.
    fn lasts_too_long(&self, leaf: &Leaf, certificate: &LeafCertificate) -> bool {
        let dates = &certificate.own_dates;
        lifetime::recorded(leaf, dates, self.state)
            .is_some_and(|meant| dates.life() > meant + BACKDATE)
    }

    /// A restart waits for every other. One that has failed holds up only those that have time.
    fn is_next(&self, next: &PodRestart) -> bool {
        let pod = &self.inventory.pods[next.pod];
        let is_asked_for = self.state.restart_of(&pod.name).is_some()
            && pod.restarted_for.as_ref() == Some(&next.certificate);
        if is_asked_for {
            return false;
        }
        let mut others = self.state.restarts.iter().filter(|other| other.pod != pod.name);
        others.all(|other| next.is_urgent && self.running.failed_restarts.contains(&other.pod))
    }

    fn is_kubelet_starting(&self) -> bool {
        self.running.kubelet_started.is_some_and(|at| self.clocks.own < at + KUBELET_STARTS_WITHIN)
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

fn cannot_outlast(issuer: &str, end: Time, remedy: &str) -> Problem {
    let end = text::timestamp(end);
    let message = format!("no certificate can outlast {issuer}, whose end is {end}");
    Problem::new(Reason::ControlPlaneNotRenewable, message, remedy)
}
