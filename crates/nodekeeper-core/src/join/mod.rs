//! Joining by kubeadm with nobody watching: where a join stands, and what to do next.

pub mod cluster_start;
pub mod control_plane;
pub mod kubeadm_config;
pub mod kubeadm_output;
mod machine;
mod record;
pub mod runtime_socket;
#[cfg(test)]
mod tests;

pub use machine::{Action, Credential, Files, Join, Leftovers, Lifecycle, Now, Observed, OwnNode};
pub use record::{Attempt, AwaitedNode, JoinRecord, Stage};
