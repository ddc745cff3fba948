//! Wakes steps when their files change.
//!
//! Directories are watched, never files: a watch on a file is lost when it is replaced, and one on
//! a link follows it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Problem, Reason, Result};
use notify::event::ModifyKind;
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

use super::Host;
use super::deadline::LOOKUP_TIMEOUT;
use super::writers::Unclosed;
use crate::lock;

#[derive(Default)]
struct Interests {
    wanted: BTreeMap<StepName, BTreeSet<PathBuf>>,
    watched: BTreeSet<PathBuf>,
    /// The host's, once a step has named its files.
    unclosed: Arc<Unclosed>,
}

pub struct Watcher {
    inotify: notify::Result<Mutex<RecommendedWatcher>>,
    interests: Arc<Mutex<Interests>>,
}

impl Watcher {
    pub fn new(wake: impl Fn(StepName) + Send + 'static) -> Self {
        let interests = Arc::new(Mutex::new(Interests::default()));
        let shared = Arc::clone(&interests);
        let on_event = move |event: notify::Result<Event>| {
            let mut interests = lock(&shared);
            // After an overflow or an error, anything may have changed.
            let event = event.ok().filter(|event| !event.need_rescan());
            let Event { kind, paths, .. } =
                event.unwrap_or_else(|| Event::new(EventKind::Any).add_path("/".into()));
            for path in &paths {
                match kind {
                    EventKind::Modify(ModifyKind::Data(_)) => interests.unclosed.written(path),
                    EventKind::Modify(ModifyKind::Metadata(_)) => {}
                    _ => interests.unclosed.closed(path),
                }
                // A directory that was removed or moved took its watch along.
                if below(&interests.watched, path) {
                    interests.watched.retain(|dir| !dir.starts_with(path));
                }
                for (step, wanted) in &interests.wanted {
                    if below(wanted, path) || path.parent().is_some_and(|dir| wanted.contains(dir))
                    {
                        wake(*step);
                    }
                }
            }
        };
        // Only a writer's close: a step that reads its file would wake itself for ever.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = notify::Config::default().with_event_kinds(kinds);
        Self { inotify: RecommendedWatcher::new(on_event, config).map(Mutex::new), interests }
    }

    /// Sets the files and directories that `step` is woken for. Returns whether any is new, in
    /// which case a change may have been missed just before.
    pub fn watch(&self, host: &Host, step: StepName, paths: &[PathBuf]) -> Result<bool> {
        let inotify = self.inotify.as_ref().map_err(unavailable)?;
        let host = host.with_deadlines();
        lock(&self.interests).unclosed = Arc::clone(&host.unclosed);
        // A mount that hangs is not watched: adding the watch would stop the events of all steps.
        let is_dir = |real: &Path| {
            host.on_disk(real.to_owned(), LOOKUP_TIMEOUT, |real| Ok(real.is_dir())).unwrap_or(false)
        };
        let wanted: BTreeSet<_> = paths.iter().map(|path| host.real(path)).collect();
        let mut dirs: BTreeSet<_> = wanted.iter().filter_map(|path| path.parent()).collect();
        dirs.extend(wanted.iter().map(PathBuf::as_path).filter(|path| is_dir(path)));
        let dirs: BTreeSet<_> =
            dirs.into_iter().filter_map(|dir| dir.ancestors().find(|dir| is_dir(dir))).collect();

        let before = lock(&self.interests).wanted.insert(step, wanted.clone());
        let mut fresh = before.map_or(!wanted.is_empty(), |before| !wanted.is_subset(&before));
        for dir in dirs {
            // The event thread takes the same lock, so it is not held across the call.
            if !lock(&self.interests).watched.insert(dir.to_owned()) {
                continue;
            }
            fresh = true;
            if let Err(error) = lock(inotify).watch(dir, RecursiveMode::NonRecursive) {
                lock(&self.interests).watched.remove(dir);
                if is_dir(dir) {
                    return Err(unavailable(&error));
                }
            }
        }
        Ok(fresh)
    }
}

/// Whether any of `paths` is `path` or lies under it.
fn below(paths: &BTreeSet<PathBuf>, path: &Path) -> bool {
    paths.range(path.to_owned()..).next().is_some_and(|first| first.starts_with(path))
}

fn unavailable(error: &notify::Error) -> Problem {
    let why = match &error.kind {
        notify::ErrorKind::Io(error) => error.to_string(),
        _ => "the limit on watches is reached".to_owned(),
    };
    Problem::new(
        Reason::WatchUnavailable,
        format!("inotify is not available ({why}), so files are checked every second instead"),
        "raise the sysctls fs.inotify.max_user_watches and fs.inotify.max_user_instances",
    )
}
