//! Keeps the cloud provider's configuration file in place, even when there is nothing to say in it.

use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Reason, Result};

use super::reconciler::FileReconciler;
use crate::host::FileSpec;
use crate::node::cloud_config::read_source;
use crate::runtime::{Context, Report, Step};

#[derive(Default)]
pub struct CloudConfig {
    reconciler: FileReconciler,
    /// What the source held when it was last read.
    copied: String,
}

impl Step for CloudConfig {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let (host, config) = (cx.host, &cx.config.cloud_config);
        let path = &*config.path;
        if let Some(asset) = cx.config.asset_at(path) {
            return Report::new(
                Condition::ok(Reason::UpToDate, format!("asset {asset} writes {}", path.display())),
                true,
            );
        }
        let outcome = self.keep(cx);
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
            Err(problem) => Condition::troubled(problem, exists),
        };
        let mut report = Report { again: self.reconciler.wait(), ..Report::new(condition, exists) };
        for file in config.source.as_deref().into_iter().chain([path]) {
            report.watch.extend([file.to_owned(), host.follow(file)]);
        }
        report
    }
}

impl CloudConfig {
    fn keep(&mut self, cx: &Context) -> Result<()> {
        let (host, config) = (cx.host, &cx.config.cloud_config);
        match &config.source {
            Some(source) => {
                let content = read_source(host, source)?;
                if content != self.copied {
                    // Following the source is no repair, and so no sign of flapping.
                    *self = Self { reconciler: FileReconciler::default(), copied: content };
                }
                self.reconciler.ensure_file(cx, &config.path, self.copied.as_bytes())
            }
            None if config.has_content() => {
                self.reconciler.ensure_file(cx, &config.path, config.text().as_bytes())
            }
            None => self.reconciler.ensure(cx, &config.path, host.is_file(&config.path), || {
                host.write(&host.follow(&config.path), config.text().as_bytes(), &FileSpec::PUBLIC)
                    .map(drop)
            }),
        }
    }
}
