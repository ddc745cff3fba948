//! Kubelet's effective flags and settings, for the running process or for its next start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::kubelet::{Args, Layers, NodeFlags, Settings, absolute};
use nodekeeper_core::{Problem, Reason, Result, config};

use super::name::kubelet_name;
use crate::host::Host;
use crate::host::processes::Process;
use crate::host::units::SHOW_TIMEOUT;

/// In the order of kubeadm's `ExecStart`.
const KUBEADM_ENV_FILES: [&str; 3] =
    ["/var/lib/kubelet/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet"];
pub(super) const KUBEADM_CONFIG: &str = "--config=/var/lib/kubelet/config.yaml";
const MAX_CONFIG_BYTES: usize = 1 << 20;

/// The running kubelet, or else its next start.
pub struct EffectiveKubelet {
    pub process: Option<Process>,
    pub args: Args,
    pub settings: Settings,
}

impl Host {
    pub fn effective_kubelet(&self, config: &config::Kubelet) -> EffectiveKubelet {
        let process = self.kubelet();
        let args = process
            .as_ref()
            .map_or_else(|| self.kubelet_next_args(&config.unit), |one| one.args.clone());
        // Before the node joins, kubelet starts and exits over and over for want of its file.
        let settings = match process.as_ref().filter(|_| self.is_file(&config.kubeconfig)) {
            Some(process) => self.running_kubelet_settings(process),
            None => self.kubelet_settings(&args),
        };
        EffectiveKubelet { process, args, settings }
    }

    /// Whether a kubelet with this command line has a bootstrap kubeconfig to turn to.
    pub fn can_bootstrap(&self, args: &Args) -> bool {
        args.value("bootstrap-kubeconfig").is_some_and(|file| self.is_file(file.as_ref()))
    }

    /// The kubeconfig that `kubelet.service` names in its `ExecStart`.
    pub fn unit_kubeconfig(&self) -> Option<PathBuf> {
        let show = || self.unit_property("kubelet.service", "ExecStart", Duration::from_secs(2));
        Args::split(&self.has_systemd().then(show)?.ok()?).value("kubeconfig").map(Into::into)
    }

    /// What a kubelet with this command line takes from it and from the files that it names. A
    /// file that is absent counts as empty: kubeadm writes kubelet's only when the node joins.
    pub fn kubelet_settings(&self, args: &Args) -> Settings {
        self.kubelet_layers(args).with_args(args)
    }

    /// The same for a kubelet that runs. It did read its files, so one that is absent is unknown.
    fn running_kubelet_settings(&self, process: &Process) -> Settings {
        let mut layers = self.kubelet_layers(&process.args);
        for path in config_paths(&process.args).into_iter().flatten() {
            if self.metadata(&self.follow(&path)).is_none() {
                layers.add_unreadable(&format!("{} does not exist", path.display()));
            }
        }
        layers.with_args(&process.args)
    }

    /// What to watch for a change to those settings.
    pub fn kubelet_config_paths(&self, args: &Args) -> Vec<PathBuf> {
        let [file, dir] = config_paths(args);
        let drop_ins = dir.as_ref().and_then(|dir| self.drop_ins(dir).ok());
        [file, dir].into_iter().flatten().chain(drop_ins.into_iter().flatten()).collect()
    }

    fn kubelet_layers(&self, args: &Args) -> Layers {
        let (mut layers, [file, dir]) = (Layers::default(), config_paths(args));
        if let Some(file) = file {
            match self.read(&file, MAX_CONFIG_BYTES) {
                Ok(Some(content)) => layers.add_file(&file, content.expose()),
                Ok(None) => {}
                Err(problem) => layers.add_unreadable(&problem.message),
            }
        }
        let add_drop_ins = |dir: PathBuf| {
            self.drop_ins(&dir)?.iter().try_for_each(|file| {
                let content = self.read_required(file, MAX_CONFIG_BYTES)?;
                layers.add_drop_in(file, content.expose());
                Ok(())
            })
        };
        if let Some(Err::<(), Problem>(problem)) = dir.map(add_drop_ins) {
            layers.add_unreadable(&problem.message);
        }
        layers
    }

    /// In kubelet's order: by name, with a directory's files in its place. Kubelet enters no link
    /// to a directory, not even if `--config-dir` itself is one.
    fn drop_ins(&self, path: &Path) -> Result<Vec<PathBuf>> {
        if !self.metadata(path).is_some_and(|metadata| metadata.is_dir()) {
            let is_drop_in = path.as_os_str().as_encoded_bytes().ends_with(b".conf");
            return Ok(Vec::from_iter(is_drop_in.then(|| path.to_owned())));
        }
        let below = self.list(path)?.into_iter().map(|entry| self.drop_ins(&entry));
        Ok(below.collect::<Result<Vec<_>>>()?.concat())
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

/// Those of `--config` and `--config-dir`.
fn config_paths(args: &Args) -> [Option<PathBuf>; 2] {
    let path = |flag| {
        let given = args.value(flag)?;
        // With a slash at its end, a link to a directory is entered after all.
        Some(absolute(given.as_ref()))
            .map(|path| if given.ends_with('/') { path.join("") } else { path })
    };
    [path("config"), path("config-dir")]
}

pub fn other_name(
    host: &Host,
    process: &Process,
    flags: &NodeFlags,
    identity: &Identity,
) -> Option<Problem> {
    let own = kubelet_name(host, &process.args, None, Some(identity));
    let name = own.map(|own| own.name).filter(|name| *name != flags.name)?;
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
    let no_provider_id = || host.running_kubelet_settings(process).surely_lacks_provider_id();
    let missing = [
        lacks("hostname-override").then_some("--hostname-override"),
        (flags.provider_id.is_some() && no_provider_id()).then_some("--provider-id"),
        (!flags.node_ip.is_empty() && lacks("node-ip")).then_some("--node-ip"),
        (flags.cloud_provider.is_some() && lacks("cloud-provider")).then_some("--cloud-provider"),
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
