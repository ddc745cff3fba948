//! Finds the processes that bear on the control plane: the static pods', kubelet and kubeadm.

use nodekeeper_core::Time;
use nodekeeper_core::control_plane::inventory::Inventory;
use nodekeeper_core::control_plane::plan::{Kubeadm, Running};
use nodekeeper_core::control_plane::processes::{self, PodProcess};

use crate::host::Host;

/// Nothing is looked for on a worker, or under `--root`.
pub fn find(host: &Host, inventory: &Inventory) -> Running {
    if !host.is_live() || inventory.is_empty() {
        return Running::default();
    }
    let now = Time::now_utc();
    let containers = inventory.pods.iter().flat_map(|pod| &pod.containers);
    let programs: Vec<&str> = containers.map(|container| container.program.as_str()).collect();
    let mut candidates = Vec::new();
    for (program, process) in host.processes.of_static_pods(&programs) {
        if let Some(started) = process.start_time(now) {
            let program = program.to_owned();
            candidates.push(PodProcess { id: process.id, program, args: process.args.0, started });
        }
    }
    Running {
        processes: processes::assign(&inventory.pods, candidates),
        kubeadm: kubeadm(host),
        kubelet_started: host.processes.kubelet().and_then(|kubelet| kubelet.start_time(now)),
        ..Running::default()
    }
}

/// A kubeadm that may be writing the control plane's files.
pub fn kubeadm(host: &Host) -> Option<Kubeadm> {
    let process = host.processes.kubeadm()?;
    let command = Kubeadm::command_among(&process.args.0);
    Some(Kubeadm { pid: process.pid, command, age: process.age().unwrap_or_default() })
}
