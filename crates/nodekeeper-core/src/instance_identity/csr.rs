//! A CertificateSigningRequest, as far as the approver reads it.

use std::net::IpAddr;

use crate::Time;
use crate::cert::info::San;
use crate::node::readiness::NotReady;

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
/// The condition by which the approver tells a node why it must wait.
pub const HOLD_CONDITION: &str = "NodekeeperHeld";

#[derive(Clone, Debug, PartialEq)]
pub struct Csr {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Time,
    pub requester: String,
    pub groups: Vec<String>,
    pub signer: String,
    pub usages: Vec<String>,
    /// The annotation that holds the proof of identity, not yet parsed.
    pub proof: Option<String>,
    /// The annotation with the proof's signatures for other hosts, not yet parsed.
    pub proof_hosts: Option<String>,
    /// The PKCS#10 request, or what is wrong with its form.
    pub request: Result<Request, &'static str>,
    /// It is approved, denied or failed.
    pub is_decided: bool,
    /// The reason of the hold that is on it.
    pub hold: Option<String>,
    /// That hold's explanation.
    pub hold_message: Option<String>,
    /// Its labels, annotations and other conditions, as JSON. An update sends them back, or they
    /// would be lost.
    pub unchanged: String,
}

impl Csr {
    /// Whether the requester is in `group`.
    pub fn is_from_group(&self, group: &str) -> bool {
        self.groups.iter().any(|name| name == group)
    }
}

/// One validly self-signed PKCS#10 request, whose subject is one common name and one organization.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub der: Vec<u8>,
    pub common_name: String,
    pub organization: String,
    pub sans: Vec<San>,
}

/// A Node, as far as either program reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub uid: Option<String>,
    pub created: Option<Time>,
    /// It has been deleted, and waits for its finalizers.
    pub is_being_deleted: bool,
    /// Its internal addresses.
    pub addresses: Vec<IpAddr>,
    pub provider_id: Option<String>,
    pub is_ready: bool,
    /// Set if kubelet itself says so, and not if it is only silent.
    pub not_ready: Option<NotReady>,
    /// When it registered, if it still waits for the cloud controller manager.
    pub uninitialized_since: Option<Time>,
}
