//! What the node holds, read as kubelet reads it: its flags, name, credentials and trust.
//!
//! Nothing here writes, so the steps, `doctor` and `prestart` all see the node the same way.

pub mod access;
pub mod ca_issues;
pub mod cause;
pub mod client_cert;
pub mod cloud_config;
pub mod control_plane;
pub mod credentials;
pub mod enrollment;
pub mod gate;
pub mod identity;
pub mod issuers;
pub mod join;
pub mod kubeconfig;
pub mod kubelet;
pub mod kubelet_bootstrap;
pub mod kubelet_flags;
pub mod kubelet_settings;
pub mod kubelet_trust;
pub mod last_config;
pub mod liveness;
pub mod login;
pub mod membership;
pub mod name;
pub mod recovery;
pub mod serving;
pub mod static_pods;
pub mod store;
pub mod trust;
