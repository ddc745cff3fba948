//! The lock that allows one agent at a time, and the socket by which commands reach the daemon.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nodekeeper_core::{Problem, Reason, Result};

use super::FileSystem;
use super::errors::{unreadable, unwritable};

pub const RUN_DIR: &str = "/run/nodekeeper";
const LOCK: &str = "lock";
const JOIN_LOCK: &str = "join.lock";
const SOCKET: &str = "control.sock";
/// The size of `sun_path`, less its terminator.
const MAX_ADDRESS_BYTES: usize = 107;

#[derive(Clone)]
pub struct RunDir {
    files: FileSystem,
}

impl RunDir {
    pub(super) fn new(files: &FileSystem) -> Self {
        Self { files: files.without_deadlines() }
    }

    /// Makes this process the only writer, for as long as the file stays open.
    pub fn lock(&self) -> Result<File> {
        let remedy = "run `systemctl reload nodekeeper`, which has that one apply everything again";
        self.lock_file(LOCK, "nodekeeper", remedy)
    }

    /// Makes this process the only one that joins the node, in the same way.
    pub fn lock_join(&self) -> Result<File> {
        let remedy = "have it try again at once with `systemctl restart nodekeeper-join`";
        self.lock_file(JOIN_LOCK, "`nodekeeper join`", remedy)
    }

    fn lock_file(&self, name: &str, holder: &str, remedy: &str) -> Result<File> {
        self.files.make_dir(Path::new(RUN_DIR))?;
        let path = Path::new(RUN_DIR).join(name);
        let real = self.files.real(&path)?;
        let file = File::options().append(true).create(true).mode(0o600).open(real);
        let file = file.map_err(|error| unwritable(&path, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(unwritable(&path, &error)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("another {holder} is running and holds {}", path.display());
                Err(Problem::new(Reason::AgentRunning, message, remedy))
            }
        }
    }

    /// The caller holds the lock, so a socket that is there already is a dead one.
    pub fn listen(&self) -> Result<UnixListener> {
        let dir = self.files.real_target(Path::new(RUN_DIR))?;
        with_socket_address(&dir, bind)
            .map_err(|error| unwritable(&Path::new(RUN_DIR).join(SOCKET), &error))
    }

    pub fn connect(&self) -> Result<UnixStream> {
        let dir = self.files.real_target(Path::new(RUN_DIR))?;
        match with_socket_address(&dir, |address| UnixStream::connect(address)) {
            Ok(stream) => Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(unreadable(&Path::new(RUN_DIR).join(SOCKET), &error))
            }
            Err(_) => Err(Problem::new(
                Reason::AgentNotRunning,
                "the nodekeeper daemon is not running",
                "start it with `systemctl start nodekeeper`; `nodekeeper doctor` works without it",
            )),
        }
    }
}

fn bind(address: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(address);
    let listener = UnixListener::bind(address)?;
    fs::set_permissions(address, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Calls `open` with an address for the socket in the real directory `dir`.
fn with_socket_address<T>(dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let address = dir.join(SOCKET);
    if address.as_os_str().len() <= MAX_ADDRESS_BYTES {
        return open(&address);
    }
    // A deep `--root` does not fit in a socket address, but an open directory does.
    let dir = File::open(dir)?;
    open(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())))
}
