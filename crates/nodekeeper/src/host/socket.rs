//! The socket by which commands reach the daemon.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nodekeeper_core::{Problem, Reason, Result};

use super::{Host, RUN_DIR, unwritable};

const NAME: &str = "control.sock";
/// The size of `sun_path`, less its terminator.
const MAX_ADDRESS: usize = 107;

impl Host {
    /// The caller holds the lock, so a socket that is there already is a dead one.
    pub fn listen(&self) -> Result<UnixListener> {
        let bind = |path: &Path| {
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        };
        self.at_socket(bind).map_err(|error| unwritable(&Path::new(RUN_DIR).join(NAME), &error))
    }

    pub fn connect(&self) -> Result<UnixStream> {
        self.at_socket(|path| UnixStream::connect(path)).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                super::unreadable(&Path::new(RUN_DIR).join(NAME), &error)
            }
            _ => Problem::new(
                Reason::AgentNotRunning,
                "the nodekeeper daemon is not running",
                "start it with `systemctl start nodekeeper`; `nodekeeper doctor` works without it",
            ),
        })
    }

    fn at_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let dir = self.real(&self.follow(Path::new(RUN_DIR)));
        if dir.join(NAME).as_os_str().len() <= MAX_ADDRESS {
            return act(&dir.join(NAME));
        }
        // A deep `--root` does not fit in a socket address, but an open directory does.
        let dir = File::open(dir)?;
        act(&PathBuf::from(format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd())))
    }
}
