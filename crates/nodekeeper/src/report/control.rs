//! The daemon's end of the control socket. A command sends one word, and gets lines of JSON back.

use std::io;
use std::sync::Arc;

use nodekeeper_service::connections::Connections;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};

use crate::runtime::SharedState;

/// Far more than the commands that ever run at once, and far fewer than the process's descriptors.
const MAX_CONNECTIONS: usize = 64;
/// Every request has this length.
const REQUEST_BYTES: usize = 6;

#[derive(Clone, Copy)]
pub(super) enum Request {
    /// Answered with the status now, and again whenever it changes.
    Watch,
    /// Answered once, with the outcome of the renewal.
    Renew,
}

impl Request {
    pub fn to_bytes(self) -> [u8; REQUEST_BYTES] {
        match self {
            Self::Watch => *b"watch\n",
            Self::Renew => *b"renew\n",
        }
    }

    fn from_bytes(bytes: [u8; REQUEST_BYTES]) -> Option<Self> {
        [Self::Watch, Self::Renew].into_iter().find(|request| request.to_bytes() == bytes)
    }
}

pub async fn serve(listener: UnixListener, shared: Arc<SharedState>) {
    let mut connections = Connections::at_most(MAX_CONNECTIONS);
    loop {
        let Ok((stream, _address)) = listener.accept().await else {
            connections.accept_failed().await;
            continue;
        };
        if is_from_root_or_own_user(&stream) {
            let connection = serve_connection(stream, Arc::clone(&shared));
            // An error only means that the command has hung up.
            connections.spawn(async { drop(connection.await) }).await;
        }
    }
}

fn is_from_root_or_own_user(stream: &UnixStream) -> bool {
    let Ok(peer) = stream.peer_cred() else { return false };
    peer.uid() == 0 || peer.uid() == nix::unistd::geteuid().as_raw()
}

async fn serve_connection(stream: UnixStream, shared: Arc<SharedState>) -> io::Result<()> {
    let (mut input, mut output) = stream.into_split();
    let mut bytes = [0; REQUEST_BYTES];
    input.read_exact(&mut bytes).await?;
    let Some(request) = Request::from_bytes(bytes) else { return Ok(()) };
    tokio::select! {
        outcome = answer(request, &mut output, &shared) => outcome,
        // A command sends nothing more, so this read ends when it hangs up.
        _ = input.read_u8() => Ok(()),
    }
}

async fn answer(
    request: Request,
    output: &mut OwnedWriteHalf,
    shared: &SharedState,
) -> io::Result<()> {
    match request {
        Request::Watch => send_each_status(output, shared).await,
        Request::Renew => {
            let outcome = shared.renew().await;
            output.write_all(&json_line(&outcome)).await
        }
    }
}

/// Returns only when a write fails.
async fn send_each_status(output: &mut OwnedWriteHalf, shared: &SharedState) -> io::Result<()> {
    let mut changes = shared.changes();
    let mut last_sent = None;
    loop {
        let status = shared.status();
        if last_sent.as_ref() != Some(&status) {
            output.write_all(&json_line(&status)).await?;
            last_sent = Some(status);
        }
        let _ = changes.changed().await;
    }
}

fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}
