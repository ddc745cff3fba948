//! The five routes. Each answers from memory.

use nodekeeper_core::status::Status;
use nodekeeper_core::status::condition::State;
use nodekeeper_service::http::{Reply, StatusCode, TEXT, reply, verdict};
use nodekeeper_service::metrics::CONTENT_TYPE;

use super::metrics;
use crate::runtime::SharedState;

pub(super) fn answer(shared: &SharedState, path: &str) -> Reply {
    match path {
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
        "/metrics" => reply(StatusCode::OK, CONTENT_TYPE, metrics::text(shared)),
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
