//! What systemd knows about the agent and kubelet, and the restart of a unit.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::config::UnitName;
use nodekeeper_core::node::cause::journal::{self, Journal};
use nodekeeper_core::node::cause::unit::{self, UnitState};
use nodekeeper_core::{Problem, Reason, Result};

use super::{FileSystem, program};

pub const AGENT_UNIT: &str = "nodekeeper.service";
pub const SHOW_TIMEOUT: Duration = Duration::from_secs(1);
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which systemd kills a unit that does not stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
/// In systemd's order of precedence.
const UNIT_DIRS: [&str; 7] = [
    "/run/systemd/transient",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub enum UnitFile {
    Present,
    Masked,
    Missing,
}

#[derive(Clone)]
pub struct Systemd {
    /// Only the directories of units are read, which are always waited for.
    files: FileSystem,
}

impl Systemd {
    pub(super) fn new(files: &FileSystem) -> Self {
        Self { files: files.without_deadlines() }
    }

    /// False under a root, and on a host that systemd did not boot.
    pub fn is_running(&self) -> bool {
        self.files.is_live() && sd_notify::booted().unwrap_or(false)
    }

    /// Whether systemd is running or, under a root, whether the tree has a directory of units.
    pub fn is_installed(&self) -> bool {
        if self.files.is_live() {
            return self.is_running();
        }
        UNIT_DIRS.iter().any(|dir| self.files.exists(Path::new(dir)) == Ok(true))
    }

    /// Restarts `unit` if it is running, without waiting for it. Does nothing without systemd.
    pub fn try_restart(&self, unit: &UnitName) -> Result<()> {
        if !self.is_running() {
            return Ok(());
        }
        if let Some(plan) = self.files.plan() {
            plan.note(format!("restart {unit}"));
            return Ok(());
        }
        program::run("systemctl", &["try-restart", "--no-block", unit], RESTART_TIMEOUT)?;
        Ok(())
    }

    /// Stops `unit`, and waits for that. Does nothing without systemd.
    pub fn stop(&self, unit: &UnitName) -> Result<()> {
        if !self.is_running() {
            return Ok(());
        }
        if let Some(plan) = self.files.plan() {
            plan.note(format!("stop {unit}"));
            return Ok(());
        }
        program::run("systemctl", &["stop", unit], STOP_TIMEOUT)?;
        Ok(())
    }

    /// One property of a unit, as `systemctl show` prints it. `None` if systemd is not running, or
    /// does not answer in time.
    pub fn unit_property(&self, unit: &str, property: &str, timeout: Duration) -> Option<String> {
        let value = self.show(&["show", "--value", "--property", property, unit], timeout)?;
        Some(value.trim().to_owned())
    }

    /// `None` if systemd does not answer in time, or the state says nothing about a fault.
    pub fn unit_state(&self, name: &str, timeout: Duration) -> Option<UnitState> {
        UnitState::parse(&self.show(&["show", "--property", unit::PROPERTIES, name], timeout)?)
    }

    /// The unit's latest lines; none if journalctl does not answer in time.
    pub fn unit_journal(&self, name: &str, timeout: Duration) -> Journal {
        let fields = format!("--output-fields={}", journal::FIELDS);
        let args = ["--unit", name, "--lines=1000", "--output=json", &fields];
        Journal::parse(&program::run("journalctl", &args, timeout).unwrap_or_default())
    }

    /// `name` is a unit, or a drop-in with its directory.
    pub fn unit_file(&self, name: &str) -> UnitFile {
        let mut paths = UNIT_DIRS.iter().map(|dir| Path::new(dir).join(name));
        let Some(path) = paths.find(|path| self.files.exists(path) == Ok(true)) else {
            return UnitFile::Missing;
        };
        if self.files.follow(&path).is_ok_and(|target| target == Path::new("/dev/null")) {
            UnitFile::Masked
        } else if self.files.is_file(&path) == Ok(true) {
            UnitFile::Present
        } else {
            UnitFile::Missing
        }
    }

    /// Whether `unit` is linked into another's `.wants` or `.requires`, as enabling does.
    pub fn is_wanted(&self, unit: &str) -> bool {
        for unit_dir in UNIT_DIRS {
            for dir in self.files.list(Path::new(unit_dir)).unwrap_or_default() {
                let holds_links =
                    dir.extension().is_some_and(|kind| kind == "wants" || kind == "requires");
                if holds_links && self.files.exists(&dir.join(unit)) == Ok(true) {
                    return true;
                }
            }
        }
        false
    }

    /// The running daemon's variables, or else those that its unit sets with `Environment=`.
    pub fn agent_environment(&self) -> Vec<(String, String)> {
        let args = ["show", "--property", "MainPID,Environment", AGENT_UNIT];
        let shown = self.show(&args, SHOW_TIMEOUT).unwrap_or_default();
        let main_pid = shown.lines().find_map(|line| line.strip_prefix("MainPID="));
        let in_unit = shown.lines().find_map(|line| line.strip_prefix("Environment="));

        let assignments = match main_pid.and_then(|pid| self.environment_of(pid)) {
            Some(assignments) => assignments,
            None => in_unit.and_then(shlex::split).unwrap_or_default(),
        };
        let pairs = assignments.iter().filter_map(|assignment| assignment.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// The agent's own recent lines. Not the unit's: systemd quotes a bad `Environment=` there.
    pub fn agent_journal(&self, timeout: Duration) -> Result<String> {
        if !self.is_running() {
            let message = "there is no journal: systemd is not running, or --root was given";
            return Err(Problem::new(Reason::SystemctlFailed, message, ""));
        }
        let args = ["--identifier=nodekeeper", "--lines=2000", "--output=short-iso", "--no-pager"];
        program::run("journalctl", &args, timeout)
    }

    fn show(&self, args: &[&str], timeout: Duration) -> Option<String> {
        if !self.is_running() {
            return None;
        }
        program::run("systemctl", args, timeout).ok()
    }

    /// The `NAME=value` assignments of a running process.
    fn environment_of(&self, pid: &str) -> Option<Vec<String>> {
        let pid: u32 = pid.parse().ok()?;
        let path = PathBuf::from(format!("/proc/{pid}/environ"));
        let Ok(Some(block)) = self.files.read(&path, MAX_ENVIRONMENT_BYTES) else { return None };
        Some(String::from_utf8_lossy(block.expose()).split('\0').map(str::to_owned).collect())
    }
}
