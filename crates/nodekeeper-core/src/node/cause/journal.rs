//! The latest lines of one unit, as `journalctl --output=json` prints them.

use std::time::Duration;

use serde::Deserialize;

use crate::Time;

/// The fields that [`Journal::parse`] reads, besides those that journalctl always prints.
pub const FIELDS: &str = "MESSAGE,INVOCATION_ID,_SYSTEMD_INVOCATION_ID";

/// Oldest first.
#[derive(Default)]
pub struct Journal(Vec<Entry>);

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "MESSAGE")]
    message: String,
    /// Microseconds since 1970.
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    time: String,
    /// The run of the unit that printed the line.
    #[serde(rename = "_SYSTEMD_INVOCATION_ID")]
    printed_by: Option<String>,
    /// The run that a line of systemd's own is about.
    #[serde(rename = "INVOCATION_ID")]
    about: Option<String>,
}

impl Journal {
    /// A line that is not text, or that journalctl found too long to print, is left out.
    pub fn parse(output: &str) -> Self {
        Self(output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub(super) fn printed_by(&self, run: &str) -> Vec<&str> {
        self.messages(|entry| entry.printed_by.as_deref() == Some(run))
    }

    pub(super) fn by_systemd_about(&self, run: &str) -> Vec<&str> {
        self.messages(|entry| entry.about.as_deref() == Some(run))
    }

    pub(super) fn since(&self, start: Time) -> Vec<&str> {
        self.messages(|entry| entry.time().is_some_and(|time| time >= start))
    }

    fn messages(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<&str> {
        self.0.iter().filter(|entry| is_wanted(entry)).map(|entry| &*entry.message).collect()
    }

    /// Each line has the run that printed it, and is of this `time`.
    #[cfg(test)]
    pub(super) fn sample(time: Time, lines: &[(&str, &str)]) -> Self {
        let mut output = String::from("-- No entries --\n");
        for (run, message) in lines {
            let field = if message.contains(".service: ") { "" } else { "_SYSTEMD_" };
            let entry = serde_json::json!({
                "MESSAGE": message,
                "__REALTIME_TIMESTAMP": format!("{}000000", time.unix_timestamp()),
                format!("{field}INVOCATION_ID"): run,
            });
            output += &format!("{entry}\n");
        }
        Self::parse(&output)
    }
}

impl Entry {
    fn time(&self) -> Option<Time> {
        let since_1970 = Duration::from_micros(self.time.parse().ok()?);
        Time::UNIX_EPOCH.checked_add(since_1970.try_into().ok()?)
    }
}
