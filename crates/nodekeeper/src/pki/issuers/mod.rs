//! The sources of certificates.

mod csr;
mod temporary;

pub use self::csr::{CsrIssuer, Session};
pub use self::temporary::TemporaryIssuer;
