//! Clients for IMDS, AWS, the Kubernetes API and etcd, on one HTTP stack.
//!
//! Every call is bounded. Backing off is the caller's job, except for Parameter Store's throttling
//! and between the pages of a listing. A failure's message stays the same from one attempt to the
//! next, so that the journal can fold repeats. Building a client reads no file and starts no
//! cryptography.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used))]

pub mod aws;
mod counters;
pub mod cri;
pub mod etcd;
mod health;
pub mod kube;
pub mod kubelet;
pub mod limits;
mod served;
mod service;
mod single_flight;
#[cfg(test)]
mod tests;
mod transport;

pub use counters::Counters;
pub use served::served_certificate;
pub use service::{Probe, Service};
pub use url::Url;

/// The remedy for a wrong clock.
pub const SET_CLOCK: &str = transport::Peer::SET_CLOCK;

/// Locks `mutex` even if it is poisoned: no lock here guards anything that a panic could leave
/// half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// [`env()`], or a stand-in for it.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads an environment variable. One that is blank counts as unset.
fn env(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}
