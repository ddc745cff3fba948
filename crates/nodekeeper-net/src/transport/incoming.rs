//! A reply whose body is still to come: read whole within a limit, or line by line.

use std::time::Duration;

use bytes::Bytes;
use http::header;
use nodekeeper_core::Result;
use tokio::time::{Instant, timeout_at};
use zeroize::Zeroizing;

use super::{Peer, Reply};
use crate::limits;

pub(crate) struct Incoming {
    pub(super) response: reqwest::Response,
    pub peer: Peer,
    /// For the whole body, or for one line.
    pub(super) limit: usize,
    pub(super) deadline: Instant,
    pub(super) time_limit: Duration,
}

impl Incoming {
    pub fn is_success(&self) -> bool {
        self.response.status().is_success()
    }

    /// Gives each line to `take`, until the body ends. That may take up to `span`.
    pub async fn lines(
        mut self,
        span: Duration,
        mut take: impl AsyncFnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (deadline, mut line) = (self.deadline + span, Vec::new());
        loop {
            let chunk = timeout_at(deadline, self.response.chunk())
                .await
                .map_err(|_| self.peer.silent(span))?;
            let Some(chunk) = chunk.map_err(|error| self.peer.broken(&error, false))? else {
                return Ok(());
            };
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if line.len() > self.limit {
                    return Err(self.peer.oversized(self.limit));
                }
                if line.ends_with(b"\n") {
                    take(&std::mem::take(&mut line)).await?;
                }
            }
        }
    }

    pub async fn read(self) -> Result<Reply> {
        let Self { mut response, peer, limit, deadline, time_limit } = self;
        let status = response.status();
        let limit = if status.is_success() { limit } else { limits::MAX_ERROR_REPLY };
        let announced =
            usize::try_from(response.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
        let mut fits = announced <= limit;
        let mut body = Zeroizing::new(Vec::with_capacity(if fits { announced } else { 0 }));
        while fits {
            let earned = Duration::from_secs((body.len() / limits::BYTES_PER_EXTRA_SECOND) as u64);
            let until = (deadline + earned).min(Instant::now() + time_limit);
            match timeout_at(until, response.chunk()).await {
                Ok(Ok(Some(chunk))) if chunk.len() > limit - body.len() => fits = false,
                Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
                Ok(Ok(None)) => break,
                Ok(Err(error)) => return Err(peer.broken(&error, false)),
                Err(_) => return Err(peer.silent(time_limit)),
            }
        }
        if !fits && status.is_success() {
            return Err(peer.oversized(limit));
        }
        let body = if fits { Bytes::from_owner(body) } else { Bytes::new() };
        let mut headers = std::mem::take(response.headers_mut());
        if !fits {
            headers.remove(header::CONTENT_LENGTH);
        }
        Ok(Reply { peer, status, headers, body })
    }
}
