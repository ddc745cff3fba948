//! One parsed certificate, and which root a chain of them leads to.

use nodekeeper_core::{Result, Time};
use x509_parser::{certificate::X509Certificate, x509::AttributeTypeAndValue};

use super::{pem, sha256_hex};

pub(super) const LABEL: &str = "CERTIFICATE";

/// Longer than any real chain; it bounds the signatures that one call checks.
const MAX_INTERMEDIATES: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    der: Vec<u8>,
    common_name: Option<String>,
    organizations: Vec<String>,
    not_before: Time,
    not_after: Time,
    is_ca: bool,
    allows_client_auth: bool,
    key_fingerprint: String,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        Self::read(der).ok_or_else(|| pem::invalid("it holds a damaged X.509 certificate"))
    }

    fn read(der: &[u8]) -> Option<Self> {
        let x509 = parse(der)?;
        let text = |value: &AttributeTypeAndValue| value.as_str().ok().map(str::to_owned);
        let usage = x509.extended_key_usage().ok()?;
        Some(Self {
            der: der.to_vec(),
            // Of several, Kubernetes takes the last.
            common_name: x509.subject().iter_common_name().last().and_then(text),
            organizations: x509.subject().iter_organization().filter_map(text).collect(),
            not_before: x509.validity().not_before.to_datetime(),
            not_after: x509.validity().not_after.to_datetime(),
            is_ca: x509.is_ca(),
            allows_client_auth: usage
                .is_none_or(|usage| usage.value.any || usage.value.client_auth),
            key_fingerprint: sha256_hex(x509.public_key().raw),
        })
    }

    pub fn common_name(&self) -> Option<&str> {
        self.common_name.as_deref()
    }

    pub fn organizations(&self) -> &[String] {
        &self.organizations
    }

    pub fn not_before(&self) -> Time {
        self.not_before
    }

    pub fn not_after(&self) -> Time {
        self.not_after
    }

    pub fn is_ca(&self) -> bool {
        self.is_ca
    }

    /// Also true of a certificate that names no extended usage, as it is for the API server.
    pub fn allows_client_auth(&self) -> bool {
        self.allows_client_auth
    }

    /// Hex SHA-256 of the whole certificate.
    pub fn fingerprint(&self) -> String {
        sha256_hex(&self.der)
    }

    /// Equal to [`PrivateKey::fingerprint`](super::PrivateKey::fingerprint) of its key.
    pub fn key_fingerprint(&self) -> &str {
        &self.key_fingerprint
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn to_pem(&self) -> String {
        pem::encode(LABEL, &self.der)
    }

    fn is_signed_by(&self, issuer: &Certificate) -> bool {
        let (Some(this), Some(issuer)) = (parse(&self.der), parse(&issuer.der)) else {
            return false;
        };
        // Version 1 has no extensions to say that it is a CA; old roots are still like that.
        (issuer.is_ca() || issuer.version().0 == 0)
            && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|u| u.value.key_cert_sign()))
            && this.issuer().as_raw() == issuer.subject().as_raw()
            && this.verify_signature(Some(issuer.public_key())).is_ok()
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Certificate({:?}, {})", self.common_name, self.fingerprint())
    }
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, x509) = x509_parser::parse_x509_certificate(der).ok()?;
    rest.is_empty().then_some(x509)
}

/// Every certificate in the text, in order: at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>> {
    let found = among(&pem::blocks(pem)?)?;
    if found.is_empty() {
        return Err(pem::invalid("it holds no PEM certificate"));
    }
    Ok(found)
}

pub(super) fn among(blocks: &[pem::Block]) -> Result<Vec<Certificate>> {
    let blocks = blocks.iter().filter(|block| block.label == LABEL);
    blocks.map(|block| Certificate::from_der(block.der()?.expose())).collect()
}

/// The root that `chain` (the leaf, then intermediates in any order) verifies up to, by
/// signature. Dates are not considered; of several such roots, the one that lasts longest.
pub fn issuer_in<'a>(chain: &[Certificate], roots: &'a [Certificate]) -> Option<&'a Certificate> {
    let (leaf, rest) = chain.split_first()?;
    let mut unused: Vec<_> = rest.iter().take(MAX_INTERMEDIATES).filter(|c| c.is_ca).collect();
    let mut reached = vec![leaf];
    let mut issuers = Vec::new();
    while let Some(certificate) = reached.pop() {
        issuers.extend(roots.iter().filter(|root| certificate.is_signed_by(root)));
        reached.extend(unused.extract_if(.., |issuer| certificate.is_signed_by(issuer)));
    }
    issuers.into_iter().max_by_key(|root| root.not_after)
}
