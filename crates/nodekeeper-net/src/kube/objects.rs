//! The few fields of Kubernetes objects that nodekeeper reads.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_core::instance_identity::csr::{HOLD_CONDITION, Node};
use nodekeeper_core::node::cloud_provider::UNINITIALIZED_TAINT;
use nodekeeper_core::node::liveness::Lease;
use nodekeeper_core::{Time, text};
use serde::Deserialize;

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
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Deserialize)]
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
struct Status {
    conditions: Option<Vec<Condition>>,
    certificate: Option<String>,
    allowed: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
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
pub(super) struct Failure {
    pub kind: String,
    pub reason: String,
    pub message: String,
}

impl Object {
    pub fn into_csr(self) -> Option<CsrStatus> {
        let Status { conditions, certificate, .. } = self.status.unwrap_or_default();
        let conditions = conditions.unwrap_or_default();
        let holds = |kind: &str| {
            let found = conditions.iter().find(|c| c.r#type == kind && c.status != "False")?;
            let words = format!("{}: {}", found.reason, found.message);
            let words = text::one_line(words.trim_matches([':', ' ']), 600);
            Some(if words.is_empty() { "no reason was given".into() } else { words })
        };
        let certificate = certificate.filter(|c| !c.is_empty());
        Some(match (holds("Denied"), holds("Failed"), holds("Approved"), certificate) {
            (Some(why), ..) => CsrStatus::Denied(why),
            (_, Some(why), ..) => CsrStatus::Failed(why),
            (_, _, Some(_), Some(chain)) => CsrStatus::Issued(BASE64_STANDARD.decode(chain).ok()?),
            (_, _, Some(_), None) => CsrStatus::Approved,
            (_, _, None, _) => holds(HOLD_CONDITION).map_or(CsrStatus::Pending, CsrStatus::Held),
        })
    }

    pub fn into_node(self) -> Option<Node> {
        let conditions = self.status.and_then(|status| status.conditions).unwrap_or_default();
        let mut taints = self.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let is_uninitialized = taints.any(|taint| taint.key == UNINITIALIZED_TAINT);
        Some(Node {
            uninitialized_since: self.metadata.created.filter(|_| is_uninitialized),
            is_ready: conditions.iter().any(|one| one.r#type == "Ready" && one.status == "True"),
            provider_id: self.spec.and_then(|s| s.provider_id).filter(|id| !id.is_empty()),
        })
    }

    pub fn into_lease(self) -> Option<Lease> {
        let spec = self.spec?;
        Some(Lease {
            renewed: spec.renew_time?,
            duration: Duration::from_secs(spec.lease_seconds?.into()),
        })
    }

    pub fn into_verdict(self) -> Option<bool> {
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
