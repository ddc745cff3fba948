//! A read-only, bounded HTTP listener.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
pub use hyper::StatusCode;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::connections::Connections;

pub const TEXT: &str = "text/plain; charset=utf-8";
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// How long a client may take to send a request's head, the pause before it included.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub type Reply = Response<Full<Bytes>>;

/// Serves each connection to `listener`, for ever. `route` answers a GET of a path, and must not block.
pub async fn accept(listener: TcpListener, route: impl Fn(&str) -> Reply + Clone + Send + 'static) {
    let mut connections = Connections::at_most(MAX_CONNECTIONS);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => connections.spawn(serve_connection(stream, route.clone())).await,
            Err(_) => connections.accept_failed().await,
        }
    }
}

async fn serve_connection(stream: TcpStream, route: impl Fn(&str) -> Reply) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(move |request| {
        std::future::ready(Ok::<_, Infallible>(answer(&route, &request)))
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

fn answer<B>(route: impl Fn(&str) -> Reply, request: &Request<B>) -> Reply {
    if [Method::GET, Method::HEAD].contains(request.method()) {
        return route(request.uri().path());
    }
    let mut refusal = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into());
    refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    refusal
}

/// 200, with the text `ok`.
pub fn healthy() -> Reply {
    reply(StatusCode::OK, TEXT, "ok\n".into())
}

/// 503, with a line for each complaint.
pub fn unhealthy(complaints: &[String]) -> Reply {
    reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, complaints.join("\n") + "\n")
}

pub fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
