//! The tests that need root, other software or a long wait: `tests/run --all`.

mod agent;
mod authorities;
mod commands;
mod load;
mod operation;
mod refusals;
mod relay;
mod replacements;

const APPROVED: &str = "Approved InstanceVerified";
