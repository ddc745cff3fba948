//! Which certificates each running pod has loaded, and which pods need a restart to take others.

use std::path::PathBuf;
use std::time::Duration;

use super::component::Component;
use super::inventory::{Inventory, Reader, Reload};
use super::loadable::Loadable;
use super::manifest::ContainerId;
use super::plan::{Running, Situation};
use super::processes::{PodProcess, ProcessMatch};
use super::state::ControlPlaneState;
use super::verdict::{DEGRADED_WITHIN, Outdated, Uptake};
use crate::cert::info::Dates;
use crate::{Fingerprint, Time};

/// After a renewal by hand, the operator may have more to do, so the restart is left to them until
/// the old certificate is between one and two times this far from its end.
const LAST_RESORT: Duration = Duration::from_secs(15 * 86400);
/// The longest that kubelet waits before it starts a crashed container again.
const LONGEST_CRASH_PAUSE: Duration = Duration::from_secs(300);
/// A kubelet that is younger than this has made no pod wait for long.
const SHORT_PAUSES_UNTIL: Duration = Duration::from_secs(60);
/// A pod is without a process for about this long whenever kubelet replaces it.
const REPLACED_WITHIN: Duration = Duration::from_secs(10);
/// By then the node step has named a component that is down, with the cause.
const NAMED_AS_DOWN_WITHIN: Duration = Duration::from_secs(4 * 60);

/// A container of which it is unknown what certificate it has loaded.
#[derive(Debug, PartialEq)]
pub struct Unmatched {
    /// Completes "cannot check ...".
    pub description: String,
    /// How long it must stay so before the daemon warns of it.
    pub warn_after: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRestart {
    /// Its place in the inventory.
    pub pod: usize,
    /// The name of the leaf or the CA that it is for.
    pub name: String,
    /// The certificate that the pod is to take up.
    pub certificate: Fingerprint,
    /// The end of the one that it holds in its place, if that is known.
    pub loaded_end: Option<Time>,
    /// What the pod has is useless or soon will be.
    pub is_urgent: bool,
    /// It is etcd or the API server, which control-plane nodes take turns to restart.
    pub needs_turn: bool,
    /// The name of the file that the controller manager is to sign from, if that changes.
    pub signing_file: Option<PathBuf>,
}

impl PodRestart {
    /// A server whose CA has expired accepts no new connection, so it has nothing to wait for.
    pub fn waits_for_turn(&self, now: Time) -> bool {
        self.needs_turn && self.loaded_end.is_none_or(|end| now < end)
    }
}

/// A running process that has another certificate than the one on the disk.
struct StaleReader<'a> {
    on_disk: &'a Loadable<'a>,
    reader: Reader,
    /// `None` if it was gone from the disk before we looked.
    loaded: Option<&'a Dates>,
}

/// Notes in `state` what each new process has loaded, and forgets those that have ended.
pub(super) fn track(
    state: &mut ControlPlaneState,
    inventory: &Inventory,
    running: &Running,
    now: Time,
) {
    let is_running = |id: &String| {
        running.processes.values().filter_map(ProcessMatch::process).any(|one| one.id == *id)
    };
    state.loaded.retain(|id, _| is_running(id));
    for on_disk in Loadable::all(inventory, state) {
        for reader in on_disk.readers_that_keep_it() {
            let Some(process) = process_of(reader.container, running) else { continue };
            let at_first_sight = if on_disk.is_newer_than(process.started, state, now) {
                on_disk.predecessor(state).cloned()
            } else {
                Some(on_disk.dates.clone())
            };
            let loaded = state.loaded.entry(process.id.clone()).or_default();
            loaded.entry(on_disk.id.clone()).or_insert(at_first_sight);
        }
    }
}

pub fn process_of(container: ContainerId, running: &Running) -> Option<&PodProcess> {
    running.processes.get(&container)?.process()
}

fn stale_readers<'a>(all: &'a [Loadable<'a>], situation: &Situation<'a>) -> Vec<StaleReader<'a>> {
    let mut stale = Vec::new();
    for on_disk in all {
        for reader in on_disk.readers_that_keep_it() {
            if let Some(process) = process_of(reader.container, situation.running)
                && let Some(certificates) = situation.state.loaded.get(&process.id)
                && let Some(loaded) = certificates.get(&on_disk.id).map(Option::as_ref)
                && loaded.is_none_or(|loaded| loaded.fingerprint != on_disk.dates.fingerprint)
            {
                stale.push(StaleReader { on_disk, reader, loaded });
            }
        }
    }
    stale
}

/// A pod that is known to have started with other CAs than its bundle has.
pub(super) fn pod_with_other_cas(situation: &Situation) -> Option<String> {
    let bundles = Loadable::bundles(situation.inventory);
    let stale = stale_readers(&bundles, situation);
    let stale = stale.iter().find(|one| one.reader.reload == Reload::AtRestart)?;
    Some(situation.inventory.pods[stale.reader.container.pod].name.clone())
}

/// One for each pod that the agent should restart, the first to go first.
pub(super) fn restarts_needed(situation: &Situation) -> Vec<PodRestart> {
    let all = Loadable::all(situation.inventory, situation.state);
    let mut needed = Vec::new();
    for stale in stale_readers(&all, situation) {
        if stale.is_due_for_restart(situation) {
            needed.push(restart_of(stale.reader, stale.on_disk, stale.loaded, situation));
        }
    }
    for on_disk in &all {
        needed.extend(crash_loops(on_disk, situation));
    }
    let pods = &situation.inventory.pods;
    needed.sort_by_key(|one| {
        (goes_last(one, situation), pods[one.pod].components().min(), one.pod, !one.is_urgent)
    });
    let mut restarts: Vec<PodRestart> = Vec::new();
    for restart in needed {
        if !restarts.iter().any(|earlier| earlier.pod == restart.pod) {
            restarts.push(restart);
        }
    }
    restarts
}

/// The other pods cannot come back without the servers. But a server may wait long for its turn, and
/// must hold up nothing meanwhile.
fn goes_last(restart: &PodRestart, situation: &Situation) -> bool {
    restart.waits_for_turn(situation.clocks.own)
        && (!restart.is_urgent || situation.running.is_waiting_for_turn)
}

/// Whether a restart of etcd or the API server is needed or under way.
pub fn needs_turn(situation: &Situation) -> bool {
    is_restarting_a_server(situation)
        || restarts_needed(situation).iter().any(|restart| restart.needs_turn)
}

pub fn is_restarting_a_server(situation: &Situation) -> bool {
    let Situation { inventory, state, .. } = situation;
    let mut servers = (0..inventory.pods.len()).filter(|pod| is_a_server(*pod, inventory));
    servers.any(|pod| state.restart_of(&inventory.pods[pod].name).is_some())
}

fn restart_of(
    reader: Reader,
    on_disk: &Loadable,
    loaded: Option<&Dates>,
    situation: &Situation,
) -> PodRestart {
    let now = situation.clocks.own;
    let is_nearly_useless =
        |loaded: &Dates| loaded.not_after <= now + DEGRADED_WITHIN || loaded.is_not_yet_valid(now);
    PodRestart {
        pod: reader.container.pod,
        name: on_disk.name.to_owned(),
        certificate: on_disk.dates.fingerprint.clone(),
        loaded_end: loaded.map(|loaded| loaded.not_after),
        is_urgent: loaded.is_some_and(is_nearly_useless),
        needs_turn: is_a_server(reader.container.pod, situation.inventory),
        signing_file: None,
    }
}

/// The pods that are down, and whose expired certificate we have just replaced. A kubelet that has
/// long been running may make such a pod wait for minutes, which a new manifest ends.
fn crash_loops(on_disk: &Loadable, situation: &Situation) -> Vec<PodRestart> {
    let mut restarts = Vec::new();
    let (Some(old), Some(written)) = (on_disk.predecessor(situation.state), on_disk.written) else {
        return restarts;
    };
    let was_kubelet_old =
        situation.running.kubelet_started.is_some_and(|at| at + SHORT_PAUSES_UNTIL <= written);
    if !old.is_expired(written)
        || !was_kubelet_old
        || situation.clocks.own >= written + LONGEST_CRASH_PAUSE
    {
        return restarts;
    }
    for reader in on_disk.readers_that_keep_it() {
        let pod = &situation.inventory.pods[reader.container.pod];
        if situation.running.processes.get(&reader.container) == Some(&ProcessMatch::Missing)
            && pod.written.is_none_or(|manifest_written| manifest_written < written)
            && may_restart(reader.container.pod, on_disk, situation)
        {
            restarts.push(restart_of(reader, on_disk, Some(old), situation));
        }
    }
    restarts
}

/// Whether it is the node's own etcd or API server.
fn is_a_server(pod: usize, inventory: &Inventory) -> bool {
    let pod_of = |component| ContainerId::of(component, &inventory.pods).map(|id| id.pod);
    [Component::Etcd, Component::ApiServer].into_iter().any(|server| pod_of(server) == Some(pod))
}

fn may_restart(pod: usize, on_disk: &Loadable, situation: &Situation) -> bool {
    let Situation { inventory, wanted, state, clocks, .. } = situation;
    let is_safe = inventory.pods[pod].is_safe_to_restart();
    if !on_disk.dates.is_in_date(clocks.own)
        || wanted.off_limits.contains_key(&inventory.pods[pod].manifest)
    {
        return false;
    }
    let Some(leaf) = on_disk.leaf else {
        return situation.updates_cas() && (is_safe || is_a_server(pod, inventory));
    };
    // A certificate that we signed up to its CA's end cannot be renewed again, but its reader must
    // still take it up.
    let is_ours_to_renew =
        state.signed.contains_key(&leaf.name) || situation.renewer(leaf).is_agent();
    wanted.renew && is_safe && is_ours_to_renew && leaf.distrust.is_none()
}

impl StaleReader<'_> {
    fn is_due_for_restart(&self, situation: &Situation) -> bool {
        if !may_restart(self.reader.container.pod, self.on_disk, situation) {
            return false;
        }
        let now = situation.clocks.own;
        let Some(loaded) = self.loaded else { return true };
        if !loaded.is_in_date(now) || self.on_disk.is_ours(situation.state) {
            return true;
        }
        let margin = LAST_RESORT.mul_f64(1.0 + situation.wanted.policy.jitter);
        loaded.not_after < self.on_disk.dates.not_after && loaded.not_after <= now + margin
    }
}

/// What running pods still hold, where the disk has something better.
pub fn outdated(situation: &Situation) -> Vec<Outdated> {
    let all = Loadable::all(situation.inventory, situation.state);
    let mut outdated = Vec::new();
    for stale in stale_readers(&all, situation) {
        let uptake = if stale.is_due_for_restart(situation) {
            Uptake::ByOurRestart
        } else if !stale.on_disk.is_bundle
            && stale.loaded.is_some_and(|loaded| loaded.not_after > stale.on_disk.dates.not_after)
        {
            continue;
        } else if stale.reader.reload == Reload::Unknown {
            Uptake::Unknown
        } else {
            Uptake::ByOperatorsRestart
        };
        let held = Outdated {
            name: stale.on_disk.name.to_owned(),
            pod: situation.inventory.pods[stale.reader.container.pod].name.clone(),
            end: stale.loaded.map(|loaded| loaded.not_after),
            uptake,
        };
        if !outdated.contains(&held) {
            outdated.push(held);
        }
    }
    outdated
}

/// Names each container that may keep an old certificate and has no process that is surely its
/// own. A pod that is expected to be down is left out.
pub fn unmatched(situation: &Situation) -> Vec<Unmatched> {
    let Situation { inventory, running, state, clocks, .. } = situation;
    let mut unmatched = Vec::new();
    if running.kubelet_started.is_some_and(|at| clocks.own < at + SHORT_PAUSES_UNTIL) {
        return unmatched;
    }
    let mut all = Loadable::all(inventory, state);
    all.retain(|on_disk| on_disk.leaf.is_some() || situation.updates_cas());
    for Reader { container, .. } in all.iter().flat_map(Loadable::readers_that_keep_it) {
        let pod = &inventory.pods[container.pod].name;
        let mut warn_after = REPLACED_WITHIN;
        let why = match running.processes.get(&container) {
            Some(ProcessMatch::Missing) => {
                if is_watched_by_node_step(container, inventory) {
                    warn_after = NAMED_AS_DOWN_WITHIN;
                }
                let program = &container.among(&inventory.pods).program;
                format!("it may be down, since no {program} process has its arguments")
            }
            Some(ProcessMatch::Ambiguous) => {
                "another pod or process has the same command".to_owned()
            }
            Some(ProcessMatch::Found(_)) | None => continue,
        };
        let description = format!("which certificate {pod} has loaded: {why}");
        let one = Unmatched { description, warn_after };
        if state.restart_of(pod).is_none() && !unmatched.contains(&one) {
            unmatched.push(one);
        }
    }
    unmatched
}

fn is_watched_by_node_step(id: ContainerId, inventory: &Inventory) -> bool {
    let container = id.among(&inventory.pods);
    container.component.is_some_and(|component| {
        component.makes_a_control_plane()
            && container.program == component.name()
            && ContainerId::of(component, &inventory.pods) == Some(id)
    })
}
