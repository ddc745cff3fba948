//! Runs the built binary under a scratch root against the stand-ins. Needs no privileges.
//!
//! ```no_run
//! use nodekeeper_sim::Validity;
//! use nodekeeper_tests::Reporter;
//! use nodekeeper_tests::quick::Node;
//!
//! let node = Node::new();
//! let old = node.join(Validity::due());
//! node.configure("[certificate]\nrenew_at = 0.6");
//!
//! let agent = node.daemon();
//! agent.wait_until("a renewal", |_| node.certificate() != old.info());
//! agent.wait_for("certificate", "ok", "certificate-valid");
//! assert_eq!(agent.get("/healthz").code, 200);
//! node.run("status").exits(0).says("certificate");
//! ```

mod binaries;
mod control_plane;
mod credentials;
mod daemon;
mod http;
mod node;
pub mod patient;
mod process;
mod shared_pki;
mod tree;

pub use binaries::{BINARY_VARIABLE, approver_binary, binary, forget_package};
pub use control_plane::{CONTROL_PLANE_LEAVES, MANIFESTS, PKI};
pub use credentials::{BOOTSTRAP_KUBECONFIG, CERT_DIR, CURRENT_PAIR, KUBECONFIG};
pub use daemon::{Daemon, unit_variables};
pub use http::{Response, request};
pub use nix::sys::signal::Signal;
pub use node::{BUCKET, CONFIG, NAME, Node};
pub use process::{Output, Process};
pub use shared_pki::{FOLLOW_SHARED_PKI, SHARED_PKI};
pub use tree::{Snapshot, Tree};

pub use crate::command::{Server, run, try_run};
pub use crate::status::{Condition, Status};
pub use crate::wait::{WAIT_TIMEOUT, eventually, holds_for};
