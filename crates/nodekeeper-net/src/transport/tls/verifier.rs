//! Verifies a server as Go does, where that differs from rustls: against `tls-server-name`, with
//! a certificate that is itself among the trusted ones, and with a cluster's CA that rustls cannot use.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::go::{self, Objection};
use super::roots::Roots;

/// Whose rules a server's chain is held to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    #[default]
    Rustls,
    /// Those of rustls, or Go's for a signature that rustls does not verify. A cluster that works
    /// for kubelet, such as one with a CA of RSA-1024, must work for us.
    Cluster,
    /// The same, and Go must accept the chain too. Unlike rustls, it holds a root to its dates,
    /// usages and constraints.
    Kubelet,
}

#[derive(Debug)]
pub struct Verifier {
    pub roots: Roots,
    pub rules: Rules,
    /// In place of the name that was dialled.
    pub name: Option<ServerName<'static>>,
    pub provider: Arc<CryptoProvider>,
}

/// Whether the fault lies only in who vouches for the certificate. Dates are checked before that.
pub fn is_untrusted(error: &CertificateError) -> bool {
    matches!(error, CertificateError::UnknownIssuer | CertificateError::BadSignature)
        || webpki_error(error) == Some(&webpki::Error::CaUsedAsEndEntity)
}

/// Returns webpki's error, for a fault that rustls has no name of its own for.
pub fn webpki_error(error: &CertificateError) -> Option<&webpki::Error> {
    let CertificateError::Other(other) = error else { return None };
    other.0.downcast_ref()
}

/// Whether rustls stopped at a signature. It has checked the leaf's dates before that.
fn is_about_signature(error: &CertificateError) -> bool {
    matches!(
        error,
        CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        let by_go = || go::verify(leaf, intermediates, &self.roots.named, now);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots.store,
            intermediates,
            now,
            algorithms,
        ) {
            // Like Go, accept a certificate that is itself among the trusted ones.
            Err(Error::InvalidCertificate(error))
                if is_untrusted(&error) && self.roots.named.contains(leaf) => {}
            Err(Error::InvalidCertificate(error))
                if is_about_signature(&error) && self.rules != Rules::Rustls =>
            {
                match by_go() {
                    Ok(()) => {}
                    Err(Objection::Refused(_)) => return Err(error.into()),
                    Err(unknown) => return Err(unknown.into()),
                }
            }
            outcome => outcome?,
        }
        if self.rules == Rules::Kubelet {
            by_go()?;
        }
        verify_server_name(&parsed, self.name.as_ref().unwrap_or(dialled))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            leaf,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            leaf,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
