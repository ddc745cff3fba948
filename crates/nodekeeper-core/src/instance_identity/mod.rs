//! A node proves which EC2 instance it is, and an approver decides on its CSR by that.

pub mod arn;
pub mod batch;
pub mod clocks;
pub mod csr;
pub mod decision;
pub mod events;
pub mod health;
pub mod holds;
pub mod instance;
pub mod proof;
pub mod queue;
pub mod rights;
pub mod ticket;

#[cfg(test)]
pub(crate) mod samples;
