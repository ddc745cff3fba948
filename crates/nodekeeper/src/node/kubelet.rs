//! Kubelet's command line and settings, for the running process or for its next start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::node::kubelet::{Args, Layers, Settings};
use nodekeeper_core::{Result, config};

use super::kubelet_settings;
use crate::host::processes::Process;
use crate::host::systemd::SHOW_TIMEOUT;
use crate::host::{Host, unreadable_as_absent};

/// In the order of kubeadm's `ExecStart`.
const KUBEADM_ENV_FILES: [&str; 3] =
    ["/var/lib/kubelet/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet"];
const KUBESPRAY_ENV_FILE: &str = "/etc/kubernetes/kubelet.env";
pub(super) const KUBEADM_CONFIG: &str = "--config=/var/lib/kubelet/config.yaml";
const MAX_ENV_FILE_BYTES: usize = 1 << 20;

/// The running kubelet, or else its next start. What cannot be read is named in the settings'
/// `unreadable`.
pub struct EffectiveKubelet {
    pub process: Option<Process>,
    pub args: Args,
    pub settings: Settings,
}

impl EffectiveKubelet {
    pub fn read(host: &Host, config: &config::Kubelet) -> Self {
        let Some(process) = host.processes.kubelet() else {
            return Self::at_next_start(host, &config.unit);
        };
        // Before the node joins, kubelet starts and exits over and over for want of its files.
        let settings = if host.files.is_file(&config.kubeconfig) == Ok(true) {
            kubelet_settings::of_process(host, &process)
        } else {
            kubelet_settings::for_args(host, &process.args)
        };
        Self { args: process.args.clone(), process: Some(process), settings }
    }

    pub fn at_next_start(host: &Host, unit: &str) -> Self {
        match next_args(host, unit) {
            Ok(args) => {
                let settings = kubelet_settings::for_args(host, &args);
                Self { process: None, args, settings }
            }
            Err(problem) => {
                let args = Args::split(KUBEADM_CONFIG);
                let mut layers = Layers::default();
                layers.add_unreadable(&problem.message);
                Self { process: None, settings: layers.with_args(&args), args }
            }
        }
    }
}

/// Whether a kubelet with this command line has a bootstrap kubeconfig that it could read now.
pub fn can_bootstrap(host: &Host, args: &Args) -> bool {
    let Some(file) = args.value("bootstrap-kubeconfig") else { return false };
    host.files.is_file(Path::new(file)) == Ok(true)
}

/// The kubeconfig that `kubelet.service` names in its `ExecStart`.
pub fn unit_kubeconfig(host: &Host) -> Option<PathBuf> {
    let timeout = Duration::from_secs(2);
    let command = host.systemd.unit_property("kubelet.service", "ExecStart", timeout)?;
    Args::split(&command).value("kubeconfig").map(PathBuf::from)
}

/// The flags that kubelet's unit and its environment files would start it with, before the gate's.
pub fn next_args(host: &Host, unit: &str) -> Result<Args> {
    let command = host.systemd.unit_property(unit, "ExecStart", SHOW_TIMEOUT).unwrap_or_default();
    let mut files = KUBEADM_ENV_FILES.to_vec();
    if command.contains("$KUBELET_ARGS") {
        files.push(KUBESPRAY_ENV_FILE);
    }
    let mut parts = vec![KUBEADM_CONFIG.to_owned()];
    for file in files {
        let content = unreadable_as_absent(host.files.read(Path::new(file), MAX_ENV_FILE_BYTES))?;
        let Some(content) = content else { continue };
        for line in String::from_utf8_lossy(content.expose()).lines() {
            if let Some(flags) = flags_in(line) {
                parts.push(flags.to_owned());
            }
        }
    }
    parts.push(command);
    Ok(Args::split(&parts.join(" ")))
}

/// The flags on one line of an environment file: the value of a `KUBELET_…` variable, or what
/// continues it after a backslash.
fn flags_in(line: &str) -> Option<&str> {
    let line = line.trim().trim_end_matches('\\');
    if line.starts_with("--") {
        return Some(line);
    }
    let (_name, value) = line.strip_prefix("KUBELET_")?.split_once('=')?;
    Some(value)
}
