//! Finds running programs in `/proc`. Under a root there are none: that tree is not the running system.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nodekeeper_core::Time;
use nodekeeper_core::node::kubelet::Args;

use crate::lock;

/// How much of a program's name the kernel keeps.
const NAME_BYTES: usize = 15;
/// The unit of times in `/proc`, on every architecture that EC2 has.
const TICK: Duration = Duration::from_millis(10);
/// The place of `starttime` among the fields that follow the name in `/proc/PID/stat`.
const START_TIME_FIELD: usize = 19;
const SERVICE_ACCOUNT: &str = "/secrets/kubernetes.io/serviceaccount ";

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// Differs for every process on every boot.
    pub id: String,
    pub args: Args,
    started_after_boot: Duration,
    /// How many PID namespaces lie between ours and its own.
    namespace_depth: usize,
    /// It runs as root, or as our own user.
    is_privileged: bool,
}

impl Process {
    /// The process `pid`, if it is alive and is named `program`.
    fn read(pid: u32, program: &str) -> Option<Self> {
        let stat = read_proc_file(pid, "stat")?;
        let after_name = stat.strip_prefix(&format!("{pid} ({program:.NAME_BYTES$}) "))?;
        let start_ticks: u64 = after_name.split_whitespace().nth(START_TIME_FIELD)?.parse().ok()?;

        let status = read_proc_file(pid, "status")?;
        let uid = status_field(&status, "Uid:").next()?;
        let pids_in_namespaces = status_field(&status, "NSpid:").count();

        let command_line = read_proc_file(pid, "cmdline")?;
        if command_line.is_empty() {
            // It is a zombie.
            return None;
        }
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Some(Self {
            pid,
            id: format!("{}/{pid}/{start_ticks}", boot_id.trim()),
            args: Args(command_line.split_terminator('\0').skip(1).map(str::to_owned).collect()),
            started_after_boot: TICK.mul_f64(start_ticks as f64),
            namespace_depth: pids_in_namespaces.saturating_sub(1),
            is_privileged: uid == "0" || uid == nix::unistd::getuid().to_string(),
        })
    }

    pub fn age(&self) -> Option<Duration> {
        let uptime = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
        uptime.checked_sub(self.started_after_boot)
    }

    /// When it started, by the clock as it is now.
    pub fn start_time(&self, now: Time) -> Option<Time> {
        Some(now - self.age()?)
    }

    /// A control plane that is hosted in ordinary pods has processes of the same names as ours.
    /// Such a pod usually has a service account, which a static pod cannot.
    fn may_be_a_static_pods(&self) -> bool {
        match self.namespace_depth {
            0 => true,
            1 => !read_proc_file(self.pid, "mountinfo")
                .is_some_and(|mounts| mounts.contains(SERVICE_ACCOUNT)),
            _ => false,
        }
    }

    /// Any pod can give a process any name. The node's own share our PID namespace and our user.
    fn is_nodes_own(&self) -> bool {
        self.namespace_depth == 0 && self.is_privileged
    }

    fn is_writing_kubeadm(&self) -> bool {
        self.is_nodes_own() && !self.is_query() && !kubeadm_only_reads(&self.args)
    }

    /// It only prints its version or its help.
    fn is_query(&self) -> bool {
        self.args.0.iter().any(|arg| matches!(arg.as_str(), "--version" | "--help" | "-h"))
    }
}

#[derive(Clone)]
pub struct Processes {
    is_live: bool,
    /// Where each program was last found. Looking there first spares a walk through `/proc`.
    last_pids: Arc<Mutex<BTreeMap<&'static str, u32>>>,
}

impl Processes {
    pub(super) fn new(is_live: bool) -> Self {
        Self { is_live, last_pids: Arc::default() }
    }

    pub fn kubelet(&self) -> Option<Process> {
        self.find("kubelet", |process| process.is_nodes_own() && !process.is_query())
    }

    /// A kubeadm that may change the node's files.
    pub fn kubeadm(&self) -> Option<Process> {
        self.find("kubeadm", Process::is_writing_kubeadm)
    }

    /// The same, but for the one that we have started ourselves.
    pub fn kubeadm_other_than(&self, pid: u32) -> Option<Process> {
        self.find("kubeadm", |process| process.pid != pid && process.is_writing_kubeadm())
    }

    /// `nodekeeper join`.
    pub fn join(&self) -> Option<Process> {
        self.find("nodekeeper", |process| {
            let is_join = process.args.0.iter().any(|arg| arg == "join");
            is_join && process.is_nodes_own() && !process.is_query()
        })
    }

    /// The processes that may be those of static pods, each with the one of `programs` that it runs.
    pub fn of_static_pods<'a>(&self, programs: &[&'a str]) -> Vec<(&'a str, Process)> {
        let mut found = Vec::new();
        if !self.is_live {
            return found;
        }
        for pid in all_pids() {
            let name = read_proc_file(pid, "comm").unwrap_or_default();
            let is_its_name = |program: &&&str| format!("{program:.NAME_BYTES$}\n") == name;
            if let Some(program) = programs.iter().find(is_its_name)
                && let Some(process) = Process::read(pid, program)
                && process.may_be_a_static_pods()
            {
                found.push((*program, process));
            }
        }
        found
    }

    /// The age of the oldest of a static pod's processes that run `program`, if there is one.
    pub fn uptime_of_static_pod(&self, program: &str) -> Option<Duration> {
        let processes = self.of_static_pods(&[program]);
        processes.iter().map(|(_, process)| process.age().unwrap_or_default()).max()
    }

    fn find(&self, program: &'static str, fits: impl Fn(&Process) -> bool) -> Option<Process> {
        if !self.is_live {
            return None;
        }
        let last_pid = lock(&self.last_pids).get(program).copied();
        if let Some(process) = last_pid.and_then(|pid| Process::read(pid, program))
            && fits(&process)
        {
            return Some(process);
        }
        let mut named = all_pids().into_iter().filter_map(|pid| Process::read(pid, program));
        let process = named.find(fits)?;
        lock(&self.last_pids).insert(program, process.pid);
        Some(process)
    }
}

/// Monitoring runs `kubeadm certs check-expiration`, for one.
fn kubeadm_only_reads(args: &Args) -> bool {
    let words: Vec<&str> = args.0.iter().map(String::as_str).collect();
    matches!(words[..], ["certs", "check-expiration", ..] | ["token" | "version" | "config", ..])
}

pub(super) fn all_pids() -> Vec<u32> {
    let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
    entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn read_proc_file(pid: u32, name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/{name}")).ok()
}

/// The values on the line of `/proc/PID/status` that starts with `label`.
fn status_field<'a>(status: &'a str, label: &str) -> impl Iterator<Item = &'a str> {
    let values = status.lines().find_map(|line| line.strip_prefix(label));
    values.unwrap_or_default().split_whitespace()
}
