//! Stand-ins for the services that a node talks to, each with faults that can be switched on at
//! run time. The API blocks; every service has a thread of its own and stops when dropped.
//!
//! Nothing here shares code with the product, so a mistake cannot cancel itself out. A service
//! that cannot be set up panics: the callers are tests and the demo.
//!
//! ```
//! use nodekeeper_sim::{Fault, Listen, S3};
//!
//! let s3 = S3::start(Listen::default(), "eu-west-1");
//! s3.put("assets", "ssl/ca.pem", "contents");
//! s3.inject(Fault::reply(503, "busy").on("/ssl/").times(2));
//! assert!(s3.url().starts_with("http://127.0.0.1:"));
//! ```

mod aws;
mod kube;
mod pki;
mod proxy;
mod server;

pub use aws::ec2::{Described, Ec2, VPC};
pub use aws::imds::{Imds, Instance};
pub use aws::kms::{KeyState, Kms};
pub use aws::s3::{Denial, S3};
pub use aws::store::Store;
pub use aws::sts::{Keys, Sts};
pub use aws::{ACCESS_KEY_ID, ACCOUNT, SECRET_ACCESS_KEY, SESSION_TOKEN};
pub use kube::{
    BOOTSTRAP_TOKEN, Binding, Collection, Csr, Flaw, KubeApi, Kubeconfig, Login, Signer,
};
pub use pki::{Ca, CertInfo, Pair, Validity};
pub use proxy::Proxy;
pub use server::{Fault, Listen, Request, ReservedPort, Rule, Server};

/// A moment on the wall clock, in UTC.
pub type Time = time::OffsetDateTime;

/// Locks past poisoning, so that one failed assertion does not echo through every service.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("random bytes");
    bytes
}

fn sha256(data: &[u8]) -> Vec<u8> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, data).as_ref().to_vec()
}

/// RFC 3339 in whole seconds, as AWS and Kubernetes write it.
fn timestamp(time: Time) -> String {
    let whole = time.replace_nanosecond(0).expect("zero is in range");
    whole.format(&time::format_description::well_known::Rfc3339).expect("a four-digit year")
}
