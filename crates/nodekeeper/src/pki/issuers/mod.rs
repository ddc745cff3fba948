//! The sources of certificates.

mod ca_key;
mod csr;
mod local_ca;

pub use self::ca_key::CaKeyIssuer;
pub use self::csr::{CsrIssuer, Session};
pub use self::local_ca::LocalCaIssuer;
