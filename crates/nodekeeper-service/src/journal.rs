//! Lines for the journal, or for stderr where there is no journal.

use std::fmt;
use std::io::stderr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU8, Ordering};

use nodekeeper_core::config::LogLevel;
use nodekeeper_core::{Problem, Time, text};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Ordering::Relaxed);
}

/// Other crates' lines are dropped at every level: at trace they print headers and bodies.
fn is_wanted(line: &Metadata) -> bool {
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    let most = levels.get(usize::from(LEVEL.load(Ordering::Relaxed)));
    line.target().starts_with("nodekeeper") && Some(line.level()) <= most
}

pub fn init(level: LogLevel, prefer_journal: bool) {
    set_level(level);
    let priorities = PriorityMappings {
        error: Priority::Error,
        warn: Priority::Warning,
        info: Priority::Informational,
        debug: Priority::Debug,
        trace: Priority::Debug,
    };
    let journal =
        (prefer_journal && stderr_is_journal()).then(tracing_journald::layer).and_then(Result::ok);
    let journal =
        journal.map(|layer| layer.with_field_prefix(None).with_priority_mappings(priorities));
    let plain = tracing_subscriber::fmt::layer()
        .event_format(Plain)
        .with_writer(stderr)
        .log_internal_errors(false);
    let plain = journal.is_none().then_some(plain);
    let filter = dynamic_filter_fn(|line, _| is_wanted(line));
    tracing_subscriber::registry().with(filter).with(journal).with(plain).init();
}

/// The variable alone proves nothing, since children inherit it.
fn stderr_is_journal() -> bool {
    let file = stderr().as_fd().try_clone_to_owned().map(std::fs::File::from);
    let own =
        file.and_then(|file| file.metadata()).map(|file| format!("{}:{}", file.dev(), file.ino()));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

pub fn warn(problem: &Problem) {
    let (reason, aws_request_id) = (problem.reason.as_str(), problem.request_id.as_deref());
    tracing::warn!(reason, aws_request_id, "{problem}");
}

/// At the warning's own level, so that `journalctl -p warning` shows both.
pub fn all_clear(problem: &Problem) {
    let reason = problem.reason.as_str();
    tracing::warn!(state = "ok", reason, "no longer the case: {}", problem.message);
}

/// `TIME LEVEL message`, then the fields that the message does not already hold.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => line.insert_str(0, &format!("{value:?}")),
            "state" | "reason" | "step" => {}
            name => line += &format!(" {name}={value:?}"),
        });
        let (time, level) = (text::timestamp(Time::now_utc()), event.metadata().level());
        writeln!(out, "{time} {level:5} {}", text::one_line(&line, 4000))
    }
}
