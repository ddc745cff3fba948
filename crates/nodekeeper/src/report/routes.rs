//! The five routes. Each answers from memory.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use nodekeeper_core::status::Status;
use nodekeeper_core::status::condition::State;

use super::metrics;
use crate::runtime::SharedState;

const TEXT: &str = "text/plain; charset=utf-8";

pub(super) fn answer<B>(shared: &SharedState, request: &Request<B>) -> Response<Full<Bytes>> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        "/livez" => verdict(shared.wedged().map(|step| vec![format!("the {step} step is stuck")])),
        "/readyz" => verdict(
            Some(shared.status()).filter(|status| !status.ready).map(|status| complaints(&status)),
        ),
        "/healthz" => verdict(
            Some(shared.status())
                .filter(|status| !status.healthy)
                .map(|status| complaints(&status)),
        ),
        "/status" => {
            let json = serde_json::to_string_pretty(&shared.status()).unwrap_or_default();
            reply(StatusCode::OK, "application/json", json + "\n")
        }
        "/metrics" => reply(StatusCode::OK, metrics::CONTENT_TYPE, metrics::text(shared)),
        _ => reply(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /livez, /readyz, /healthz, /status or /metrics\n".into(),
        ),
    }
}

fn complaints(status: &Status) -> Vec<String> {
    match status.ready {
        true => status.complaints(State::Degraded),
        false => [vec!["not ready".into()], status.complaints(State::Waiting)].concat(),
    }
}

fn verdict(complaints: Option<Vec<String>>) -> Response<Full<Bytes>> {
    match complaints {
        None => reply(StatusCode::OK, TEXT, "ok\n".into()),
        Some(lines) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, lines.join("\n") + "\n"),
    }
}

fn reply(status: StatusCode, kind: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
