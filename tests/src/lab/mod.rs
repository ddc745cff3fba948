//! Real software (Kubernetes, systemd, moto) in namespaces of its own. Needs root and `tests/run`.

mod command;
mod isolation;
mod tools;

pub use command::{Server, run, try_run};
pub use isolation::isolated;
pub use tools::{Need, cache, program, require, skip};
