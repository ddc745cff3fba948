//! Explains a failed TLS handshake: what was wrong with either certificate, or with the protocol.

use nodekeeper_core::{Problem, Reason, Time, text};
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError};

use super::Peer;
use crate::Service;
use crate::transport::tls::{self, Objection};

impl Peer {
    pub(super) fn explain_tls(&self, error: &rustls::Error) -> Problem {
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

    /// The problem for a server certificate that was refused. `check_address` is the remedy for one
    /// that belongs to another server.
    fn bad_certificate(&self, error: &CertificateError, check_address: &str) -> Problem {
        if let Some(objection) = Objection::within(error) {
            return self.not_for_go(objection);
        }
        match error {
            CertificateError::NotValidYetContext { not_before, .. } => {
                self.clock_is_suspect(&format!("is not valid until {}", date(*not_before)))
            }
            CertificateError::ExpiredContext { not_after, .. } => self.expired(*not_after),
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                self.tls_failed("its certificate is for another name", check_address)
            }
            error if tls::is_untrusted(error) => self.untrusted(),
            other => {
                let remedy = "issue the server an X.509 v3 certificate for server authentication, \
                              with SHA-256 and a P-256 key or an RSA key of at least 2048 bits";
                self.tls_failed(&format!("its certificate {}", flaw(other)), remedy)
            }
        }
    }

    fn not_for_go(&self, objection: &Objection) -> Problem {
        match objection {
            Objection::Refused(why) => self.tls_failed(
                &format!("kubelet would refuse its certificate: {why}"),
                "publish a CA certificate that is in date and may sign this server's",
            ),
            Objection::Unknown(why) => Problem::new(
                Reason::TlsUnchecked,
                format!("the certificate of {self} cannot be checked: {why}"),
                "issue that certificate again, with SHA-256 and a P-256 or RSA-2048 CA",
            ),
        }
    }

    fn untrusted(&self) -> Problem {
        let remedy = match self.service {
            Service::Kubernetes => {
                "check the kubeconfig's certificate-authority (or cluster.ca); \
                 insecure-skip-tls-verify is not honoured"
            }
            Service::Etcd => "check etcd's --trusted-ca-file",
            _ => "name its CA in aws.ca_bundle; AWS's own come with the ca-certificates package",
        };
        self.tls_failed("its certificate is not signed by a trusted CA", remedy)
    }

    fn expired(&self, not_after: UnixTime) -> Problem {
        let what = format!("expired at {}", date(not_after));
        if self.service == Service::Etcd {
            let cause = format!("by this node's clock, its certificate {what}");
            return self.tls_failed(&cause, "renew it (`kubeadm certs renew etcd-server`)");
        }
        // AWS renews its certificates in time. Those of a cluster do expire.
        if self.service != Service::Kubernetes {
            return self.clock_is_suspect(&what);
        }
        let remedy = "renew the API server's certificate (`kubeadm certs renew apiserver`)";
        self.tls_failed(&format!("by this node's clock, its certificate {what}"), remedy)
    }

    /// Blames this node's clock for a certificate's dates. `what` completes "its certificate ...".
    fn clock_is_suspect(&self, what: &str) -> Problem {
        let cause = format!("by this node's clock, its certificate {what}");
        Problem { reason: Reason::ClockSkew, ..self.tls_failed(&cause, Self::SET_CLOCK) }
    }
}

/// Says what is wrong with a certificate, to complete "its certificate ...".
fn flaw(error: &CertificateError) -> &'static str {
    match (error, tls::webpki_error(error)) {
        (CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. }, _) => {
            "is not for server authentication"
        }
        (
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => "uses a signature or key that is too weak or unknown, such as SHA-1",
        (_, Some(webpki::Error::UnsupportedCertVersion)) => "is X.509 v1, which names no host",
        (_, Some(webpki::Error::EndEntityUsedAsCa)) => "is signed by one that is not a CA",
        (
            _,
            Some(webpki::Error::NameConstraintViolation | webpki::Error::PathLenConstraintViolated),
        ) => "is outside what its CA may sign",
        (CertificateError::UnhandledCriticalExtension, _)
        | (_, Some(webpki::Error::UnsupportedCriticalExtension)) => {
            "has an unknown critical extension"
        }
        _ => "is malformed",
    }
}

fn date(time: UnixTime) -> String {
    let seconds = i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
    match Time::from_unix_timestamp(seconds) {
        Ok(time) => text::timestamp(time),
        Err(_) => "the far future".into(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::transport::peer::Stage;

    /// Wrapped twice, as it comes out of the connector.
    fn explained(service: Service, error: impl Into<rustls::Error>) -> Problem {
        let wrapped = std::io::Error::other(std::io::Error::other(error.into()));
        Peer::new(service, &"https://host.test".parse().unwrap(), None)
            .broken(&wrapped, Stage::Connecting)
    }

    #[test]
    fn a_certificate_out_of_date_points_at_the_clock_without_quoting_it() {
        let at = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let early =
            |now| CertificateError::NotValidYetContext { time: at(now), not_before: at(86400) };
        let late = || CertificateError::ExpiredContext { time: at(9), not_after: at(0) };
        let problem = explained(Service::Kubernetes, early(1));
        assert_eq!(problem.reason, Reason::ClockSkew);
        assert!(problem.message.ends_with("not valid until 1970-01-02T00:00:00Z"), "{problem}");
        assert_eq!(problem, explained(Service::Kubernetes, early(2)));
        assert_eq!(explained(Service::S3, late()).reason, Reason::ClockSkew);
        assert_eq!(explained(Service::Kubernetes, late()).reason, Reason::TlsFailed);
    }

    #[test]
    fn only_an_alert_about_our_certificate_counts_as_unauthorized() {
        let reason =
            |alert| explained(Service::Kubernetes, rustls::Error::AlertReceived(alert)).reason;
        assert_eq!(reason(Alert::CertificateExpired), Reason::ApiUnauthorized);
        assert_eq!(reason(Alert::UnknownCA), Reason::ApiUnauthorized);
        assert_eq!(reason(Alert::InternalError), Reason::TlsFailed);
    }
}
