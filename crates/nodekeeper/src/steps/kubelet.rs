//! Tells kubelet its name and provider ID, and leaves the gate what it needs to let kubelet start.

use std::path::Path;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::gate::GateRecord;
use nodekeeper_core::node::kubelet::NodeFlags;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::node::serving::Served;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Reason, Result};

use super::reconciler::FileReconciler;
use crate::host::FileSpec;
use crate::node::credentials::KubeletCredentials;
use crate::node::gate::{ENV_FILE, FRESH_GATE_RECORD};
use crate::node::kubelet::{EffectiveKubelet, missing_flags, other_name};
use crate::node::serving::ServingCert;
use crate::runtime::{Context, Report, Step};

#[derive(Default)]
pub struct Kubelet {
    reconciler: FileReconciler,
    /// What the env file should hold.
    text: String,
    served: Served,
}

impl Step for Kubelet {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Report::waiting_for(StepName::Hostname);
        };
        if let Some(report) = super::without_kubelets_disk(cx) {
            return report;
        }
        let mut report = self
            .keep(cx, identity, pin)
            .unwrap_or_else(|problem| Report::new(Condition::failed(problem), false));
        report.again = self.reconciler.wait();
        report.watch = vec![
            ENV_FILE.into(),
            FRESH_GATE_RECORD.into(),
            cx.config.kubelet.kubeconfig.to_path_buf(),
        ];
        check_settings(cx, &mut self.served, &mut report);
        report
    }
}

/// Kubelet exits on a file that it cannot read, so this matters most when none is running.
fn check_settings(cx: &Context, served: &mut Served, report: &mut Report) {
    let (host, config) = (cx.host.with_deadlines(), &cx.config.kubelet);
    let EffectiveKubelet { process, args, settings } = host.effective_kubelet(config);
    let mut serving = ServingCert::read(&host, config, &args, &settings);
    if let Some(process) = process.filter(|_| report.ready) {
        cx.announce_ready();
        serving.ask(&process, &settings, served);
    }
    report.warnings.extend(settings.unreadable.into_iter().chain(serving.expired(cx.now)));
    report.gauges.serving_expiry = serving.end;
    report.watch.push(serving.path);
    report.watch.extend(host.kubelet_config_paths(&args));
}

impl Kubelet {
    fn keep(&mut self, cx: &Context, identity: &Identity, pin: &PinnedName) -> Result<Report> {
        let (host, config) = (cx.host, &cx.config.kubelet);
        let flags = NodeFlags::new(identity, pin, config)?;
        let (path, text) = (Path::new(ENV_FILE), flags.env_file());
        if text != self.text {
            // New flags are no repair.
            (self.reconciler, self.text) = (FileReconciler::default(), text.clone());
        }
        let write = || host.write(path, text.as_bytes(), &FileSpec::PUBLIC).map(drop);
        let mut trouble = match self.reconciler.ensure(
            cx,
            ENV_FILE,
            host.holds(path, text.as_bytes(), &FileSpec::PUBLIC),
            write,
        ) {
            Err(problem) if problem.reason != Reason::KeepsChanging => return Err(problem),
            outcome => outcome.err(),
        };

        let before =
            || Some(host.load::<GateRecord>().ok()??.of(&identity.instance_id)?.assets_written);
        let record = GateRecord {
            flags,
            product_uuid: host.product_uuid(),
            kubeconfig: config.kubeconfig.to_path_buf(),
            cert_dir: config.cert_dir.to_path_buf(),
            assets_written: cx.facts.assets_ready.or_else(before).unwrap_or(false),
        };
        if host.plan().is_none() {
            host.write(
                FRESH_GATE_RECORD.as_ref(),
                &serde_json::to_vec(&record).unwrap_or_default(),
                &FileSpec::PUBLIC,
            )?;
            trouble = trouble.or(host.save(&identity.instance_id, &record).err());
        }

        let mut warnings = Vec::new();
        if let Some(process) = host.kubelet() {
            warnings.extend(missing_flags(host, &process, &record.flags));
            match other_name(host, &process, &record.flags, identity) {
                // Until it has a certificate, this may be `kubeadm join --node-name` at work.
                Some(problem)
                    if KubeletCredentials::read(host, config).certified_name(host).is_none() =>
                {
                    warnings.push(problem)
                }
                problem => trouble = problem.or(trouble),
            }
        }
        let is_configured = config.cloud_provider.is_some() || !config.node_ip.is_empty();
        let omission = match pin.joined_first && is_configured {
            true => "; the node joined first, so node_ip and cloud_provider are left out",
            false => "",
        };
        let message = format!("kubelet's flags are in {ENV_FILE}{omission}");
        let ok = Condition::ok(Reason::UpToDate, message);
        Ok(Report {
            warnings,
            ..Report::new(trouble.map_or(ok, Condition::degraded), record.assets_written)
        })
    }
}
