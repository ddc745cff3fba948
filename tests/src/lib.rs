//! What the suites share: `quick` needs only the build, `lab` needs root and real software.

pub mod lab;
pub mod quick;
mod status;
mod wait;

pub use status::Reporter;
