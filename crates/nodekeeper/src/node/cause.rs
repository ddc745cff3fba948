//! Looks up why kubelet, the container runtime or a static pod does not work. The daemon and `doctor`
//! both do, once they have found the fault. Whatever cannot be read leaves the fault as it is.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::cause::journal::Journal;
use nodekeeper_core::node::cause::pod::{self, ContainerLog, DownPod, POD_LOGS};
use nodekeeper_core::node::cause::{containerd, unit};
use nodekeeper_core::{Problem, Reason, Time, config, text};

use super::kubelet::EffectiveKubelet;
use super::liveness::runtime_unit;
use super::static_pods::StaticPods;
use crate::host::Host;

/// For systemd's programs together.
const TIMEOUT: Duration = Duration::from_secs(2);
/// More than a program's list of its flags, which may follow its error.
const LOG_TAIL_BYTES: u64 = 256 << 10;
const MAX_CONFIG_BYTES: usize = 1 << 20;

pub struct CauseFinder<'a> {
    host: &'a Host,
    kubelet: &'a config::Kubelet,
    node: &'a NodeName,
    deadline: Instant,
}

impl<'a> CauseFinder<'a> {
    pub fn new(host: &'a Host, kubelet: &'a config::Kubelet, node: &'a NodeName) -> Self {
        Self { host, kubelet, node, deadline: Instant::now() + TIMEOUT }
    }

    /// `fault` in the words of its cause, if that is found.
    pub fn explain(&self, fault: &Problem) -> Option<Problem> {
        match fault.reason {
            Reason::RuntimeUnreachable | Reason::NodeNotReady => self.in_runtime(fault),
            Reason::KubeletNotRunning
            | Reason::KubeletUnhealthy
            | Reason::LeaseStale
            | Reason::NodeNotRegistered => self.in_unit(fault, &self.kubelet.unit),
            _ => self.in_static_pods(fault),
        }
    }

    fn in_runtime(&self, fault: &Problem) -> Option<Problem> {
        let settings = EffectiveKubelet::read(self.host, self.kubelet).settings;
        let name = runtime_unit(&settings.container_runtime_endpoint);
        let logged = self.in_unit(fault, name);
        if logged.is_some() || fault.reason != Reason::RuntimeUnreachable || name != "containerd" {
            return logged;
        }
        let content =
            self.host.files.read(containerd::CONFIG.as_ref(), MAX_CONFIG_BYTES).ok()??;
        containerd::disabled_cri(&text::decode_lossy(content.expose()))
    }

    fn in_unit(&self, fault: &Problem, name: &str) -> Option<Problem> {
        let state = self.host.systemd.unit_state(name, self.time_left())?;
        unit::explain(fault, name, &state, &self.journal(name), Time::now_utc())
    }

    fn in_static_pods(&self, fault: &Problem) -> Option<Problem> {
        let reason = fault.reason;
        let suspects = pod::suspects(reason);
        if suspects.is_empty() || !self.host.is_live() {
            return None;
        }
        let StaticPods { pods, unreadable, .. } = StaticPods::read(self.host).ok()?;
        if reason == Reason::StaticPodMissing {
            return suspects.iter().find_map(|one| pod::manifest_cause(*one, &unreadable));
        }
        let mut down = Vec::new();
        for &component in suspects {
            let Some(container) = ContainerId::of(component, &pods) else { continue };
            let uptime = self.host.processes.uptime_of_static_pod(component.name());
            let (pod, node) = (&pods[container.pod], self.node.as_str());
            down.extend(DownPod::new(component, pod, node, uptime, Time::now_utc()));
        }
        let kubelet = &self.kubelet.unit;
        let journal = LazyCell::new(|| self.journal(kubelet));
        let culprits = pod::culprits(reason, down);
        let logged = culprits.iter().find_map(|pod| {
            let logs = self.logs(pod);
            pod.exit_cause(reason, &logs)
                .or_else(|| pod.start_cause(reason, &logs, kubelet, &journal))
        });
        logged.or_else(|| culprits.last()?.change_cause(fault))
    }

    /// Those of the container's last two starts, the latest first.
    fn logs(&self, pod: &DownPod) -> Vec<ContainerLog> {
        let files = &self.host.files;
        let prefix = Path::new(POD_LOGS).join(pod.log_dir_prefix());
        let mut dated = Vec::new();
        for dir in files.list(POD_LOGS.as_ref()).unwrap_or_default() {
            if !dir.to_string_lossy().starts_with(&*prefix.to_string_lossy()) {
                continue;
            }
            for path in files.list(&dir.join(pod.component().name())).unwrap_or_default() {
                if path.extension().is_some_and(|ending| ending == "log") {
                    dated.extend(files.modified(&path).map(|written| (written, path)));
                }
            }
        }
        dated.sort();
        let read = |(written, path): (Time, PathBuf)| {
            let text = files.read_tail(&path, LOG_TAIL_BYTES).unwrap_or_default();
            ContainerLog { written, text }
        };
        dated.into_iter().rev().take(2).map(read).collect()
    }

    fn journal(&self, unit: &str) -> Journal {
        self.host.systemd.unit_journal(unit, self.time_left())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}
