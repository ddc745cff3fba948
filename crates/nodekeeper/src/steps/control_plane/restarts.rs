//! Has kubelet replace a static pod, and follows each restart until the pod is back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use nodekeeper_core::control_plane::annotation::{annotated, signing_from};
use nodekeeper_core::control_plane::manifest::{ContainerId, StaticPod};
use nodekeeper_core::control_plane::readers::{PodRestart, process_of};
use nodekeeper_core::control_plane::restart::{
    Restart, RestartCheck, RestartOutcome, RunningProcess,
};
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::control_plane::verdict::restart_remedy;
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::served_certificate;

use super::record::StateRecord;
use crate::host::files::writers::Writers;
use crate::host::{FileSpec, Host};
use crate::node::static_pods::MAX_MANIFEST_BYTES;
use crate::pki::control_plane::Observed;
use crate::runtime::Context;

/// The checks of the restarts that are under way, by pod.
#[derive(Default)]
pub struct Restarts(BTreeMap<String, RestartCheck>);

#[derive(Default)]
pub struct Unfinished {
    pub conditions: Vec<Condition>,
    /// The pods whose restart has taken too long.
    pub failed: BTreeSet<String>,
}

impl Restarts {
    /// Takes the restarts that are done out of `state`, and reports the others.
    pub fn follow(
        &mut self,
        host: &Host,
        observed: &Observed,
        state: &mut ControlPlaneState,
    ) -> Unfinished {
        let mut unfinished = Unfinished::default();
        for restart in state.restarts.clone() {
            let pods = &observed.files.inventory.pods;
            let condition = match pods.iter().position(|pod| pod.name == restart.pod) {
                Some(pod) if host.is_live() => self.check(observed, pod, &restart),
                // The manifest is gone, or this is a tree under `--root`: no pod will come back.
                _ => None,
            };
            let Some(condition) = condition else {
                state.end_restart(&restart.pod);
                self.0.remove(&restart.pod);
                continue;
            };
            if condition.state.is_alarm() {
                unfinished.failed.insert(restart.pod);
            }
            unfinished.conditions.push(condition);
        }
        unfinished
    }

    /// `None` once the pod is back.
    fn check(&mut self, observed: &Observed, pod: usize, restart: &Restart) -> Option<Condition> {
        let container = main_container(observed, pod);
        let running = process_of(container, &observed.running).map(|process| RunningProcess {
            id: &process.id,
            // The old process is not probed, since each probe leaves a line in its log.
            is_serving: !restart.replaces(&process.id) && is_serving(observed, container),
        });
        let check = self.0.entry(restart.pod.clone()).or_default();
        match check.judge(restart, running, Instant::now()) {
            RestartOutcome::Unfinished(condition) => Some(condition),
            // The warning about a pod without a process takes over.
            RestartOutcome::Unknown => None,
            RestartOutcome::Done => {
                tracing::info!("{} is up with its new certificate", restart.pod);
                None
            }
        }
    }

    /// Returns what to report meanwhile, which in a dry run is nothing.
    pub fn begin(
        &mut self,
        cx: &Context,
        observed: &Observed,
        wanted: &PodRestart,
        record: &mut StateRecord,
    ) -> Result<Option<Condition>> {
        let pod = &observed.files.inventory.pods[wanted.pod];
        if cx.host.is_dry_run() {
            edit_manifest(cx.host, pod, wanted)?;
            return Ok(None);
        }
        let process = process_of(main_container(observed, wanted.pod), &observed.running);
        let restart = Restart { pod: pod.name.clone(), process: process.map(|one| one.id.clone()) };
        record.state.begin_restart(restart.clone());
        record.save_if_possible(cx.host);
        self.0.remove(&pod.name);
        if let Err(why) = edit_manifest(cx.host, pod, wanted) {
            record.state.end_restart(&pod.name);
            return Err(why);
        }
        let message =
            format!("restarting {}: it takes the new {} only at a restart", pod.name, wanted.name);
        tracing::info!(reason = Reason::ControlPlaneRestartNeeded.as_str(), "{message}");
        cx.add_event(EventKind::Restarted, message);
        Ok(Some(Condition::waiting(restart.under_way())))
    }
}

fn main_container(observed: &Observed, pod: usize) -> ContainerId {
    ContainerId { pod, container: observed.files.inventory.pods[pod].main_container() }
}

/// Whether the container answers on its TLS port. One that has no such port is taken to serve.
fn is_serving(observed: &Observed, container: ContainerId) -> bool {
    match observed.files.usages.secure_address(container) {
        Some(address) => served_certificate(address, None).is_some(),
        None => true,
    }
}

/// Writes the certificate's fingerprint, or the signing file's name, into the manifest. That has
/// kubelet replace the pod.
fn edit_manifest(host: &Host, pod: &StaticPod, restart: &PodRestart) -> Result<()> {
    let path = host.files.follow(&pod.manifest)?;
    Writers::new(&host.files).check_target(&path, Instant::now())?;
    let expected = host.files.expect(&path)?;
    let old = host.files.read_required(&path, MAX_MANIFEST_BYTES)?;
    let new = match &restart.signing_file {
        Some(file_name) => signing_from(old.expose(), file_name),
        None => annotated(old.expose(), &restart.certificate),
    };
    let Some(new) = new else {
        let message = format!("{} cannot be written back unchanged", path.display());
        let remedy = restart_remedy(&[&pod.name]);
        return Err(Problem::new(Reason::ControlPlaneRestartNeeded, message, remedy));
    };
    // Only one value changes, so a full disk is no reason to leave the pod as it is.
    if let Err(why) = host.backups.keep_latest(&path) {
        tracing::info!("{} is changed without a backup: {}", path.display(), why.message);
    }
    host.files.write(&path, new.expose(), &FileSpec::SECRET_AS_FOUND, expected)
}
