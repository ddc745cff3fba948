//! Keeps the HTTP listener on the configured address. A failure to bind stops nothing else.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::{Problem, Reason, Time};
use nodekeeper_service::http::accept;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use super::routes;
use crate::runtime::{Notice, SharedState};

const BIND_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Listens on `address`, and moves when a reload changes that.
pub async fn serve(shared: Arc<SharedState>, mut address: watch::Receiver<SocketAddr>) {
    loop {
        let current = *address.borrow_and_update();
        tokio::select! {
            () = serve_on(current, Arc::clone(&shared)) => {}
            moved = address.wait_for(|address| *address != current) => {
                // The sender is dropped when the daemon stops.
                if moved.is_err() {
                    return;
                }
            }
        }
    }
}

async fn serve_on(address: SocketAddr, shared: Arc<SharedState>) {
    let listener = bind_when_possible(address, &shared).await;
    shared.notice(Notice::Health, None);
    // With port 0, only the listener knows which port it was given.
    let bound = listener.local_addr().unwrap_or(address);
    tracing::info!("serving health on http://{bound}");
    accept(listener, move |path| routes::answer(&shared, path, Instant::now(), Time::now_utc()))
        .await;
}

/// Tries until it succeeds. Meanwhile the status has a warning.
async fn bind_when_possible(address: SocketAddr, shared: &SharedState) -> TcpListener {
    loop {
        let error = match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) => error,
        };
        let problem = Problem::new(
            Reason::HealthBindFailed,
            format!("cannot serve health on {address}: {error}"),
            "set [health] listen to a free port",
        );
        shared.notice(Notice::Health, Some(problem));
        sleep(BIND_RETRY_PAUSE).await;
    }
}
