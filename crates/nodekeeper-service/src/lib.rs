//! What the agent and the approver both need, to run as services and as commands.

#![warn(clippy::unwrap_used, clippy::expect_used)]

pub mod command;
pub mod connections;
pub mod http;
pub mod journal;
pub mod metrics;
pub mod terminal;
