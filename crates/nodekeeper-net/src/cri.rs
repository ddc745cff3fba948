//! Asks the container runtime for its status, to see that the call succeeds.
//!
//! CRI is gRPC. One fixed request, whose reply is only searched for one word, needs no HTTP/2 library.

use std::io;

use nodekeeper_core::node::readiness::NO_POD_NETWORK;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const STATUS_CALL: [(&str, &str); 6] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/runtime.v1.RuntimeService/Status"),
    (":authority", "localhost"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
];
/// Not compressed, and of length zero.
const EMPTY_MESSAGE: [u8; 5] = [0; 5];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const CONNECTION_STREAM: u8 = 0;
const CALL_STREAM: u8 = 1;

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Status {
        lacks_pod_network: bool,
    },
    /// The call ended with no message, which is how gRPC sends an error.
    Error,
}

/// Returns once the runtime has answered the call. The caller sets the time limit. Kubelet makes the
/// same call every five seconds, and calls the runtime down if it fails.
pub async fn call_status(mut socket: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<Answer> {
    socket.write_all(&request()).await?;
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, .., stream] = head;
        let length = u32::from_be_bytes([0, high, middle, low]);
        let mut payload = Vec::new();
        (&mut socket).take(length.into()).read_to_end(&mut payload).await?;
        if kind == SETTINGS && flags & ACK == 0 {
            socket.write_all(&frame(SETTINGS, ACK, CONNECTION_STREAM, &[])).await?;
        }
        // The gRPC library sends its other frames even while the runtime's own code is stuck.
        if stream != CALL_STREAM {
            continue;
        }
        if kind == DATA {
            let lacks_pod_network = String::from_utf8_lossy(&payload).contains(NO_POD_NETWORK);
            return Ok(Answer::Status { lacks_pod_network });
        }
        if kind == HEADERS && flags & END_STREAM != 0 {
            return Ok(Answer::Error);
        }
    }
}

fn request() -> Vec<u8> {
    // HPACK's plainest form: a zero, and then the name and the value, each after its length.
    let mut headers = Vec::new();
    for (name, value) in STATUS_CALL {
        headers.push(0);
        for text in [name, value] {
            headers.push(text.len() as u8);
            headers.extend(text.as_bytes());
        }
    }
    let mut request = PREFACE.to_vec();
    request.extend(frame(SETTINGS, 0, CONNECTION_STREAM, &[]));
    request.extend(frame(HEADERS, END_HEADERS, CALL_STREAM, &headers));
    request.extend(frame(DATA, END_STREAM, CALL_STREAM, &EMPTY_MESSAGE));
    request
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
    let mut frame = vec![high, middle, low, kind, flags, 0, 0, 0, stream];
    frame.extend(payload);
    frame
}
