//! The far end of a request, and the words for each layer that can fail on the way there.

mod tls_errors;

use std::error::Error;
use std::time::Duration;

use http::StatusCode;
use nodekeeper_core::{Problem, Reason, text};
use url::Url;

use super::is_loopback;
use crate::Service;

const CHECK_PROXY: &str = "check that the proxy is up and allows this host (NO_PROXY exempts one)";
const CHECK_LOCAL: &str =
    "see the log of the program on this node that `ss -ltnp` shows at that port";

/// How far a request had come when it broke.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// TCP, a proxy's tunnel or the TLS handshake.
    Connecting,
    /// Sending the request or reading the reply.
    Exchanging,
}

/// The server of a request, as messages name it. It holds host names only: never a path, a
/// password, or an address that changes between attempts.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub service: Service,
    pub host: String,
    proxy: Option<String>,
    /// It is at a loopback address, so no network lies on the way.
    is_local: bool,
}

/// `host`, or `host:port` if the port is not the scheme's own.
pub(crate) fn host_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.service, self.host)?;
        if let Some(proxy) = &self.proxy {
            write!(f, " (through the proxy {proxy})")?;
        }
        Ok(())
    }
}

impl Peer {
    pub const SET_CLOCK: &str = "set this node's clock: check `timedatectl`, and that chrony or \
                                 systemd-timesyncd reaches its time source";

    pub fn new(service: Service, url: &Url, proxy: Option<&Url>) -> Self {
        Self { service, host: host_of(url), proxy: proxy.map(host_of), is_local: is_loopback(url) }
    }

    pub(super) fn is_proxied(&self) -> bool {
        self.proxy.is_some()
    }

    /// A reply that is not what this service sends. `what` completes "S3 at host ...".
    pub fn bad_reply(&self, what: impl std::fmt::Display) -> Problem {
        let remedy = format!(
            "if it lasts, check {} and that nothing else answers at this address",
            self.service.setting()
        );
        Problem::new(Reason::BadReply, format!("{self} {what}"), remedy)
    }

    /// The problem for an HTTP status that the service's own client has no words for.
    pub fn unexpected(&self, status: StatusCode) -> Problem {
        let message = format!("{self} answered HTTP {}", status.as_u16());
        match status.as_u16() {
            429 => self.throttled("HTTP 429"),
            408 | 500.. => Problem::new(Reason::ServiceUnavailable, message, self.outage_remedy()),
            300..400 => self.bad_reply(format!("sent a redirect (HTTP {})", status.as_u16())),
            other => self.bad_reply(format!("answered HTTP {other}")),
        }
    }

    /// The problem for a throttled request. `code` is the error code or the status that said so.
    pub fn throttled(&self, code: &str) -> Problem {
        Problem::new(
            Reason::Throttled,
            format!("{self} is throttling requests ({code})"),
            "nodekeeper backs off by itself; if it lasts, find what else calls this service so often",
        )
    }

    fn outage_remedy(&self) -> &'static str {
        match self.service {
            Service::Kubernetes => "if it lasts, check kube-apiserver, etcd and the load balancer",
            Service::Etcd => "if it lasts, see etcd's log",
            _ => "if it lasts, check the AWS Health Dashboard and any proxy on the way",
        }
    }

    /// The problem for a failed DNS lookup of the server, or of the proxy if there is one.
    pub(super) fn no_address(&self, cause: &str) -> Problem {
        let Self { service, host, proxy, .. } = self;
        let lookup = match proxy {
            Some(proxy) => format!("the proxy {proxy} for {service} at {host}"),
            None => format!("{host} for {service}"),
        };
        let setting = if self.is_proxied() { "the proxy's name".into() } else { service.setting() };
        Problem::new(
            Reason::DnsFailed,
            format!("DNS lookup of {lookup} failed: {cause}"),
            format!(
                "check that the VPC's resolver knows the name in {setting} (a VPC endpoint needs \
                 private DNS)"
            ),
        )
    }

    pub(super) fn tcp_timed_out(&self, waited: Duration) -> Problem {
        self.unreachable(&format!("no answer within {}", text::span(waited)))
    }

    /// The problem for a TCP connection on which the tunnel or the TLS handshake never finished.
    pub(super) fn handshake_timed_out(&self, waited: Duration) -> Problem {
        let cause = format!("no answer within {}", text::span(waited));
        if self.is_proxied() {
            return self.proxy_failed(&format!("the tunnel gave {cause}"), CHECK_PROXY);
        }
        // The kernel takes connections for a server that hangs, and so does a load balancer.
        let remedy = match self.service {
            Service::Kubernetes => {
                "run `nodekeeper doctor` on a control-plane node: its server may hang"
            }
            Service::Etcd => "see etcd's log on that node: it may hang",
            _ => "check for a firewall that filters by host name, and the path's MTU",
        };
        self.tls_failed(
            &format!("TCP connects, but the handshake got {cause}"),
            self.local_or(remedy),
        )
    }

    /// `remedy` is about the network, which has no part in reaching this node itself.
    fn local_or(&self, remedy: &'static str) -> &'static str {
        if self.is_local && !self.is_proxied() { CHECK_LOCAL } else { remedy }
    }

    /// The problem for a failed TCP connection to the server, or to the proxy if there is one.
    fn unreachable(&self, cause: &str) -> Problem {
        if self.is_proxied() {
            return self.proxy_failed(&format!("TCP connection failed: {cause}"), CHECK_PROXY);
        }
        let (reason, remedy) = match self.service {
            Service::Imds => (
                Reason::ImdsUnreachable,
                "check that this is an EC2 instance whose metadata endpoint is enabled".into(),
            ),
            Service::Kubernetes => (
                Reason::ConnectFailed,
                "check kube-apiserver with `nodekeeper doctor` on a control-plane node, then that \
                 the load balancer and security groups let this node reach it"
                    .into(),
            ),
            Service::Etcd => (Reason::ConnectFailed, "check that etcd is running".into()),
            aws => (
                Reason::ConnectFailed,
                format!(
                    "add a route or a VPC endpoint for {aws}, which security groups and network \
                     ACLs allow (an IPv6-only subnet needs aws.dualstack = true)"
                ),
            ),
        };
        Problem::new(reason, format!("TCP connection to {self} failed: {cause}"), remedy)
    }

    fn proxy_failed(&self, cause: &str, remedy: &str) -> Problem {
        let Self { service, host, proxy, .. } = self;
        let proxy = proxy.as_deref().unwrap_or_default();
        let message = format!("the proxy {proxy} did not reach {service} at {host}: {cause}");
        Problem::new(Reason::ProxyFailed, message, remedy)
    }

    pub(super) fn proxy_wants_credentials(&self) -> Problem {
        self.proxy_failed(
            "it wants other credentials (HTTP 407)",
            "put the right user and password in the proxy's URL, percent-encoded",
        )
    }

    pub(super) fn timed_out(&self, waited: Duration) -> Problem {
        let waited = text::span(waited);
        let message = format!("{self} took the connection, but its reply timed out after {waited}");
        Problem::new(Reason::RequestTimedOut, message, self.outage_remedy())
    }

    pub(super) fn oversized(&self, limit: usize) -> Problem {
        let what = format!("sent more than the limit of {limit} bytes");
        match self.service {
            Service::S3 => Problem::new(
                Reason::LimitExceeded,
                format!("{self} {what}"),
                "check that the source names the right object; large files do not belong in assets",
            ),
            _ => self.bad_reply(what),
        }
    }

    /// Finds the layer that failed in an error's chain of causes.
    pub(super) fn broken(&self, error: &(dyn Error + 'static), stage: Stage) -> Problem {
        if let Some(tls_error) = causes(error).find_map(|cause| cause.downcast_ref()) {
            return self.explain_tls(tls_error);
        }
        let innermost = causes(error).last().unwrap_or(error);
        match causes(error).find_map(TunnelFailure::of) {
            Some(TunnelFailure::CredentialsWanted) => self.proxy_wants_credentials(),
            Some(TunnelFailure::ProxyUnreachable) => self.unreachable(&innermost.to_string()),
            Some(TunnelFailure::Refused) => {
                self.proxy_failed("it refused to open a tunnel", CHECK_PROXY)
            }
            None if stage == Stage::Exchanging => {
                self.bad_reply("closed the connection early, or did not answer in HTTP")
            }
            None if is_hang_up(innermost) => self.tls_failed(
                "the connection was closed during the handshake",
                self.local_or(
                    "check that the server is up, and for a firewall that filters by host name",
                ),
            ),
            // A load balancer with no target does this.
            None if causes(error).any(is_hang_up) => {
                self.unreachable("it was accepted, and closed with no answer")
            }
            None => self.unreachable(&innermost.to_string()),
        }
    }

    fn tls_failed(&self, cause: &str, remedy: &str) -> Problem {
        Problem::new(Reason::TlsFailed, format!("TLS with {self} failed: {cause}"), remedy)
    }
}

/// Why a proxy gave no tunnel.
enum TunnelFailure {
    CredentialsWanted,
    ProxyUnreachable,
    Refused,
}

impl TunnelFailure {
    /// Goes by the error's text, since hyper does not export the type of a tunnel's error.
    fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        let failure = match error.to_string().strip_prefix("tunnel error: ")? {
            "proxy authorization required" => Self::CredentialsWanted,
            "failed to create underlying connection" => Self::ProxyUnreachable,
            _ => Self::Refused,
        };
        Some(failure)
    }
}

/// Whether `error` says that the other side closed the connection.
fn is_hang_up(error: &(dyn Error + 'static)) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};

    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe))
}

/// Returns `error` and then each of its causes, the innermost last.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| cause_of(error))
}

/// Like `Error::source`, which for an `io::Error` would skip the error that it wraps.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_is_not_blamed_for_a_server_on_this_node() {
        let remedy = |url: &str| {
            let peer = Peer::new(Service::Kubernetes, &url.parse().unwrap(), None);
            peer.handshake_timed_out(Duration::ZERO).remedy
        };
        assert!(remedy("https://10.0.0.1:6443").contains("on a control-plane node"));
        for local in ["https://127.0.0.1:6443", "https://[::1]", "https://localhost"] {
            assert_eq!(remedy(local), CHECK_LOCAL);
        }
    }

    #[test]
    fn a_connection_that_is_closed_with_no_answer_is_said_to_have_been_accepted() {
        let peer = Peer::new(Service::Kubernetes, &"https://10.0.0.1".parse().unwrap(), None);
        let error = std::io::Error::new(std::io::ErrorKind::UnexpectedEof, "tls handshake eof");
        let problem = peer.broken(&error, Stage::Connecting);
        assert_eq!(problem.reason, Reason::ConnectFailed);
        assert!(problem.message.ends_with("accepted, and closed with no answer"), "{problem}");
        assert!(problem.remedy.contains("`nodekeeper doctor` on a control-plane node"));
    }

    #[test]
    fn the_network_is_blamed_when_aws_leaves_a_handshake_unanswered() {
        let peer = Peer::new(Service::S3, &"https://s3.amazonaws.com".parse().unwrap(), None);
        assert!(peer.handshake_timed_out(Duration::ZERO).remedy.contains("MTU"));
    }
}
