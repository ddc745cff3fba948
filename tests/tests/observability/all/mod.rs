//! The tests that need root, other software or a long wait: `tests/run --all`.

mod journal;
mod nodes;
mod prometheus;
mod status;
