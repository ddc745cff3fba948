//! Puts one thing right, and slows down if something else keeps undoing that.

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use nodekeeper_core::backoff::FlapDamper;
use nodekeeper_core::{Problem, Reason, Result};

use crate::host::FileSpec;
use crate::runtime::{Context, POLL};

const AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FileReconciler {
    damper: FlapDamper,
    was_right: bool,
    wait: Option<Duration>,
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
            *self = Self::default();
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

    /// Makes the file that `path` leads to hold `content`, with a backup of what was there first.
    pub fn ensure_file(&mut self, cx: &Context, path: &Path, content: &[u8]) -> Result<()> {
        let (host, file) = (cx.host, cx.host.follow(path));
        let was_right = self.was_right;
        self.ensure(cx, path.display(), host.holds(&file, content, &FileSpec::PUBLIC), || {
            if !was_right {
                host.back_up(&file)?;
            }
            host.write(&file, content, &FileSpec::PUBLIC).map(drop)
        })
    }

    /// How long it can be left alone.
    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(POLL)
    }
}
