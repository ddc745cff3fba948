//! X.509 certificates and their keys, as kubelet and kubeadm keep them.

mod ca_issue;
mod certificate;
mod chain;
mod contents;
mod issue;
mod key;
mod key_identifiers;
mod normalize;
mod pair;
mod pem;
mod replace;
mod request;
mod same_keys;
mod signature;
mod verify;

pub use ca_issue::{ca_issue, newer_issue, with_newer_issues};
pub use certificate::{Certificate, certificates};
pub use chain::{bundle, complete, describe, issuer_in};
pub use contents::Contents;
pub use issue::{
    csr, sign, sign_again, sign_again_with_key_identifiers, sign_with_new_ca, sign_with_other_ca,
};
pub use key::PrivateKey;
pub use normalize::normalize;
pub use pair::Pair;
pub use replace::{with_cas, with_issue, with_successor};
pub use request::read_request;
pub use same_keys::have_same_keys;
pub use verify::verify;

use aws_lc_rs::digest;

/// Lower-case letters and digits, each as likely as any other. `None` without randomness.
pub fn random_word(length: usize) -> Option<String> {
    let mut word = String::new();
    while word.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte).ok()?;
        let character = char::from(u8::from_ne_bytes(byte));
        if character.is_ascii_lowercase() || character.is_ascii_digit() {
            word.push(character);
        }
    }
    Some(word)
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}
