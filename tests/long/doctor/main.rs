//! The release checks of a node's health.

mod heartbeat;
mod new_node;
