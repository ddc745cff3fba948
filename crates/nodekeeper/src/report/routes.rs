//! The five HTTP routes. Each answers from memory.

use std::time::Instant;

use nodekeeper_core::Time;
use nodekeeper_core::status::Status;
use nodekeeper_core::status::condition::State;
use nodekeeper_service::http::{Reply, StatusCode, TEXT, healthy, reply, unhealthy};
use nodekeeper_service::metrics::CONTENT_TYPE;

use super::metrics;
use crate::runtime::SharedState;

pub(super) fn answer(shared: &SharedState, path: &str, now: Instant, wall: Time) -> Reply {
    match path {
        "/livez" => liveness(shared, now),
        "/readyz" => readiness(&shared.status()),
        "/healthz" => health(&shared.status()),
        "/status" => {
            let json = serde_json::to_string_pretty(&shared.status()).unwrap_or_default();
            reply(StatusCode::OK, "application/json", json + "\n")
        }
        "/metrics" => reply(StatusCode::OK, CONTENT_TYPE, metrics::text(shared, wall)),
        _ => {
            let hint = "try /livez, /readyz, /healthz, /status or /metrics\n";
            reply(StatusCode::NOT_FOUND, TEXT, hint.into())
        }
    }
}

fn liveness(shared: &SharedState, now: Instant) -> Reply {
    match shared.wedged(now) {
        Some(step) => unhealthy(&[format!("the {step} step is stuck")]),
        None => healthy(),
    }
}

fn readiness(status: &Status) -> Reply {
    if status.ready {
        return healthy();
    }
    let mut lines = vec!["not ready".to_owned()];
    lines.extend(status.complaints(State::Waiting));
    unhealthy(&lines)
}

fn health(status: &Status) -> Reply {
    if status.healthy {
        return healthy();
    }
    if !status.ready {
        return readiness(status);
    }
    let alarms = status.complaints(State::Degraded);
    // With no alarm, a control-plane node is joining.
    unhealthy(&if alarms.is_empty() { status.complaints(State::Waiting) } else { alarms })
}
