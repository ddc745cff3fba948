//! The few fields of Kubernetes objects that nodekeeper reads.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_core::instance_identity::csr::{HOLD_CONDITION, Node};
use nodekeeper_core::node::cloud_provider::UNINITIALIZED_TAINT;
use nodekeeper_core::node::lease::Lease;
use nodekeeper_core::node::readiness::NotReady;
use nodekeeper_core::{Time, text};
use serde::Deserialize;

use super::fleet::parse_time;
use crate::transport::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CsrStatus {
    Pending,
    /// Pending, and the approver says why.
    Held(String),
    /// Approved, with no certificate yet.
    Approved,
    /// The PEM chain, unchecked.
    Issued(Vec<u8>),
    Denied(String),
    Failed(String),
}

/// Any reply of the API server, told apart by its `kind`.
#[derive(Deserialize)]
pub(super) struct Object {
    pub kind: String,
    #[serde(default)]
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(rename = "creationTimestamp", default, with = "time::serde::rfc3339::option")]
    created: Option<Time>,
    uid: Option<String>,
    #[serde(rename = "deletionTimestamp")]
    deleted: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
struct Spec {
    taints: Option<Vec<Taint>>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "renewTime", default, with = "time::serde::rfc3339::option")]
    renew_time: Option<Time>,
    #[serde(rename = "leaseDurationSeconds")]
    lease_seconds: Option<u32>,
}

#[derive(Default, Deserialize)]
pub(super) struct Status {
    conditions: Option<Vec<Condition>>,
    certificate: Option<String>,
    allowed: Option<bool>,
    addresses: Option<Vec<Address>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    /// Text, since a node can set it, and one that is no date must not make the Node unreadable.
    #[serde(rename = "lastTransitionTime")]
    since: Option<String>,
}

/// Only the API server's reply has this field.
#[derive(Deserialize)]
pub(super) struct Version {
    #[serde(rename = "gitVersion")]
    _git_version: String,
}

/// The body of an error reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ErrorStatus {
    kind: String,
    reason: String,
    message: String,
}

impl ErrorStatus {
    /// Reads the body of `reply`. Every field is empty if the body is something else.
    pub fn of(reply: &Reply) -> Self {
        serde_json::from_slice(&reply.body).unwrap_or_default()
    }

    /// Whether the API server sent it, rather than a load balancer or a proxy.
    pub fn is_from_api_server(&self) -> bool {
        self.kind == "Status"
    }

    /// Whether a policy or a webhook refused the request, or a webhook could not be called. Each
    /// may choose its status code, so only the message tells.
    pub fn is_from_admission(&self) -> bool {
        let signs = ["admission webhook", "failed calling webhook", "AdmissionPolicy"];
        self.is_from_api_server() && signs.iter().any(|sign| self.message.contains(sign))
    }

    pub fn is_already_exists(&self) -> bool {
        self.reason == "AlreadyExists"
    }

    /// Returns the server's explanation after a colon, to end a message, or nothing if it gave none.
    pub fn explanation(&self) -> String {
        match self.message.trim() {
            "" => String::new(),
            message => format!(": {}", text::one_line(message, 400)),
        }
    }
}

impl Status {
    /// Where a CSR stands. `None` if its certificate is not base64.
    pub fn of_csr(&self) -> Option<CsrStatus> {
        if let Some(denied) = self.condition("Denied") {
            return Some(CsrStatus::Denied(denied.explanation()));
        }
        if let Some(failed) = self.condition("Failed") {
            return Some(CsrStatus::Failed(failed.explanation()));
        }
        if self.condition("Approved").is_none() {
            return match self.condition(HOLD_CONDITION) {
                Some(hold) => Some(CsrStatus::Held(hold.explanation())),
                None => Some(CsrStatus::Pending),
            };
        }
        match self.certificate.as_deref() {
            None | Some("") => Some(CsrStatus::Approved),
            Some(chain) => BASE64_STANDARD.decode(chain).ok().map(CsrStatus::Issued),
        }
    }

    /// Finds the condition of this type, unless it is `False`.
    fn condition(&self, kind: &str) -> Option<&Condition> {
        let conditions = self.conditions.as_ref()?;
        conditions.iter().find(|condition| condition.r#type == kind && condition.status != "False")
    }
}

impl Condition {
    /// Returns its reason and message as one line.
    fn explanation(&self) -> String {
        let joined = format!("{}: {}", self.reason, self.message);
        let line = text::one_line(joined.trim_matches([':', ' ']), 600);
        if line.is_empty() { "no reason was given".into() } else { line }
    }
}

impl Object {
    /// Reads where a CSR stands. Returns `None` if its certificate is not base64.
    pub fn into_csr(self) -> Option<CsrStatus> {
        self.status.unwrap_or_default().of_csr()
    }

    pub fn into_node(self) -> Node {
        let spec = self.spec.unwrap_or_default();
        let taints = spec.taints.unwrap_or_default();
        let is_uninitialized = taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT);
        let status = self.status.unwrap_or_default();
        let addresses = status.addresses.unwrap_or_default();
        let internal = addresses.iter().filter(|entry| entry.r#type == "InternalIP");
        let conditions = status.conditions.unwrap_or_default();
        let ready = conditions.iter().find(|condition| condition.r#type == "Ready");
        let not_ready = ready.filter(|ready| ready.status == "False").map(|ready| NotReady {
            since: ready.since.as_deref().and_then(parse_time),
            message: ready.message.clone(),
        });
        Node {
            uid: self.metadata.uid,
            created: self.metadata.created,
            is_being_deleted: self.metadata.deleted.is_some(),
            addresses: internal.filter_map(|entry| entry.address.parse().ok()).collect(),
            uninitialized_since: if is_uninitialized { self.metadata.created } else { None },
            is_ready: ready.is_some_and(|ready| ready.status == "True"),
            not_ready,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        }
    }

    pub fn uid(&self) -> Option<String> {
        self.metadata.uid.clone()
    }

    pub fn into_lease(self) -> Option<Lease> {
        let spec = self.spec?;
        Some(Lease {
            renewed: spec.renew_time?,
            duration: Duration::from_secs(spec.lease_seconds?.into()),
        })
    }

    /// Reads whether an access review allowed what it asked about.
    pub fn into_allowed(self) -> Option<bool> {
        self.status?.allowed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn csr(status: Value) -> Option<CsrStatus> {
        serde_json::from_value::<Object>(json!({"kind": "", "status": status})).unwrap().into_csr()
    }

    #[test]
    fn each_state_of_a_csr_is_told_apart() {
        let approved = json!({"type": "Approved", "status": "True"});
        let failed =
            json!({"type": "Failed", "status": "True", "reason": "Bad", "message": "a\nb"});
        let denied = json!({"type": "Denied", "status": "True"});
        assert_eq!(csr(json!({})), Some(CsrStatus::Pending));
        assert_eq!(csr(json!({"certificate": "cGVt"})), Some(CsrStatus::Pending));
        assert_eq!(csr(json!({"conditions": [approved]})), Some(CsrStatus::Approved));
        let issued = csr(json!({"conditions": [approved], "certificate": "cGVt"}));
        assert_eq!(issued, Some(CsrStatus::Issued(b"pem".into())));
        assert_eq!(csr(json!({"conditions": [approved], "certificate": "!"})), None);
        let failed = csr(json!({"conditions": [approved, failed]}));
        assert_eq!(failed, Some(CsrStatus::Failed("Bad: a\\nb".into())));
        let denied = csr(json!({"conditions": [denied]}));
        assert_eq!(denied, Some(CsrStatus::Denied("no reason was given".into())));
    }
}
