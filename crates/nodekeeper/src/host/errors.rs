//! Turns the errors of system calls into problems that name the file and a remedy.

use std::io;
use std::path::Path;

use nix::errno::Errno;
use nodekeeper_core::{Problem, Reason, Result};

/// For a caller that can do without a file that is damaged or forbidden. Such a file then counts
/// as absent: `None`, `false` or an empty list. A mount that hangs stays an error, since the file
/// on it may be sound.
pub fn unreadable_as_absent<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Ok(value) => Ok(value),
        Err(problem) if problem.reason == Reason::DiskUnresponsive => Err(problem),
        Err(_) => Ok(T::default()),
    }
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let message = format!("cannot read {}: {error}", path.display());
    let remedy = match error.kind() {
        io::ErrorKind::TimedOut => return unresponsive(message),
        io::ErrorKind::PermissionDenied => {
            "run as root, with an SELinux label on the file that nodekeeper may read"
        }
        _ => "check that the path names a readable file",
    };
    Problem::new(Reason::FileUnreadable, message, remedy)
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let message = format!("cannot write {}: {error}", path.display());
    if error.kind() == io::ErrorKind::TimedOut {
        return unresponsive(message);
    }
    let (reason, remedy) = match error.raw_os_error().map(Errno::from_raw) {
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
    Problem::new(reason, message, remedy)
}

pub(super) fn too_large(path: &Path, limit: usize) -> Problem {
    let message = format!("{} is larger than the limit of {limit} bytes", path.display());
    Problem::new(Reason::LimitExceeded, message, "check that this is the right file")
}

pub(super) fn being_written(path: &Path) -> Problem {
    let path = path.display();
    Problem::new(
        Reason::FileBeingWritten,
        format!("another program is still writing {path}"),
        format!("wait; if it lasts, `fuser -v {path}` names the program"),
    )
}

fn unresponsive(message: String) -> Problem {
    Problem::new(Reason::DiskUnresponsive, message, "restore its server or volume, or unmount it")
}
