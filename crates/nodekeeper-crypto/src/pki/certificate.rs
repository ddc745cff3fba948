//! One parsed certificate.

use std::net::IpAddr;

use nodekeeper_core::cert::info::{CertInfo, Dates, San, Subject, Usages};
use nodekeeper_core::{Fingerprint, KeyFingerprint, Result, Time};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Version};

use super::signature::{self, Signature};
use super::{pem, sha256_hex};

pub(super) const LABEL: &str = "CERTIFICATE";

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    der: Vec<u8>,
    /// It describes this certificate alone, with no chain and no CA.
    info: CertInfo,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        Self::read(der).ok_or_else(|| pem::invalid("it holds a damaged X.509 certificate"))
    }

    fn read(der: &[u8]) -> Option<Self> {
        let x509 = parse(der)?;
        let info = CertInfo {
            dates: Dates {
                fingerprint: Fingerprint::from(sha256_hex(der).as_str()),
                not_before: x509.validity().not_before.to_datetime(),
                not_after: x509.validity().not_after.to_datetime(),
            },
            key_fingerprint: KeyFingerprint::from(sha256_hex(x509.public_key().raw).as_str()),
            subject: subject(&x509),
            sans: sans(&x509),
            usages: usages(&x509)?,
            is_ca: x509.is_ca(),
            signed_by: Vec::new(),
            intermediates_end: None,
        };
        Some(Self { der: der.to_vec(), info })
    }

    /// Of this certificate alone; [`describe`](super::describe) takes in a chain and its CAs.
    pub fn info(&self) -> &CertInfo {
        &self.info
    }

    pub fn common_name(&self) -> Option<&str> {
        self.info.subject.common_name.as_deref()
    }

    /// The common name of whoever signed it.
    pub fn issuer_name(&self) -> Option<String> {
        let x509 = parse(&self.der)?;
        x509.issuer().iter_common_name().last().and_then(attribute_text)
    }

    pub fn not_before(&self) -> Time {
        self.info.dates.not_before
    }

    pub fn not_after(&self) -> Time {
        self.info.dates.not_after
    }

    pub fn is_ca(&self) -> bool {
        self.info.is_ca
    }

    /// Hex SHA-256 of the whole certificate.
    pub fn fingerprint(&self) -> &Fingerprint {
        self.info.fingerprint()
    }

    /// Equal to [`PrivateKey::fingerprint`](super::PrivateKey::fingerprint) of its key.
    pub fn key_fingerprint(&self) -> &KeyFingerprint {
        &self.info.key_fingerprint
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn to_pem(&self) -> String {
        pem::encode(LABEL, &self.der)
    }

    /// Whether `issuer` is a CA, and is known to have signed this. Go may still refuse the chain;
    /// [`verify`](super::verify) tells.
    pub(super) fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.signature_by(issuer) == Signature::Good
    }

    /// Whatever is not a CA counts as not having signed.
    pub(super) fn signature_by(&self, issuer: &Certificate) -> Signature {
        match (parse(&self.der), parse(&issuer.der)) {
            (Some(this), Some(issuer)) if may_sign_certificates(&issuer) => {
                signature::check(&this, &issuer)
            }
            _ => Signature::NotTheirs,
        }
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Certificate({:?}, {})", self.common_name(), self.fingerprint())
    }
}

fn subject(x509: &X509Certificate) -> Subject {
    Subject {
        // Of several common names, Kubernetes takes the last.
        common_name: x509.subject().iter_common_name().last().and_then(attribute_text),
        organizations: x509.subject().iter_organization().filter_map(attribute_text).collect(),
    }
}

pub(super) fn attribute_text(attribute: &AttributeTypeAndValue) -> Option<String> {
    attribute.as_str().ok().map(str::to_owned)
}

/// Returns `None` if the extension is damaged. A certificate without it may be used for anything.
fn usages(x509: &X509Certificate) -> Option<Usages> {
    let Some(extension) = x509.extended_key_usage().ok()? else {
        return Some(Usages { client: true, server: true });
    };
    let usage = extension.value;
    Some(Usages { client: usage.any || usage.client_auth, server: usage.any || usage.server_auth })
}

fn may_sign_certificates(x509: &X509Certificate) -> bool {
    // Version 1 has no extension to say that it is a CA, and some old roots are version 1.
    (x509.is_ca() || is_version_1(x509)) && has_key_cert_sign(x509)
}

/// Whether its key usage, if it names any, allows it to sign certificates.
pub(super) fn has_key_cert_sign(x509: &X509Certificate) -> bool {
    match x509.key_usage() {
        Ok(Some(usage)) => usage.value.key_cert_sign() || usage.value.flags == 0,
        Ok(None) => true,
        Err(_) => false,
    }
}

pub(super) fn is_version_1(x509: &X509Certificate) -> bool {
    x509.version() == X509Version::V1
}

fn sans(x509: &X509Certificate) -> Vec<San> {
    match x509.subject_alternative_name() {
        Ok(Some(extension)) => extension.value.general_names.iter().filter_map(san).collect(),
        _ => Vec::new(),
    }
}

/// Returns `None` for a name that is neither a DNS name nor an IP address.
pub(super) fn san(name: &GeneralName) -> Option<San> {
    match *name {
        GeneralName::DNSName(name) => Some(San::Dns(name.to_owned())),
        GeneralName::IPAddress(octets) => {
            if let Ok(v4) = <[u8; 4]>::try_from(octets) {
                return Some(San::Ip(IpAddr::from(v4)));
            }
            let v6 = <[u8; 16]>::try_from(octets).ok()?;
            Some(San::Ip(IpAddr::from(v6)))
        }
        _ => None,
    }
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, x509) = x509_parser::parse_x509_certificate(der).ok()?;
    if rest.is_empty() { Some(x509) } else { None }
}

/// Every certificate in the text, in order: at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>> {
    let found = among(&pem::blocks(pem)?)?;
    if found.is_empty() {
        return Err(pem::invalid("it holds no PEM certificate"));
    }
    Ok(found)
}

/// Parses the certificates among `blocks`, and fails if one of them is damaged.
pub(super) fn among(blocks: &[pem::Block]) -> Result<Vec<Certificate>> {
    let blocks = blocks.iter().filter(|block| block.label == LABEL);
    blocks.map(|block| Certificate::from_der(block.der()?.expose())).collect()
}
