//! Finds out whether another program is still writing a file.
//!
//! Neither way is enough alone. inotify sees only what is written while the daemon watches, and
//! `/proc` hides the files of a process with more capabilities than ours.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nodekeeper_core::{Problem, Reason, Result};

use super::Host;
use super::assets::Stamp;
use crate::lock;

/// A writer that is silent for this long is taken to have finished. No close follows truncate(2),
/// and a descriptor that a program has leaked must not stop repairs for good.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// How soon to look again at a file that is being written, should its close go unseen.
pub const RECHECK: Duration = Duration::from_secs(1);

/// The files that inotify has seen written and not yet closed, by their real paths.
#[derive(Default)]
pub(super) struct Unclosed(Mutex<BTreeMap<PathBuf, Instant>>);

impl Unclosed {
    pub fn written(&self, real: &Path) {
        lock(&self.0).insert(real.to_owned(), Instant::now());
    }

    /// Also for a file that was replaced or removed, and for all the files in a directory.
    pub fn closed(&self, real: &Path) {
        lock(&self.0).retain(|path, at| !path.starts_with(real) && at.elapsed() < FORGET_AFTER);
    }

    pub fn contains(&self, real: &Path) -> bool {
        lock(&self.0).get(real).is_some_and(|at| at.elapsed() < FORGET_AFTER)
    }
}

/// Reads `/proc` once, when it is first asked. Make a new one for each run.
#[derive(Default)]
pub struct Writers {
    /// By the file's name, the links in `/proc` to files that are open for writing.
    open: OnceCell<BTreeMap<OsString, Vec<PathBuf>>>,
}

/// For each target that is open for writing, since when it has been as it is.
static UNCHANGED_SINCE: Mutex<BTreeMap<PathBuf, (Stamp, Instant)>> = Mutex::new(BTreeMap::new());

impl Writers {
    /// Like [`Writers::check`], for a file that is to be replaced: a silent writer is given up on.
    pub fn check_target(&self, host: &Host, path: &Path) -> Result<()> {
        let (outcome, real) = (self.check(host, path), host.real(path));
        let stamp = outcome.is_err().then(|| host.metadata(path)).flatten().as_ref().map(Stamp::of);
        let mut unchanged = lock(&UNCHANGED_SINCE);
        let before = unchanged.remove(&real).filter(|(before, _)| Some(*before) == stamp);
        let since = before.map_or_else(Instant::now, |(_, since)| since);
        unchanged.extend(stamp.map(|stamp| (real, (stamp, since))));
        if since.elapsed() < FORGET_AFTER { outcome } else { Ok(()) }
    }

    /// Fails while the regular file at `path` is being written.
    pub fn check(&self, host: &Host, path: &Path) -> Result<()> {
        let Some(file) = host.metadata(path).filter(|file| file.is_file()) else { return Ok(()) };
        // Compared by inode, since a container's /etc/hosts has the same path as the node's.
        let is_this_file = |link: &PathBuf| {
            fs::metadata(link)
                .is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
        };
        let namesakes = || self.open.get_or_init(open_for_writing).get(path.file_name()?);
        if host.unclosed.contains(&host.real(path))
            || namesakes().is_some_and(|links| links.iter().any(is_this_file))
        {
            return Err(being_written(path));
        }
        Ok(())
    }
}

pub(super) fn being_written(path: &Path) -> Problem {
    let path = path.display();
    Problem::new(
        Reason::FileBeingWritten,
        format!("another program is still writing {path}"),
        format!("wait; if it lasts, `fuser -v {path}` names the program"),
    )
}

fn open_for_writing() -> BTreeMap<OsString, Vec<PathBuf>> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    let mut open: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in entries(Path::new("/proc")).filter(is_process) {
        for link in entries(&process.path().join("fd")) {
            let target = match fs::read_link(link.path()) {
                Ok(target) => target,
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => break,
                Err(_) => continue,
            };
            // The link's own mode says how the file was opened.
            if let Some(name) = target.file_name().filter(|_| target.is_absolute())
                && link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            {
                open.entry(name.to_owned()).or_default().push(link.path());
            }
        }
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::scratch;

    #[test]
    fn a_writer_counts_and_neither_a_reader_nor_the_writer_of_a_namesake_does() {
        let ((root, host), (other, _)) = (scratch(), scratch());
        let is_written = || Writers::default().check(&host, Path::new("/hosts")).is_err();
        fs::write(root.path().join("hosts"), "").unwrap();
        let _reader = fs::File::open(root.path().join("hosts")).unwrap();
        let _namesake = fs::File::create(other.path().join("hosts")).unwrap();
        assert!(!is_written());
        let _writer = fs::File::options().append(true).open(root.path().join("hosts")).unwrap();
        assert!(is_written());
    }

    #[test]
    fn a_writer_of_a_target_is_given_up_on_only_while_it_stays_silent() {
        let (root, host) = scratch();
        let (path, real) = (Path::new("/hosts"), root.path().join("hosts"));
        let is_awaited = || Writers::default().check_target(&host, path).is_err();
        let mut writer = fs::File::create(&real).unwrap();
        assert!(is_awaited());
        lock(&UNCHANGED_SINCE).get_mut(&real).unwrap().1 -= FORGET_AFTER;
        assert!(!is_awaited());
        std::io::Write::write_all(&mut writer, b"more").unwrap();
        assert!(is_awaited());
    }
}
