//! The places where certificates are kept.

mod cert_dir;
mod control_plane;
mod kubelet;

pub use self::control_plane::{ControlPlaneState, LeafStore, stand_back_from_kubeadm};
pub use self::kubelet::KubeletStore;
