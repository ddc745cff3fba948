//! The one HTTP stack: a request goes out once, and a bounded reply or a named failure comes back.

mod dns;
mod incoming;
mod peer;
mod proxy;
mod tls;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use nodekeeper_core::{Reason, Result, Time};
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;
use zeroize::Zeroizing;

pub(crate) use self::incoming::Incoming;
pub(crate) use self::peer::{Peer, host_of};
pub(crate) use self::proxy::{Proxies, is_loopback};
pub(crate) use self::tls::{Tls, unused as unused_tls};
use crate::single_flight::SingleFlight;
use crate::{Probe, Service, limits, lock};

/// S3 can drop a connection that has been idle for about five seconds.
const POOL_IDLE: Duration = Duration::from_secs(3);
const SECOND_LOOK: Duration = Duration::from_millis(500);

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

    /// This node's clock minus the server's.
    pub fn clock_skew(&self) -> Option<time::Duration> {
        let theirs = httpdate::parse_http_date(self.header("date")?).ok()?;
        Some(Time::from(SystemTime::now()) - Time::from(theirs))
    }

    /// The pause that `Retry-After` asks for, as seconds or as a date on the server's own clock.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?.trim();
        let until = || {
            let date = |text| httpdate::parse_http_date(text).ok();
            date(text)?.duration_since(date(self.header("date")?)?).ok()
        };
        let pause = text.parse().ok().map(Duration::from_secs).or_else(until)?;
        Some(pause.min(limits::MAX_RETRY_AFTER))
    }

    pub fn into_probe(self) -> Probe {
        Probe { clock_skew: self.clock_skew(), host: self.peer.host }
    }
}

/// A header value that `Debug` will not show. None unless `secret` is one word of ASCII.
pub(crate) fn secret_header(prefix: &str, secret: &[u8]) -> Option<HeaderValue> {
    let secret = secret.trim_ascii();
    if secret.is_empty() || !secret.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    sensitive(&*Zeroizing::new([prefix.as_bytes(), secret].concat()))
}

pub(crate) fn sensitive(text: impl AsRef<[u8]>) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_ref()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// What sets one connection pool apart from another.
#[derive(Clone, PartialEq)]
struct Route {
    proxy: Option<Url>,
    secure: bool,
    connect_timeout: Duration,
}

pub(crate) struct Transport {
    tls: Tls,
    proxies: Proxies,
    resolver: Arc<dns::Resolver>,
    pools: Mutex<Vec<(Route, Arc<SingleFlight<reqwest::Client>>)>>,
}

impl Transport {
    pub fn new(tls: Tls, proxies: Proxies) -> Self {
        Self { tls, proxies, resolver: Arc::default(), pools: Mutex::default() }
    }

    /// Any HTTP status is a reply; redirects are not followed.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        self.open(request).await?.read().await
    }

    /// The same, up to the end of the reply's head.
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

    async fn attempt(&self, request: Request, proxy: Option<Url>, hop: &Url) -> Result<Incoming> {
        let Request { service, method, mut url, mut headers, body, limit } = request;
        let (connect_timeout, time_limit) = match service {
            Service::Imds => (limits::IMDS_CONNECT_TIMEOUT, limits::IMDS_REQUEST_TIMEOUT),
            _ => (limits::CONNECT_TIMEOUT, limits::REQUEST_TIMEOUT),
        };
        let peer = Peer::new(service, &url, proxy.as_ref());
        let secure = url.scheme() == "https" || hop.scheme() == "https";
        let route = Route { proxy, secure, connect_timeout };
        let (client, addresses) = tokio::join!(self.client(route), self.addresses(hop));
        let (client, addresses) = (client?, addresses.map_err(|p| peer.no_address(&p.message))?);
        if let (Some(ServerName::DnsName(name)), false) = (&self.tls.server_name, peer.is_proxied())
        {
            // reqwest takes the handshake's SNI from the URL. Through a proxy the URL must stay as
            // it is, and the name only decides which certificate is accepted.
            headers.extend(peer.host.parse().map(|host| (header::HOST, host)));
            url.set_host(Some(name.as_ref())).map_err(tls::unusable)?;
            self.resolver.offer(url.domain().unwrap_or_default(), &addresses);
        }

        let deadline = Instant::now() + time_limit;
        let mut outgoing = client.request(method, url).headers(headers);
        if !body.is_empty() {
            outgoing = outgoing.body(body);
        }
        let response = match timeout_at(deadline, outgoing.send()).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) if error.is_connect() && error.is_timeout() => {
                let tcp_works = secure && accepts_tcp(&addresses).await;
                return Err(peer.no_connection(connect_timeout, tcp_works));
            }
            Ok(Err(error)) => return Err(peer.broken(&error, error.is_connect())),
            Err(_) => return Err(peer.silent(time_limit)),
        };
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED && peer.is_proxied() {
            return Err(peer.proxy_wants_credentials());
        }
        Ok(Incoming { response, peer, limit, deadline, time_limit })
    }

    async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>> {
        let port = url.port_or_known_default().unwrap_or_default();
        if let Some(ip) = proxy::address(url) {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        let name = url.domain().unwrap_or_default();
        let mut addresses = self.resolver.look_up(name).await?;
        self.resolver.offer(name, &addresses);
        addresses.iter_mut().for_each(|address| address.set_port(port));
        Ok(addresses)
    }

    async fn client(&self, route: Route) -> Result<reqwest::Client> {
        let pool = {
            let mut pools = lock(&self.pools);
            let known = pools.iter().find(|(known, _)| *known == route);
            known.map(|(_, pool)| pool.clone()).unwrap_or_else(|| {
                let pool = Arc::<SingleFlight<_>>::default();
                pools.push((route.clone(), pool.clone()));
                pool
            })
        };
        pool.get(|_| true, |_| self.build_client(route)).await
    }

    async fn build_client(&self, route: Route) -> Result<reqwest::Client> {
        let config = if route.secure {
            let tls = self.tls.clone();
            tokio::task::spawn_blocking(move || tls.config()).await.map_err(tls::unusable)??
        } else {
            tls::unused()?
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
        if let Some(proxy) = route.proxy {
            let proxy = reqwest::Proxy::all(proxy).map_err(|e| tls::unusable(e.without_url()))?;
            builder = builder.proxy(proxy);
        }
        builder.build().map_err(tls::unusable)
    }
}

/// One time limit covers TCP and TLS; a bare connection tells which of them hung.
async fn accepts_tcp(addresses: &[SocketAddr]) -> bool {
    matches!(timeout(SECOND_LOOK, tokio::net::TcpStream::connect(addresses)).await, Ok(Ok(_)))
}
