//! The ways a service can misbehave, and which requests they apply to.

use std::time::Duration;

use super::Request;

#[derive(Clone, Debug)]
pub enum Fault {
    /// Never answers, and does not act on the request.
    Hang,
    /// Acts on the request, then never answers.
    LoseReply,
    /// Acts on the request, then closes the connection without an answer.
    DropReply,
    /// Closes the connection without an answer.
    Close,
    /// Answers correctly, but late.
    Delay(Duration),
    Reply {
        status: u16,
        body: Vec<u8>,
    },
    /// 429, with this many seconds in `Retry-After`.
    Throttle(u32),
    /// 200 with the kind of page that a captive portal serves.
    Nonsense,
    /// 200 with a body that never ends.
    Endless,
    /// 200 with this many bytes, announced in `Content-Length`.
    Oversized(u64),
    /// The right answer, with the connection closed half-way through the body.
    CutOff,
}

impl Fault {
    pub fn reply(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::Reply { status, body: body.into() }
    }

    pub fn once(self) -> Rule {
        self.times(1)
    }

    pub fn times(self, count: usize) -> Rule {
        Rule::from(self).times(count)
    }

    pub fn on(self, part_of_path: &str) -> Rule {
        Rule::from(self).on(part_of_path)
    }
}

/// A fault and its reach: every request, unless narrowed.
#[derive(Clone, Debug)]
pub struct Rule {
    fault: Fault,
    path: String,
    method: Option<String>,
    query: Option<String>,
    to_spare: usize,
    left: usize,
}

impl From<Fault> for Rule {
    fn from(fault: Fault) -> Self {
        Self {
            fault,
            path: String::new(),
            method: None,
            query: None,
            to_spare: 0,
            left: usize::MAX,
        }
    }
}

impl Rule {
    pub fn once(self) -> Self {
        self.times(1)
    }

    pub fn times(self, count: usize) -> Self {
        Self { left: count, ..self }
    }

    /// Spares the first `count` requests that match.
    pub fn after(self, count: usize) -> Self {
        Self { to_spare: count, ..self }
    }

    /// Only requests whose decoded path contains this text.
    pub fn on(self, part_of_path: &str) -> Self {
        Self { path: part_of_path.to_owned(), ..self }
    }

    /// Only requests that have this query parameter.
    pub fn with_query(self, name: &str) -> Self {
        Self { query: Some(name.to_owned()), ..self }
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..self }
    }

    pub(super) fn strike(&mut self, request: &Request) -> Option<Fault> {
        let method_fits = self.method.as_ref().is_none_or(|method| *method == request.method);
        let query_fits = self.query.as_ref().is_none_or(|name| request.query(name).is_some());
        if self.left == 0 || !method_fits || !query_fits || !request.path.contains(&self.path) {
            return None;
        }
        if self.to_spare > 0 {
            self.to_spare -= 1;
            return None;
        }
        self.left -= 1;
        Some(self.fault.clone())
    }
}
