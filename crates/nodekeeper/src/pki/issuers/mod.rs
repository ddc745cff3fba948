//! The sources of certificates.

mod ca_key;
mod csr;

pub use self::ca_key::CaKeyIssuer;
pub use self::csr::{CsrIssuer, Session};
