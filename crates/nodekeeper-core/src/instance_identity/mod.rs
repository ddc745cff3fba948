//! A node proves which EC2 instance it is, and an approver decides on its CSR by that.

pub mod arn;
pub mod batch;
pub mod csr;
pub mod instance;
pub mod proof;
pub mod queue;
pub mod rights;
pub mod ticket;
pub mod verdict;

#[cfg(test)]
mod samples;
