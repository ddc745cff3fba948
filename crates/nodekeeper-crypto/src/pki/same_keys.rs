//! Whether two PEM texts stand for the same keys, however each is written.

use std::collections::BTreeSet;

use nodekeeper_core::KeyFingerprint;

use super::{Certificate, PrivateKey, certificate, pem, sha256_hex};

/// Two issues of a CA have the same key, and so have two encodings of a private key. A text that
/// cannot be read is like no other.
pub fn have_same_keys(one: &[u8], other: &[u8]) -> bool {
    keys_in(one).is_some_and(|keys| keys_in(other) == Some(keys))
}

fn keys_in(text: &[u8]) -> Option<BTreeSet<KeyFingerprint>> {
    if let Ok(key) = PrivateKey::from_pem(text) {
        return Some([key.fingerprint()].into());
    }
    let mut keys = BTreeSet::new();
    for block in pem::blocks(text).ok()? {
        let der = block.der().ok()?;
        if block.label == certificate::LABEL {
            keys.insert(Certificate::from_der(der.expose()).ok()?.key_fingerprint().clone());
        } else {
            keys.insert(sha256_hex(der.expose()).as_str().into());
        }
    }
    if keys.is_empty() { None } else { Some(keys) }
}
