//! Which certificate each running pod has loaded, and which pods need a restart to take another.

use std::time::Duration;

use super::inventory::{Inventory, Leaf, LeafCertificate, Reader, Reload};
use super::lifetime;
use super::manifest::{ContainerId, StaticPod};
use super::plan::{Running, Situation};
use super::processes::{PodProcess, ProcessMatch};
use super::state::ControlPlaneState;
use super::verdict::{DEGRADED_WITHIN, Outdated, Uptake};
use crate::cert::info::{BACKDATE, Dates};
use crate::{Fingerprint, Time};

/// A certificate's dates are cut to whole seconds, so it may have been signed this much later.
const SIGNING_SLACK: Duration = Duration::from_secs(2);
/// After a renewal by hand, the operator may have more to do, so the restart is left to them until
/// the old certificate is between one and two times this far from its end.
const LAST_RESORT: Duration = Duration::from_secs(15 * 86400);
/// The longest that kubelet waits before it starts a crashed container again.
const LONGEST_CRASH_PAUSE: Duration = Duration::from_secs(300);
/// A kubelet that is younger than this has made no pod wait for long.
const SHORT_PAUSES_UNTIL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct PodRestart {
    /// Its place in the inventory.
    pub pod: usize,
    /// The name of the leaf that it is for.
    pub leaf: String,
    /// The certificate that the pod is to take up.
    pub certificate: Fingerprint,
    /// What the pod has is useless or soon will be.
    pub is_urgent: bool,
}

/// A running process that has another certificate than the one on the disk.
struct StaleReader<'a> {
    leaf: &'a Leaf,
    on_disk: &'a Dates,
    reader: Reader,
    /// `None` if it was gone from the disk before we looked.
    loaded: Option<&'a Dates>,
}

/// Notes in `state` what each new process has loaded, and forgets those that have ended. Call it
/// ahead of every signing, or the certificate that a process started with is no longer known.
pub fn track(state: &mut ControlPlaneState, inventory: &Inventory, running: &Running, now: Time) {
    let is_running = |id: &String| {
        running.processes.values().filter_map(ProcessMatch::process).any(|one| one.id == *id)
    };
    state.loaded.retain(|id, _| is_running(id));
    for leaf in &inventory.leaves {
        let Ok(certificate) = &leaf.certificate else { continue };
        let lifetime = lifetime::of(leaf, certificate, inventory, state);
        for reader in leaf.readers_that_keep_it() {
            let Some(process) = process_of(reader.container, running) else { continue };
            let at_first_sight = if started_before(process, certificate, lifetime, now) {
                None
            } else {
                Some(certificate.info.dates.clone())
            };
            let loaded = state.loaded.entry(process.id.clone()).or_default();
            loaded.entry(leaf.name.clone()).or_insert(at_first_sight);
        }
    }
}

/// Whether `process` started before the certificate was signed, and before its file was written.
/// Either time alone misleads: a file can be touched, and not every signer backdates.
fn started_before(
    process: &PodProcess,
    certificate: &LeafCertificate,
    lifetime: Duration,
    now: Time,
) -> bool {
    let Some(written) = certificate.written else { return false };
    let dates = &certificate.own_dates;
    let signed = (dates.not_before + BACKDATE).max(dates.not_after - lifetime) + SIGNING_SLACK;
    let made = signed.min(written);
    process.started < made && made <= now
}

pub fn process_of(container: ContainerId, running: &Running) -> Option<&PodProcess> {
    running.processes.get(&container)?.process()
}

fn stale_readers<'a>(situation: &Situation<'a>) -> Vec<StaleReader<'a>> {
    let mut stale = Vec::new();
    for leaf in &situation.inventory.leaves {
        let Some(on_disk) = leaf.dates() else { continue };
        for &reader in leaf.readers_that_keep_it() {
            if let Some(process) = process_of(reader.container, situation.running)
                && let Some(leaves) = situation.state.loaded.get(&process.id)
                && let Some(loaded) = leaves.get(&leaf.name).map(Option::as_ref)
                && loaded.is_none_or(|loaded| loaded.fingerprint != on_disk.fingerprint)
            {
                stale.push(StaleReader { leaf, on_disk, reader, loaded });
            }
        }
    }
    stale
}

/// One for each pod that the agent should restart, in the order of their turns.
pub(super) fn restarts_needed(situation: &Situation) -> Vec<PodRestart> {
    let now = situation.clocks.own;
    let mut restarts = Vec::new();
    for stale in stale_readers(situation) {
        if stale.is_due_for_restart(situation) {
            restarts.push(PodRestart {
                pod: stale.reader.container.pod,
                leaf: stale.leaf.name.clone(),
                certificate: stale.on_disk.fingerprint.clone(),
                is_urgent: stale.loaded.is_some_and(|loaded| {
                    loaded.not_after <= now + DEGRADED_WITHIN || loaded.is_not_yet_valid(now)
                }),
            });
        }
    }
    restarts.extend(crash_loops(situation));
    let pods = &situation.inventory.pods;
    restarts.sort_by_key(|restart| (pods[restart.pod].components().min(), restart.pod));
    restarts.dedup_by_key(|restart| restart.pod);
    restarts
}

/// The pods that are down, and whose expired certificate we have just replaced. Kubelet may make
/// such a pod wait for minutes, which a new manifest ends.
fn crash_loops(situation: &Situation) -> Vec<PodRestart> {
    let mut restarts = Vec::new();
    for leaf in &situation.inventory.leaves {
        let Ok(certificate) = &leaf.certificate else { continue };
        if !has_just_ended_an_outage(leaf, certificate, situation) {
            continue;
        }
        let fingerprint = certificate.info.fingerprint();
        for reader in leaf.readers_that_keep_it() {
            let pod = &situation.inventory.pods[reader.container.pod];
            if situation.running.processes.get(&reader.container) == Some(&ProcessMatch::Missing)
                && pod.restarted_for.as_ref() != Some(fingerprint)
                && may_restart(pod, leaf, situation)
            {
                restarts.push(PodRestart {
                    pod: reader.container.pod,
                    leaf: leaf.name.clone(),
                    certificate: fingerprint.clone(),
                    is_urgent: true,
                });
            }
        }
    }
    restarts
}

/// Whether we have just replaced an expired certificate, under a kubelet that had long been running.
fn has_just_ended_an_outage(
    leaf: &Leaf,
    certificate: &LeafCertificate,
    situation: &Situation,
) -> bool {
    let Some(signing) = situation.state.signed.get(&leaf.name) else { return false };
    let (Some(old), Some(written)) = (&signing.replaces, certificate.written) else { return false };
    let Some(kubelet_started) = situation.running.kubelet_started else { return false };
    signing.certificate == *certificate.info.fingerprint()
        && old.is_expired(written)
        && kubelet_started + SHORT_PAUSES_UNTIL <= written
        && situation.clocks.own < written + LONGEST_CRASH_PAUSE
}

fn may_restart(pod: &StaticPod, leaf: &Leaf, situation: &Situation) -> bool {
    // A certificate that we signed up to its CA's end cannot be renewed again, but its reader must
    // still take it up.
    let is_ours_to_renew =
        situation.state.signed.contains_key(&leaf.name) || situation.renewer(leaf).is_agent();
    let is_usable = leaf.distrust.is_none()
        && leaf.dates().is_some_and(|dates| dates.is_in_date(situation.clocks.own));
    situation.wanted.renew
        && is_ours_to_renew
        && is_usable
        && pod.is_safe_to_restart()
        && !situation.wanted.off_limits.contains_key(&pod.manifest)
}

impl StaleReader<'_> {
    fn is_due_for_restart(&self, situation: &Situation) -> bool {
        let pod = &situation.inventory.pods[self.reader.container.pod];
        if !may_restart(pod, self.leaf, situation) {
            return false;
        }
        let now = situation.clocks.own;
        let Some(loaded) = self.loaded else { return true };
        if !loaded.is_in_date(now)
            || situation.state.has_signed(&self.leaf.name, &self.on_disk.fingerprint)
        {
            return true;
        }
        let margin = LAST_RESORT.mul_f64(1.0 + situation.wanted.policy.jitter);
        loaded.not_after < self.on_disk.not_after && loaded.not_after <= now + margin
    }
}

/// What running pods still hold, where the disk has something better.
pub fn outdated(situation: &Situation) -> Vec<Outdated> {
    let mut outdated = Vec::new();
    for stale in stale_readers(situation) {
        let uptake = if stale.is_due_for_restart(situation) {
            Uptake::ByOurRestart
        } else if stale.loaded.is_some_and(|loaded| loaded.not_after > stale.on_disk.not_after) {
            continue;
        } else if stale.reader.reload == Reload::Unknown {
            Uptake::Unknown
        } else {
            Uptake::ByOperatorsRestart
        };
        outdated.push(Outdated {
            name: stale.leaf.name.clone(),
            pod: situation.inventory.pods[stale.reader.container.pod].name.clone(),
            end: stale.loaded.map(|loaded| loaded.not_after),
            uptake,
        });
    }
    outdated
}

/// Names each container that may keep an old certificate and has no process that is surely its
/// own. A pod that is expected to be down is left out.
pub fn unmatched(situation: &Situation) -> Vec<String> {
    let Situation { inventory, running, state, clocks, .. } = situation;
    if running.kubelet_started.is_some_and(|at| clocks.own < at + SHORT_PAUSES_UNTIL) {
        return Vec::new();
    }
    let mut unmatched = Vec::new();
    for id in inventory.containers_that_keep_certificates() {
        let (pod, program) = (&inventory.pods[id.pod].name, &id.among(&inventory.pods).program);
        let why = match running.processes.get(&id) {
            Some(ProcessMatch::Missing) => format!("no {program} process has its arguments"),
            Some(ProcessMatch::Ambiguous) => "another pod has the same command".to_owned(),
            Some(ProcessMatch::Found(_)) | None => continue,
        };
        if state.restart_of(pod).is_none() {
            unmatched.push(format!("which certificate {pod} has loaded: {why}"));
        }
    }
    unmatched
}
