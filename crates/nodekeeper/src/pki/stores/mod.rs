//! The places where certificates are kept.

mod cert_dir;
mod kubelet;

pub use self::kubelet::KubeletStore;
