//! Every decision nodekeeper makes, as plain functions: no I/O, no async, the clock passed in.

#![warn(clippy::unwrap_used, clippy::expect_used)]

pub mod identity;
pub mod problem;
pub mod reason;
pub mod secret;
pub mod text;

pub use problem::{Problem, Result};
pub use reason::Reason;
pub use secret::Secret;

/// A moment on the wall clock, in UTC.
pub type Time = time::OffsetDateTime;
