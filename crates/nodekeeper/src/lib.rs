//! nodekeeper makes an EC2 instance fit for kubelet at boot, and keeps it so.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used))]

mod cli;
mod doctor;
mod host;
mod node;
mod pki;
mod report;
mod runtime;
mod sources;
mod steps;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cli::main;

/// A panic ends the process, so poisoning says nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
