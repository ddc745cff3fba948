//! Where a stand-in listens, and whether it speaks TLS.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio::net::{TcpListener, TcpSocket};

use crate::Ca;

/// By default plain HTTP on a free port of 127.0.0.1.
#[derive(Clone)]
pub struct Listen {
    pub(crate) addr: SocketAddr,
    pub(crate) tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Default for Listen {
    fn default() -> Self {
        Self { addr: (Ipv4Addr::LOCALHOST, 0).into(), tls: None }
    }
}

impl Listen {
    /// For example `127.0.0.2:443` or `[::1]:0`.
    pub fn on(addr: &str) -> Self {
        Self { addr: addr.parse().expect("an IP address and a port"), tls: None }
    }

    /// Serves TLS with a certificate from `ca` for `names`, which may be wildcards or addresses,
    /// and for the address listened on.
    pub fn tls(mut self, ca: &Ca, names: &[&str]) -> Self {
        let address = self.addr.ip().to_string();
        let pair = ca.server(&[names, &[address.as_str()]].concat());
        let certificate = CertificateDer::from_pem_slice(pair.cert_pem.as_bytes()).expect("PEM");
        let key = PrivateKeyDer::from_pem_slice(pair.key_pem.as_bytes()).expect("PEM");
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = AnyClient(provider.signature_verification_algorithms);
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default protocol versions")
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(vec![certificate], key)
            .expect("a matching pair");
        self.tls = Some(Arc::new(config).into());
        self
    }
}

/// A port that nothing else will be handed, and that refuses connections until somebody listens on
/// it with `SO_REUSEADDR`. Finding a free port and then letting go of it would be a race.
pub struct ReservedPort(TcpSocket);

impl ReservedPort {
    pub fn loopback() -> Self {
        Self::on(Listen::default().addr)
    }

    pub fn on(addr: SocketAddr) -> Self {
        Self(bind(addr).unwrap_or_else(|error| panic!("cannot bind {addr}: {error}")))
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().expect("a bound socket")
    }
}

fn bind(addr: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    Ok(socket)
}

/// Retries, since a child between fork and exec can hold the previous listener open for a moment.
pub(super) async fn open(addr: SocketAddr) -> TcpListener {
    let mut attempts = 0..500;
    loop {
        match bind(addr).and_then(|socket| socket.listen(1024)) {
            Ok(listener) => return listener,
            Err(error) if attempts.next().is_none() => panic!("cannot listen on {addr}: {error}"),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Like kube-apiserver, the handshake only proves possession of the key; whether the certificate
/// is any good is judged for each request.
#[derive(Debug)]
struct AnyClient(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
