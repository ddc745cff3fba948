//! A whole cluster, made by `kubeadm init` and `kubeadm join` from the shipped user-data.
//!
//! ```no_run
//! use nodekeeper_tests::Reporter;
//! use nodekeeper_tests::lab::kubeadm::{Certificates, Launch, with_vpc};
//!
//! with_vpc(|vpc| {
//!     let control_plane = vpc.init(Launch::control_plane());
//!     let mut worker = vpc.join(&control_plane, Launch::worker());
//!
//!     worker.power_off();
//!     worker.age(Certificates::KubeletClient, -time::Duration::DAY);
//!     worker.boot();
//!     worker.await_heartbeat();
//!     worker.wait_all_ok();
//! });
//! ```

mod ageing;
mod api;
pub mod authorities;
mod balancer;
mod deployment;
mod disk;
mod http;
pub mod joining;
mod launch;
mod lifecycle;
mod machines;
mod member;
mod network;
pub mod renewal;
pub mod rotation;
mod static_pods;
mod vpc;
mod watch;
mod witnesses;
mod writer;

pub use ageing::Certificates;
pub use api::Api;
pub use deployment::{Deployment, with_deployment};
pub use http::Reply;
pub use launch::Launch;
pub use lifecycle::Description;
pub use machines::{Address, Machines, etcd_members, remove_etcd_member};
pub use member::Member;
pub use network::GATEWAY;
pub use static_pods::Component;
pub use vpc::{BUCKET, TOKEN, TOKEN_OBJECT, Vpc, with_vpc, with_vpc_and};
pub use watch::{ApiPoll, LeaseWatch};
pub use witnesses::Witness;
pub use writer::Writer;
