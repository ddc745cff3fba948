//! The far end of a request, and the words for each layer that can fail on the way there.

use std::error::Error;
use std::time::Duration;

use http::StatusCode;
use nodekeeper_core::{Problem, Reason, Time, text};
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError as Certificate};
use url::Url;

use super::tls;
use crate::Service;

const CHECK_PROXY: &str = "check that the proxy is up and allows this host, or exempt the host in \
                           NO_PROXY";

/// Holds host names only: never a path, a password, or an address that changes between attempts.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub service: Service,
    pub host: String,
    proxy: Option<String>,
}

/// `host`, or `host:port` if the port is not the scheme's own.
pub(crate) fn host_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.service, self.host)?;
        self.proxy.iter().try_for_each(|proxy| write!(f, " (through the proxy {proxy})"))
    }
}

impl Peer {
    pub const SET_CLOCK: &str = "set this node's clock: check `timedatectl`, and that chrony or \
                                 systemd-timesyncd reaches its time source";

    pub fn new(service: Service, url: &Url, proxy: Option<&Url>) -> Self {
        Self { service, host: host_of(url), proxy: proxy.map(host_of) }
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

    /// A status that means the same from every service.
    pub fn unexpected(&self, status: StatusCode) -> Problem {
        let message = format!("{self} answered HTTP {}", status.as_u16());
        match status.as_u16() {
            429 => self.throttled("HTTP 429"),
            408 | 500.. => Problem::new(Reason::ServiceUnavailable, message, self.outage_remedy()),
            300..400 => self.bad_reply(format!("sent a redirect (HTTP {})", status.as_u16())),
            other => self.bad_reply(format!("answered HTTP {other}")),
        }
    }

    pub fn throttled(&self, sign: &str) -> Problem {
        Problem::new(
            Reason::Throttled,
            format!("{self} is throttling requests ({sign})"),
            "nodekeeper backs off by itself; if it lasts, find what else calls this service so often",
        )
    }

    fn outage_remedy(&self) -> &'static str {
        match self.service {
            Service::Kubernetes => "if it lasts, check kube-apiserver, etcd and the load balancer",
            _ => "if it lasts, check the AWS Health Dashboard and any proxy on the way",
        }
    }

    pub(super) fn no_address(&self, cause: &str) -> Problem {
        let (name, setting) = match &self.proxy {
            Some(proxy) => (format!("the proxy {proxy}"), "the proxy's name".into()),
            None => (self.host.clone(), self.service.setting()),
        };
        let target = if self.is_proxied() { format!(" at {}", self.host) } else { String::new() };
        Problem::new(
            Reason::DnsFailed,
            format!("DNS lookup of {name} for {}{target} failed: {cause}", self.service),
            format!(
                "check that /etc/resolv.conf names the VPC's resolver and that it knows this name \
                 (a VPC endpoint needs private DNS), or correct {setting}"
            ),
        )
    }

    pub(super) fn no_connection(&self, waited: Duration, tcp_works: bool) -> Problem {
        let cause = format!("no answer within {}", text::span(waited));
        match (tcp_works, self.is_proxied()) {
            (false, _) => self.unreachable(&cause),
            (true, true) => self.proxy_failed(&format!("the tunnel gave {cause}"), CHECK_PROXY),
            (true, false) => self.tls_failed(
                &format!("TCP connects, but the handshake got {cause}"),
                "check for a firewall that filters by host name, and the path's MTU",
            ),
        }
    }

    fn unreachable(&self, cause: &str) -> Problem {
        if self.is_proxied() {
            return self.proxy_failed(&format!("TCP connection failed: {cause}"), CHECK_PROXY);
        }
        let (reason, remedy) = match self.service {
            Service::Imds => (
                Reason::ImdsUnreachable,
                "check that this is an EC2 instance, its network is up, its metadata endpoint is \
                 enabled (in an IPv6-only subnet, with --http-protocol-ipv6) and no local \
                 firewall rule blocks it"
                    .into(),
            ),
            Service::Kubernetes => (
                Reason::ConnectFailed,
                "check that kube-apiserver is running, and the load balancer and security groups \
                 in front of it"
                    .into(),
            ),
            aws => (
                Reason::ConnectFailed,
                format!(
                    "check routes, security groups and network ACLs; a VPC without internet \
                     access needs a VPC endpoint for {aws}, with private DNS or named in {}; an \
                     IPv6-only subnet needs aws.dualstack = true",
                    aws.setting()
                ),
            ),
        };
        Problem::new(reason, format!("TCP connection to {self} failed: {cause}"), remedy)
    }

    fn proxy_failed(&self, cause: &str, remedy: &str) -> Problem {
        let Self { service, host, proxy } = self;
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

    pub(super) fn silent(&self, waited: Duration) -> Problem {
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
    pub(super) fn broken(&self, error: &(dyn Error + 'static), connecting: bool) -> Problem {
        let mut tunnel = None;
        let mut innermost = error;
        for cause in std::iter::successors(Some(error), |&error| cause_of(error)) {
            if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
                return self.tls(tls);
            }
            // hyper does not export the type of a tunnel's error.
            tunnel = tunnel.or(cause.to_string().strip_prefix("tunnel error: ").map(str::to_owned));
            innermost = cause;
        }
        let kind = innermost.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        let hung_up = kind.is_some_and(|kind| {
            use std::io::ErrorKind::*;
            matches!(kind, UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe)
        });
        match tunnel.as_deref() {
            Some("proxy authorization required") => self.proxy_wants_credentials(),
            Some("failed to create underlying connection") => {
                self.unreachable(&innermost.to_string())
            }
            Some(_) => self.proxy_failed("it refused to open a tunnel", CHECK_PROXY),
            None if connecting && hung_up => self.tls_failed(
                "the connection was closed during the handshake",
                "check that the server is up, and for a firewall that filters by host name",
            ),
            None if connecting => self.unreachable(&innermost.to_string()),
            None => self.bad_reply("closed the connection early, or did not answer in HTTP"),
        }
    }

    fn tls_failed(&self, cause: &str, remedy: &str) -> Problem {
        Problem::new(Reason::TlsFailed, format!("TLS with {self} failed: {cause}"), remedy)
    }

    fn tls(&self, error: &rustls::Error) -> Problem {
        let check = format!("check the scheme, host and port in {}", self.service.setting());
        match error {
            rustls::Error::InvalidCertificate(error) => self.bad_certificate(error, &check),
            rustls::Error::AlertReceived(
                alert @ (Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate),
            ) if self.service == Service::Kubernetes => Problem::new(
                Reason::ApiUnauthorized,
                format!("{self} rejected the client certificate (TLS alert {alert:?})"),
                "check that the certificate is in date and signed by the cluster's client CA",
            ),
            rustls::Error::InvalidMessage(_) => self.tls_failed("it does not speak TLS", &check),
            rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(
                Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
            ) => self.tls_failed(
                "it shares no protocol version, cipher or kind of key with this client",
                "let the server speak TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20",
            ),
            rustls::Error::AlertReceived(alert) => {
                let cause = format!("it ended the handshake with TLS alert {}", u8::from(*alert));
                self.tls_failed(&cause, &check)
            }
            _ => self.tls_failed("it broke the rules of the TLS protocol", &check),
        }
    }

    fn bad_certificate(&self, error: &Certificate, check: &str) -> Problem {
        let trust = match self.service {
            Service::Kubernetes => {
                "check the kubeconfig's certificate-authority (or cluster.ca); \
                 insecure-skip-tls-verify is not honoured, since an impostor would get this \
                 node's token and choose its certificate"
            }
            _ => {
                "for a private CA or an inspecting proxy, name its certificate in aws.ca_bundle; \
                 otherwise install the ca-certificates package"
            }
        };
        let (cause, clock_is_suspect) = match error {
            Certificate::NotValidYetContext { not_before, .. } => {
                (format!("is not valid until {}", date(*not_before)), true)
            }
            // AWS renews its certificates; a cluster's do expire.
            Certificate::ExpiredContext { not_after, .. } => {
                (format!("expired at {}", date(*not_after)), self.service != Service::Kubernetes)
            }
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => {
                return self.tls_failed("its certificate is for another name", check);
            }
            error if tls::is_untrusted(error) => {
                return self.tls_failed("its certificate is not signed by a trusted CA", trust);
            }
            other => {
                let remedy = "issue the server an X.509 v3 certificate for server authentication, \
                              with SHA-256 and a P-256 key or an RSA key of at least 2048 bits";
                return self.tls_failed(&format!("its certificate {}", flaw(other)), remedy);
            }
        };
        let cause = format!("by this node's clock, its certificate {cause}");
        if clock_is_suspect {
            let remedy = format!("{}; if it is right, renew that certificate", Self::SET_CLOCK);
            Problem { reason: Reason::ClockSkew, ..self.tls_failed(&cause, &remedy) }
        } else {
            let remedy = "renew the API server's certificate (`kubeadm certs renew apiserver`), \
                          unless this node's clock is wrong";
            self.tls_failed(&cause, remedy)
        }
    }
}

/// Completes "its certificate ...".
fn flaw(error: &Certificate) -> &'static str {
    match (error, tls::detail(error)) {
        (Certificate::InvalidPurpose | Certificate::InvalidPurposeContext { .. }, _) => {
            "is not for server authentication"
        }
        (
            Certificate::UnsupportedSignatureAlgorithmContext { .. }
            | Certificate::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => "uses a signature or key that is too weak or unknown, such as SHA-1",
        (_, Some(webpki::Error::UnsupportedCertVersion)) => "is X.509 v1, which names no host",
        (_, Some(webpki::Error::EndEntityUsedAsCa)) => "is signed by one that is not a CA",
        (
            _,
            Some(webpki::Error::NameConstraintViolation | webpki::Error::PathLenConstraintViolated),
        ) => "is outside what its CA may sign",
        (Certificate::UnhandledCriticalExtension, _)
        | (_, Some(webpki::Error::UnsupportedCriticalExtension)) => {
            "has an unknown critical extension"
        }
        _ => "is malformed",
    }
}

/// `io::Error::source` skips the error that it wraps.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

fn date(moment: UnixTime) -> String {
    let moment = i64::try_from(moment.as_secs()).ok().map(Time::from_unix_timestamp);
    moment.and_then(Result::ok).map_or_else(|| "the far future".into(), text::timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Wrapped twice, as it comes out of the connector.
    fn verdict(service: Service, error: impl Into<rustls::Error>) -> Problem {
        let wrapped = std::io::Error::other(std::io::Error::other(error.into()));
        Peer::new(service, &"https://host.test".parse().unwrap(), None).broken(&wrapped, true)
    }

    #[test]
    fn a_certificate_out_of_date_points_at_the_clock_without_quoting_it() {
        let at = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let early = |now| Certificate::NotValidYetContext { time: at(now), not_before: at(86400) };
        let late = || Certificate::ExpiredContext { time: at(9), not_after: at(0) };
        let problem = verdict(Service::Kubernetes, early(1));
        assert_eq!(problem.reason, Reason::ClockSkew);
        assert!(problem.message.ends_with("not valid until 1970-01-02T00:00:00Z"), "{problem}");
        assert_eq!(problem, verdict(Service::Kubernetes, early(2)));
        assert_eq!(verdict(Service::S3, late()).reason, Reason::ClockSkew);
        assert_eq!(verdict(Service::Kubernetes, late()).reason, Reason::TlsFailed);
    }

    #[test]
    fn only_an_alert_about_our_certificate_counts_as_unauthorized() {
        let reason =
            |alert| verdict(Service::Kubernetes, rustls::Error::AlertReceived(alert)).reason;
        assert_eq!(reason(Alert::CertificateExpired), Reason::ApiUnauthorized);
        assert_eq!(reason(Alert::UnknownCA), Reason::ApiUnauthorized);
        assert_eq!(reason(Alert::InternalError), Reason::TlsFailed);
    }
}
