//! What ships: the packages, the examples in them, and the configuration reference.
//! The deb's life on a booted node is in the `node` suite.

mod approver;
mod build;
mod built;
mod examples;
mod formats;
mod layers;
mod reference;
mod removal;
