//! The tests that need root, other software or a long wait: `tests/run --all`.

mod acceptance;
mod requests;
mod running_kubelet;
mod self_signed;
mod trust;
