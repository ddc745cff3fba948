//! The instance metadata service: version 2 only, and never through a proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderValue, Method, StatusCode};
use nodekeeper_core::identity::{Identity, Unknown};
use nodekeeper_core::join::Lifecycle;
use nodekeeper_core::{Problem, Reason, Result};
use serde::Deserialize;
use url::Url;

use super::credentials::RoleCredentials;
use super::options::{self, IMDS_IPV4, IMDS_IPV6, Options};
use crate::single_flight::SingleFlight;
use crate::transport::{Proxies, Reply, Request, Tls, Transport, host_of, secret_header};
use crate::{Counters, Probe, Service, limits};

/// Far more than any instance type takes.
const MAX_INTERFACES: usize = 256;
const TOKEN_SECONDS: u16 = 21600;
const TOKEN_REUSE: Duration = Duration::from_secs(TOKEN_SECONDS as u64 / 2);

/// Clones share one token and one set of role credentials.
#[derive(Clone)]
pub struct Imds(Arc<Shared>);

struct Shared {
    endpoints: Vec<Url>,
    transport: Transport,
    counters: Counters,
    session: SingleFlight<Session>,
    role: SingleFlight<RoleCredentials>,
}

/// A token, and the endpoint that gave it.
#[derive(Clone)]
struct Session {
    endpoint: Url,
    token: HeaderValue,
    opened: SystemTime,
    probe: Probe,
}

impl Imds {
    /// With no endpoint in `options`, EC2's IPv4 address is tried and then its IPv6 one.
    pub fn new(options: &Options, counters: Counters) -> Result<Self> {
        match &options.imds {
            Some(url) => Self::at(&[url.as_str()], options, counters),
            None => Self::at(&[IMDS_IPV4, IMDS_IPV6], options, counters),
        }
    }

    pub(crate) fn at(endpoints: &[&str], options: &Options, counters: Counters) -> Result<Self> {
        let endpoints =
            endpoints.iter().copied().map(options::parse_endpoint).collect::<Result<_, _>>();
        let endpoints = endpoints.map_err(|why| {
            let message = format!("aws.endpoints.imds: {why}");
            Problem::new(
                Reason::ConfigInvalid,
                message,
                "remove that setting, which EC2 does not need",
            )
        })?;
        let tls = Tls { bundle: options.ca_bundle.clone(), ..Tls::default() };
        Ok(Self(Arc::new(Shared {
            endpoints,
            transport: Transport::new(tls, Proxies::default()),
            counters,
            session: SingleFlight::default(),
            role: SingleFlight::default(),
        })))
    }

    /// Reads the instance's identity, with the addresses of every interface if they can be had.
    pub async fn identity(&self) -> Result<Identity> {
        let (identity, addresses) = tokio::join!(self.primary_identity(), self.addresses());
        Ok(Identity { addresses: addresses.ok(), ..identity? })
    }

    /// Reads the private IPv4 addresses of every interface.
    pub async fn addresses(&self) -> Result<Vec<Ipv4Addr>> {
        const MACS: &str = "meta-data/network/interfaces/macs";
        let mut all = Vec::new();
        for mac in self.get(&format!("{MACS}/"), parse_macs).await?.unwrap_or_default() {
            let addresses = self.get(&format!("{MACS}/{mac}/local-ipv4s"), parse_ipv4s).await?;
            all.extend(addresses.unwrap_or_default());
        }
        Ok(all)
    }

    /// Reads the identity without the addresses of the other interfaces. That takes two round
    /// trips: the token, then three reads side by side.
    pub async fn primary_identity(&self) -> Result<Identity> {
        const DOCUMENT: &str = "dynamic/instance-identity/document";
        let (document, hostname, ipv6) = tokio::join!(
            self.get(DOCUMENT, parse_document),
            self.get("meta-data/local-hostname", parse_hostname),
            self.get("meta-data/ipv6", parse_ipv6),
        );
        let identity = document?.ok_or_else(|| {
            Problem::new(
                Reason::BadReply,
                format!("IMDS at {} has no /latest/{DOCUMENT}", host_of(self.first_endpoint())),
                "check aws.endpoints.imds, and that this is an EC2 instance",
            )
        })?;
        let unknown =
            Unknown { hostname: hostname.clone().err(), ipv6: ipv6.clone().err(), addresses: None };
        Ok(Identity {
            imds_hostname: hostname.ok().flatten(),
            ipv6: ipv6.ok().flatten(),
            unknown,
            ..identity
        })
    }

    /// Returns the name of the instance's IAM role, having checked that it has credentials.
    pub async fn role(&self) -> Result<String> {
        let fresh = |loaded: &RoleCredentials| loaded.is_fresh(SystemTime::now());
        Ok(self.0.role.get(fresh, |_| RoleCredentials::fetch(self)).await?.role)
    }

    /// Reads the state that the instance's Auto Scaling group is taking it to.
    pub async fn target_lifecycle(&self) -> Result<Lifecycle> {
        let state = self.get("meta-data/autoscaling/target-lifecycle-state", |text| {
            Ok(if text == "InService" { Lifecycle::InService } else { Lifecycle::OutOfService })
        });
        Ok(state.await?.unwrap_or(Lifecycle::Absent))
    }

    /// Checks that IMDS answers, by asking for a new token.
    pub async fn probe(&self) -> Result<Probe> {
        Ok(self.0.session.get(|_| false, |previous| self.open(previous)).await?.probe)
    }

    fn first_endpoint(&self) -> &Url {
        &self.0.endpoints[0]
    }

    pub(super) fn role_cache(&self) -> &SingleFlight<RoleCredentials> {
        &self.0.role
    }

    /// Reads the value at `/latest/<path>`, or returns `None` if there is none. The error of `parse`
    /// says what is wrong with a value without repeating it.
    pub(super) async fn get<T>(
        &self,
        path: &str,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>> {
        let mut session = self.session(None).await?;
        let mut reply = self.read(&session, path).await;
        if let Some(problem) = self.session_failure(&reply) {
            self.count(&session.endpoint, Some(&problem));
            session = self.session(Some(&session)).await?;
            reply = self.read(&session, path).await;
        }
        let outcome = reply.and_then(|reply| read_value(&reply, path, parse));
        self.count(&session.endpoint, outcome.as_ref().err());
        outcome
    }

    /// Returns the problem with a read if a new session may mend it: the token was refused, or the
    /// endpoint is out of reach and there is another to try.
    fn session_failure(&self, reply: &Result<Reply>) -> Option<Problem> {
        match reply {
            Ok(reply) if reply.status == StatusCode::UNAUTHORIZED => Some(refused(reply)),
            Err(problem) if is_unreachable(problem) && self.0.endpoints.len() > 1 => {
                Some(problem.clone())
            }
            _ => None,
        }
    }

    async fn read(&self, session: &Session, path: &str) -> Result<Reply> {
        let mut request = request(Method::GET, &session.endpoint, path);
        request.headers.insert("x-aws-ec2-metadata-token", session.token.clone());
        self.0.transport.send(request).await
    }

    /// Returns the cached session, or opens a new one if that is old or is the `rejected` one.
    async fn session(&self, rejected: Option<&Session>) -> Result<Session> {
        let usable = |session: &Session| {
            rejected.is_none_or(|rejected| rejected.opened != session.opened)
                && session.opened.elapsed().is_ok_and(|age| age < TOKEN_REUSE)
        };
        self.0.session.get(usable, |previous| self.open(previous)).await
    }

    /// Opens a session at the endpoint that worked last, or at the other if that is out of reach.
    async fn open(&self, previous: Option<Session>) -> Result<Session> {
        let first = match &previous {
            Some(session) => &session.endpoint,
            None => self.first_endpoint(),
        };
        let first_problem = match self.open_at(first).await {
            Err(problem) if is_unreachable(&problem) => problem,
            outcome => return outcome,
        };
        let Some(other) = self.0.endpoints.iter().find(|endpoint| *endpoint != first) else {
            return Err(first_problem);
        };
        match self.open_at(other).await {
            Err(problem) if is_unreachable(&problem) => {
                let message = format!("{}; {}", first_problem.message, problem.message);
                Err(Problem { message, ..problem })
            }
            outcome => outcome,
        }
    }

    async fn open_at(&self, endpoint: &Url) -> Result<Session> {
        let mut request = request(Method::PUT, endpoint, "api/token");
        request.headers.insert("x-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS.into());
        request.headers.insert(http::header::CONTENT_LENGTH, 0.into());
        let outcome = match self.0.transport.send(request).await {
            Ok(reply) => read_session(&reply, endpoint),
            Err(problem) if problem.reason == Reason::RequestTimedOut => Err(hop_limit(endpoint)),
            Err(problem) => Err(problem),
        };
        self.count(endpoint, outcome.as_ref().err());
        outcome
    }

    fn count(&self, endpoint: &Url, failure: Option<&Problem>) {
        self.0.counters.record(Service::Imds, &host_of(endpoint), failure);
    }
}

fn request(method: Method, endpoint: &Url, path: &str) -> Request {
    let mut url = endpoint.clone();
    url.set_path(&format!("{}/latest/{path}", endpoint.path().trim_end_matches('/')));
    Request::new(Service::Imds, method, url, limits::MAX_IMDS_REPLY)
}

fn read_session(reply: &Reply, endpoint: &Url) -> Result<Session> {
    if reply.status != StatusCode::OK {
        return Err(refused(reply));
    }
    let Some(token) = secret_header("", &reply.body) else {
        return Err(reply.peer.bad_reply("sent something other than a session token"));
    };
    Ok(Session {
        endpoint: endpoint.clone(),
        token,
        opened: SystemTime::now(),
        probe: reply.probe(),
    })
}

fn read_value<T>(
    reply: &Reply,
    path: &str,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>> {
    match reply.status {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(None),
        _ => return Err(refused(reply)),
    }
    let parsed = match std::str::from_utf8(&reply.body) {
        Ok(text) => parse(text.trim()),
        Err(_) => Err("is not text"),
    };
    match parsed {
        Ok(value) => Ok(Some(value)),
        Err(why) => Err(reply.peer.bad_reply(format!("sent a /latest/{path} that {why}"))),
    }
}

fn is_unreachable(problem: &Problem) -> bool {
    problem.reason == Reason::ImdsUnreachable
}

fn refused(reply: &Reply) -> Problem {
    match reply.status {
        StatusCode::FORBIDDEN => Problem::new(
            Reason::ImdsDisabled,
            format!("{} answered HTTP 403: it is turned off for this instance", reply.peer),
            "run `aws ec2 modify-instance-metadata-options --instance-id ID --http-endpoint enabled`",
        ),
        StatusCode::UNAUTHORIZED => reply.peer.bad_reply("refused its own token (HTTP 401)"),
        status => reply.peer.unexpected(status),
    }
}

fn hop_limit(endpoint: &Url) -> Problem {
    Problem::new(
        Reason::ImdsHopLimit,
        format!(
            "IMDS at {} took the connection, but its token never arrived: most likely the reply's \
             hop limit is too low. IMDSv1 is never used",
            host_of(endpoint)
        ),
        "outside the host's network namespace, run `aws ec2 modify-instance-metadata-options \
         --instance-id ID --http-put-response-hop-limit 2`",
    )
}

fn parse_document(text: &str) -> Result<Identity, &'static str> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document {
        instance_id: String,
        region: String,
        availability_zone: String,
        private_ip: Option<String>,
    }
    let document: Document =
        serde_json::from_str(text).map_err(|_| "is not an identity document")?;
    let ipv4 = match document.private_ip.filter(|ip| !ip.is_empty()).map(|ip| ip.parse()) {
        Some(Ok(IpAddr::V4(ip))) if !ip.is_unspecified() => Some(ip),
        Some(Err(_)) => return Err("has a bad privateIp"),
        _ => None,
    };
    Ok(Identity {
        instance_id: document.instance_id.parse().map_err(|_| "has a bad instanceId")?,
        region: document.region.parse().map_err(|_| "has a bad region")?,
        zone: document.availability_zone.parse().map_err(|_| "has a bad availabilityZone")?,
        ipv4,
        ipv6: None,
        imds_hostname: None,
        addresses: None,
        unknown: Unknown::default(),
    })
}

/// Reads the first of the host names. Only its first label is checked, since that is EC2's own: the
/// DHCP domain after it may be anything.
fn parse_hostname(text: &str) -> Result<String, &'static str> {
    let name = text.split_whitespace().next().ok_or("is empty")?;
    let mut label = name.bytes().take_while(|&b| b != b'.');
    if name.len() > 1024 || !label.all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err("is not a host name");
    }
    Ok(name.to_ascii_lowercase())
}

fn parse_ipv6(text: &str) -> Result<Ipv6Addr, &'static str> {
    let first = text.split_whitespace().next().ok_or("is empty")?;
    first.parse().map_err(|_| "is not an IPv6 address")
}

fn parse_macs(text: &str) -> Result<Vec<String>, &'static str> {
    let macs: Vec<_> = text.split_whitespace().map(|line| line.trim_end_matches('/')).collect();
    if macs.is_empty() || macs.len() > MAX_INTERFACES || !macs.iter().all(|mac| is_mac(mac)) {
        return Err("is not a list of interfaces");
    }
    Ok(macs.into_iter().map(str::to_owned).collect())
}

fn is_mac(text: &str) -> bool {
    text.len() == 17 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b':')
}

fn parse_ipv4s(text: &str) -> Result<Vec<Ipv4Addr>, &'static str> {
    let parsed: Result<Vec<Ipv4Addr>, _> = text.split_whitespace().map(str::parse).collect();
    match parsed {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses),
        _ => Err("is not a list of addresses"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(region: &str, private_ip: &str) -> Result<Identity, &'static str> {
        parse_document(&format!(
            r#"{{"instanceId": "i-0123456789abcdef0", "region": "{region}",
                 "availabilityZone": "eu-west-1a", "privateIp": {private_ip}}}"#
        ))
    }

    #[test]
    fn an_ipv4_address_is_optional() {
        assert_eq!(document("eu-west-1", r#""10.0.0.5""#).unwrap().ipv4, "10.0.0.5".parse().ok());
        for absent in ["null", r#""""#, r#""2001:db8::5""#, r#""0.0.0.0""#] {
            assert_eq!(document("eu-west-1", absent).unwrap().ipv4, None);
        }
    }

    #[test]
    fn every_value_is_checked() {
        assert_eq!(document("eu-west-1.example/", "null"), Err("has a bad region"));
        assert_eq!(document("eu-west-1", r#""ten""#), Err("has a bad privateIp"));
        assert!(parse_document("<html>").is_err());
        assert!(parse_hostname("<html> 401").is_err());
        for odd in ["", "<html>", "../../api/"] {
            assert!(
                parse_ipv6(odd).is_err() && parse_macs(odd).is_err() && parse_ipv4s(odd).is_err()
            );
        }
    }

    #[test]
    fn the_first_host_name_is_taken_in_lower_case() {
        let name = parse_hostname("ip-10-0-0-5.Corp_A.Example b.example");
        assert_eq!(name, Ok("ip-10-0-0-5.corp_a.example".into()));
    }
}
