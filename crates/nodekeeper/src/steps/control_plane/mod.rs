//! Watches the control plane's certificates, and makes the changes that core plans for them.
//! Kubelet never waits for it.

mod attempts;
mod ca;
mod changes;
mod cluster_info;
mod cluster_trust;
mod dropped_cas;
mod record;
mod replace;
mod restarts;
mod rotation;
mod served;
mod sign;
mod turns;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::health;
use nodekeeper_core::control_plane::plan::plan;
use nodekeeper_core::control_plane::readers::{self, Unmatched};
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::control_plane::turns::Need;
use nodekeeper_core::control_plane::verdict::{Entry, LOOPBACK, Outdated, Renewer, Uptake};
use nodekeeper_core::status::condition::{Condition, State};
use nodekeeper_core::{Result, Time};

use self::changes::{Changes, Progress};
use self::cluster_info::ClusterInfoUpdate;
use self::cluster_trust::LastAnswer;
use self::dropped_cas::DroppedCas;
use self::record::StateRecord;
use self::served::ServedCertificates;
use crate::host::{Host, Record};
use crate::node::control_plane::ControlPlaneFiles;
use crate::node::issuers;
use crate::pki::clocks::ClockReader;
use crate::pki::control_plane::Observed;
use crate::runtime::{Context, Gauges, Report, Step};

/// How soon the step runs again while it waits for a pod or for kubeadm.
const POLL_WHILE_WAITING: Duration = Duration::from_secs(1);
const MOST_ROUNDS: usize = 10;

#[derive(Default)]
pub struct ControlPlane {
    record: StateRecord,
    changes: Changes,
    served: ServedCertificates,
    cluster_info: ClusterInfoUpdate,
    cluster_trust: LastAnswer,
    dropped_cas: DroppedCas,
    /// Since when each pod without a process of its own has been so.
    unmatched_since: BTreeMap<String, Instant>,
    /// Those of the last complete run. They stand while a mount hangs, so that no alert is lost.
    gauges: Gauges,
}

/// One look at the node, and what was done about it.
struct Round {
    observed: Observed,
    clocks: Clocks,
    progress: Progress,
}

impl Step for ControlPlane {
    fn reconcile(&mut self, cx: &Context) -> Report {
        cx.announce_ready();
        match self.run(cx) {
            Ok(report) => {
                self.gauges = report.gauges.clone();
                report
            }
            Err(hang) => Report {
                gauges: self.gauges.clone(),
                keeps_watches: true,
                ..Report::new(Condition::degraded(hang), true)
            },
        }
    }
}

impl ControlPlane {
    /// Fails only if a mount hangs.
    fn run(&mut self, cx: &Context) -> Result<Report> {
        if cx.reloaded {
            self.changes.forget_failures();
        }
        let clocks = ClockReader::new(cx);
        let mut round = self.round(cx, &clocks)?;
        // A new CA calls for new copies, those for new leaves, and all of them for restarts.
        for _ in 1..MOST_ROUNDS {
            if round.progress.changed.is_empty() || cx.host.is_dry_run() {
                break;
            }
            round = self.round(cx, &clocks)?;
        }
        self.call_the_cluster(cx, &round);
        let mut report = self.report(cx, round);
        self.changes.turns.add_to(&mut report);
        self.cluster_info.add_to(&mut report);
        self.cluster_trust.add_to(&mut report);
        self.dropped_cas.add_to(&mut report);
        if let Err(why) = self.record.save(cx.host) {
            report.warnings.push(why);
        }
        report.warnings.extend(self.record.unreadable_warning(cx.host));
        Ok(report)
    }

    fn round(&mut self, cx: &Context, clock_reader: &ClockReader) -> Result<Round> {
        let mut observed = Observed::read(cx.host, &cx.config, cx.facts.identity.as_ref())?;
        let mut clocks = Clocks { own: Time::now_utc(), imds: None };
        if observed.files.inventory.is_empty() {
            return Ok(Round { observed, clocks, progress: Progress::default() });
        }
        self.record.open(cx);
        let state = &mut self.record.state;
        state.track(&observed.files.inventory, &observed.running, clocks.own);
        let restarts = self.changes.restarts.follow(cx.host, &observed, state);
        observed.running.failed_restarts = restarts.failed;
        observed.running.unwritable = self.changes.unwritable();
        observed.running.is_waiting_for_turn = self.changes.turns.is_waiting();
        let question = observed.situation(state, clocks).question_for_the_cluster();
        observed.running.cluster = self.cluster_trust.get(cx, &observed.files, question);
        // While kubeadm runs the step looks every second, and signs nothing.
        if observed.running.kubeadm.is_none()
            && observed.situation(state, clocks).depends_on_the_clock()
        {
            clocks = clock_reader.read();
        }

        let mut progress = Progress::default();
        if self.record.is_open() {
            let plan = plan(&observed.situation(&self.record.state, clocks));
            progress = self.changes.make(cx, &observed, plan, &mut self.record);
        }
        progress.conditions.extend(restarts.conditions);
        Ok(Round { observed, clocks, progress })
    }

    /// Only a change of CAs gives any of these anything to do.
    fn call_the_cluster(&mut self, cx: &Context, round: &Round) {
        if cx.host.is_dry_run() || !self.record.is_open() {
            return;
        }
        let Round { observed, clocks, .. } = round;
        let need = Need::of(&observed.situation(&self.record.state, *clocks));
        self.changes.turns.follow(cx, &observed.files, need);
        self.cluster_info.run(cx, observed, &mut self.record.state);
        // It goes second, since it ends by forgetting which CAs were dropped.
        if self.cluster_info.is_done() && observed.running.kubeadm.is_none() {
            self.dropped_cas.run(cx, &observed.files, &mut self.record.state);
        }
    }

    fn report(&mut self, cx: &Context, round: Round) -> Report {
        let Round { observed, clocks, progress } = round;
        let situation = observed.situation(&self.record.state, clocks);
        let mut entries = health::entries(&situation);
        // What was changed in this round is not in the inventory. A dry run raises no alarm about it.
        entries.retain(|entry| !progress.changed.contains(&entry.name));
        let served = self.served.check(cx, &observed);
        let outdated = [served.outdated, readers::outdated(&situation)].concat();
        let mut gauges = gauges(&entries, &outdated, served.loopback_end);
        gauges.control_plane_cas =
            issuers::of_control_plane(&observed.files, &situation, &outdated);

        // A pod that waits for its turn is named only if a restart ahead of it has failed.
        let failed = &observed.running.failed_restarts;
        let is_news = |one: &Outdated| {
            one.uptake != Uptake::ByOurRestart || failed.iter().any(|pod| *pod != one.pod)
        };
        let named: Vec<Outdated> = outdated.into_iter().filter(is_news).collect();
        let unmatched = lasting(readers::unmatched(&situation), &mut self.unmatched_since);
        let mut health = health::health(&situation, &entries, &named, &unmatched);

        let mut is_waiting = health.condition.state == State::Waiting;
        for condition in progress.conditions {
            is_waiting |= condition.state == State::Waiting;
            health.add(condition);
        }
        health.warnings.extend(progress.warnings);
        let mut again = progress.again.min(until_next_renewal(&entries, clocks.own));
        if is_waiting {
            again = again.min(POLL_WHILE_WAITING);
        }
        Report {
            warnings: health.warnings,
            working: is_waiting,
            again,
            watch: observed.files.watched(),
            gauges,
            ..Report::new(health.condition, true)
        }
    }
}

/// Those of the `unmatched` that have been so for a while. `since` is brought up to date.
fn lasting(mut unmatched: Vec<Unmatched>, since: &mut BTreeMap<String, Instant>) -> Vec<Unmatched> {
    let now = Instant::now();
    since.retain(|known, _| unmatched.iter().any(|one| one.description == *known));
    unmatched.retain(|one| {
        let first_seen = *since.entry(one.description.clone()).or_insert(now);
        now >= first_seen + one.warn_after
    });
    unmatched
}

fn until_next_renewal(entries: &[Entry], now: Time) -> Duration {
    let mut soonest = Duration::MAX;
    for entry in entries {
        if let Renewer::Agent { due } = entry.renewer
            && due > now
        {
            soonest = soonest.min((due - now).unsigned_abs());
        }
    }
    soonest
}

fn gauges(entries: &[Entry], outdated: &[Outdated], loopback_end: Option<Time>) -> Gauges {
    let mut control_plane_expiry = Vec::new();
    for entry in entries {
        if let Some(end) = entry.expiry(outdated) {
            control_plane_expiry.push((entry.name.clone(), entry.path.clone(), end));
        }
    }
    if let Some(end) = loopback_end {
        control_plane_expiry.push((LOOPBACK.to_owned(), PathBuf::new(), end));
    }
    Gauges { control_plane_expiry, ..Gauges::default() }
}

/// The files that the step may have written. It saves its record first, so a node without one has none.
pub fn targets(host: &Host, config: &Config) -> Result<Vec<PathBuf>> {
    if !host.files.exists(&ControlPlaneState::path())? {
        return Ok(Vec::new());
    }
    Ok(ControlPlaneFiles::read(host, config)?.written_by_the_step())
}
