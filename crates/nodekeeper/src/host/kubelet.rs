//! Finds the running kubelet in `/proc`.

use std::fs;
use std::sync::Mutex;

use nodekeeper_core::node::kubelet::Args;

use super::Host;

/// Looked at first, which spares a walk through `/proc` on every poll.
static LAST_PID: Mutex<Option<u32>> = Mutex::new(None);

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// Differs for every process on every boot.
    pub id: String,
    pub args: Args,
}

impl Host {
    /// Under a root there is none: that tree is not the running system.
    pub fn kubelet(&self) -> Option<Process> {
        if !self.is_live() {
            return None;
        }
        let mut last = crate::lock(&LAST_PID);
        let process = last.and_then(inspect).or_else(|| {
            let entries = fs::read_dir("/proc").ok()?.flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find_map(inspect)
        });
        *last = process.as_ref().map(|process| process.pid);
        process
    }
}

fn inspect(pid: u32) -> Option<Process> {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let stat = read("stat")?;
    let fields = stat.strip_prefix(&format!("{pid} (kubelet) "))?;
    // Any pod can name a process kubelet. The node's own shares our PID namespace and our user.
    let status = read("status")?;
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let own_uid = nix::unistd::getuid().to_string();
    let uid = field("Uid:").split_whitespace().next()?;
    if field("NSpid:").split_whitespace().count() > 1 || (uid != "0" && uid != own_uid) {
        return None;
    }
    // Empty for a zombie.
    let command = read("cmdline").filter(|command| !command.is_empty())?;
    let args = Args(command.split_terminator('\0').skip(1).map(str::to_owned).collect());
    if args.0.iter().any(|arg| matches!(arg.as_str(), "--version" | "--help" | "-h")) {
        return None;
    }
    let started = fields.split_whitespace().nth(19)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(Process { pid, id: format!("{}/{pid}/{started}", boot.trim()), args })
}
