//! Keeps the cloud provider's configuration file in place, even when there is nothing to say in it.

use std::path::Path;

use nodekeeper_core::condition::{Condition, StepName};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::mender::Mender;
use crate::agent::{Cycle, Report, Step};
use crate::host::{FileSpec, Host};

const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct CloudConfig {
    mender: Mender,
    /// What the source held when it was last read.
    copied: String,
}

impl Step for CloudConfig {
    fn cycle(&mut self, cx: &Cycle) -> Report {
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
        let mut report = Report { again: self.mender.wait(), ..Report::new(condition, exists) };
        for file in config.source.as_deref().into_iter().chain([path]) {
            report.watch.extend([file.to_owned(), host.follow(file)]);
        }
        report
    }
}

impl CloudConfig {
    fn keep(&mut self, cx: &Cycle) -> Result<()> {
        let (host, config) = (cx.host, &cx.config.cloud_config);
        match &config.source {
            Some(source) => {
                let content = read_source(host, source)?;
                if content != self.copied {
                    // Following the source is no repair, and so no sign of a fight.
                    *self = Self { mender: Mender::default(), copied: content };
                }
                self.mender.keep_file(cx, &config.path, self.copied.as_bytes())
            }
            None if config.has_content() => {
                self.mender.keep_file(cx, &config.path, config.text().as_bytes())
            }
            None => self.mender.mend(cx, &config.path, host.is_file(&config.path), || {
                host.write(&host.follow(&config.path), config.text().as_bytes(), &FileSpec::PUBLIC)
                    .map(drop)
            }),
        }
    }
}

/// The provider exits on a file that is not UTF-8, or that starts with a byte-order mark.
pub fn read_source(host: &Host, source: &Path) -> Result<String> {
    let read = || {
        let content = host.read_required(source, MAX_BYTES)?;
        text::decode(content.expose()).map(str::to_owned).map_err(|why| {
            let message = format!("{}: {why}", source.display());
            Problem::new(Reason::FileUnreadable, message, "save the file as UTF-8")
        })
    };
    read().map_err(|problem| problem.about("[cloud_config] source"))
}
