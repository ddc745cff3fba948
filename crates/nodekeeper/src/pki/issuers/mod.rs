//! The sources of certificates.

mod control_plane;
mod csr;
mod temporary;

pub use self::control_plane::ControlPlaneIssuer;
pub use self::csr::{CsrIssuer, Session};
pub use self::temporary::TemporaryIssuer;
