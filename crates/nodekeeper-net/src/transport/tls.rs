//! Whom a client trusts and how it identifies itself, turned into a rustls configuration.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nodekeeper_core::{Problem, Reason, Result, Secret};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::limits;

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// A cluster's CA, as PEM. If empty, the system's roots are trusted.
    pub only_ca: Vec<u8>,
    /// A file of further roots.
    pub bundle: Option<PathBuf>,
    /// The name that the server's certificate must hold, if not the URL's host.
    pub server_name: Option<ServerName<'static>>,
    /// A client certificate chain and its key, as PEM.
    pub identity: Option<Secret>,
}

impl Tls {
    /// Reads files, so it belongs on a blocking thread.
    pub(super) fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let roots = Arc::new(self.roots()?);
        let mut config = trusting(roots.clone(), provider.clone())?;
        if let Some(name) = self.server_name.clone() {
            let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider.clone());
            let inner = verifier.build().map_err(unusable)?;
            config.dangerous().set_certificate_verifier(Arc::new(Renamed { name, inner }));
        }
        if let Some(pem) = &self.identity {
            let pair = client_pair(pem.expose(), &provider).map_err(|why| {
                Problem::new(
                    Reason::CertificateUnusable,
                    format!("the client certificate cannot be used for TLS: {why}"),
                    "supply a PEM certificate with its own unencrypted RSA or ECDSA key",
                )
            })?;
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        }
        Ok(config)
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        if self.only_ca.is_empty() {
            roots.add_parsable_certificates(system_roots());
        } else if !add_pem(&mut roots, &self.only_ca) {
            return Err(Problem::new(
                Reason::KubeconfigInvalid,
                "the cluster's CA holds no usable PEM certificate",
                "correct the kubeconfig's certificate-authority, or cluster.ca",
            ));
        }
        if let Some(path) = &self.bundle {
            add_bundle(&mut roots, path)?;
        }
        Ok(roots)
    }
}

/// reqwest wants a TLS configuration even for plain HTTP. This one costs nothing to make.
pub(super) fn unused() -> Result<ClientConfig> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    trusting(Arc::new(RootCertStore::empty()), Arc::new(provider))
}

fn trusting(roots: Arc<RootCertStore>, provider: Arc<CryptoProvider>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub(super) fn unusable(error: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::TlsFailed,
        format!("the TLS client could not be set up: {error}"),
        "check that the system's CA certificates (the ca-certificates package) are installed",
    )
}

/// The distribution's one bundle file where it has one: its directory of links holds the same
/// certificates and takes several times as long to read.
fn system_roots() -> Vec<CertificateDer<'static>> {
    match openssl_probe::probe().cert_file {
        Some(file) if crate::env("SSL_CERT_DIR").is_none() => {
            rustls_native_certs::load_certs_from_paths(Some(&file), None).certs
        }
        _ => rustls_native_certs::load_native_certs().certs,
    }
}

fn add_bundle(roots: &mut RootCertStore, path: &Path) -> Result<()> {
    let refuse = |reason, why: &str| {
        Problem::new(
            reason,
            format!("the CA bundle {} {why}", path.display()),
            "point aws.ca_bundle (or AWS_CA_BUNDLE) at a file of PEM certificates",
        )
    };
    let mut pem = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limits::MAX_CA_BUNDLE as u64 + 1).read_to_end(&mut pem))
        .map_err(|error| refuse(Reason::FileUnreadable, &format!("cannot be read: {error}")))?;
    if pem.len() > limits::MAX_CA_BUNDLE {
        let why = format!("is over the limit of {} bytes", limits::MAX_CA_BUNDLE);
        return Err(refuse(Reason::LimitExceeded, &why));
    }
    if !add_pem(roots, &pem) {
        return Err(refuse(Reason::PemInvalid, "holds no usable PEM certificate in UTF-8"));
    }
    Ok(())
}

/// Whether `pem` held a certificate. Indentation, byte-order marks and files joined without a
/// newline are forgiven.
fn add_pem(roots: &mut RootCertStore, pem: &[u8]) -> bool {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    let text = text.replace("----------BEGIN ", "-----\n-----BEGIN ");
    let tidy = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let certificates = CertificateDer::pem_slice_iter(tidy.as_bytes()).flatten();
    roots.add_parsable_certificates(certificates).0 > 0
}

fn client_pair(pem: &[u8], provider: &CryptoProvider) -> Result<CertifiedKey, &'static str> {
    let chain = CertificateDer::pem_slice_iter(pem).flatten().collect::<Vec<_>>();
    if chain.is_empty() {
        return Err("it holds no certificate");
    }
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it holds no private key")?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| "its key is unsupported")?;
    let pair = CertifiedKey::new(chain, key);
    // Other errors are let through: rustls cannot parse X.509 v1, which the API server accepts.
    match pair.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err("the key belongs to another certificate")
        }
        _ => Ok(pair),
    }
}

/// Full verification, against a kubeconfig's `tls-server-name`.
#[derive(Debug)]
struct Renamed {
    name: ServerName<'static>,
    inner: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Renamed {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.inner.verify_server_cert(leaf, intermediates, &self.name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
