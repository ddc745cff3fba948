//! Gives up on a mount that does not answer.
//!
//! A system call on a hung mount cannot be cancelled, so it is made on a second thread, which can
//! be left behind. Until that call returns, every other call on its file system fails at once.
//! The root file system is always waited for: nothing works without it.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Host;
use super::mounts::MountTable;
use crate::lock;

/// For a call that moves no content.
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// For a call that waits until the disk has the data.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// A wait is counted in parts, so that time spent stopped or hibernating costs one part.
const PARTS: u32 = 10;

type Call = Box<dyn FnOnce() + Send>;

/// The device of each call that was left behind, and what that call holds until it returns.
static ABANDONED: Mutex<Vec<(String, Weak<()>)>> = Mutex::new(Vec::new());

thread_local! {
    /// Makes this thread's calls, and ends with it.
    static WORKER: RefCell<Option<Sender<Call>>> = const { RefCell::new(None) };
}

pub(super) fn read_timeout(bytes: u64) -> Duration {
    LOOKUP_TIMEOUT + Duration::from_secs(bytes >> 20)
}

impl Host {
    /// The same host, except that a mount which hangs gives `disk-unresponsive`, and that what
    /// cannot fail finds nothing there. For callers that can tell that from a missing file.
    pub fn with_deadlines(&self) -> Self {
        Self { has_deadlines: true, ..self.clone() }
    }

    /// Makes `call` on the path `real`.
    pub(super) fn on_disk<T: Send + 'static>(
        &self,
        real: PathBuf,
        timeout: Duration,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some((device, point)) = self.mount_that_may_hang(&real) else { return call(&real) };
        let unresponsive = || {
            let message = format!("the mount at {} does not answer", point.display());
            io::Error::new(io::ErrorKind::TimedOut, message)
        };
        if is_stuck(&device) {
            return Err(unresponsive());
        }
        let (running, (sender, answer)) = (Arc::new(()), mpsc::channel());
        let abandoned = (device, Arc::downgrade(&running));
        send(Box::new(move || {
            let _ = sender.send(call(&real));
            drop(running);
        }))?;
        (0..PARTS).find_map(|_| answer.recv_timeout(timeout / PARTS).ok()).unwrap_or_else(|| {
            WORKER.set(None);
            lock(&ABANDONED).push(abandoned);
            Err(unresponsive())
        })
    }

    /// Its device and its mount point.
    pub(super) fn mount_that_may_hang(&self, real: &Path) -> Option<(String, PathBuf)> {
        let table = self.has_deadlines.then(MountTable::current)?;
        let mount = table.holding(real).filter(|mount| !mount.in_memory)?;
        let root = table.holding(&self.under_root(Path::new("/")));
        root.is_none_or(|root| root.device != mount.device)
            .then(|| (mount.device.clone(), mount.point.clone()))
    }
}

fn is_stuck(device: &str) -> bool {
    let mut abandoned = lock(&ABANDONED);
    abandoned.retain(|(_, running)| running.strong_count() > 0);
    abandoned.iter().any(|(stuck, _)| stuck == device)
}

fn send(call: Call) -> io::Result<()> {
    let worker = match WORKER.take() {
        Some(worker) => worker,
        None => {
            let (worker, calls) = mpsc::channel::<Call>();
            let thread = std::thread::Builder::new().name("disk".into()).stack_size(256 << 10);
            thread.spawn(move || calls.into_iter().for_each(|call| call()))?;
            worker
        }
    };
    worker.send(call).map_err(|_| io::Error::other("the thread for this disk has ended"))?;
    WORKER.set(Some(worker));
    Ok(())
}
