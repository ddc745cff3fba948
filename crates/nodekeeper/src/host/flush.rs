//! Puts changes on the disk. Flushes that need no order among them are made side by side, so that
//! the file system commits once and the wait is that of one.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::{self, ScopedJoinHandle};

use nodekeeper_core::Result;

use super::deadline::WRITE_TIMEOUT;
use super::{Host, RUN_DIR, Staged, unwritable};

const THREADS: usize = 16;
const STACK_BYTES: usize = 256 << 10;

/// Nothing in the runtime directory outlasts a boot, so none of it is flushed.
pub(super) fn is_volatile(path: &Path) -> bool {
    path.starts_with(RUN_DIR) || Path::new(RUN_DIR).starts_with(path)
}

impl Host {
    /// Puts staged content on the disk, and gives each file's outcome.
    pub fn flush(files: &[&Staged]) -> Vec<Result<()>> {
        side_by_side(files, |file| file.flush())
    }

    /// `dirs` are real paths.
    pub(super) fn flush_dirs(&self, dirs: &[PathBuf]) -> Result<()> {
        side_by_side(dirs, |dir| self.flush_real(dir, dir)).into_iter().collect()
    }

    /// An error names `path`.
    pub(super) fn flush_real(&self, real: &Path, path: &Path) -> Result<()> {
        self.on_disk(real.to_owned(), WRITE_TIMEOUT, |real| File::open(real)?.sync_all())
            .map_err(|error| unwritable(path, &error))
    }
}

fn side_by_side<T: Sync>(items: &[T], flush: impl Fn(&T) -> Result<()> + Sync) -> Vec<Result<()>> {
    let in_turn = |items: &[T]| items.iter().map(&flush).collect::<Vec<_>>();
    if items.len() < 2 {
        return in_turn(items);
    }
    thread::scope(|scope| {
        let start = |chunk| {
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            builder.spawn_scoped(scope, move || in_turn(chunk)).or(Err(chunk))
        };
        let started: Vec<_> = items.chunks(items.len().div_ceil(THREADS)).map(start).collect();
        let finish = |started: std::result::Result<ScopedJoinHandle<_>, _>| match started {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(unstarted) => in_turn(unstarted),
        };
        started.into_iter().flat_map(finish).collect()
    })
}
