//! Who is asking, and what RBAC lets them do.

use serde_json::{Value, json};

use super::{BOOTSTRAP_TOKEN, Refusal, csr};
use crate::{Ca, Request};

const NODES: &str = "system:nodes";
const BOOTSTRAPPERS: &str = "system:bootstrappers";
const ANONYMOUS: &str = "system:unauthenticated";

/// The bindings that kubeadm makes. All are in place at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Bootstrap credentials may create and read CSRs.
    NodeBootstrapper,
    /// A bootstrap credential's CSR is approved.
    NodeClient,
    /// A node's CSR for its own name is approved.
    SelfNodeClient,
}

#[derive(Clone, Debug)]
pub(super) struct User {
    pub name: String,
    group: String,
}

impl User {
    /// A member of `system:masters`, or the user in the quick tests' `admin.conf`.
    pub fn is_administrator(&self) -> bool {
        self.group == "system:masters" || self.name == "admin.conf"
    }

    pub fn node(&self) -> Option<&str> {
        self.name.strip_prefix("system:node:").filter(|_| self.group == NODES)
    }
}

pub(super) struct Access {
    pub cas: Vec<Ca>,
    pub tokens: Vec<String>,
    pub bindings: Vec<Binding>,
}

impl Access {
    pub fn new(ca: &Ca) -> Self {
        Self {
            cas: vec![ca.clone()],
            tokens: vec![BOOTSTRAP_TOKEN.into()],
            bindings: vec![Binding::NodeBootstrapper, Binding::NodeClient, Binding::SelfNodeClient],
        }
    }

    /// The certificate is judged on every request, and outranks a token.
    pub fn authenticate(&self, request: &Request) -> Result<User, Refusal> {
        let user = |name: &str, group: &str| Ok(User { name: name.into(), group: group.into() });
        let good = request.client_certificate.as_ref().filter(|certificate| {
            certificate.client_auth
                && certificate.validity.contains(request.service_time)
                && self.cas.iter().any(|ca| ca.issued(certificate))
        });
        match (good, request.bearer_token()) {
            (Some(good), _) => user(&good.common_name, good.organization.as_deref().unwrap_or("")),
            (_, Some(token)) if self.tokens.iter().any(|known| known == token) => {
                if token.starts_with("system:node:") {
                    return user(token, NODES);
                }
                let id = token.split('.').next().unwrap_or_default();
                user(&format!("system:bootstrap:{id}"), BOOTSTRAPPERS)
            }
            (_, None) if request.client_certificate.is_none() => {
                user("system:anonymous", ANONYMOUS)
            }
            _ => Err(Refusal(401, "Unauthorized", "Unauthorized".into())),
        }
    }

    pub fn holds(&self, user: &User, binding: Binding) -> bool {
        let group = if binding == Binding::SelfNodeClient { NODES } else { BOOTSTRAPPERS };
        user.group == group && self.bindings.contains(&binding)
    }

    pub fn admit_to_csrs(&self, user: &User, verb: &str) -> Result<(), Refusal> {
        match self.may_use_csrs(user) {
            true => Ok(()),
            false => Err(Refusal::forbidden(user, verb, csr::RESOURCE)),
        }
    }

    fn may_use_csrs(&self, user: &User) -> bool {
        user.node().is_some() || self.holds(user, Binding::NodeBootstrapper)
    }

    /// Answers a SelfSubjectAccessReview.
    pub fn review(&self, user: &User, mut review: Value) -> Result<Value, Refusal> {
        if user.group == ANONYMOUS {
            return Err(Refusal::forbidden(user, "create", "selfsubjectaccessreviews"));
        }
        let asked = &review["spec"]["resourceAttributes"];
        let about = ["verb", "group", "resource", "subresource"]
            .map(|key| asked[key].as_str().unwrap_or_default());
        let allowed = match about {
            ["create", "certificates.k8s.io", csr::RESOURCE, subresource] => match subresource {
                "" => self.may_use_csrs(user),
                "nodeclient" => self.holds(user, Binding::NodeClient),
                "selfnodeclient" => self.holds(user, Binding::SelfNodeClient),
                _ => false,
            },
            _ => false,
        };
        review["status"] = json!({ "allowed": allowed });
        Ok(review)
    }
}
