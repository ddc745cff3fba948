//! Kubelet's effective flags and settings, for the running process or for its next start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::node::kubelet::{Args, NodeFlags, Settings};
use nodekeeper_core::{Problem, Reason, Result};

use crate::host::Host;
use crate::host::kubelet::Process;
use crate::host::units::SHOW_TIMEOUT;

/// In the order of kubeadm's `ExecStart`.
const KUBEADM_ENV_FILES: [&str; 3] =
    ["/var/lib/kubelet/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet"];
const KUBEADM_CONFIG: &str = "--config=/var/lib/kubelet/config.yaml";

impl Host {
    /// Whether a kubelet with this command line has a bootstrap kubeconfig to turn to.
    pub fn can_bootstrap(&self, args: &Args) -> bool {
        args.value("bootstrap-kubeconfig").is_some_and(|file| self.is_file(file.as_ref()))
    }

    /// The kubeconfig that `kubelet.service` names in its `ExecStart`.
    pub fn unit_kubeconfig(&self) -> Option<PathBuf> {
        let show = || self.unit_property("kubelet.service", "ExecStart", Duration::from_secs(2));
        Args::split(&self.has_systemd().then(show)?.ok()?).value("kubeconfig").map(Into::into)
    }

    /// What a kubelet with this command line takes from it and from the files that it names.
    pub fn kubelet_settings(&self, args: &Args) -> Settings {
        let mut files: Vec<_> = args.value("config").map(Into::into).into_iter().collect();
        let drop_ins = args.value("config-dir").and_then(|dir| self.list(Path::new(dir)).ok());
        files.extend(
            drop_ins.into_iter().flatten().filter(|f| f.extension() == Some("conf".as_ref())),
        );
        let contents = files.iter().filter_map(|file| self.read(file, 1 << 20).ok()?);
        contents
            .fold(Settings::default(), |settings, file| settings.with_file(file.expose()))
            .with_args(args)
    }

    /// The flags that kubelet's unit and kubeadm's files would start it with, before the gate's.
    pub fn kubelet_next_args(&self, unit: &str) -> Args {
        let mut words = KUBEADM_CONFIG.to_owned();
        for file in KUBEADM_ENV_FILES {
            let content = self.read(file.as_ref(), 1 << 20).ok().flatten().unwrap_or_default();
            for line in String::from_utf8_lossy(content.expose()).lines().map(str::trim) {
                let value = line.strip_prefix("KUBELET_").and_then(|line| line.split_once('='));
                // Flags go on after a backslash.
                let value =
                    value.map(|(_, value)| value).or(line.starts_with("--").then_some(line));
                words.extend(value.map(|value| format!(" {}", value.trim_end_matches('\\'))));
            }
        }
        let command =
            self.has_systemd().then(|| self.unit_property(unit, "ExecStart", SHOW_TIMEOUT));
        Args::split(&format!("{words} {}", command.and_then(Result::ok).unwrap_or_default()))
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
