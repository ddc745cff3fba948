//! A private key in any of the three encodings that kubelet reads.

use std::sync::Arc;

use nodekeeper_core::{Problem, Reason, Result, Secret};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::{Certificate, pem, sha256_hex};

const PKCS8: &str = "PRIVATE KEY";
const PKCS1: &str = "RSA PRIVATE KEY";
const SEC1: &str = "EC PRIVATE KEY";

#[derive(Clone)]
pub struct PrivateKey {
    pair: Arc<Zeroizing<KeyPair>>,
    label: &'static str,
}

impl PrivateKey {
    /// A new P-256 key, which is what kubelet would make.
    #[expect(clippy::expect_used, reason = "AWS-LC aborts by itself when it has no randomness")]
    pub fn generate() -> Self {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a P-256 key");
        Self { pair: Arc::new(Zeroizing::new(pair)), label: PKCS8 }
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
        let unusable = || {
            pem::invalid(
                "its private key is damaged, or is not RSA (2048 to 8192 bits), \
                 P-256, P-384, P-521 or Ed25519",
            )
        };
        let der = block.der()?;
        // By content: labels are often wrong, and kubelet's own reader is as forgiving.
        let label = label_of(der.expose()).ok_or_else(unusable)?;
        let der = PrivateKeyDer::try_from(der.expose()).map_err(|_| unusable())?;
        let pair = KeyPair::try_from(&der).map_err(|_| unusable())?;
        Ok(Self { pair: Arc::new(Zeroizing::new(pair)), label })
    }

    /// In the encoding that it was read in; PKCS#8 if it was generated.
    pub fn to_pem(&self) -> Secret {
        Secret::new(pem::encode(self.label, self.pair.serialized_der()))
    }

    pub fn matches(&self, certificate: &Certificate) -> bool {
        self.fingerprint() == certificate.key_fingerprint()
    }

    /// Hex SHA-256 of the public key, as a DER SubjectPublicKeyInfo.
    pub fn fingerprint(&self) -> String {
        sha256_hex(&self.pair.subject_public_key_info())
    }

    pub(super) fn signer(&self) -> &KeyPair {
        &self.pair
    }
}

pub(super) fn is_key(block: &pem::Block) -> bool {
    [PKCS8, PKCS1, SEC1, "ENCRYPTED PRIVATE KEY"].contains(&block.label.as_str())
}

/// The label that belongs on a key in this encoding.
pub(super) fn label_of(der: &[u8]) -> Option<&'static str> {
    Some(match PrivateKeyDer::try_from(der).ok()? {
        PrivateKeyDer::Pkcs1(_) => PKCS1,
        PrivateKeyDer::Sec1(_) => SEC1,
        _ => PKCS8,
    })
}

impl std::fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<private key>")
    }
}
