//! The release checks on a whole cluster.

mod authorities;
mod control_plane;
mod installers;
mod joining;
mod rotation;
mod terraform;
mod upgrade;
