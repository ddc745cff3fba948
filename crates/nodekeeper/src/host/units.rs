//! What systemd has been told about the agent and kubelet, and what the agent told the journal.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::{Problem, Reason, Result};

use super::Host;

pub const AGENT_UNIT: &str = "nodekeeper.service";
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
pub const SHOW_TIMEOUT: Duration = Duration::from_secs(1);

pub enum UnitFile {
    Present,
    Masked,
    Missing,
}

impl Host {
    /// Whether systemd is running, or under a root, whether the tree has units.
    pub fn uses_systemd(&self) -> bool {
        match self.is_live() {
            true => self.has_systemd(),
            false => UNIT_DIRS.iter().any(|dir| self.metadata(dir.as_ref()).is_some()),
        }
    }

    /// `name` is a unit, or a drop-in with its directory.
    pub fn unit_file(&self, name: &str) -> UnitFile {
        let mut paths = UNIT_DIRS.iter().map(|dir| Path::new(dir).join(name));
        match paths.find(|path| self.metadata(path).is_some()) {
            Some(path) if self.follow(&path) == Path::new("/dev/null") => UnitFile::Masked,
            Some(path) if self.is_file(&path) => UnitFile::Present,
            _ => UnitFile::Missing,
        }
    }

    /// Whether `unit` is linked into another's `.wants` or `.requires`, as enabling does.
    pub fn is_wanted(&self, unit: &str) -> bool {
        let entries = UNIT_DIRS.iter().flat_map(|dir| self.list(dir.as_ref()).unwrap_or_default());
        entries
            .filter(|dir| dir.extension().is_some_and(|kind| kind == "wants" || kind == "requires"))
            .any(|dir| self.metadata(&dir.join(unit)).is_some())
    }

    /// The running daemon's variables, or else those that its unit sets with `Environment=`.
    pub fn agent_environment(&self) -> Vec<(String, String)> {
        let ask = ["show", "--property", "MainPID,Environment", AGENT_UNIT];
        let shown = self.has_systemd().then(|| self.run("systemctl", &ask, SHOW_TIMEOUT));
        let shown = shown.and_then(Result::ok).unwrap_or_default();
        let property = |name: &str| shown.lines().find_map(|line| line.strip_prefix(name));
        let running = || {
            let pid: u32 = property("MainPID=")?.parse().ok()?;
            let block =
                self.read(&PathBuf::from(format!("/proc/{pid}/environ")), 1 << 20).ok()??;
            Some(String::from_utf8_lossy(block.expose()).split('\0').map(Into::into).collect())
        };
        let assignments: Option<Vec<String>> =
            running().or_else(|| shlex::split(property("Environment=")?));
        let pairs = assignments.iter().flatten().filter_map(|word| word.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// The agent's own recent lines. Not the unit's: systemd quotes a bad `Environment=` there.
    pub fn journal(&self, timeout: Duration) -> Result<String> {
        if !self.has_systemd() {
            let message = "there is no journal: systemd is not running, or --root was given";
            return Err(Problem::new(Reason::SystemctlFailed, message, ""));
        }
        let ask = ["--identifier=nodekeeper", "--lines=2000", "--output=short-iso", "--no-pager"];
        self.run("journalctl", &ask, timeout)
    }
}
