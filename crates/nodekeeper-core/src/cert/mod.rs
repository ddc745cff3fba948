//! The life of a certificate.

pub mod renewal;
pub mod restart;
