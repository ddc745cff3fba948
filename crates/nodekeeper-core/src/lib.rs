//! Every decision nodekeeper makes, as plain functions: no I/O, no async, the clock passed in.

#![warn(clippy::unwrap_used, clippy::expect_used)]

pub mod assets;
pub mod backoff;
pub mod cert;
pub mod config;
pub mod control_plane;
pub mod fingerprint;
pub mod fleet;
pub mod identity;
pub mod instance_identity;
pub mod join;
pub mod member_replacement;
pub mod name;
pub mod node;
pub mod paging;
pub mod problem;
pub mod reason;
pub mod requirements;
pub mod secret;
pub mod status;
pub mod text;

pub use fingerprint::{Fingerprint, KeyFingerprint};
pub use problem::{Problem, Result};
pub use reason::Reason;
pub use secret::Secret;

/// A moment on the wall clock, in UTC.
pub type Time = time::OffsetDateTime;

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
