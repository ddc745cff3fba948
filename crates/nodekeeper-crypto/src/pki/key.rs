//! A private key in any of the three encodings that kubelet reads.

mod layout;
mod rsa;

use std::sync::Arc;

use nodekeeper_core::{KeyFingerprint, Problem, Reason, Result, Secret};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use x509_parser::asn1_rs::Tag;
use zeroize::Zeroizing;

use super::{Certificate, pem, sha256_hex};

const PKCS8: &str = "PRIVATE KEY";
const PKCS1: &str = "RSA PRIVATE KEY";
const SEC1: &str = "EC PRIVATE KEY";

#[derive(Clone)]
pub struct PrivateKey {
    material: Arc<Material>,
    label: &'static str,
}

/// A key in the form that rcgen signs with.
pub(super) struct Material(Kind);

enum Kind {
    Signing(Zeroizing<KeyPair>),
    /// An RSA key that kubelet can use and AWS-LC cannot. It is kept and matched with its
    /// certificate, but it cannot sign here.
    OtherRsa {
        der: Secret,
        public: rsa::PublicHalf,
    },
}

impl PrivateKey {
    /// A new P-256 key, which is what kubelet would make.
    #[expect(clippy::expect_used, reason = "AWS-LC aborts by itself when it has no randomness")]
    pub fn generate() -> Self {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a P-256 key");
        Self { material: Arc::new(Material(Kind::Signing(Zeroizing::new(pair)))), label: PKCS8 }
    }

    /// The first key in the text.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        let blocks = pem::blocks(pem)?;
        let block = blocks.iter().find(|block| is_key(block));
        Self::from_block(block.ok_or_else(|| pem::invalid("it holds no PEM private key"))?)
    }

    pub(super) fn from_block(block: &pem::Block) -> Result<Self> {
        if block.is_encrypted() {
            return Err(Problem::new(
                Reason::PemInvalid,
                "its private key is encrypted with a passphrase",
                "remove the passphrase: openssl pkey -in OLD -out NEW",
            ));
        }
        let der = block.der()?;
        // The content decides the encoding, since labels are often wrong. Kubelet does the same.
        let label = label_of(der.expose()).ok_or_else(|| unusable(&der))?;
        let kind = match KeyPair::try_from(der.expose()) {
            Ok(pair) => Kind::Signing(Zeroizing::new(pair)),
            Err(_) => {
                let public = rsa::public_half(der.expose()).ok_or_else(|| unusable(&der))?;
                Kind::OtherRsa { der, public }
            }
        };
        Ok(Self { material: Arc::new(Material(kind)), label })
    }

    /// In the encoding that it was read in; PKCS#8 if it was generated.
    pub fn to_pem(&self) -> Secret {
        Secret::new(pem::encode(self.label, self.der()))
    }

    /// In the same encoding as [`to_pem`](Self::to_pem).
    pub fn der(&self) -> &[u8] {
        match &self.material.0 {
            Kind::Signing(pair) => pair.serialized_der(),
            Kind::OtherRsa { der, .. } => der.expose(),
        }
    }

    /// Fails for a key that Go can sign with and we cannot. The key itself is sound.
    pub fn check_can_sign(&self) -> Result<()> {
        let Kind::OtherRsa { public, .. } = &self.material.0 else { return Ok(()) };
        Err(Problem::new(
            Reason::CertificateUnusable,
            format!(
                "its RSA key of {} bits and {} primes is sound, but nodekeeper signs only with \
                 2048 to 8192 bits and 2 primes",
                public.bits, public.primes
            ),
            "issue a certificate for a P-256 key, or an RSA key of 2048 bits",
        ))
    }

    pub fn matches(&self, certificate: &Certificate) -> bool {
        self.fingerprint() == *certificate.key_fingerprint()
    }

    /// Hex SHA-256 of the public key, as a DER SubjectPublicKeyInfo.
    pub fn fingerprint(&self) -> KeyFingerprint {
        KeyFingerprint::from(sha256_hex(&self.material.subject_public_key_info()).as_str())
    }

    /// Whether its public half is one of those in `pem`, as in kubeadm's `sa.pub`.
    pub fn is_among_public_keys(&self, pem: &[u8]) -> bool {
        let own = self.material.subject_public_key_info();
        let blocks = pem::blocks(pem).unwrap_or_default();
        blocks.iter().any(|block| block.der().is_ok_and(|der| der.expose() == own))
    }

    pub(super) fn signer(&self) -> &Material {
        &self.material
    }
}

impl PublicKeyData for Material {
    fn der_bytes(&self) -> &[u8] {
        match &self.0 {
            Kind::Signing(pair) => pair.der_bytes(),
            Kind::OtherRsa { public, .. } => &public.der,
        }
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match &self.0 {
            Kind::Signing(pair) => pair.algorithm(),
            Kind::OtherRsa { .. } => &rcgen::PKCS_RSA_SHA256,
        }
    }
}

impl SigningKey for Material {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        match &self.0 {
            Kind::Signing(pair) => pair.sign(message),
            Kind::OtherRsa { .. } => Err(rcgen::Error::UnsupportedSignatureAlgorithm),
        }
    }
}

/// The problem for a key that cannot be loaded.
fn unusable(der: &Secret) -> Problem {
    if !layout::is_unsupported(der.expose()) {
        return pem::invalid("its private key is damaged");
    }
    Problem::new(
        Reason::PemInvalid,
        "its private key is damaged, or of a kind that Go's TLS does not use",
        "use RSA, Ed25519, or one of the named curves P-256, P-384 and P-521",
    )
}

/// Whether `block` holds a key with an algorithm, curve or size that we do not support.
pub(super) fn is_unsupported(block: &pem::Block) -> bool {
    block.der().is_ok_and(|der| layout::is_unsupported(der.expose()))
}

/// Whether `bytes` are a private key in DER, of any kind.
pub(super) fn is_der(bytes: &[u8]) -> bool {
    label_of(bytes).is_some()
        && (layout::is_unsupported(bytes)
            || rsa::public_half(bytes).is_some()
            || KeyPair::try_from(bytes).map(Zeroizing::new).is_ok())
}

pub(super) fn is_key(block: &pem::Block) -> bool {
    [PKCS8, PKCS1, SEC1, "ENCRYPTED PRIVATE KEY"].contains(&block.label.as_str())
}

/// The label that belongs on a key in this encoding.
pub(super) fn label_of(der: &[u8]) -> Option<&'static str> {
    match layout::fields(der)?.get(1)?.tag() {
        Tag::Sequence => Some(PKCS8),
        Tag::Integer => Some(PKCS1),
        Tag::OctetString => Some(SEC1),
        _ => None,
    }
}

impl std::fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<private key>")
    }
}
