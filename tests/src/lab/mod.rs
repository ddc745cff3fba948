//! Real software (Kubernetes, systemd, moto) in namespaces of its own. Needs root, and the tools
//! that `tests/run --all` installs.

pub mod approver;
mod aws;
pub mod booted;
mod cgroup;
mod cluster;
mod etcd;
mod hung_mount;
mod isolation;
pub mod kubeadm;
mod live;
mod node;
mod package;
pub mod runtime;
pub mod terraform;
mod tools;

pub use aws::Moto;
pub use cluster::{
    API_SERVER, BOOTSTRAP_TOKEN, BOOTSTRAP_USER, Cluster, Controllers, KUBELET_CONFIG,
};
pub use etcd::EtcdCluster;
pub use hung_mount::{HungMount, with_fuse};
pub use isolation::{assert_inside, is_inside, isolated};
pub use node::Node;
pub use package::{Release, packager};
pub use tools::{
    Need, cache, kubernetes_dir, kubernetes_version, previous_kubernetes_version, previous_release,
    program, require, skip,
};

pub use crate::command::{Server, run, try_run};
pub use crate::wait::eventually;
