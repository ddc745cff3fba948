//! Finds running programs in `/proc`. Under a root there are none: that tree is not the running system.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use nodekeeper_core::Time;
use nodekeeper_core::node::kubelet::Args;

use super::Host;

/// By program. Looked at first, which spares a walk through `/proc` on every poll.
static LAST_PIDS: Mutex<BTreeMap<&str, u32>> = Mutex::new(BTreeMap::new());

/// How much of a program's name the kernel keeps.
const NAME_BYTES: usize = 15;
/// The unit of times in `/proc`, on every architecture that EC2 has.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// Differs for every process on every boot.
    pub id: String,
    pub args: Args,
    /// From the boot until its start.
    started: Duration,
    /// How many PID namespaces lie between ours and its own.
    depth: usize,
    is_privileged: bool,
}

impl Process {
    /// When it started, by the clock as it is now.
    pub fn start_time(&self, now: Time) -> Option<Time> {
        let uptime = nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?;
        Some(now - Duration::from(uptime).checked_sub(self.started)?)
    }

    /// Any pod can give a process any name. The node's own share our PID namespace and our user.
    fn is_nodes_own(&self) -> bool {
        let is_query = |arg: &String| matches!(arg.as_str(), "--version" | "--help" | "-h");
        self.depth == 0 && self.is_privileged && !self.args.0.iter().any(is_query)
    }
}

impl Host {
    pub fn kubelet(&self) -> Option<Process> {
        self.process("kubelet", Process::is_nodes_own)
    }

    /// One that may change the node's files. Monitoring runs `kubeadm certs check-expiration`.
    pub fn kubeadm(&self) -> Option<Process> {
        let writes = |one: &Process| {
            let words: Vec<_> = one.args.0.iter().map(String::as_str).take(2).collect();
            !matches!(
                words[..],
                ["certs", "check-expiration"] | ["token" | "version" | "config", ..]
            )
        };
        self.process("kubeadm", |one| one.is_nodes_own() && writes(one))
    }

    /// A static pod's. A control plane that is hosted in ordinary pods has other kubeconfigs.
    pub fn pod_process(&self, program: &'static str, kubeconfig: Option<&str>) -> Option<Process> {
        self.process(program, |one| one.depth <= 1 && one.args.value("kubeconfig") == kubeconfig)
    }

    fn process(&self, program: &'static str, fits: impl Fn(&Process) -> bool) -> Option<Process> {
        if !self.is_live() {
            return None;
        }
        let inspect = |pid| inspect(pid, program).filter(&fits);
        let last = crate::lock(&LAST_PIDS).get(program).copied();
        let process = last.and_then(inspect).or_else(|| {
            let entries = fs::read_dir("/proc").ok()?.flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find_map(inspect)
        })?;
        crate::lock(&LAST_PIDS).insert(program, process.pid);
        Some(process)
    }
}

fn inspect(pid: u32, program: &str) -> Option<Process> {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let stat = read("stat")?;
    let fields = stat.strip_prefix(&format!("{pid} ({program:.NAME_BYTES$}) "))?;
    let status = read("status")?;
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let uid = field("Uid:").split_whitespace().next()?;
    // Empty for a zombie.
    let command = read("cmdline").filter(|command| !command.is_empty())?;
    let ticks: u64 = fields.split_whitespace().nth(19)?.parse().ok()?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(Process {
        pid,
        id: format!("{}/{pid}/{ticks}", boot.trim()),
        args: Args(command.split_terminator('\0').skip(1).map(str::to_owned).collect()),
        started: TICK.mul_f64(ticks as f64),
        depth: field("NSpid:").split_whitespace().count().saturating_sub(1),
        is_privileged: uid == "0" || uid == nix::unistd::getuid().to_string(),
    })
}
