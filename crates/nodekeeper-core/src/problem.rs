//! The one error type: a stable reason, what happened, and what to do about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Reason, text};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

const MAX_TEXT: usize = 1000;

/// Something that went wrong or is worth knowing. The journal, `status`, `doctor` and the HTTP
/// routes all show these same words, so they never hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub remedy: String,
    /// The AWS request that failed, for a support case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// How long the server asked to be left alone.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Problem {
    /// Both texts are made one bounded line, whatever outside text went into them.
    pub fn new(reason: Reason, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: text::one_line(&without_errno(message.as_ref()), MAX_TEXT),
            remedy: text::one_line(remedy.as_ref(), MAX_TEXT),
            request_id: None,
            retry_after: None,
        }
    }

    /// Puts the thing being worked on ahead of the message: `asset worker-key: ...`.
    pub fn about(mut self, subject: impl std::fmt::Display) -> Self {
        self.message = text::one_line(&format!("{subject}: {}", self.message), MAX_TEXT);
        self
    }

    pub fn with_request_id(mut self, id: Option<&str>) -> Self {
        self.request_id = id.map(|id| text::one_line(id, 100));
        self
    }
}

/// Rust puts ` (os error 111)` after the system's own words, which say the same.
fn without_errno(message: &str) -> String {
    let mut parts = message.split(" (os error ");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once(')') {
            Some((_number, rest)) => clean += rest,
            None => clean += part,
        }
    }
    clean
}

/// Splits what a [`Problem`] displays into the message with its reason, and the remedy.
pub(crate) fn split_remedy(written: &str) -> (&str, &str) {
    written.split_once(". Remedy: ").unwrap_or((written, ""))
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} [{}]", self.message, self.reason)?;
        if !self.remedy.is_empty() {
            write!(f, ". Remedy: {}", self.remedy)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_of_the_system_is_given_in_its_own_words() {
        let error = std::io::Error::from_raw_os_error(111);
        let problem = Problem::new(Reason::ConnectFailed, format!("TCP: {error} (twice)"), "");
        assert_eq!(problem.message, "TCP: Connection refused (twice)");
    }
}
