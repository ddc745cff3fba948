//! The one HTTP stack: a request goes out once, and a bounded reply or a named failure comes back.

mod dns;
mod incoming;
mod peer;
mod proxy;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use nodekeeper_core::{Problem, Reason, Result, Time};
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;
use zeroize::Zeroizing;

pub(crate) use self::incoming::Incoming;
use self::peer::Stage;
pub(crate) use self::peer::{Peer, host_of};
pub(crate) use self::proxy::{Proxies, is_loopback};
pub(crate) use self::tls::{Rules, Tls, placeholder_config};
use crate::single_flight::SingleFlight;
use crate::{Probe, Service, limits, lock};

/// S3 can drop a connection that has been idle for about five seconds.
const POOL_IDLE: Duration = Duration::from_secs(3);
/// For the bare TCP connection that is tried after a connection has timed out.
const TCP_CHECK_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Request {
    pub service: Service,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The largest body that a successful reply may have.
    pub limit: usize,
}

impl Request {
    pub fn new(service: Service, method: Method, url: Url, limit: usize) -> Self {
        Self { service, method, url, headers: HeaderMap::new(), body: Vec::new(), limit }
    }
}

pub(crate) struct Reply {
    pub peer: Peer,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Wiped when the last clone is dropped.
    pub body: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns this node's clock minus the server's, going by the `Date` header.
    pub fn clock_skew(&self) -> Option<time::Duration> {
        Some(Time::from(SystemTime::now()) - Time::from(self.date()?))
    }

    fn date(&self) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header("date")?).ok()
    }

    /// Returns the pause that `Retry-After` asks for. The header holds seconds, or a date on the
    /// server's own clock.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?.trim();
        let pause = match text.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let until = httpdate::parse_http_date(text).ok()?;
                until.duration_since(self.date()?).ok()?
            }
        };
        Some(pause.min(limits::MAX_RETRY_AFTER))
    }

    pub fn probe(&self) -> Probe {
        Probe { clock_skew: self.clock_skew(), host: self.peer.host.clone() }
    }
}

/// Makes a header value of `prefix` and `secret` that `Debug` will not show. Returns `None` unless
/// `secret` is one word of ASCII.
pub(crate) fn secret_header(prefix: &str, secret: &[u8]) -> Option<HeaderValue> {
    let secret = secret.trim_ascii();
    if secret.is_empty() || !secret.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    sensitive_header(&*Zeroizing::new([prefix.as_bytes(), secret].concat()))
}

/// Makes a header value that `Debug` will not show. Returns `None` if no header can hold `text`.
pub(crate) fn sensitive_header(text: impl AsRef<[u8]>) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_ref()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// What sets one connection pool apart from another.
#[derive(Clone, PartialEq)]
struct Route {
    proxy: Option<Url>,
    /// Whether the server or the proxy is reached over TLS.
    uses_tls: bool,
    connect_timeout: Duration,
}

impl Route {
    fn new(request: &Request, proxy: Option<Url>) -> Self {
        let is_https = |url: &Url| url.scheme() == "https";
        let uses_tls = is_https(&request.url) || proxy.as_ref().is_some_and(is_https);
        let connect_timeout = match request.service {
            Service::Imds => limits::IMDS_CONNECT_TIMEOUT,
            _ => limits::CONNECT_TIMEOUT,
        };
        Self { proxy, uses_tls, connect_timeout }
    }

    /// Finds the layer to blame for a request on this route that got no reply.
    async fn explain(
        &self,
        error: reqwest::Error,
        peer: &Peer,
        addresses: &[SocketAddr],
    ) -> Problem {
        if !error.is_connect() {
            return peer.broken(&error, Stage::Exchanging);
        }
        if !error.is_timeout() {
            return peer.broken(&error, Stage::Connecting);
        }
        // One time limit covers TCP and TLS. A bare connection tells which of them hung.
        if self.uses_tls && accepts_tcp(addresses).await {
            peer.handshake_timed_out(self.connect_timeout)
        } else {
            peer.tcp_timed_out(self.connect_timeout)
        }
    }
}

/// A connection pool, which is built when its first request needs it.
type Pool = Arc<SingleFlight<reqwest::Client>>;

pub(crate) struct Transport {
    tls: Tls,
    proxies: Proxies,
    resolver: Arc<dns::Resolver>,
    pools: Mutex<Vec<(Route, Pool)>>,
}

impl Transport {
    pub fn new(tls: Tls, proxies: Proxies) -> Self {
        Self { tls, proxies, resolver: Arc::default(), pools: Mutex::default() }
    }

    /// Sends `request` and reads the whole reply. Any HTTP status is a reply, and redirects are not
    /// followed.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        self.open(request).await?.read().await
    }

    /// Sends `request` and reads the head of the reply, leaving the body to the caller.
    pub async fn open(&self, request: Request) -> Result<Incoming> {
        let proxy = self.proxies.route(&request.url)?;
        let first_hop = proxy.clone().unwrap_or_else(|| request.url.clone());
        let outcome = Box::pin(self.attempt(request, proxy, &first_hop)).await;
        if let Err(problem) = &outcome {
            self.resolver.forget(first_hop.domain().unwrap_or_default());
            if problem.reason == Reason::TlsFailed {
                // The operator may be about to install the missing CA.
                lock(&self.pools).clear();
            }
        }
        outcome
    }

    /// Makes the request. `first_hop` is the proxy if there is one, and otherwise the server.
    async fn attempt(
        &self,
        mut request: Request,
        proxy: Option<Url>,
        first_hop: &Url,
    ) -> Result<Incoming> {
        let peer = Peer::new(request.service, &request.url, proxy.as_ref());
        let route = Route::new(&request, proxy);
        let (client, addresses) = tokio::join!(self.client(&route), self.addresses(first_hop));
        let client = client?;
        let addresses = addresses.map_err(|failed| peer.no_address(&failed.cause))?;
        // Through a proxy the URL must stay as it is. There, the server name only decides which
        // certificate is accepted.
        if !peer.is_proxied() {
            self.apply_server_name(&mut request, &addresses)?;
        }

        let Request { service, method, url, headers, body, limit } = request;
        let time_limit = match service {
            Service::Imds => limits::IMDS_REQUEST_TIMEOUT,
            _ => limits::REQUEST_TIMEOUT,
        };
        let deadline = Instant::now() + time_limit;
        let mut outgoing = client.request(method, url).headers(headers);
        if !body.is_empty() {
            outgoing = outgoing.body(body);
        }
        let response = match timeout_at(deadline, outgoing.send()).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => {
                let problem = route.explain(error, &peer, &addresses).await;
                return Err(with_addresses(problem, &peer, first_hop, &addresses));
            }
            Err(_) => return Err(peer.timed_out(time_limit)),
        };
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED && peer.is_proxied() {
            return Err(peer.proxy_wants_credentials());
        }
        Ok(Incoming { response, peer, limit, deadline, time_limit })
    }

    /// Puts a configured TLS server name in the URL, from which reqwest takes the handshake's SNI.
    /// The request still goes to `addresses`, and keeps its `Host` header.
    fn apply_server_name(&self, request: &mut Request, addresses: &[SocketAddr]) -> Result<()> {
        let Some(ServerName::DnsName(name)) = &self.tls.server_name else {
            return Ok(());
        };
        if let Ok(host) = host_of(&request.url).parse() {
            request.headers.insert(header::HOST, host);
        }
        request.url.set_host(Some(name.as_ref())).map_err(tls::setup_failed)?;
        self.resolver.offer(request.url.domain().unwrap_or_default(), addresses);
        Ok(())
    }

    /// Returns the addresses of `url`'s host, and hands them to reqwest for the request to come.
    async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, dns::LookupFailed> {
        let port = url.port_or_known_default().unwrap_or_default();
        if let Some(ip) = proxy::ip_address(url) {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        let name = url.domain().unwrap_or_default();
        let mut addresses = self.resolver.look_up(name).await?;
        self.resolver.offer(name, &addresses);
        for address in &mut addresses {
            address.set_port(port);
        }
        Ok(addresses)
    }

    async fn client(&self, route: &Route) -> Result<reqwest::Client> {
        let pool = self.pool(route);
        // A client never goes stale.
        pool.get(|_| true, |_| self.build_client(route)).await
    }

    fn pool(&self, route: &Route) -> Pool {
        let mut pools = lock(&self.pools);
        if let Some((_, pool)) = pools.iter().find(|(known, _)| known == route) {
            return pool.clone();
        }
        let pool = Pool::default();
        pools.push((route.clone(), pool.clone()));
        pool
    }

    async fn build_client(&self, route: &Route) -> Result<reqwest::Client> {
        let config = if route.uses_tls {
            let tls = self.tls.clone();
            let task = tokio::task::spawn_blocking(move || tls.config());
            let config = task.await.map_err(tls::setup_failed)?;
            config?
        } else {
            placeholder_config()?
        };
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(config)
            .dns_resolver(self.resolver.clone())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(route.connect_timeout)
            .pool_idle_timeout(POOL_IDLE)
            .user_agent(concat!("nodekeeper/", env!("CARGO_PKG_VERSION")));
        if let Some(proxy) = route.proxy.clone() {
            let proxy =
                reqwest::Proxy::all(proxy).map_err(|e| tls::setup_failed(e.without_url()))?;
            builder = builder.proxy(proxy);
        }
        builder.build().map_err(tls::setup_failed)
    }
}

/// Adds to a failure to connect which addresses the host's name led to, and who said so.
fn with_addresses(
    mut problem: Problem,
    peer: &Peer,
    url: &Url,
    addresses: &[SocketAddr],
) -> Problem {
    let Some(name) = url.domain() else { return problem };
    let is_of_connection =
        matches!(problem.reason, Reason::ConnectFailed | Reason::TlsFailed | Reason::ProxyFailed);
    if !is_of_connection || is_loopback(url) {
        return problem;
    }
    let mut addresses: Vec<IpAddr> = addresses.iter().map(SocketAddr::ip).collect();
    addresses.sort();
    addresses.dedup();
    let list = Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", ");
    if dns::is_pinned(name, &addresses) {
        problem.message += &format!("; /etc/hosts pins its name to {list}");
        if problem.reason == Reason::ConnectFailed {
            let service = peer.service;
            problem.remedy = format!(
                "check that {service} is up at {list} and that no firewall blocks it; correct \
                 /etc/hosts if it has moved"
            );
        }
    } else if peer.service == Service::Kubernetes && !peer.is_proxied() {
        // AWS's own addresses differ at each lookup, and would make each failure look new.
        problem.message += &format!("; DNS gives {list}");
    }
    problem
}

async fn accepts_tcp(addresses: &[SocketAddr]) -> bool {
    let connect = tokio::net::TcpStream::connect(addresses);
    matches!(timeout(TCP_CHECK_TIMEOUT, connect).await, Ok(Ok(_)))
}
