//! The life of a certificate: what it must be, how it stands, and what to do about it.

pub mod assess;
pub mod ca_issue;
pub mod clocks;
mod hostname;
pub mod info;
pub mod issuer;
pub mod loaded;
pub mod policy;
pub mod profile;
pub mod renewal;
pub mod self_signed;
pub mod state;
pub mod trust;
pub mod verification;

#[cfg(test)]
pub(crate) mod samples;
