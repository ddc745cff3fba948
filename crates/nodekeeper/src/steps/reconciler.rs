//! Puts one thing right, and slows down if something else keeps undoing that.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekeeper_core::assets::links;
use nodekeeper_core::assets::replacement::Intent;
use nodekeeper_core::backoff::FlapDamper;
use nodekeeper_core::{Problem, Reason, Result, Secret};

use crate::host::assets::Stamp;
use crate::host::{FileSpec, Host};
use crate::runtime::{Context, POLL};
use crate::sources::admission::{Admission, Admitted, Candidate};

pub const AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FileReconciler {
    damper: FlapDamper,
    was_right: bool,
    wait: Option<Duration>,
    /// The path that was last right, and the file that it led to then.
    resolved: Option<(PathBuf, PathBuf)>,
}

impl FileReconciler {
    /// Calls `fix` unless `is_right`. While it flaps, the error is [`Reason::KeepsChanging`].
    pub fn ensure(
        &mut self,
        cx: &Context,
        what: impl Display,
        is_right: bool,
        fix: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if cx.reloaded || cx.host.plan().is_some() {
            *self = Self { resolved: self.resolved.take(), ..Self::default() };
        }
        let (now, mut damper) = (Instant::now(), self.damper.clone());
        self.wait = if is_right { None } else { damper.admit(now).err() };
        if !is_right && self.wait.is_none() {
            fix().inspect_err(|_| self.wait = Some(AFTER_FAILURE))?;
            // Only a repair that worked counts towards flapping.
            self.damper = damper;
            if self.was_right && !self.damper.is_flapping(now) {
                tracing::warn!("put {what} right again: something else had changed it");
            }
        }
        self.was_right = true;
        if !self.damper.is_flapping(now) {
            return Ok(());
        }
        Err(Problem::new(
            Reason::KeepsChanging,
            format!("something keeps changing {what}, so it is being put right less often"),
            "stop the other writer: look at cloud-init, NetworkManager and configuration management",
        ))
    }

    /// Makes the file that `path` leads to hold `content`, and keeps a copy of what was there.
    pub fn ensure_file(
        &mut self,
        cx: &Context,
        path: &Path,
        content: &[u8],
        allow_empty: bool,
    ) -> Result<()> {
        let host = &cx.host.with_deadlines();
        let (file, was_right) = (host.follow(path), self.was_right && !cx.reloaded);
        let intent = if was_right { Intent::Restore } else { Intent::Replace { allow_empty } };
        let is_right = host.holds(&file, content, &FileSpec::PUBLIC);
        self.ensure_at(cx, path, &file, content, is_right, || {
            let Some(admitted) = admit(host, cx, &file, content, intent)? else { return Ok(()) };
            if !was_right {
                host.back_up(&file)?;
            }
            host.keep_overwritten(&file)?;
            write(host, &file, content, admitted.stamp)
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
        let host = &cx.host.with_deadlines();
        let (file, was_right) = (host.follow(path), self.was_right);
        let stamp = host.entry(&file)?.as_ref().map(Stamp::of);
        let old = host.read(&file, limit)?;
        let old = old.as_ref().map(Secret::expose);
        let content = edit(old);
        self.ensure_at(cx, path, &file, &edit(None), old == Some(&content), || {
            admit(host, cx, &file, &content, Intent::Restore)?;
            if !was_right {
                host.back_up(&file)?;
            }
            write(host, &file, &content, stamp)
        })
    }

    /// Notes that `path` is right as it is.
    pub fn accept_file(&mut self, cx: &Context, path: &Path) -> Result<()> {
        self.ensure_at(cx, path, &cx.host.follow(path), b"", true, || Ok(()))
    }

    /// Like [`Self::ensure`] for the `file` that `path` leads to, but follows no link that has
    /// appeared since `path` was last right. `sample` shows what kind of file it is meant to be.
    fn ensure_at(
        &mut self,
        cx: &Context,
        path: &Path,
        file: &Path,
        sample: &[u8],
        is_right: bool,
        fix: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let host = &cx.host.with_deadlines();
        let before = self.resolved.clone().filter(|(known, _)| known == path);
        let outcome = self.ensure(cx, path.display(), is_right, || {
            match before {
                Some((_, before)) if links::is_redirected(path, &before, file) => {
                    return Err(links::redirected(path, file));
                }
                None if host.entry(path)?.is_some_and(|entry| entry.is_symlink()) => {
                    let old = Admission::new(host, cx.now).current(file)?.unwrap_or_default();
                    links::check_target(path, file, old.expose(), sample)?;
                }
                _ => {}
            }
            fix()
        });
        if is_right || outcome.is_ok() {
            self.resolved = Some((path.to_owned(), file.to_owned()));
        }
        outcome
    }

    /// How long it can be left alone.
    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(POLL)
    }
}

fn admit(
    host: &Host,
    cx: &Context,
    path: &Path,
    content: &[u8],
    intent: Intent,
) -> Result<Option<Admitted>> {
    let candidate = Candidate { path, content, spec: FileSpec::PUBLIC, within: None, intent };
    Admission::new(host, cx.now).admit(&candidate)
}

fn write(host: &Host, path: &Path, content: &[u8], old: Option<Stamp>) -> Result<()> {
    let _writing = host.writing();
    host.commit_one(host.stage(path, content, &FileSpec::PUBLIC)?.in_place_of(old))
}
