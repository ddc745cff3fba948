//! A CertificateSigningRequest: how it is admitted, and how it is shown.

use base64::prelude::*;
use rcgen::CertificateSigningRequestParams;
use serde_json::{Value, json};
use time::Duration;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::{Refusal, User};
use crate::{CertInfo, Time, timestamp};

pub(super) const RESOURCE: &str = "certificatesigningrequests";
const KUBELET_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

#[derive(Clone, Debug)]
pub struct Csr {
    pub name: String,
    pub common_name: String,
    pub created: Time,
    /// The lifetime that was asked for.
    pub expiration: Option<Duration>,
    /// `Approved`, `Denied` and `Failed`, in the order given.
    pub conditions: Vec<&'static str>,
    pub deleted: bool,
    pub(super) user: User,
    pub(super) request_pem: String,
    /// It has the signer, subject and usages of a kubelet's request, and no other name.
    pub(super) is_node_client: bool,
    pub(super) is_serving: bool,
    pub(super) answer: Option<String>,
    spec: Value,
}

impl Csr {
    /// For example `system:node:NAME` or `system:bootstrap:abcdef`.
    pub fn requester(&self) -> &str {
        &self.user.name
    }

    pub fn certificate(&self) -> Option<CertInfo> {
        CertInfo::from_pem(self.answer.as_ref()?)
    }

    /// Validation, then NodeRestriction.
    pub(super) fn admit(user: User, object: &Value, now: Time) -> Result<Self, Refusal> {
        let invalid = |why: &str| {
            Refusal(422, "Invalid", format!("CertificateSigningRequest is invalid: {why}"))
        };
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let generated = || {
            Some(metadata["generateName"].as_str()?.to_owned() + &hex::encode(crate::random::<3>()))
        };
        let name = metadata["name"].as_str().map(str::to_owned).or_else(generated);
        let name = name.filter(|name| !name.is_empty() && !name.contains(['/', '%']));
        let name = name.ok_or_else(|| invalid("metadata.name: Required value"))?;
        let request = spec["request"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let request_pem = request.and_then(|pem| String::from_utf8(pem).ok()).unwrap_or_default();
        let (common_name, plain_node) =
            subject(&request_pem).ok_or_else(|| invalid("spec.request: Invalid value"))?;
        let expiration = spec["expirationSeconds"].as_i64().map(Duration::seconds);
        if expiration.is_some_and(|life| life < Duration::minutes(10)) {
            return Err(invalid("spec.expirationSeconds: may not be less than 600 seconds"));
        }

        let for_kubelet = spec["signerName"] == KUBELET_SIGNER;
        if for_kubelet && user.node().is_some() && user.name != common_name {
            let message = format!("can only create a node CSR with CN={}", user.name);
            return Err(Refusal(403, "Forbidden", message));
        }
        let usages = spec["usages"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut usages: Vec<_> = usages.filter(|usage| *usage != "key encipherment").collect();
        usages.sort_unstable();
        Ok(Self {
            is_node_client: for_kubelet
                && plain_node
                && usages == ["client auth", "digital signature"],
            is_serving: spec["signerName"] == SERVING_SIGNER
                && usages == ["digital signature", "server auth"],
            name,
            common_name,
            created: now,
            expiration,
            conditions: vec![],
            deleted: false,
            user,
            request_pem,
            answer: None,
            spec: spec.clone(),
        })
    }

    pub(super) fn object(&self) -> Value {
        let condition = |kind: &&str| {
            let (reason, message) = match *kind {
                "Approved" => ("AutoApproved", "Auto approving kubelet client certificate."),
                "Denied" => ("KubectlDeny", "This CSR was denied by kubectl certificate deny."),
                _ => ("SignerValidationFailure", "The signer refused the request."),
            };
            json!({ "type": kind, "status": "True", "reason": reason, "message": message })
        };
        let mut object = json!({
            "kind": "CertificateSigningRequest", "apiVersion": "certificates.k8s.io/v1",
            "metadata": { "name": self.name, "creationTimestamp": timestamp(self.created) },
            "spec": self.spec, "status": {},
        });
        object["spec"]["username"] = self.requester().into();
        if !self.conditions.is_empty() {
            object["status"]["conditions"] = self.conditions.iter().map(condition).collect();
        }
        if let Some(answer) = &self.answer {
            object["status"]["certificate"] = BASE64_STANDARD.encode(answer).into();
        }
        object
    }
}

/// The common name of a correctly signed request, and whether it names a node and nothing else.
fn subject(pem: &str) -> Option<(String, bool)> {
    let verified = CertificateSigningRequestParams::from_pem(pem).ok()?;
    let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
    let subject = &request.certification_request_info.subject;
    let name = subject.iter_common_name().next()?.as_str().ok()?;
    let plain_node = name.starts_with("system:node:")
        && subject.iter_organization().map(|o| o.as_str().ok()).eq([Some("system:nodes")])
        && verified.params.subject_alt_names.is_empty();
    Some((name.to_owned(), plain_node))
}
