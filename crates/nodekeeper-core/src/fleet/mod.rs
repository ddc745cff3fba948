//! The cluster's nodes as a whole: what each agent reports on its Node, how far that can be
//! believed, and what it means for a rotation of the CA.

pub mod bundles;
pub mod ca_history;
pub mod joins;
pub mod member;
pub mod report;
pub mod rotation;
#[cfg(test)]
pub(crate) mod samples;
