//! Passes a proxy's requests and tunnels on to their target.

use std::net::SocketAddr;
use std::sync::Mutex;

use http_body_util::{BodyExt, Full};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Reply, Request};

/// An accepted CONNECT, to be run once HTTP has let go of the connection.
pub(super) struct Tunnel {
    client: OnUpgrade,
    target: TcpStream,
}

impl Tunnel {
    pub(super) async fn run(mut self) {
        if let Ok(client) = self.client.await {
            // Either side hanging up is how a tunnel ends.
            let _ =
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut self.target).await;
        }
    }
}

pub(super) async fn relay(
    request: &Request,
    to: SocketAddr,
    client: OnUpgrade,
    tunnel: &Mutex<Option<Tunnel>>,
) -> Reply {
    let bad_gateway = |error: &dyn std::error::Error| Reply::text(502, format!("{to}: {error}"));
    match TcpStream::connect(to).await {
        Err(error) => bad_gateway(&error),
        Ok(target) if request.method == "CONNECT" => {
            *crate::lock(tunnel) = Some(Tunnel { client, target });
            Reply::text(200, "")
        }
        Ok(target) => forward(request, target).await.unwrap_or_else(|error| bad_gateway(&error)),
    }
}

async fn forward(request: &Request, target: TcpStream) -> hyper::Result<Reply> {
    let mut onward = http::Request::new(Full::new(request.body.clone()));
    *onward.method_mut() = request.method.parse().expect("parsed once already");
    *onward.uri_mut() = request.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    *onward.headers_mut() = request.headers.clone();
    onward.headers_mut().remove("proxy-authorization");

    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(target)).await?;
    tokio::spawn(connection);
    let (mut head, body) = sender.send_request(onward).await?.into_parts();
    head.headers.remove("transfer-encoding");
    let body = body.collect().await?.to_bytes();
    Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
}
