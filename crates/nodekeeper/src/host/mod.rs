//! The only code that touches files, the hostname or systemd.
//!
//! Paths given to a [`Host`] are as the node sees them; it maps them under `--root`.

pub mod assets;
mod commit;
mod deadline;
mod files;
mod flush;
mod kept;
mod machine;
mod mounts;
mod plan;
pub mod processes;
mod socket;
mod stage;
mod state;
mod systemd;
pub mod units;
pub mod watch;
mod write;
pub mod writers;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, RwLock};

use nix::errno::Errno;
use nodekeeper_core::{Problem, Reason};

pub use plan::Plan;
pub use stage::Staged;
pub use state::{Record, STATE_DIR};
pub use write::FileSpec;

pub const RUN_DIR: &str = "/run/nodekeeper";

/// Clones are handles on the same host.
#[derive(Clone)]
pub struct Host {
    root: Option<PathBuf>,
    /// In a dry run, changes are noted here instead of being made.
    plan: Option<Arc<Plan>>,
    /// Held for reading during a write, so that an exit can wait for it to end.
    writing: Arc<RwLock<()>>,
    unclosed: Arc<writers::Unclosed>,
    has_deadlines: bool,
}

impl Host {
    /// `root` must be absolute.
    pub fn new(root: Option<PathBuf>, dry_run: bool) -> Self {
        Self {
            root,
            plan: dry_run.then(Arc::default),
            writing: Arc::default(),
            unclosed: Arc::default(),
            has_deadlines: false,
        }
    }

    /// What a dry run would have changed; `None` in a real run.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    /// Whether this is the running system rather than a tree under `--root`.
    pub fn is_live(&self) -> bool {
        self.root.is_none()
    }

    /// Where `path` really is. A link in its last component is not followed.
    pub fn real(&self, path: &Path) -> PathBuf {
        // A deadline needs to know the mount, which a link on the way would hide.
        if self.is_live() && !self.has_deadlines {
            return path.to_owned();
        }
        let inside = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.follow(parent).join(name),
            _ => self.follow(path),
        };
        self.under_root(&inside)
    }

    fn under_root(&self, path: &Path) -> PathBuf {
        match &self.root {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    /// `path` with every link followed as the node would follow it, so never out of the root.
    pub fn follow(&self, path: &Path) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        let (mut done, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        let read_link =
            |real| self.on_disk(real, deadline::LOOKUP_TIMEOUT, |real| std::fs::read_link(real));
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { return Path::new("/").join(done) };
            let mut next = parts.as_path().to_owned();
            match part {
                Component::Normal(name) => match read_link(root.join(&done).join(name)) {
                    Ok(target) if links < 40 => {
                        links += 1;
                        // A link made from outside the tree spells the root out.
                        let inside = target.strip_prefix(root).map(|t| Path::new("/").join(t));
                        next = inside.unwrap_or(target).join(next);
                    }
                    _ => done.push(name),
                },
                Component::ParentDir => drop(done.pop()),
                Component::RootDir => done.clear(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = next;
        }
    }
}

fn unresponsive(verb: &str, path: &Path, error: &io::Error) -> Problem {
    let message = format!("cannot {verb} {}: {error}", path.display());
    Problem::new(Reason::DiskUnresponsive, message, "restore its server or volume, or unmount it")
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let remedy = match error.kind() {
        io::ErrorKind::TimedOut => return unresponsive("read", path, error),
        io::ErrorKind::PermissionDenied => {
            "run as root, or check the file's mode and SELinux label"
        }
        _ => "check that the path names a readable file",
    };
    Problem::new(Reason::FileUnreadable, format!("cannot read {}: {error}", path.display()), remedy)
}

fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let (reason, remedy) = match error.raw_os_error().map(Errno::from_raw) {
        _ if error.kind() == io::ErrorKind::TimedOut => return unresponsive("write", path, error),
        Some(Errno::ENOSPC | Errno::EDQUOT) => {
            (Reason::DiskFull, "free space or inodes on that file system")
        }
        Some(Errno::EROFS) => (
            Reason::DiskReadOnly,
            "remount it read-write, or add the directory to ReadWritePaths= of nodekeeper.service",
        ),
        Some(Errno::EBUSY) => {
            (Reason::FileUnwritable, "the file is a mount point; mount its directory instead")
        }
        Some(Errno::EISDIR | Errno::ENOTEMPTY | Errno::ENOTDIR | Errno::EEXIST) => {
            (Reason::FileUnwritable, "move what stands at or above that path out of the way")
        }
        _ => (Reason::FileUnwritable, "run as root, and check the directory's mode and attributes"),
    };
    Problem::new(reason, format!("cannot write {}: {error}", path.display()), remedy)
}

#[cfg(test)]
pub(crate) fn scratch() -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    let host = Host::new(Some(root.path().to_owned()), false);
    (root, host)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_never_lead_out_of_the_root() {
        let (root, host) = scratch();
        symlink("/etc", root.path().join("absolute")).unwrap();
        symlink("../../../etc", root.path().join("relative")).unwrap();
        for path in ["/absolute/hosts", "/relative/hosts", "/../etc/hosts"] {
            assert_eq!(host.real(Path::new(path)), root.path().join("etc/hosts"));
        }
    }
}
