//! The places where certificates are kept.

mod cert_dir;
mod kubelet;

pub use self::cert_dir::install_serving_pair;
pub use self::kubelet::KubeletStore;
