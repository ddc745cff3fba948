//! Keeps the cloud provider's configuration file in place, even when there is nothing to say in it.

use std::path::Path;

use nodekeeper_core::assets::replacement;
use nodekeeper_core::assets::status::troubled_file;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Reason, Result};

use super::reconciler::{AFTER_FAILURE, FileReconciler};
use crate::host::writers::Writers;
use crate::host::{FileSpec, Host};
use crate::node::cloud_config::{read_source, unusable};
use crate::runtime::{Context, POLL, Report, Step};
use crate::sources::owners;

#[derive(Default)]
pub struct CloudConfig {
    reconciler: FileReconciler,
    /// What was last copied from the source.
    copied: Option<String>,
}

impl Step for CloudConfig {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let (host, config) = (&cx.host.with_deadlines(), &cx.config.cloud_config);
        let path = &*config.path;
        if let Some(asset) = cx.config.asset_at(path) {
            let ok =
                Condition::ok(Reason::UpToDate, format!("asset {asset} writes {}", path.display()));
            return Report {
                warnings: Vec::from_iter(unusable(host, path)),
                ..Report::new(ok, true)
            };
        }
        let outcome = self.keep(cx, host);
        let again = if outcome.is_ok() { POLL } else { AFTER_FAILURE }.min(self.reconciler.wait());
        let exists = host.is_file(path) || (host.plan().is_some() && outcome.is_ok());
        let condition = match outcome {
            Ok(()) => Condition::ok(Reason::UpToDate, format!("{} is in place", path.display())),
            // The source may be an asset that is on its way.
            Err(problem)
                if problem.reason == Reason::SourceMissing
                    && cx.facts.assets_ready != Some(true) =>
            {
                Condition::waiting_for(StepName::Assets)
            }
            Err(problem) => troubled_file(problem, exists),
        };
        let mut report = Report { again, ..Report::new(condition, exists) };
        report.warnings.extend(unusable(host, path));
        for file in config.source.as_deref().into_iter().chain([path]) {
            report.watch.extend([file.to_owned(), host.follow(file)]);
        }
        report
    }
}

impl CloudConfig {
    fn keep(&mut self, cx: &Context, host: &Host) -> Result<()> {
        let config = &cx.config.cloud_config;
        if !config.has_content() {
            self.copied = None;
            let file = host.follow(&config.path);
            let exists = host.entry(&file)?.is_some_and(|file| file.is_file());
            return self.reconciler.ensure(cx, &config.path, exists, || {
                owners::check_cloud_config(host, &cx.config)?;
                host.write(&file, config.text().as_bytes(), &FileSpec::PUBLIC).map(drop)
            });
        }
        let Some(source) = &config.source else {
            self.copied = None;
            return ensure(cx, host, &mut self.reconciler, &config.text());
        };
        let followed = self.follow_source(cx, host, source);
        // While the source is of no use, its last good content is still looked after.
        let kept =
            self.copied.as_ref().map(|content| ensure(cx, host, &mut self.reconciler, content));
        followed.and(kept.unwrap_or(Ok(())))
    }

    fn follow_source(&mut self, cx: &Context, host: &Host, source: &Path) -> Result<()> {
        let config = &cx.config.cloud_config;
        if self.copied == Some(read_source(host, source)?) {
            return Ok(());
        }
        Writers::default().check(host, &host.follow(source))?;
        // A writer that has finished since the first reading has left more than that saw.
        let content = read_source(host, source)?;
        let had_content = self.copied.as_ref().is_some_and(|old| !old.trim().is_empty());
        if had_content && content.trim().is_empty() && !config.allow_empty {
            return Err(replacement::emptied(&config.path));
        }
        // Following the source is no repair, and so no sign of flapping.
        let mut reconciler = FileReconciler::default();
        ensure(cx, host, &mut reconciler, &content)?;
        *self = Self { reconciler, copied: Some(content) };
        Ok(())
    }
}

fn ensure(cx: &Context, host: &Host, reconciler: &mut FileReconciler, content: &str) -> Result<()> {
    let config = &cx.config.cloud_config;
    if !host.holds(&host.follow(&config.path), content.as_bytes(), &FileSpec::PUBLIC) {
        owners::check_cloud_config(host, &cx.config)?;
    }
    reconciler.ensure_file(cx, &config.path, content.as_bytes(), config.allow_empty)
}
