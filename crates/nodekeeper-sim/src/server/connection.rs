//! One connection: TLS, then HTTP/1.1, with each request recorded and put through the faults.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Answer, Fault, Reply, Request, Shared, relay};
use crate::{CertInfo, Time, lock};

const PORTAL: &str = "<html><head><title>Sign in</title></head><body>Welcome, guest</body></html>";

pub(super) async fn serve(shared: Arc<Shared>, stream: TcpStream) {
    // Whatever goes wrong with a connection is for the client to notice.
    let _ = stream.set_nodelay(true);
    match shared.tls.clone() {
        None => serve_http(&shared, stream, None).await,
        Some(acceptor) => {
            let Ok(stream) = acceptor.accept(stream).await else { return };
            let chain = stream.get_ref().1.peer_certificates();
            let leaf = chain.and_then(|chain| CertInfo::from_der(chain.first()?));
            serve_http(&shared, stream, leaf).await;
        }
    }
}

async fn serve_http(
    shared: &Shared,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    client: Option<CertInfo>,
) {
    let tunnel = Mutex::new(None);
    let service = hyper::service::service_fn(|raw| exchange(shared, raw, client.clone(), &tunnel));
    let _ = hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
    let tunnel = lock(&tunnel).take();
    if let Some(tunnel) = tunnel {
        tunnel.run().await;
    }
}

async fn exchange(
    shared: &Shared,
    mut raw: http::Request<Incoming>,
    client: Option<CertInfo>,
    tunnel: &Mutex<Option<relay::Tunnel>>,
) -> io::Result<http::Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut raw);
    let mut request = read(raw, client).await?;
    let (fault, mut delay) = {
        let mut controls = lock(&shared.controls);
        request.service_time += controls.skew;
        controls.requests.push(request.clone());
        (controls.rules.iter_mut().find_map(|rule| rule.strike(&request)), controls.latency)
    };
    if let Some(Fault::Delay(more)) = fault {
        delay += more;
    }
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }

    let reply = match &fault {
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Close) => return Err(io::ErrorKind::ConnectionAborted.into()),
        Some(Fault::Reply { status, body }) => Reply::new(*status, "text/plain", body.clone()),
        Some(Fault::Throttle(seconds)) => {
            Reply::text(429, "").header("retry-after", &seconds.to_string())
        }
        Some(Fault::Nonsense) => Reply::new(200, "text/html", PORTAL),
        Some(Fault::Endless | Fault::Oversized(_)) => Reply::text(200, ""),
        None | Some(Fault::Delay(_) | Fault::LoseReply | Fault::DropReply | Fault::CutOff) => {
            let answer = lock(&shared.service).answer(&request);
            match answer {
                Answer::Reply(reply) => reply,
                Answer::Relay(to) => relay::relay(&request, to, upgrade, tunnel).await,
            }
        }
    };
    if let Some(Fault::LoseReply) = fault {
        std::future::pending::<()>().await;
    }
    if let Some(Fault::DropReply) = fault {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok(respond(&request, reply, fault))
}

async fn read(raw: http::Request<Incoming>, client: Option<CertInfo>) -> io::Result<Request> {
    let (head, body) = raw.into_parts();
    let authority = head
        .uri
        .authority()
        .cloned()
        .or_else(|| head.headers.get("host").and_then(|host| host.as_bytes().try_into().ok()));
    let now = Time::now_utc();
    Ok(Request {
        method: head.method.to_string(),
        host: authority.map(|authority| authority.host().to_owned()).unwrap_or_default(),
        path: percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy().into(),
        uri: head.uri,
        headers: head.headers,
        body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
        time: now,
        client_certificate: client,
        service_time: now,
    })
}

fn respond(request: &Request, reply: Reply, fault: Option<Fault>) -> http::Response<Body> {
    let mut reply = reply.header("date", &httpdate::fmt_http_date(request.service_time.into()));
    let whole = reply.body.len();
    let mut body = Body { data: reply.body.clone(), filler: 0, end: End::Clean };
    let mut length = Some(whole as u64);
    match fault {
        Some(Fault::Endless) => (body.filler, length) = (u64::MAX, None),
        Some(Fault::Oversized(size)) => (body.filler, length) = (size, Some(size)),
        Some(Fault::CutOff) => (body.data, body.end) = (body.data.slice(..whole / 2), End::Flush),
        _ => {}
    }
    let opens_tunnel = request.method == "CONNECT" && reply.status == 200;
    if let Some(length) = length.filter(|_| !opens_tunnel) {
        reply = reply.header("content-length", &length.to_string());
    }
    let mut response = http::Response::new(body);
    *response.status_mut() = reply.status.try_into().expect("a three-digit status");
    *response.headers_mut() = reply.headers;
    response
}

/// `data`, then `filler` bytes that are made up as they are sent, then the end.
struct Body {
    data: Bytes,
    filler: u64,
    end: End,
}

enum End {
    Clean,
    /// Yield once before the cut, or hyper would discard what it has buffered.
    Flush,
    Cut,
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        static FILLER: [u8; 1 << 14] = [b'x'; 1 << 14];
        if self.data.is_empty() {
            let size = self.filler.min(FILLER.len() as u64);
            self.filler -= size;
            self.data = Bytes::from_static(&FILLER[..size as usize]);
        }
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.data)))));
        }
        match self.end {
            End::Clean => Poll::Ready(None),
            End::Flush => {
                self.end = End::Cut;
                context.waker().wake_by_ref();
                Poll::Pending
            }
            End::Cut => Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into()))),
        }
    }
}
