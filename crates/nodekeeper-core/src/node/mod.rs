//! The node as kubelet sees it: its name, flags and kubeconfig, and whether it may start.

pub mod gate;
pub mod hosts;
pub mod kubeconfig;
pub mod kubelet;
pub mod kubelet_name;
pub mod machine;
pub mod naming;
mod yaml;
