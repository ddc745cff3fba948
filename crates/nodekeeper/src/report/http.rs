//! Keeps the HTTP listener on the configured address. A failure to bind stops nothing else.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::{Problem, Reason};
use nodekeeper_service::http::accept;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use super::routes;
use crate::runtime::{Notice, SharedState};

const BIND_AGAIN: Duration = Duration::from_secs(5);

/// Listens on `address`, and moves when that changes.
pub async fn serve(shared: Arc<SharedState>, mut address: watch::Receiver<SocketAddr>) {
    loop {
        let current = *address.borrow_and_update();
        let listen = async {
            match TcpListener::bind(current).await {
                Ok(listener) => {
                    shared.notice(Notice::Health, None);
                    tracing::info!(
                        "serving health on http://{}",
                        listener.local_addr().unwrap_or(current)
                    );
                    let shared = Arc::clone(&shared);
                    accept(listener, move |path| routes::answer(&shared, path)).await;
                }
                Err(error) => {
                    let message = format!("cannot serve health on {current}: {error}");
                    let remedy = "free the port, or change [health] listen";
                    shared.notice(
                        Notice::Health,
                        Some(Problem::new(Reason::HealthBindFailed, message, remedy)),
                    );
                    sleep(BIND_AGAIN).await;
                }
            }
        };
        tokio::select! {
            () = listen => {}
            moved = address.wait_for(|address| *address != current) => if moved.is_err() { return },
        }
    }
}
