//! The node as kubelet sees it: its name, flags and kubeconfig, and whether it may start.

pub mod bundle_pace;
pub mod cause;
pub mod cloud_config;
pub mod cloud_provider;
pub mod cluster_info;
pub mod gate;
pub mod hosts;
pub mod kubeconfig;
pub mod kubelet;
pub mod kubelet_name;
pub mod lease;
pub mod liveness;
pub mod machine;
pub mod membership;
pub mod naming;
pub mod own_servers;
pub mod readiness;
pub mod renewal_check;
pub mod serving;
pub mod serving_ca;
pub mod serving_expiry;
pub mod serving_request;
pub mod trust;
pub(crate) mod yaml;
