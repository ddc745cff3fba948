//! The tests that need root, other software or a long wait: `tests/run --all`.

mod approver;
mod build;
mod built;
mod examples;
mod formats;
mod installers;
mod removal;
mod terraform;
