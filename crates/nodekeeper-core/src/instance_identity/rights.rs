//! What the ticket and the approver may do, in the cluster and in AWS.

use serde_json::{Value, json};

use super::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use super::ticket;
use crate::config::approver::ApproverConfig;
use crate::identity::Region;
use crate::requirements::{Requirements, allow};

/// The user in the certificate that the approver signs for itself.
pub const APPROVER_USER: &str = "nodekeeper-approver";

const CERTIFICATES: &str = "certificates.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    /// With any subresource after a slash.
    pub resource: &'static str,
    pub name: Option<&'static str>,
}

impl Right {
    const fn on_csrs(verb: &'static str, resource: &'static str) -> Self {
        Self { verb, group: CERTIFICATES, resource, name: None }
    }

    pub const SEND_CSR: Self = Self::on_csrs("create", "certificatesigningrequests");
    pub const READ_CSR: Self = Self::on_csrs("get", "certificatesigningrequests");
    /// Kubernetes approves the holder's request for any node's certificate.
    pub const ANY_NODE: Self = Self::on_csrs("create", "certificatesigningrequests/nodeclient");
    /// Kubernetes approves the holder's request for its own next certificate.
    pub const SAME_NODE: Self =
        Self::on_csrs("create", "certificatesigningrequests/selfnodeclient");

    pub const OF_TICKET: [Self; 2] = [Self::SEND_CSR, Self::READ_CSR];
    pub const OF_APPROVER: [Self; 9] = [
        Self::READ_CSR,
        Self::on_csrs("list", "certificatesigningrequests"),
        Self::on_csrs("watch", "certificatesigningrequests"),
        Self::on_csrs("delete", "certificatesigningrequests"),
        Self::on_csrs("update", "certificatesigningrequests/approval"),
        Self { name: Some(CLIENT_SIGNER), ..Self::on_csrs("approve", "signers") },
        Self { name: Some(SERVING_SIGNER), ..Self::on_csrs("approve", "signers") },
        Self { verb: "get", group: "", resource: "nodes", name: None },
        Self {
            verb: "create",
            group: "authorization.k8s.io",
            resource: "subjectaccessreviews",
            name: None,
        },
    ];
}

impl std::fmt::Display for Right {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.name.unwrap_or(self.resource))
    }
}

/// The RBAC and, if its two parts are given, the ticket's Secret.
pub fn manifests(ticket: Option<(&str, &str)>) -> String {
    let mut text = String::new();
    if let Some((id, secret)) = ticket {
        text += &format!(
            "# The ticket: {id}.{secret}
apiVersion: v1
kind: Secret
type: bootstrap.kubernetes.io/token
metadata: {{ name: bootstrap-token-{id}, namespace: kube-system }}
stringData:
  description: The ticket with which nodekeeper files a proof of instance identity
  token-id: \"{id}\"
  token-secret: \"{secret}\"
  usage-bootstrap-authentication: \"true\"
  auth-extra-groups: {}
",
            ticket::GROUP
        );
    }
    text + &role("nodekeeper:ticket", &Right::OF_TICKET, "Group", ticket::GROUP)
        + &role("nodekeeper:approver", &Right::OF_APPROVER, "User", APPROVER_USER)
}

fn role(name: &str, rights: &[Right], kind: &str, subject: &str) -> String {
    let rule = |Right { verb, group, resource, name }: &Right| {
        let names = name.map(|name| format!(", resourceNames: [{name}]")).unwrap_or_default();
        format!(
            "  - {{ verbs: [{verb}], apiGroups: [\"{group}\"], resources: [{resource}]{names} }}\n"
        )
    };
    let rules: String = rights.iter().map(rule).collect();
    format!(
        "---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ name: \"{name}\" }}
rules:
{rules}---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ name: \"{name}\" }}
roleRef: {{ apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: \"{name}\" }}
subjects:
  - {{ apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: \"{subject}\" }}
"
    )
}

/// For the control plane's role.
pub fn requirements(config: &ApproverConfig, region: Option<&Region>) -> Requirements {
    let condition = region.map_or(Value::Null, |region| json!({ "aws:RequestedRegion": region }));
    let statement = allow("ec2:DescribeInstances", ["*".to_owned()], condition);
    let (urls, region) = (&config.aws.endpoints, region.map_or("REGION", Region::as_str));
    let endpoints = [("sts", &urls.sts), ("ec2", &urls.ec2)].map(|(service, url)| match url {
        Some(url) => format!("{} at {url}, as configured", service.to_uppercase()),
        None => format!("com.amazonaws.{region}.{service} (interface, with private DNS)"),
    });
    Requirements {
        policy: json!({ "Version": "2012-10-17", "Statement": [statement] }),
        endpoints: endpoints.into(),
        notes: vec![
            "STS is called with each node's own signature, which needs no permission. An endpoint policy must let it through.",
        ],
    }
}
