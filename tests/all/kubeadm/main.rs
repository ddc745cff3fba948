//! The installed agent on a whole cluster: `kubeadm init` with its static pods, and joined nodes.
#![cfg(test)]

mod authorities;
mod boot;
mod causes;
mod control_plane;
mod health;
mod identity;
mod joining;
mod recovery;
mod rotation;
mod serving;
mod terraform;
mod worker;
