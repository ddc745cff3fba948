//! X.509 certificates and their keys, as kubelet and kubeadm keep them.

mod certificate;
mod chain;
mod contents;
mod exotic;
mod issue;
mod key;
mod normalize;
mod pair;
mod pem;

pub use certificate::{Certificate, certificates};
pub use chain::{bundle, complete, describe, issuer_in};
pub use contents::Contents;
pub use issue::{csr, sign, sign_again};
pub use key::PrivateKey;
pub use normalize::normalize;
pub use pair::Pair;

use aws_lc_rs::digest;

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}
