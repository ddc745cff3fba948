//! Requests as they are recorded, and answers as services give them.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{CertInfo, Time};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The `Host` header, or a proxy request's target, without the port.
    pub host: String,
    /// Percent-decoded, without the query.
    pub path: String,
    /// The request target as it was sent.
    pub uri: http::Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// When it arrived, by this machine's clock.
    pub time: Time,
    /// What the client presented in the handshake, good or not.
    pub client_certificate: Option<CertInfo>,
    /// When it arrived, by the service's clock.
    pub(crate) service_time: Time,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        url::form_urlencoded::parse(self.uri.query()?.as_bytes())
            .find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }

    pub fn bearer_token(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }
}

pub(crate) enum Answer {
    Reply(Reply),
    /// Pass the request on to this address or, for CONNECT, the connection.
    Relay(SocketAddr),
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into() }
            .header("content-type", content_type)
    }

    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self::new(status, "text/plain", body.into())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = HeaderValue::from_str(value).expect("a printable header value");
        self.headers.insert(HeaderName::from_static(name), value);
        self
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}
