//! Puts one thing right, and slows down if something else keeps undoing that.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekeeper_core::assets::links;
use nodekeeper_core::assets::replacement::Intent;
use nodekeeper_core::backoff::{FlapDamper, RepairTime};
use nodekeeper_core::{Problem, Reason, Result, Secret};

use crate::host::{Expected, FileSpec, selinux};
use crate::runtime::{Context, POLL};
use crate::sources::admission::{Admission, Admitted, Candidate};

pub const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Looks after one thing of any kind, such as the kernel's hostname.
#[derive(Default)]
pub struct Reconciler {
    damper: FlapDamper,
    /// The thing has been right before, so fixing it now is a repair.
    was_right: bool,
    /// Set while a fix is put off, after a failure or because of flapping.
    retry_in: Option<Duration>,
}

impl Reconciler {
    /// Calls `fix` unless `is_right`. While the thing flaps, the error is `keeps-changing`.
    pub fn ensure(
        &mut self,
        cx: &Context,
        what: impl Display,
        is_right: bool,
        fix: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if cx.reloaded || cx.host.is_dry_run() {
            *self = Self::default();
        }
        let now = Instant::now();
        self.retry_in = None;
        if !is_right {
            self.fix_unless_damped(&what, now, fix)?;
        }
        self.was_right = true;
        if self.damper.is_flapping(now) {
            return Err(keeps_changing(&what));
        }
        Ok(())
    }

    fn fix_unless_damped(
        &mut self,
        what: &impl Display,
        now: Instant,
        fix: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Only a fix that works counts towards flapping, so it is counted on a copy first.
        let mut damper = self.damper.clone();
        if let RepairTime::After(wait) = damper.admit(now) {
            self.retry_in = Some(wait);
            return Ok(());
        }
        if let Err(problem) = fix() {
            self.retry_in = Some(RETRY_AFTER_FAILURE);
            return Err(problem);
        }
        self.damper = damper;
        if self.was_right && !self.damper.is_flapping(now) {
            tracing::warn!("put {what} right again: something else had changed it");
        }
        Ok(())
    }

    /// How long until it should be run again.
    pub fn wait(&self) -> Duration {
        self.retry_in.unwrap_or(POLL)
    }
}

fn keeps_changing(what: &impl Display) -> Problem {
    Problem::new(
        Reason::KeepsChanging,
        format!("something keeps changing {what}, so it is being put right less often"),
        "stop the other writer: look at cloud-init, NetworkManager and configuration management",
    )
}

/// A [`Reconciler`] for a file that others write too. It writes through a link that was there at
/// the start, and never through one that has appeared since.
///
/// A file keeps its SELinux label. It gets the policy's if it was missing, and at a repair, since the
/// other writer may have moved it there with the label of another place.
#[derive(Default)]
pub struct FileReconciler {
    reconciler: Reconciler,
    /// Where the path led when the file was last right.
    last_route: Option<Route>,
    /// Whether empty content may replace a file that has some.
    pub allow_empty: bool,
}

/// A configured path, and the file that its links lead to.
#[derive(Clone)]
struct Route {
    path: PathBuf,
    file: PathBuf,
}

impl Route {
    fn of(cx: &Context, path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), file: cx.host.files.follow(path)? })
    }
}

impl FileReconciler {
    /// Makes the file that `path` leads to hold `content`, and keeps a copy of what was there.
    pub fn ensure_content(&mut self, cx: &Context, path: &Path, content: &[u8]) -> Result<()> {
        let host = cx.host;
        let route = Route::of(cx, path)?;
        let file = &route.file;
        let is_repair = self.reconciler.was_right && !cx.reloaded;
        let intent = if is_repair {
            Intent::Restore
        } else {
            Intent::Replace { allow_empty: self.allow_empty }
        };
        let is_right = host.files.holds(file, content, &FileSpec::PUBLIC)?;
        self.ensure_at(cx, &route, content, is_right, || {
            let Some(admitted) = admit(cx, file, content, intent)? else { return Ok(()) };
            if !is_repair {
                host.backups.keep_first(file)?;
            }
            host.backups.keep_overwritten(file)?;
            host.files.write(file, content, &FileSpec::PUBLIC, admitted.expected)?;
            if is_repair || admitted.expected == Expected::Nothing {
                selinux::restore_label(host, file);
            }
            Ok(())
        })
    }

    /// Makes the file that `path` leads to hold what `edit` makes of it, unless someone else
    /// changes it meanwhile. Only the first original is kept, since an edit loses nothing.
    pub fn ensure_edited(
        &mut self,
        cx: &Context,
        path: &Path,
        limit: usize,
        edit: impl Fn(Option<&[u8]>) -> Vec<u8>,
    ) -> Result<()> {
        let host = cx.host;
        let route = Route::of(cx, path)?;
        let file = &route.file;
        let is_repair = self.reconciler.was_right;
        let expected = host.files.expect(file)?;
        let old = host.files.read(file, limit)?;
        let old = old.as_ref().map(Secret::expose);
        let content = edit(old);
        let is_right = old == Some(&content);
        self.ensure_at(cx, &route, &edit(None), is_right, || {
            admit(cx, file, &content, Intent::Restore)?;
            if !is_repair {
                host.backups.keep_first(file)?;
            }
            host.files.write(file, &content, &FileSpec::PUBLIC, expected)?;
            if is_repair || expected == Expected::Nothing {
                selinux::restore_label(host, file);
            }
            Ok(())
        })
    }

    /// Writes `content` if `path` leads to no file, and leaves any file that is there alone.
    /// `check` may refuse the write.
    pub fn ensure_exists(
        &mut self,
        cx: &Context,
        path: &Path,
        content: &[u8],
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let files = &cx.host.files;
        let file = files.follow(path)?;
        let expected = files.expect(&file)?;
        self.reconciler.ensure(cx, path.display(), files.is_file(&file)?, || {
            check()?;
            files.write(&file, content, &FileSpec::PUBLIC, expected)
        })
    }

    /// Notes that `path` is right as it is.
    pub fn accept(&mut self, cx: &Context, path: &Path) -> Result<()> {
        let route = Route::of(cx, path)?;
        self.last_route = Some(route);
        self.reconciler.ensure(cx, path.display(), true, || Ok(()))
    }

    /// How long until it should be run again.
    pub fn wait(&self) -> Duration {
        self.reconciler.wait()
    }

    /// [`Reconciler::ensure`], with the route checked before the fix.
    fn ensure_at(
        &mut self,
        cx: &Context,
        route: &Route,
        sample: &[u8],
        is_right: bool,
        fix: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let last_route = self.last_route.as_ref();
        let outcome = self.reconciler.ensure(cx, route.path.display(), is_right, || {
            check_route(cx, route, last_route, sample)?;
            fix()
        });
        if is_right || outcome.is_ok() {
            self.last_route = Some(route.clone());
        }
        outcome
    }
}

/// Refuses a link that has appeared since the file was last right. A link that is seen for the
/// first time must lead to the same kind of file as `sample`.
fn check_route(cx: &Context, route: &Route, last: Option<&Route>, sample: &[u8]) -> Result<()> {
    let Route { path, file } = route;
    if let Some(last) = last
        && last.path == *path
    {
        if links::is_redirected(path, &last.file, file) {
            return Err(links::redirected(path, file));
        }
        return Ok(());
    }
    if cx.host.files.entry(path)?.is_some_and(|entry| entry.is_symlink()) {
        let old = Admission::new(cx.host, cx.now).current(file)?.unwrap_or_default();
        links::check_target(path, file, old.expose(), sample)?;
    }
    Ok(())
}

/// The checks that an asset passes before it replaces a file. `None` if nothing would change.
fn admit(cx: &Context, path: &Path, content: &[u8], intent: Intent) -> Result<Option<Admitted>> {
    let candidate = Candidate { path, content, spec: FileSpec::PUBLIC, within: None, intent };
    Admission::new(cx.host, cx.now).admit(&candidate)
}
