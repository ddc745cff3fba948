//! A read-only, bounded HTTP listener.

use std::collections::VecDeque;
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
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub const TEXT: &str = "text/plain; charset=utf-8";
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For a request's head, and for the pause before the next request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub type Reply = Response<Full<Bytes>>;

/// `route` answers a GET of a path, from memory.
pub async fn accept(listener: TcpListener, route: impl Fn(&str) -> Reply + Clone + Send + 'static) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|task| !task.is_finished());
        // The oldest gives way, so that clients which only hold a connection cannot shut others out.
        if (open.len() >= MAX_CONNECTIONS || accepted.is_err())
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            // Its descriptor is closed only once it has ended, and a burst would outrun that.
            let _ = oldest.await;
        }
        match accepted {
            Ok((stream, _)) => open.push_back(tokio::spawn(converse(stream, route.clone()))),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn converse(stream: TcpStream, route: impl Fn(&str) -> Reply) {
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

pub fn verdict(complaints: Option<Vec<String>>) -> Reply {
    match complaints {
        None => reply(StatusCode::OK, TEXT, "ok\n".into()),
        Some(lines) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, lines.join("\n") + "\n"),
    }
}

pub fn reply(status: StatusCode, kind: &'static str, body: String) -> Reply {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
