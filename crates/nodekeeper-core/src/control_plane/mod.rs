//! A control-plane node's static pods, the certificates that they read, and what to do about them.
//!
//! [`usage`] finds the files from the manifests. The agent reads them into an [`inventory`], and
//! matches [`processes`] to the pods. [`plan`] says what to change, and [`health`] how it all stands.

pub mod annotation;
pub mod authorities;
pub mod cluster_info;
pub mod component;
pub mod health;
pub mod inventory;
pub mod layout;
pub mod leaves;
mod lifetime;
mod loadable;
pub mod manifest;
pub mod origin;
pub mod plan;
pub mod processes;
pub mod readers;
pub mod restart;
pub mod rotation;
#[cfg(test)]
pub(crate) mod samples;
mod settings;
pub mod shared_pki;
pub mod state;
pub mod trust;
pub mod turns;
pub mod usage;
pub mod verdict;
