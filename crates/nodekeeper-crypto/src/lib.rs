//! Certificates, keys, ciphertext forms and envelopes: no I/O, no async.
//!
//! Errors do not know which file the bytes came from; callers add that with `Problem::about`.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

pub mod ciphertext;
pub mod envelope;
pub mod pki;
