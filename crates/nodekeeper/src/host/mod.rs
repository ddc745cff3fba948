//! The only code that touches the node: its files, its hostname, its processes and systemd.
//!
//! Paths are given as the node sees them, and are mapped under `--root` here. In a dry run, each
//! change is noted in a [`Plan`] instead of being made.

mod backups;
mod errors;
pub mod files;
mod os;
mod plan;
pub mod processes;
mod program;
mod run_dir;
pub mod selinux;
mod state;
pub mod systemd;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::backups::Backups;
pub use self::errors::unreadable_as_absent;
pub use self::files::{Expected, FileSpec, FileSystem};
pub use self::os::Os;
pub use self::plan::Plan;
pub use self::processes::Processes;
pub use self::run_dir::{RUN_DIR, RunDir};
pub use self::state::{Record, STATE_DIR, StateDir, UnreadableRecord};
pub use self::systemd::Systemd;

/// Clones are handles on the same node.
#[derive(Clone)]
pub struct Host {
    pub files: FileSystem,
    pub state: StateDir,
    pub backups: Backups,
    pub run_dir: RunDir,
    pub os: Os,
    pub processes: Processes,
    pub systemd: Systemd,
}

impl Host {
    /// `root` is that of `--root`, and must be absolute.
    pub fn new(root: Option<PathBuf>) -> Self {
        Self::on(FileSystem::new(root, None))
    }

    /// A host that changes nothing, and notes in its [`Host::plan`] what it would change.
    pub fn dry_run(root: Option<PathBuf>) -> Self {
        Self::on(FileSystem::new(root, Some(Arc::default())))
    }

    fn on(files: FileSystem) -> Self {
        Self {
            state: StateDir::new(&files),
            backups: Backups::new(&files),
            run_dir: RunDir::new(&files),
            os: Os::new(&files),
            processes: Processes::new(files.is_live()),
            systemd: Systemd::new(&files),
            files,
        }
    }

    /// What a dry run would have changed; `None` in a real run.
    pub fn plan(&self) -> Option<&Plan> {
        self.files.plan()
    }

    pub fn is_dry_run(&self) -> bool {
        self.plan().is_some()
    }

    /// Whether this is the running system rather than a tree under `--root`.
    pub fn is_live(&self) -> bool {
        self.files.is_live()
    }
}

/// A host on an empty directory, which lasts as long as the first value.
#[cfg(test)]
pub(crate) fn scratch() -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    let host = Host::new(Some(root.path().to_owned()));
    (root, host)
}
