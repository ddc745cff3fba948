//! Follows which certificate the running kubelet holds, and restarts it if nothing else will do.

use std::time::{Duration, Instant};

use nodekeeper_core::config::Restart;
use nodekeeper_core::kubeconfig::{Blob, User};
use nodekeeper_core::renewal::Dates;
use nodekeeper_core::restart::{Held, Uptake};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::Scene;
use super::memory::Memory;
use crate::agent::Report;
use crate::host::credentials::dates;

/// How long a restart may take before it is held to have failed.
const PATIENCE: Duration = Duration::from_secs(120);

/// Brings `memory.held` up to date, and returns the certificate that a restart would load. Call it
/// before every change to the store, or the old certificate is forgotten.
pub fn observe(scene: &Scene, memory: &mut Memory) -> Option<Dates> {
    let (host, now, credentials) = (scene.cx.host, scene.cx.now, &scene.credentials);
    let Some(process) = host.kubelet() else {
        memory.held = None;
        return None;
    };
    let mut held = memory.held.take().filter(|held| held.process == process.id);
    let rotates = match &held {
        Some(held) => held.uptake == Uptake::Rotates,
        None => host.kubelet_settings(&process.args).rotates(),
    };
    let disk = credentials.loaded_by(rotates).map(dates);
    let ours =
        disk.as_ref().is_some_and(|disk| memory.installed.as_ref() == Some(&disk.fingerprint));

    // Kubelet needs no help with a certificate from its own bootstrap, or with files of the
    // operator's that it re-reads.
    let can_bootstrap = || host.can_bootstrap(&process.args);
    let names_files = credentials.outside.is_some()
        && matches!(
            credentials.kubeconfig().map(|config| &config.user),
            Some(User::Certificate { certificate: Blob::File(_), key: Blob::File(_) })
        );
    held.take_if(|held| {
        let bootstrapped =
            held.certificate.as_ref().is_none_or(|old| old.is_expired(now) && can_bootstrap());
        disk.is_some() && !ours && (bootstrapped || names_files)
    });
    let uptake = match &credentials.outside {
        _ if rotates => Uptake::Rotates,
        None => Uptake::Rereads,
        Some(_) => Uptake::Never,
    };
    let held = memory
        .held
        .insert(held.unwrap_or_else(|| Held::at_start(process.id.clone(), uptake, disk.clone())));
    held.observe(disk.as_ref(), ours, now);
    disk
}

#[derive(Default)]
pub struct Restarter {
    asked: Option<Instant>,
}

impl Restarter {
    pub fn tend(&mut self, scene: &Scene, memory: &mut Memory, report: &mut Report) -> Result<()> {
        let (cx, disk) = (scene.cx, observe(scene, memory));
        let owed = memory.held.as_mut().and_then(|held| {
            Some((held.restart_time(disk.as_ref(), scene.policy.jitter, cx.now)?, held))
        });
        let Some((time, held)) = owed else {
            self.asked = None;
            return Ok(());
        };
        let unit = &cx.config.kubelet.unit;
        let end = held.certificate.as_ref().map(|old| text::timestamp(old.not_after));
        let holds = end.map_or("no usable client certificate".into(), |end| {
            format!("a client certificate that ends at {end}")
        });
        let message =
            format!("kubelet holds {holds}, and takes the better one on disk only at a restart");
        let needed = Problem::new(
            Reason::KubeletRestartNeeded,
            &message,
            format!("run `systemctl restart {unit}`"),
        );
        let may_restart = cx.config.kubelet.restart == Restart::WhenNeeded && cx.host.has_systemd();

        if let Ok(wait) = Duration::try_from(time - cx.now) {
            report.again = report.again.min(wait);
            // `apply` stays for a restart that is only waiting out its jitter.
            report.working |= may_restart && wait < Duration::from_secs(5);
            report
                .warnings
                .extend((!may_restart && held.uptake != Uptake::Rotates).then_some(needed));
            return Ok(());
        }
        if may_restart && !held.restarted {
            cx.host.try_restart(unit)?;
            tracing::warn!(reason = needed.reason.as_str(), "restarting {unit}: {message}");
            (held.restarted, self.asked) = (true, None);
        }
        let is_under_way =
            may_restart && self.asked.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
        if is_under_way { Ok(()) } else { Err(needed) }
    }
}
