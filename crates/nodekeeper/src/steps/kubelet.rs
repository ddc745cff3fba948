//! Tells kubelet its name and provider ID, and leaves the gate what it needs to let kubelet start.

use std::path::Path;

use nodekeeper_core::condition::{Condition, StepName};
use nodekeeper_core::gate::Pass;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::kubelet::NodeFlags;
use nodekeeper_core::naming::Pin;
use nodekeeper_core::{Problem, Reason, Result};

use super::mender::Mender;
use crate::agent::{Cycle, Report, Step};
use crate::host::credentials::Credentials;
use crate::host::kubelet::Process;
use crate::host::{FileSpec, Host, Record};

pub const ENV_FILE: &str = "/run/nodekeeper/kubelet.env";
/// The same pass as in the state directory. Being in `/run` shows that it is from this boot.
pub const FRESH_PASS: &str = "/run/nodekeeper/pass.json";

impl Record for Pass {
    const FILE: &'static str = "kubelet.json";
}

#[derive(Default)]
pub struct Kubelet {
    mender: Mender,
    /// What the env file should hold.
    text: String,
}

impl Step for Kubelet {
    fn cycle(&mut self, cx: &Cycle) -> Report {
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Report::waiting_for(StepName::Hostname);
        };
        let mut report = self
            .keep(cx, identity, pin)
            .unwrap_or_else(|problem| Report::new(Condition::failed(problem), false));
        report.again = self.mender.wait();
        report.watch =
            vec![ENV_FILE.into(), FRESH_PASS.into(), cx.config.kubelet.kubeconfig.to_path_buf()];
        report
    }
}

impl Kubelet {
    fn keep(&mut self, cx: &Cycle, identity: &Identity, pin: &Pin) -> Result<Report> {
        let (host, config) = (cx.host, &cx.config.kubelet);
        let flags = NodeFlags::new(identity, pin, &config.node_ip)?;
        let (path, text) = (Path::new(ENV_FILE), flags.env_file());
        if text != self.text {
            // New flags are no repair.
            *self = Self { mender: Mender::default(), text: text.clone() };
        }
        let write = || host.write(path, text.as_bytes(), &FileSpec::PUBLIC).map(drop);
        let mut trouble = match self.mender.mend(
            cx,
            ENV_FILE,
            host.holds(path, text.as_bytes(), &FileSpec::PUBLIC),
            write,
        ) {
            Err(problem) if problem.reason != Reason::KeepsChanging => return Err(problem),
            outcome => outcome.err(),
        };

        let before = || Some(host.load::<Pass>().ok()??.of(&identity.instance_id)?.assets_written);
        let pass = Pass {
            flags,
            product_uuid: host.product_uuid(),
            kubeconfig: config.kubeconfig.to_path_buf(),
            cert_dir: config.cert_dir.to_path_buf(),
            assets_written: cx.facts.assets_ready.or_else(before).unwrap_or(false),
        };
        if host.plan().is_none() {
            host.write(
                FRESH_PASS.as_ref(),
                &serde_json::to_vec(&pass).unwrap_or_default(),
                &FileSpec::PUBLIC,
            )?;
            trouble = trouble.or(host.save(&identity.instance_id, &pass).err());
        }

        let mut warnings = Vec::new();
        if let Some(process) = host.kubelet() {
            warnings.extend(missing_flags(host, &process, &pass.flags));
            match other_name(host, &process, &pass.flags) {
                // Until it has a certificate, this may be `kubeadm join --node-name` at work.
                Some(problem) if Credentials::read(host, config).certified_name(host).is_none() => {
                    warnings.push(problem)
                }
                problem => trouble = problem.or(trouble),
            }
        }
        let ok = Condition::ok(Reason::UpToDate, format!("kubelet's flags are in {ENV_FILE}"));
        Ok(Report {
            warnings,
            ..Report::new(trouble.map_or(ok, Condition::degraded), pass.assets_written)
        })
    }
}

pub fn other_name(host: &Host, process: &Process, flags: &NodeFlags) -> Option<Problem> {
    let name = process.args.node_name(&host.hostname()).filter(|name| *name != flags.name)?;
    Some(Problem::new(
        Reason::NameMismatch,
        format!("kubelet runs as {name}, but the node's name is {}", flags.name),
        format!(
            "give kubelet --hostname-override={} or none of your own, then restart it",
            flags.name
        ),
    ))
}

pub fn missing_flags(host: &Host, process: &Process, flags: &NodeFlags) -> Option<Problem> {
    let lacks = |flag| process.args.value(flag).is_none();
    let no_provider_id = || host.kubelet_settings(&process.args).provider_id.is_none();
    let missing = [
        lacks("hostname-override").then_some("--hostname-override"),
        (flags.provider_id.is_some() && no_provider_id()).then_some("--provider-id"),
        (!flags.node_ip.is_empty() && lacks("node-ip")).then_some("--node-ip"),
    ];
    let missing: Vec<_> = missing.into_iter().flatten().collect();
    (!missing.is_empty()).then(|| {
        Problem::new(
            Reason::KubeletFlagsMissing,
            format!("the running kubelet was started without {}", missing.join(" and ")),
            "kubeadm's unit gets them at its next start; any other unit needs $NODEKEEPER_KUBELET_ARGS in its ExecStart",
        )
    })
}
