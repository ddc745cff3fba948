//! Just enough of an HTTP client to read the health routes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::WAIT_TIMEOUT;

#[derive(Clone, Debug)]
pub struct Response {
    pub code: u16,
    pub body: String,
    head: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

/// In HTTP/1.0, so that the body is never chunked and ends with the connection.
pub fn request(addr: SocketAddr, method: &str, path: &str) -> io::Result<Response> {
    let mut stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    stream.write_all(format!("{method} {path} HTTP/1.0\r\nHost: {addr}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let parsed = reply.split_once("\r\n\r\n").and_then(|(head, body)| {
        let code = head.split(' ').nth(1)?.parse().ok()?;
        Some(Response { code, body: body.into(), head: head.into() })
    });
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP reply: {reply:?}")))
}
