//! Reports where the CAs that kubelet trusts differ from `[cluster] ca`, or have newer issues. Where
//! the configuration allows, it writes them to kubelet's files and restarts kubelet.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{FlapDamper, RepairTime, Schedule};
use nodekeeper_core::cert::ca_issue::NewerIssues;
use nodekeeper_core::config::Restart;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::bundle_pace::BundlePace;
use nodekeeper_core::node::kubeconfig;
use nodekeeper_core::node::liveness::GracePeriod;
use nodekeeper_core::node::trust::{CaSet, LoadedTrust, RestartGain, TrustFile, TrustOnDisk};
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Problem, Reason, Result, Secret};

use crate::host::files::writers::Writers;
use crate::host::processes::Process;
use crate::host::{FileSpec, unreadable_as_absent};
use crate::node::credentials::KubeletCredentials;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::kubelet_trust::{
    SYNC_REMEDY, TrustFiles, Update, UpdateKind, by_key, fingerprints,
};
use crate::node::trust::{Cluster, bundle_pem};
use crate::node::{ca_issues, static_pods};
use crate::runtime::{Context, Report, jitter};
use crate::sources::owners::check_unowned;

#[derive(Default)]
pub struct TrustSync {
    /// What the running kubelet read when it started.
    loaded: Option<LoadedTrust>,
    bundle_pace: BundlePace,
    /// The CAs that the agent trusts. The fields below are about bringing kubelet to these.
    wanted: CaSet,
    schedule: Schedule,
    failure: Option<Problem>,
    /// Slows the changes, should something keep undoing them.
    damper: FlapDamper,
    /// Runs from the moment that kubelet's restart was asked for.
    restart_grace: GracePeriod,
}

/// The next thing that brings kubelet closer to the wanted CAs.
enum Change {
    Write(Vec<Update>),
    RestartKubelet(RestartGain),
}

impl TrustSync {
    pub fn run(
        &mut self,
        cx: &Context,
        identity: &Identity,
        cluster: &Cluster,
        credentials: &KubeletCredentials,
        kubelet: &EffectiveKubelet,
        report: &mut Report,
    ) {
        let files = match TrustFiles::read(cx.host, credentials, &kubelet.settings) {
            Ok(Some(files)) => files,
            Ok(None) => return,
            Err(problem) => return report.warnings.push(problem),
        };
        report.watch.extend(kubelet.settings.client_ca_file.clone());

        let saved = self.track_loaded(cx, identity, kubelet.process.as_ref(), &files.trust);
        report.gauges.trusted = match &self.loaded {
            Some(loaded) => loaded.trust.server.clone(),
            None => files.trust.by_certificate.server.clone(),
        };
        self.start_over_if_changed(cx, cluster);

        if let Some(change) = self.next_change(cx, cluster, &files, report) {
            if self.schedule.is_due(Instant::now()) {
                // Without the record, a restart of the agent would forget that kubelet has the old CAs.
                let outcome = saved.and_then(|()| self.make_change(cx, cluster, &files, change));
                // A kubelet that has started meanwhile may have read the files as they were.
                let kubelet = cx.host.processes.kubelet();
                let saved = self.track_loaded(cx, identity, kubelet.as_ref(), &files.trust);
                self.note_outcome(cx, outcome.and(saved), report);
            }
            self.report_failure(cx, report);
        }
        if self.bundle_pace.is_flapping(Instant::now()) {
            report.warnings.push(bundle_keeps_changing());
        }
    }

    fn start_over_if_changed(&mut self, cx: &Context, cluster: &Cluster) {
        if cx.reloaded {
            self.bundle_pace = BundlePace::default();
        }
        let wanted = fingerprints(&cluster.roots);
        if wanted != self.wanted || cx.reloaded {
            let bundle_pace = std::mem::take(&mut self.bundle_pace);
            *self = Self { loaded: self.loaded.take(), bundle_pace, wanted, ..Self::default() };
        }
    }

    fn report_failure(&self, cx: &Context, report: &mut Report) {
        let Some(failure) = self.failure.clone() else { return };
        report.again = report.again.min(self.schedule.wait(Instant::now()));
        let wanted = if cx.config.cluster.ca.is_some() { "[cluster] ca" } else { "the cluster" };
        let failure = failure.about(format_args!("kubelet's trust is not yet that of {wanted}"));
        report.warnings.push(Problem { reason: Reason::KubeletTrustDiffers, ..failure });
    }

    /// Records which CAs the running kubelet started with. Fails if that record cannot be saved.
    fn track_loaded(
        &mut self,
        cx: &Context,
        identity: &Identity,
        kubelet: Option<&Process>,
        on_disk: &TrustOnDisk,
    ) -> Result<()> {
        let known = self.loaded.take();
        let Some(kubelet) = kubelet else { return Ok(()) };
        let known = known.or_else(|| cx.host.state.load_own(&identity.instance_id));
        let loaded = self.loaded.insert(LoadedTrust::track(known, &kubelet.id, on_disk));
        cx.host.state.save(&identity.instance_id, loaded)
    }

    /// What is left to the operator becomes a warning in `report`.
    fn next_change(
        &mut self,
        cx: &Context,
        cluster: &Cluster,
        files: &TrustFiles,
        report: &mut Report,
    ) -> Option<Change> {
        let was_restart_asked = self.loaded.as_ref().is_some_and(|loaded| loaded.restarted);
        if !was_restart_asked {
            self.restart_grace = GracePeriod::default();
        }
        let to_write = updates_to_write(cx, cluster, files, report);
        if !to_write.is_empty() {
            return Some(Change::Write(to_write));
        }

        let gain = self.loaded.as_ref()?.restart_gain(&files.trust);
        let has_wanted_cas = files.trust.by_key.server == by_key(&cluster.roots);
        if gain == RestartGain::Nothing || (gain == RestartGain::OtherCas && !has_wanted_cas) {
            return None;
        }
        if was_restart_asked {
            if self.restart_grace.is_over(Instant::now()) {
                report.warnings.push(restart_needed(cx));
            }
            return None;
        }
        if !may_restart_kubelet(cx, cluster, gain) {
            report.warnings.push(restart_needed(cx));
            return None;
        }
        Some(Change::RestartKubelet(gain))
    }

    fn make_change(
        &mut self,
        cx: &Context,
        cluster: &Cluster,
        files: &TrustFiles,
        change: Change,
    ) -> Result<()> {
        let disk = &cx.host.files;
        if let Some(bundle) = &cx.config.cluster.ca {
            Writers::new(disk).check_source(&disk.follow(bundle)?)?;
        }
        cx.announce_ready();
        // CAs that do not verify the API server would cut kubelet off. A control plane may be down
        // for want of a newer issue, so there one is taken without a look at the server.
        let is_control_plane = ca_issues::is_control_plane(cx.host);
        match change {
            Change::RestartKubelet(gain) => {
                if gain == RestartGain::OtherCas || !is_control_plane {
                    cx.block_on(files.probe(cluster, &files.roots, cx.counters))?;
                }
                self.restart_kubelet(cx, gain)
            }
            Change::Write(updates) => {
                for update in &updates {
                    if update.kind == UpdateKind::Bundle {
                        probe_with_bundle(cx, cluster, files, update)?;
                        files.check_has_moved(cluster)?;
                        self.admit_bundle(cx, cluster, files, update)?;
                    } else if update.file == TrustFile::Kubeconfig && !is_control_plane {
                        cx.block_on(files.probe(cluster, &update.cas, cx.counters))?;
                    }
                    self.write(cx, files, update)?;
                }
                Ok(())
            }
        }
    }

    /// Fails while a bundle that keeps changing has to wait. A kubelet that is cut off never waits.
    fn admit_bundle(
        &mut self,
        cx: &Context,
        cluster: &Cluster,
        files: &TrustFiles,
        update: &Update,
    ) -> Result<()> {
        if self.bundle_pace.admit(&by_key(&update.cas), Instant::now()) == RepairTime::Now {
            return Ok(());
        }
        let is_cut_off = cx.block_on(files.check_verifies_server(cluster, cx.counters)).is_err();
        if is_cut_off { Ok(()) } else { Err(bundle_keeps_changing()) }
    }

    fn note_outcome(&mut self, cx: &Context, outcome: Result<()>, report: &mut Report) {
        if let Err(problem) = &outcome {
            self.schedule.failed_with(problem, Instant::now(), jitter());
        } else if !cx.host.is_dry_run() {
            // The next change may follow at once.
            report.again = Duration::ZERO;
            report.working = true;
        }
        self.failure = outcome.err();
    }

    fn write(&mut self, cx: &Context, files: &TrustFiles, update: &Update) -> Result<()> {
        let disk = &cx.host.files;
        let path = disk.follow(files.path(update.file))?;
        if update.file == TrustFile::ClientCa {
            files.check_verifies_clients(&update.cas)?;
        }
        if self.damper.admit(Instant::now()) != RepairTime::Now {
            let message = format!("{} is no sooner changed than it differs again", path.display());
            let remedy = "stop whatever else writes it";
            return Err(Problem::new(Reason::KeepsChanging, message, remedy));
        }
        let expected = disk.expect(&path)?;
        let bundle = bundle_pem(&update.cas);
        let content = match update.file {
            TrustFile::ClientCa => Secret::new(bundle),
            TrustFile::Kubeconfig => {
                let old = disk.read_required(&path, kubeconfig::MAX_BYTES)?;
                kubeconfig::with_ca(&path, old.expose(), &bundle)?
            }
        };
        cx.host.backups.keep_first(&path)?;
        disk.write(&path, content.expose(), &FileSpec::SECRET_AS_FOUND, expected)?;
        if !cx.host.is_dry_run() {
            let what = match update.kind {
                UpdateKind::Bundle => "the CAs of [cluster] ca",
                UpdateKind::NewerIssue | UpdateKind::SimilarIssue => "a newer issue of its CA",
            };
            tracing::info!("{} now holds {what}", path.display());
        }
        Ok(())
    }

    fn restart_kubelet(&mut self, cx: &Context, gain: RestartGain) -> Result<()> {
        cx.host.systemd.try_restart(&cx.config.kubelet.unit)?;
        if let Some(loaded) = &mut self.loaded
            && !cx.host.is_dry_run()
        {
            loaded.restarted = true;
            let message = if gain == RestartGain::OtherCas && cx.config.cluster.ca.is_some() {
                "restarting kubelet, so that it trusts the CAs of [cluster] ca"
            } else {
                "restarting kubelet, so that it trusts the CAs that its kubeconfig holds"
            };
            tracing::info!("{message}");
            cx.add_event(EventKind::Restarted, message.into());
        }
        Ok(())
    }
}

/// Fails unless the new CAs verify the API server. If kubelet's own do, the bundle is to be mended.
fn probe_with_bundle(
    cx: &Context,
    cluster: &Cluster,
    files: &TrustFiles,
    update: &Update,
) -> Result<()> {
    let Err(mut failure) = cx.block_on(files.probe(cluster, &update.cas, cx.counters)) else {
        return Ok(());
    };
    if failure.reason == Reason::TlsFailed
        && let Some(bundle) = &cx.config.cluster.ca
        && let Err(cause) =
            cx.block_on(files.check_bundle_verifies_server(cluster, bundle, cx.counters))
    {
        failure.remedy = cause.remedy;
    }
    Err(failure)
}

/// The updates to write in this run. Each that is not ours to write becomes a warning.
fn updates_to_write(
    cx: &Context,
    cluster: &Cluster,
    files: &TrustFiles,
    report: &mut Report,
) -> Vec<Update> {
    let mut to_write: Vec<Update> = Vec::new();
    let mut warned_of = None;
    for update in files.updates(&cx.config, cluster, cx.now) {
        if to_write.iter().any(|planned| planned.file == update.file) {
            continue;
        }
        let is_worth_warning =
            update.kind != UpdateKind::SimilarIssue && warned_of != Some(update.file);
        match remedy_if_not_ours(cx, cluster, files, &update) {
            Ok(None) => to_write.push(update),
            Ok(Some(remedy)) if is_worth_warning => {
                warned_of = Some(update.file);
                report.warnings.push(files.differs(update.file, update.kind, &remedy));
            }
            Ok(Some(_)) => {}
            Err(problem) => report.warnings.push(problem),
        }
    }
    // The kubeconfig may name the client CA's file, so the files are read again after each
    // write. A dry run would read nothing new, so it plans all of its writes at once.
    if !cx.host.is_dry_run() {
        to_write.truncate(1);
    }
    to_write
}

fn may_restart_kubelet(cx: &Context, cluster: &Cluster, gain: RestartGain) -> bool {
    let is_wanted = match gain {
        RestartGain::Nothing => false,
        RestartGain::OtherIssues => cluster.newer_issues == NewerIssues::Taken,
        RestartGain::OtherCas => cx.config.cluster.sync_ca,
    };
    is_wanted && cx.config.kubelet.restart == Restart::WhenNeeded && cx.host.systemd.is_running()
}

/// What the operator must do if `update` is not ours to write, or `None` if it is. It fails only on
/// a mount that hangs.
fn remedy_if_not_ours(
    cx: &Context,
    cluster: &Cluster,
    files: &TrustFiles,
    update: &Update,
) -> Result<Option<String>> {
    let path = files.path(update.file);
    if let Err(conflict) = check_unowned(cx.host, &cx.config)(path) {
        return Ok(Some(format!("change it at its source: {}", conflict.message)));
    }
    if update.file == TrustFile::ClientCa {
        // kube-controller-manager signs with that file and the key beside it, and exits if the file
        // holds two certificates.
        let has_key = unreadable_as_absent(cx.host.files.is_file(&path.with_extension("key")))?;
        if has_key || static_pods::has_api_server(cx.host)? {
            let how = if cx.config.control_plane.shared_pki.is_some() {
                "publish the change in shared_pki"
            } else {
                "change it by hand"
            };
            return Ok(Some(format!("the control plane reads that file too, so {how}")));
        }
    }
    let is_wanted = match update.kind {
        UpdateKind::Bundle => cx.config.cluster.sync_ca,
        UpdateKind::NewerIssue | UpdateKind::SimilarIssue => {
            cluster.newer_issues == NewerIssues::Taken
        }
    };
    if is_wanted { Ok(None) } else { Ok(Some(SYNC_REMEDY.into())) }
}

fn bundle_keeps_changing() -> Problem {
    Problem::new(
        Reason::KeepsChanging,
        "[cluster] ca keeps changing, and each change restarts kubelet, so it is followed slowly",
        "have its publishers agree, then run `systemctl reload nodekeeper`",
    )
}

fn restart_needed(cx: &Context) -> Problem {
    Problem::new(
        Reason::KubeletRestartNeeded,
        "kubelet's CAs have changed on disk, and it reads them only at a restart",
        format!("run `systemctl restart {}`", cx.config.kubelet.unit),
    )
}
