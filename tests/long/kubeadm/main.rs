//! The release checks on a whole cluster.

mod control_plane;
mod joining;
mod upgrade;
