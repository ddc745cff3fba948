//! Watches kubelet's serving certificate. With `renew_self_signed`, it renews the one that kubelet
//! made, and restarts kubelet before the old one expires.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{FlapDamper, RepairTime, Schedule};
use nodekeeper_core::cert::policy::{Policy, node_jitter};
use nodekeeper_core::cert::self_signed;
use nodekeeper_core::config::Restart;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::liveness::GracePeriod;
use nodekeeper_core::node::serving::Served;
use nodekeeper_core::node::serving_expiry::Renewer;
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Fingerprint, Problem, Reason, Result, text};

use crate::node::kubelet::EffectiveKubelet;
use crate::node::serving::ServingCert;
use crate::pki::clocks::ClockReader;
use crate::pki::self_signed::{Found, SelfSignedPair, renewer};
use crate::runtime::{Context, Report, jitter};

/// How soon to look again while kubelet restarts.
const RESTART_POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Serving {
    served: Served,
    renewal: Attempts,
    /// Slows the renewals, should something keep putting an old certificate back.
    damper: FlapDamper,
    restart: Attempts,
    /// The file that kubelet was last restarted for. If one restart does not help, more would not.
    restarted_for: Option<Fingerprint>,
    restart_grace: GracePeriod,
}

/// Spaces out the tries of a change that fails.
#[derive(Default)]
struct Attempts {
    schedule: Schedule,
    failure: Option<Problem>,
}

impl Attempts {
    /// Makes the change, unless it has failed too recently. A failure is a warning in `report`.
    fn make(&mut self, report: &mut Report, change: impl FnOnce() -> Result<()>) {
        if self.schedule.is_due(Instant::now()) {
            self.failure = change().err();
            match &self.failure {
                Some(problem) => self.schedule.failed_with(problem, Instant::now(), jitter()),
                None => self.schedule = Schedule::default(),
            }
        }
        if let Some(failure) = &self.failure {
            report.again = report.again.min(self.schedule.wait(Instant::now()));
            report.warnings.push(failure.clone());
        }
    }
}

impl Serving {
    /// It fails only on a mount that hangs.
    pub fn run(
        &mut self,
        cx: &Context,
        identity: &Identity,
        kubelet: &EffectiveKubelet,
        report: &mut Report,
    ) -> Result<()> {
        if cx.reloaded {
            self.renewal = Attempts::default();
            self.restart = Attempts::default();
        }
        let read =
            || ServingCert::read(cx.host, &cx.config.kubelet, &kubelet.args, &kubelet.settings);
        let jitter = node_jitter(&identity.instance_id);
        let mut serving = read()?;
        if is_due(cx, &serving, jitter) {
            self.renewal.make(report, || {
                let renewed = renew(cx, &serving, &mut self.damper);
                renewed.map_err(|why| why.about("kubelet's serving certificate is not renewed"))
            });
            serving = read()?;
        }
        if let Some(process) = &kubelet.process
            && report.ready
        {
            // A kubelet that is stuck makes this slow, and nothing should wait for it.
            cx.announce_ready();
            serving.compare_with_served(process, &kubelet.settings, &mut self.served);
        }
        report.watch.push(serving.path.clone());
        let Some(dates) = serving.dates() else { return Ok(()) };
        report.gauges.serving_expiry = Some(dates.end());

        let renewer = || renewer(cx.host, &cx.config, &serving);
        if dates.needs_restart(cx.now, jitter) && may_restart(cx) && renewer() == Renewer::Agent {
            self.restart_once(cx, &dates.file.fingerprint, report);
            if self.is_restarting(&dates.file.fingerprint) {
                report.again = report.again.min(RESTART_POLL);
                return Ok(());
            }
        }
        report.warnings.extend(dates.warning(cx.now, renewer));
        Ok(())
    }

    fn restart_once(&mut self, cx: &Context, file: &Fingerprint, report: &mut Report) {
        if self.restarted_for.as_ref() == Some(file) {
            return;
        }
        self.restart.make(report, || {
            restart_kubelet(cx)?;
            self.restarted_for = Some(file.clone());
            self.restart_grace = GracePeriod::default();
            Ok(())
        });
    }

    fn is_restarting(&mut self, file: &Fingerprint) -> bool {
        self.restarted_for.as_ref() == Some(file) && !self.restart_grace.is_over(Instant::now())
    }
}

fn is_due(cx: &Context, serving: &ServingCert, jitter: f64) -> bool {
    let config = &cx.config.certificate;
    let policy = Policy { renew_at: config.renew_at, jitter };
    config.renew_self_signed
        && serving.dates().is_some_and(|dates| self_signed::is_due(dates.file, &policy, cx.now))
}

/// Does nothing to a certificate that is someone else's to renew.
fn renew(cx: &Context, serving: &ServingCert, damper: &mut FlapDamper) -> Result<()> {
    let Found::Ours(pair) = SelfSignedPair::read(cx.host, &cx.config, serving)? else {
        return Ok(());
    };
    let successor = pair.sign_successor(ClockReader::new(cx).read())?;
    if damper.admit(Instant::now()) != RepairTime::Now {
        let message = format!("{} is no sooner renewed than it is due", serving.path.display());
        return Err(Problem::new(Reason::KeepsChanging, message, "stop whatever else writes it"));
    }
    pair.replace_with(cx.host, &successor)?;
    if !cx.host.is_dry_run() {
        let message = format!(
            "renewed kubelet's self-signed serving certificate; it is valid until {}",
            text::timestamp(successor.not_after())
        );
        tracing::info!("{message}");
        cx.add_event(EventKind::Renewed, message);
    }
    Ok(())
}

fn may_restart(cx: &Context) -> bool {
    cx.config.kubelet.restart == Restart::WhenNeeded && cx.host.systemd.is_running()
}

fn restart_kubelet(cx: &Context) -> Result<()> {
    cx.host.systemd.try_restart(&cx.config.kubelet.unit)?;
    if !cx.host.is_dry_run() {
        let message = "restarting kubelet, so that it serves its renewed certificate";
        tracing::info!("{message}");
        cx.add_event(EventKind::Restarted, message.into());
    }
    Ok(())
}
