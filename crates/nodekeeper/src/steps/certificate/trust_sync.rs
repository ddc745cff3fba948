//! Reports where the CAs that kubelet trusts differ from `[cluster] ca`. With `sync_ca`, it writes
//! them to kubelet's files and restarts kubelet.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{FlapDamper, RepairTime, Schedule};
use nodekeeper_core::config::Restart;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::kubeconfig;
use nodekeeper_core::node::liveness::GracePeriod;
use nodekeeper_core::node::trust::{CaSet, KubeletTrust, LoadedTrust, TrustFile};
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Problem, Reason, Result, Secret};

use crate::host::files::writers::Writers;
use crate::host::processes::Process;
use crate::host::{FileSpec, unreadable_as_absent};
use crate::node::credentials::KubeletCredentials;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::kubelet_trust::{SYNC_REMEDY, TrustFiles, fingerprints};
use crate::node::static_pods;
use crate::node::trust::Cluster;
use crate::runtime::{Context, Report, jitter};
use crate::sources::owners::check_unowned;

#[derive(Default)]
pub struct TrustSync {
    /// What the running kubelet read when it started.
    loaded: Option<LoadedTrust>,
    /// The CAs of `[cluster] ca`. The fields below are about bringing kubelet to these.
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
    Write(Vec<TrustFile>),
    RestartKubelet,
}

impl TrustSync {
    pub fn run(
        &mut self,
        cx: &Context,
        identity: &Identity,
        cluster: &Cluster,
        credentials: &KubeletCredentials,
        report: &mut Report,
    ) {
        let kubelet = EffectiveKubelet::read(cx.host, &cx.config.kubelet);
        let files = match TrustFiles::read(cx.host, credentials, &kubelet.settings) {
            Ok(Some(files)) => files,
            Ok(None) => return,
            Err(problem) => return report.warnings.push(problem),
        };
        report.watch.extend(kubelet.settings.client_ca_file.clone());

        let saved = self.track_loaded(cx, identity, kubelet.process.as_ref(), &files.trust);
        report.gauges.trusted = match &self.loaded {
            Some(loaded) => loaded.trust.server.clone(),
            None => files.trust.server.clone(),
        };
        let wanted = fingerprints(&cluster.roots);
        if wanted != self.wanted || cx.reloaded {
            *self = Self { loaded: self.loaded.take(), wanted, ..Self::default() };
        }

        let Some(change) = self.next_change(cx, &files, report) else { return };
        if self.schedule.is_due(Instant::now()) {
            // Without the record, a restart of the agent would forget that kubelet has the old CAs.
            let outcome = saved.and_then(|()| self.make_change(cx, cluster, &files, change));
            self.note_outcome(cx, outcome, report);
        }
        if let Some(failure) = self.failure.clone() {
            report.again = report.again.min(self.schedule.wait(Instant::now()));
            let failure = failure.about("kubelet's trust is not yet that of [cluster] ca");
            report.warnings.push(Problem { reason: Reason::KubeletTrustDiffers, ..failure });
        }
    }

    /// Records which CAs the running kubelet started with. Fails if that record cannot be saved.
    fn track_loaded(
        &mut self,
        cx: &Context,
        identity: &Identity,
        kubelet: Option<&Process>,
        on_disk: &KubeletTrust,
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
        files: &TrustFiles,
        report: &mut Report,
    ) -> Option<Change> {
        let was_restart_asked = self.loaded.as_ref().is_some_and(|loaded| loaded.restarted);
        if !was_restart_asked {
            self.restart_grace = GracePeriod::default();
        }
        let to_write = self.files_to_write(cx, files, report);
        if !to_write.is_empty() {
            return Some(Change::Write(to_write));
        }

        // Kubelet reads its client CAs anew by itself, but goes on asking callers for the old ones.
        let has_old_cas = self.loaded.as_ref().is_some_and(|loaded| loaded.trust != files.trust);
        if !has_old_cas || files.trust.server != self.wanted {
            return None;
        }
        if was_restart_asked {
            if self.restart_grace.is_over(Instant::now()) {
                report.warnings.push(restart_needed(cx));
            }
            return None;
        }
        if !may_restart_kubelet(cx) {
            report.warnings.push(restart_needed(cx));
            return None;
        }
        Some(Change::RestartKubelet)
    }

    /// The outdated files to write in this run. Each that is not ours to write becomes a warning.
    fn files_to_write(
        &self,
        cx: &Context,
        files: &TrustFiles,
        report: &mut Report,
    ) -> Vec<TrustFile> {
        let mut to_write = Vec::new();
        for file in files.trust.outdated(&self.wanted) {
            match remedy_if_not_ours(cx, files, file) {
                Ok(None) => to_write.push(file),
                Ok(Some(remedy)) => report.warnings.push(files.differs(file, &remedy)),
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
        // A bundle that does not verify the API server would cut kubelet off.
        cx.announce_ready();
        cx.block_on(files.probe(cluster, &cluster.roots, cx.counters))?;
        match change {
            Change::RestartKubelet => self.restart_kubelet(cx),
            Change::Write(to_write) => {
                to_write.into_iter().try_for_each(|file| self.write(cx, cluster, files, file))
            }
        }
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

    fn write(
        &mut self,
        cx: &Context,
        cluster: &Cluster,
        files: &TrustFiles,
        file: TrustFile,
    ) -> Result<()> {
        let disk = &cx.host.files;
        let path = disk.follow(files.path(file))?;
        if file == TrustFile::ClientCa {
            files.check_verifies_clients(&cluster.roots)?;
        }
        if self.damper.admit(Instant::now()) != RepairTime::Now {
            let message = format!("{} is no sooner changed than it differs again", path.display());
            let remedy = "stop whatever else writes it";
            return Err(Problem::new(Reason::KeepsChanging, message, remedy));
        }
        let expected = disk.expect(&path)?;
        let bundle = &cluster.server.ca_pem;
        let content = match file {
            TrustFile::ClientCa => Secret::new(bundle.clone()),
            TrustFile::Kubeconfig => {
                let old = disk.read_required(&path, kubeconfig::MAX_BYTES)?;
                kubeconfig::with_ca(&path, old.expose(), bundle)?
            }
        };
        cx.host.backups.keep_first(&path)?;
        disk.write(&path, content.expose(), &FileSpec::SECRET_AS_FOUND, expected)?;
        if !cx.host.is_dry_run() {
            tracing::info!("{} now holds the CAs of [cluster] ca", path.display());
        }
        Ok(())
    }

    fn restart_kubelet(&mut self, cx: &Context) -> Result<()> {
        cx.host.systemd.try_restart(&cx.config.kubelet.unit)?;
        if let Some(loaded) = &mut self.loaded
            && !cx.host.is_dry_run()
        {
            loaded.restarted = true;
            let message = "restarting kubelet, so that it trusts the CAs of [cluster] ca";
            tracing::info!("{message}");
            cx.add_event(EventKind::Restarted, message.into());
        }
        Ok(())
    }
}

fn may_restart_kubelet(cx: &Context) -> bool {
    cx.config.cluster.sync_ca
        && cx.config.kubelet.restart == Restart::WhenNeeded
        && cx.host.systemd.is_running()
}

/// What the operator must do if `file` is not ours to write, or `None` if it is. It fails only on
/// a mount that hangs.
fn remedy_if_not_ours(cx: &Context, files: &TrustFiles, file: TrustFile) -> Result<Option<String>> {
    let path = files.path(file);
    if let Err(conflict) = check_unowned(cx.host, &cx.config)(path) {
        return Ok(Some(format!("change it at its source: {}", conflict.message)));
    }
    if file == TrustFile::ClientCa {
        // kube-controller-manager signs with that file and the key beside it, and exits if the file
        // holds two certificates.
        let has_key = unreadable_as_absent(cx.host.files.is_file(&path.with_extension("key")))?;
        if has_key || static_pods::has_api_server(cx.host)? {
            return Ok(Some("the control plane reads that file too, so change it by hand".into()));
        }
    }
    if !cx.config.cluster.sync_ca {
        return Ok(Some(SYNC_REMEDY.into()));
    }
    Ok(None)
}

fn restart_needed(cx: &Context) -> Problem {
    Problem::new(
        Reason::KubeletRestartNeeded,
        "kubelet's CAs have changed on disk, and it reads them only at a restart",
        format!("run `systemctl restart {}`", cx.config.kubelet.unit),
    )
}
