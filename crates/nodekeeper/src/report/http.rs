//! The HTTP listener. It is read-only and bounded, and a failure to bind stops nothing else.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nodekeeper_core::{Problem, Reason};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::routes;
use crate::runtime::{Notice, SharedState};

const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For a request's head, and for the pause before the next request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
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
                    accept(listener, &shared).await;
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

async fn accept(listener: TcpListener, shared: &Arc<SharedState>) {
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
            Ok((stream, _)) => open.push_back(tokio::spawn(converse(stream, Arc::clone(shared)))),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn converse(stream: TcpStream, shared: Arc<SharedState>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(routes::answer(&shared, &request)))
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
