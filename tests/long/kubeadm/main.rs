//! The release checks on a whole cluster.

mod authorities;
mod control_plane;
mod control_plane_faults;
mod installers;
mod joining;
mod rotation;
mod terraform;
mod upgrade;
