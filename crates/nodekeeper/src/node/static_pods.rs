//! The static pods that kubelet runs. These functions fail only on a mount that hangs.

use std::path::{Path, PathBuf};

use nodekeeper_core::control_plane::manifest::StaticPod;
use nodekeeper_core::node::kubelet::{Args, Settings};
use nodekeeper_core::{Reason, Result};

use super::kubelet::KUBEADM_CONFIG;
use super::kubelet_settings;
use crate::host::{Host, unreadable_as_absent};

/// kubeadm's directory for manifests.
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const MAX_MANIFEST_BYTES: usize = 1 << 20;

/// The manifests in kubeadm's directory.
pub fn manifests(host: &Host) -> Result<Vec<PathBuf>> {
    manifests_in(host, MANIFESTS.as_ref())
}

pub fn has_api_server(host: &Host) -> Result<bool> {
    unreadable_as_absent(host.files.is_file(&Path::new(MANIFESTS).join("kube-apiserver.yaml")))
}

/// Every pod that kubelet is told to run.
pub struct StaticPods {
    /// Kubelet's `staticPodPath`.
    pub dir: PathBuf,
    pub pods: Vec<StaticPod>,
    /// Each file there that is not among the pods, with the cause.
    pub unreadable: Vec<String>,
    pub kubelet: KubeletSetup,
}

/// That of the running kubelet, or else the one that kubeadm writes.
pub struct KubeletSetup {
    pub args: Args,
    pub settings: Settings,
}

impl StaticPods {
    pub fn read(host: &Host) -> Result<Self> {
        let kubelet = KubeletSetup::read(host)?;
        let dir = kubelet.settings.static_pod_path.clone().unwrap_or(MANIFESTS.into());
        let files = manifests_in(host, &dir)?;
        let mut found = Self { dir, pods: Vec::new(), unreadable: Vec::new(), kubelet };
        for file in files {
            if !unreadable_as_absent(host.files.is_file(&file))? {
                continue;
            }
            let pod = match host.files.read_required(&file, MAX_MANIFEST_BYTES) {
                Ok(content) => StaticPod::parse(&file, content.expose()),
                Err(why) if why.reason == Reason::DiskUnresponsive => return Err(why),
                Err(why) => Err(why.message),
            };
            match pod {
                Ok(pod) => found.add(StaticPod { written: host.files.modified(&file), ..pod }),
                Err(why) => {
                    found.unreadable.push(format!("the manifest {}: {why}", file.display()))
                }
            }
        }
        Ok(found)
    }

    /// Kubelet runs only one pod of each name, and either file may be the one that it takes.
    fn add(&mut self, mut pod: StaticPod) {
        let is_same =
            |known: &&mut StaticPod| known.name == pod.name && known.namespace == pod.namespace;
        let Some(known) = self.pods.iter_mut().find(is_same) else {
            self.pods.push(pod);
            return;
        };
        if pod.is_in_own_file() {
            std::mem::swap(known, &mut pod);
        }
        self.unreadable.push(format!(
            "which manifest kubelet runs {} from: {} is a copy of {}",
            pod.name,
            pod.manifest.display(),
            known.manifest.display()
        ));
    }
}

impl KubeletSetup {
    fn read(host: &Host) -> Result<Self> {
        let args = match host.processes.kubelet() {
            Some(kubelet) => kubelet.args,
            None => Args::split(KUBEADM_CONFIG),
        };
        let settings = kubelet_settings::for_args(host, &args);
        if settings.unreadable.is_some() {
            // A configuration on a mount that hangs may name another directory than kubeadm's.
            for path in kubelet_settings::paths_to_watch(host, &args) {
                unreadable_as_absent(host.files.target(&path))?;
            }
        }
        Ok(Self { args, settings })
    }
}

/// Kubelet loads every file in `dir` whose name does not start with a dot.
fn manifests_in(host: &Host, dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = unreadable_as_absent(host.files.list(dir))?;
    files.retain(|file| !is_hidden(file));
    Ok(files)
}

fn is_hidden(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
