//! Whom a client trusts and how it identifies itself, turned into a rustls configuration.

mod go;
mod roots;
mod verifier;

use std::path::PathBuf;
use std::sync::Arc;

use nodekeeper_core::{Problem, Reason, Result, Secret};
use nodekeeper_crypto::pki::Pair;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

pub(super) use self::go::Objection;
use self::roots::Roots;
pub(crate) use self::verifier::Rules;
use self::verifier::Verifier;
pub(super) use self::verifier::{is_untrusted, webpki_error};

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// A cluster's CA, as PEM. If empty, the system's roots are trusted.
    pub only_ca: Vec<u8>,
    pub rules: Rules,
    /// A file of further roots.
    pub bundle: Option<PathBuf>,
    /// The name that the server's certificate must hold, if not the URL's host.
    pub server_name: Option<ServerName<'static>>,
    /// A client certificate chain and its key, as PEM.
    pub identity: Option<Secret>,
}

impl Tls {
    /// Builds the rustls configuration. It reads files, so it belongs on a blocking thread.
    pub(super) fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let roots = Roots::read(&self.only_ca, self.bundle.as_deref())?;
        let mut config = trusting_nobody(provider.clone())?;
        if let Some(pem) = &self.identity {
            let pair = client_pair(pem.expose(), &provider).map_err(|problem| Problem {
                reason: Reason::CertificateUnusable,
                ..problem.about("the client certificate cannot be used for TLS")
            })?;
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        }
        let verifier =
            Verifier { roots, rules: self.rules, name: self.server_name.clone(), provider };
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        Ok(config)
    }
}

/// Returns a configuration that trusts nobody and costs nothing to make. reqwest wants one even for
/// plain HTTP.
pub(crate) fn placeholder_config() -> Result<ClientConfig> {
    trusting_nobody(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
}

fn trusting_nobody(provider: Arc<CryptoProvider>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(setup_failed)?;
    Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

pub(super) fn setup_failed(error: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::TlsFailed,
        format!("the TLS client could not be set up: {error}"),
        "check that the system's CA certificates (the ca-certificates package) are installed",
    )
}

/// Loads a client's certificate chain and key, which are both in `pem`.
fn client_pair(pem: &[u8], provider: &CryptoProvider) -> Result<CertifiedKey> {
    let pair = Pair::from_pem(pem, pem)?;
    pair.key().check_can_sign()?;
    let Some(key) = signing_key(pair.key().der(), provider) else {
        let remedy = "issue a certificate for a P-256 key, or an RSA key of 2048 to 4096 bits";
        let message = "TLS cannot sign with its key";
        return Err(Problem::new(Reason::CertificateUnusable, message, remedy));
    };
    let chain = pair.chain().iter().map(|certificate| certificate.der().to_vec().into());
    Ok(CertifiedKey::new(chain.collect(), key))
}

fn signing_key(der: &[u8], provider: &CryptoProvider) -> Option<Arc<dyn SigningKey>> {
    let key = PrivateKeyDer::try_from(der).ok()?;
    provider.key_provider.load_private_key(key.clone_key()).ok()
}
