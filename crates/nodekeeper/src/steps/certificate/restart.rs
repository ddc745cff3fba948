//! Follows which certificate the running kubelet holds, and restarts it if nothing else will do.

use std::time::{Duration, Instant};

use nodekeeper_core::cert::renewal::Dates;
use nodekeeper_core::cert::restart::{LoadedCert, ReloadMode};
use nodekeeper_core::config::Restart;
use nodekeeper_core::node::kubeconfig::{Blob, User};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::Observed;
use super::state::StateFile;
use crate::node::credentials::dates;
use crate::runtime::Report;

/// How long a restart may take before it is held to have failed.
const RESTART_TIMEOUT: Duration = Duration::from_secs(120);

/// Brings `state.loaded` up to date, and returns the certificate that a restart would load. Call it
/// before every change to the store, or the old certificate is forgotten.
pub fn observe(observed: &Observed, state: &mut StateFile) -> Option<Dates> {
    let (host, now, credentials) = (observed.cx.host, observed.cx.now, &observed.credentials);
    let Some(process) = host.kubelet() else {
        state.loaded = None;
        return None;
    };
    let mut loaded = state.loaded.take().filter(|loaded| loaded.process == process.id);
    let rotates = match &loaded {
        Some(loaded) => loaded.reload_mode == ReloadMode::Rotates,
        None => host.kubelet_settings(&process.args).rotates(),
    };
    let disk = credentials.loaded_by(rotates).map(dates);
    let ours =
        disk.as_ref().is_some_and(|disk| state.installed.as_ref() == Some(&disk.fingerprint));

    // Kubelet needs no help with a certificate from its own bootstrap, or with files of the
    // operator's that it re-reads.
    let can_bootstrap = || host.can_bootstrap(&process.args);
    let names_files = credentials.outside.is_some()
        && matches!(
            credentials.kubeconfig().map(|config| &config.user),
            Some(User::Certificate { certificate: Blob::File(_), key: Blob::File(_) })
        );
    loaded.take_if(|loaded| {
        let bootstrapped =
            loaded.certificate.as_ref().is_none_or(|old| old.is_expired(now) && can_bootstrap());
        disk.is_some() && !ours && (bootstrapped || names_files)
    });
    let reload_mode = match &credentials.outside {
        _ if rotates => ReloadMode::Rotates,
        None => ReloadMode::Rereads,
        Some(_) => ReloadMode::Never,
    };
    let loaded =
        state.loaded.insert(loaded.unwrap_or_else(|| {
            LoadedCert::at_start(process.id.clone(), reload_mode, disk.clone())
        }));
    loaded.observe(disk.as_ref(), ours, now);
    disk
}

#[derive(Default)]
pub struct Restarter {
    asked: Option<Instant>,
}

impl Restarter {
    pub fn start_if_due(
        &mut self,
        observed: &Observed,
        state: &mut StateFile,
        report: &mut Report,
    ) -> Result<()> {
        let (cx, disk) = (observed.cx, observe(observed, state));
        let owed = state.loaded.as_mut().and_then(|loaded| {
            Some((loaded.restart_time(disk.as_ref(), observed.policy.jitter, cx.now)?, loaded))
        });
        let Some((time, loaded)) = owed else {
            self.asked = None;
            return Ok(());
        };
        let unit = &cx.config.kubelet.unit;
        let end = loaded.certificate.as_ref().map(|old| text::timestamp(old.not_after));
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
            report.warnings.extend(
                (!may_restart && loaded.reload_mode != ReloadMode::Rotates).then_some(needed),
            );
            return Ok(());
        }
        if may_restart && !loaded.restarted {
            cx.host.try_restart(unit)?;
            tracing::warn!(reason = needed.reason.as_str(), "restarting {unit}: {message}");
            (loaded.restarted, self.asked) = (true, None);
        }
        let is_under_way =
            may_restart && self.asked.get_or_insert_with(Instant::now).elapsed() < RESTART_TIMEOUT;
        if is_under_way { Ok(()) } else { Err(needed) }
    }
}
