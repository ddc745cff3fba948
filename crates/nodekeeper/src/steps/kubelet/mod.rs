//! Tells kubelet its name and provider ID, and leaves the gate what it needs to let kubelet start.

mod serving;

use std::path::Path;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::gate::GateRecord;
use nodekeeper_core::node::kubelet::NodeFlags;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Reason, Result};

use self::serving::Serving;
use super::reconciler::Reconciler;
use crate::host::FileSpec;
use crate::node::credentials::KubeletCredentials;
use crate::node::gate::{ENV_FILE, FRESH_GATE_RECORD};
use crate::node::kubelet::EffectiveKubelet;
use crate::node::kubelet_flags::{missing_flags, other_name};
use crate::node::kubelet_settings;
use crate::runtime::{Context, Report, Step};

#[derive(Default)]
pub struct Kubelet {
    env_file: Reconciler,
    /// What the env file should hold.
    env_text: String,
    serving: Serving,
}

impl Step for Kubelet {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Report::waiting_for(StepName::Hostname);
        };
        let credentials = match KubeletCredentials::read(cx.host, &cx.config.kubelet) {
            Ok(credentials) => credentials,
            Err(problem) => return super::kubelet_files_hang(cx, problem),
        };
        let mut report = match self.keep_flags(cx, identity, pin, &credentials) {
            Ok(report) => report,
            Err(problem) => Report::new(Condition::failed(problem), false),
        };
        report.again = self.env_file.wait();
        report.watch = vec![
            ENV_FILE.into(),
            FRESH_GATE_RECORD.into(),
            cx.config.kubelet.kubeconfig.to_path_buf(),
        ];
        self.check_settings(cx, identity, &mut report);
        report
    }
}

impl Kubelet {
    /// Writes the env file and the gate's record, and checks that a running kubelet follows them.
    fn keep_flags(
        &mut self,
        cx: &Context,
        identity: &Identity,
        pin: &PinnedName,
        credentials: &KubeletCredentials,
    ) -> Result<Report> {
        let host = cx.host;
        let flags = NodeFlags::new(identity, pin, &cx.config.kubelet)?;
        // Problems that do not keep kubelet from starting. The first is reported.
        let mut problems = Vec::new();
        match self.keep_env_file(cx, &flags) {
            Ok(()) => {}
            Err(problem) if problem.reason == Reason::KeepsChanging => problems.push(problem),
            Err(problem) => return Err(problem),
        }

        let record = gate_record(cx, identity, flags);
        if !host.is_dry_run() {
            let json = serde_json::to_vec(&record).unwrap_or_default();
            host.files.write_own(FRESH_GATE_RECORD.as_ref(), &json, &FileSpec::PUBLIC)?;
            if let Err(problem) = host.state.save(&identity.instance_id, &record) {
                problems.push(problem);
            }
        }

        let mut warnings = Vec::new();
        if let Some(process) = host.processes.kubelet() {
            warnings.extend(missing_flags(host, &process, &record.flags));
            if let Some(problem) = other_name(host, &process, &record.flags, identity) {
                if credentials.certified_name().is_some() {
                    problems.insert(0, problem);
                } else {
                    // Until kubelet has a certificate, this may be `kubeadm join --node-name`.
                    warnings.push(problem);
                }
            }
        }
        let condition = match problems.into_iter().next() {
            Some(problem) => Condition::degraded(problem),
            None => Condition::ok(Reason::UpToDate, describe_flags(cx, pin)),
        };
        Ok(Report { warnings, ..Report::new(condition, record.assets_written) })
    }

    fn keep_env_file(&mut self, cx: &Context, flags: &NodeFlags) -> Result<()> {
        let text = flags.env_file();
        if text != self.env_text {
            // New flags are not a repair, so they must not count as flapping.
            self.env_file = Reconciler::default();
            self.env_text = text.clone();
        }
        let files = &cx.host.files;
        let path = Path::new(ENV_FILE);
        let is_right = files.holds(path, text.as_bytes(), &FileSpec::PUBLIC)?;
        self.env_file.ensure(cx, ENV_FILE, is_right, || {
            let write = || files.write_own(path, text.as_bytes(), &FileSpec::PUBLIC);
            match write() {
                // At boot `prestart` writes the file too, once.
                Err(problem) if problem.reason == Reason::FileBeingWritten => write(),
                outcome => outcome,
            }
        })
    }

    /// Warns of a configuration that kubelet cannot read, and looks after its serving certificate.
    /// Kubelet exits on the first, so this is checked also when none is running.
    fn check_settings(&mut self, cx: &Context, identity: &Identity, report: &mut Report) {
        let (host, config) = (cx.host, &cx.config.kubelet);
        let kubelet = EffectiveKubelet::read(host, config);
        report.warnings.extend(kubelet.settings.unreadable.clone());
        report.watch.extend(kubelet_settings::paths_to_watch(host, &kubelet.args));

        if let Err(problem) = self.serving.run(cx, identity, &kubelet, report) {
            report.warnings.push(problem);
        }
    }
}

fn gate_record(cx: &Context, identity: &Identity, flags: NodeFlags) -> GateRecord {
    let assets_written = match cx.facts.assets_ready {
        Some(is_ready) => is_ready,
        // Until the assets step has looked, the last run's record still holds.
        None => {
            let last = cx.host.state.load_own::<GateRecord>(&identity.instance_id);
            last.is_some_and(|last| last.assets_written)
        }
    };
    GateRecord {
        flags,
        product_uuid: cx.host.os.product_uuid(),
        kubeconfig: cx.config.kubelet.kubeconfig.to_path_buf(),
        cert_dir: cx.config.kubelet.cert_dir.to_path_buf(),
        assets_written,
    }
}

fn describe_flags(cx: &Context, pin: &PinnedName) -> String {
    let config = &cx.config.kubelet;
    let mut message = format!("kubelet's flags are in {ENV_FILE}");
    if pin.joined_first && (config.cloud_provider.is_some() || !config.node_ip.is_empty()) {
        message.push_str("; the node joined first, so node_ip and cloud_provider are left out");
    }
    message
}
