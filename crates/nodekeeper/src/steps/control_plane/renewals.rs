//! One renewal machine for each of the control plane's certificates, and the restarts that they ask for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nodekeeper_core::cert::policy::Policy;
use nodekeeper_core::cert::renewal::{Event, Renewal};
use nodekeeper_core::control_plane::dates::looks_misdated;
use nodekeeper_core::control_plane::manifest::StaticPod;
use nodekeeper_core::control_plane::restart::{
    Restart, RestartCheck, RestartOutcome, RunningProcess,
};
use nodekeeper_core::control_plane::verdict::{Entry, Outdated, Renewer};
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Problem, Reason};
use nodekeeper_net::served_certificate;

use crate::host::Host;
use crate::node::control_plane::ControlPlaneFiles;
use crate::node::static_pods;
use crate::pki::clocks::ClockReader;
use crate::pki::issuers::ControlPlaneIssuer;
use crate::pki::stores::{ControlPlaneRecord, ControlPlaneState, LeafStore, RecordOwner};
use crate::pki::{self, Outcome};
use crate::runtime::{Context, POLL, jitter};

/// These obstacles go away by themselves, so the step waits and raises no alarm.
const TRANSIENT: [Reason; 3] =
    [Reason::KubeadmRunning, Reason::ControlPlaneRestarting, Reason::FileBeingWritten];

#[derive(Default)]
pub struct Renewals {
    /// `None` until it has been read, which never happens on a worker.
    record: Option<ControlPlaneRecord>,
    /// By kubeadm's name for the certificate.
    machines: BTreeMap<&'static str, Renewal>,
    restart_check: RestartCheck,
}

/// What one run of all the machines has done and found.
pub struct Progress {
    pub has_installed: bool,
    /// The certificates that a dry run would have renewed.
    pub planned: Vec<&'static str>,
    /// What running components still hold, where no restart of ours will replace it.
    pub outdated: Vec<Outdated>,
    pub conditions: Vec<Condition>,
    pub warnings: Vec<Problem>,
    /// How soon the first of the machines wants to run again.
    pub again: Duration,
}

impl Renewals {
    /// Runs the machine of each leaf that could be read. `entries` starts with one for each leaf.
    pub fn run(
        &mut self,
        cx: &Context,
        files: &ControlPlaneFiles,
        entries: &[Entry],
        policy: Policy,
    ) -> Progress {
        let mut progress = Progress::new();
        if files.leaves.is_empty() {
            return progress;
        }
        let Some(owner) = record_owner(cx) else { return progress };
        let mut record = match self.record.take() {
            Some(mut record) => {
                record.owner = owner;
                record
            }
            None => ControlPlaneRecord::open(cx.host, owner),
        };
        let clocks = ClockReader::new(cx);
        for (file, Entry { renewer, .. }) in files.leaves.iter().zip(entries) {
            let Ok(content) = file.content.clone() else { continue };
            let pod = files.pod_to_restart_for(&file.leaf);
            let mut store =
                LeafStore { cx, record: &mut record, policy, renewer, pod, file, content };
            self.run_machine(&mut store, &clocks, &mut progress);
        }
        self.follow_restart(cx.host, files, &mut record, &mut progress);
        if let Err(why) = record.flush(cx.host) {
            progress.warnings.push(why);
        }
        progress.warnings.extend(record.unreadable.clone());
        self.record = Some(record);
        progress
    }

    /// Runs one exchange for the certificate in `store`, and adds what came of it to `progress`.
    fn run_machine(
        &mut self,
        store: &mut LeafStore,
        clocks: &ClockReader,
        progress: &mut Progress,
    ) {
        let cx = store.cx;
        let name = store.file.leaf.name;
        let renewal = self.machines.entry(name).or_insert_with(|| {
            Renewal::new(store.record.renewal(name).cloned().unwrap_or_default())
        });
        if cx.reloaded || has_kubeadm_finished(cx.host, renewal) {
            renewal.handle(Event::Reloaded, pki::now(), jitter());
        }
        if should_correct_dates(store, renewal, clocks) {
            renewal.handle(Event::RenewRequested, pki::now(), jitter());
        }

        let renewals_before = renewal.renewals();
        let mut issuer = ControlPlaneIssuer { host: cx.host, file: store.file, clocks };
        let outcome = pki::drive(cx, renewal, store, &mut [&mut issuer]);

        progress.again = progress.again.min(outcome.again);
        if renewal.renewals() > renewals_before {
            progress.has_installed = true;
        }
        if outcome.status.condition.detail.reason == Reason::WouldChange {
            progress.planned.push(name);
        }
        // A certificate that we do not renew is reported by its dates instead.
        if let Renewer::Agent { .. } = store.renewer
            && let Some(why) = renewal.obstacle()
        {
            progress.add_obstacle(name, why);
        }
        if let Some(why) = renewal.restart_failure() {
            progress.add_obstacle(name, why);
        }
        progress.add_state_of_reader(store, renewal, &outcome);
    }

    /// Reports the restart that is under way, or takes it off the record once it is done.
    fn follow_restart(
        &mut self,
        host: &Host,
        files: &ControlPlaneFiles,
        record: &mut ControlPlaneRecord,
        progress: &mut Progress,
    ) {
        let Some(restart) = record.restart() else { return };
        let outcome = match files.pod(restart.component) {
            Some(pod) if host.is_live() => self.check_restart(host, pod, restart),
            // The manifest is gone, or this is a tree under `--root`: no pod will come back.
            _ => RestartOutcome::Done,
        };
        match outcome {
            RestartOutcome::Done => {
                tracing::info!("{} is up with its new certificate", restart.component);
                record.end_restart();
            }
            RestartOutcome::Unfinished(condition) => progress.conditions.push(condition),
        }
    }

    fn check_restart(&mut self, host: &Host, pod: &StaticPod, restart: &Restart) -> RestartOutcome {
        let process = static_pods::process(host, pod);
        let running = process.as_ref().map(|process| RunningProcess {
            id: &process.id,
            // The old process is not probed, since each probe leaves a line in its log.
            is_serving: process.id != restart.process && is_serving(pod),
        });
        self.restart_check.judge(restart, running, Instant::now())
    }
}

impl Progress {
    fn new() -> Self {
        Self {
            has_installed: false,
            planned: Vec::new(),
            outdated: Vec::new(),
            conditions: Vec::new(),
            warnings: Vec::new(),
            again: POLL,
        }
    }

    /// The certificates often share one obstacle, so each reason is reported only once.
    fn add_obstacle(&mut self, name: &str, why: &Problem) {
        if self.conditions.iter().any(|known| known.detail.reason == why.reason) {
            return;
        }
        if TRANSIENT.contains(&why.reason) {
            self.conditions.push(Condition::waiting(why.clone()));
        } else {
            let why = why.clone().about(format_args!("renewing the control plane's {name}"));
            self.conditions.push(Condition::degraded(why));
        }
    }

    /// Reports a reader that runs with another certificate than the one on the disk.
    fn add_state_of_reader(&mut self, store: &LeafStore, renewal: &Renewal, outcome: &Outcome) {
        let (Some(pod), Some(loaded)) = (store.pod, &renewal.state().loaded) else { return };
        if loaded.replaced.is_none() {
            return;
        }
        let reader = pod.component;
        let may_restart =
            renewal.last_seen().is_some_and(|(snapshot, _)| snapshot.restart.is_allowed);
        if may_restart && outcome.status.is_working {
            let message = format!("{reader} is about to restart, to take its new certificate");
            let why = Problem::new(Reason::ControlPlaneRestarting, message, "");
            self.conditions.push(Condition::waiting(why));
        }
        // The same process still runs after its restart, and another restart is being followed.
        let has_outlived_restart = loaded.restarted && !store.record.is_restarting(reader);
        if !may_restart || has_outlived_restart {
            let end = loaded.certificate.as_ref().map(|dates| dates.not_after);
            self.outdated.push(Outdated { name: store.file.leaf.name, reader, end });
        }
    }
}

/// Whose record to read and write; `None` while the identity step may yet find out. Once that step
/// has failed, renewal goes on without it, because the control plane must recover even then.
fn record_owner(cx: &Context) -> Option<RecordOwner> {
    if let Some(identity) = &cx.facts.identity {
        return Some(RecordOwner::Instance(identity.instance_id.clone()));
    }
    let status = cx.status();
    let identity_step = status.steps.get(&StepName::Identity)?;
    if !identity_step.condition.state.is_alarm() {
        return None;
    }
    match cx.host.state.load_readable::<ControlPlaneState>() {
        Some(last) => Some(RecordOwner::Instance(last.instance_id)),
        None => Some(RecordOwner::Unknown),
    }
}

/// Whether `renewal` is backing off because of a kubeadm that has since exited.
fn has_kubeadm_finished(host: &Host, renewal: &Renewal) -> bool {
    let was_running = renewal.obstacle().is_some_and(|why| why.reason == Reason::KubeadmRunning);
    was_running && host.processes.kubeadm().is_none()
}

/// Whether the certificate got its dates from a wrong clock, and the clock is right by now.
fn should_correct_dates(store: &LeafStore, renewal: &Renewal, clocks: &ClockReader) -> bool {
    if !store.renewer.is_agent() || renewal.obstacle().is_some() {
        return false;
    }
    let dates = &store.content.info.dates;
    let intended_life = store.record.intended_life(store.file.leaf.name, renewal.state(), dates);
    looks_misdated(dates, intended_life, store.cx.now) && clocks.read().agree()
}

/// Whether the pod answers on its TLS port. One that has no such port is taken to serve.
fn is_serving(pod: &StaticPod) -> bool {
    match pod.secure_address() {
        Some(address) => served_certificate(address, None).is_some(),
        None => true,
    }
}
