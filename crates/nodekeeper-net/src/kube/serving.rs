//! Finds a kubelet's own request for a serving certificate, or sends one in its name.

use http::Method;
use nodekeeper_core::instance_identity::csr::SERVING_SIGNER;
use nodekeeper_core::node::serving_request::ServingRequest;
use nodekeeper_core::{Result, Time, text};
use serde::Deserialize;

use super::objects::{CsrStatus, Status};
use super::{CSRS, Client, csr_body, replies};

/// The server cannot select by requester, and a whole fleet may be asking, so only one page is read.
const PAGE_SIZE: &str = "200";
const MAX_NAME_CHARS: usize = 253;

#[derive(Deserialize)]
struct List {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(rename = "creationTimestamp", with = "time::serde::rfc3339")]
    created: Time,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default)]
    username: String,
}

impl Client {
    /// Asks for a kubelet serving certificate. It is no error if `name` already exists.
    pub async fn create_serving_csr(&self, name: &str, csr_pem: &str) -> Result<()> {
        self.post_csr(&csr_body(name, csr_pem, SERVING_SIGNER, "server auth")).await
    }

    /// The newest such request of `node`, among the first page of all nodes' requests.
    pub async fn serving_request(&self, node: &str) -> Result<ServingRequest> {
        let mut url = self.url(CSRS);
        url.query_pairs_mut()
            .append_pair("fieldSelector", &format!("spec.signerName={SERVING_SIGNER}"))
            .append_pair("limit", PAGE_SIZE);
        self.call(self.request(Method::GET, url), |reply| {
            if !reply.status.is_success() {
                return Err(replies::refused(reply, "list CSRs"));
            }
            match serde_json::from_slice::<List>(&reply.body) {
                Ok(list) => Ok(list.newest_of(node)),
                Err(_) => Err(replies::invalid(reply, "list of CSRs")),
            }
        })
        .await
    }
}

impl List {
    fn newest_of(self, node: &str) -> ServingRequest {
        let user = format!("system:node:{node}");
        let own = self.items.into_iter().filter(|item| item.spec.username == user);
        let Some(newest) = own.max_by_key(|item| item.metadata.created) else {
            return ServingRequest::Unknown;
        };
        let name = text::one_line(&newest.metadata.name, MAX_NAME_CHARS);
        match newest.status.of_csr() {
            Some(CsrStatus::Pending) => ServingRequest::Unanswered { name },
            Some(CsrStatus::Held(why)) => ServingRequest::Held { name, why },
            Some(CsrStatus::Denied(why)) => ServingRequest::Denied { name, why },
            Some(CsrStatus::Approved | CsrStatus::Failed(_)) => ServingRequest::Unsigned { name },
            Some(CsrStatus::Issued(_)) | None => ServingRequest::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn item(name: &str, node: &str, day: u8, status: Value) -> Value {
        json!({
            "metadata": {"name": name, "creationTimestamp": format!("2020-01-0{day}T00:00:00Z")},
            "spec": {"username": format!("system:node:{node}")},
            "status": status,
        })
    }

    #[test]
    fn only_the_nodes_own_newest_request_counts() {
        let denied = json!({"conditions": [{"type": "Denied", "status": "True", "reason": "No"}]});
        let items =
            [item("x", "a", 2, denied), item("y", "a", 1, json!({})), item("z", "b", 3, json!({}))];
        let newest_of =
            |node| serde_json::from_value::<List>(json!({"items": items})).unwrap().newest_of(node);
        assert_eq!(newest_of("a"), ServingRequest::Denied { name: "x".into(), why: "No".into() });
        assert_eq!(newest_of("b"), ServingRequest::Unanswered { name: "z".into() });
        assert_eq!(newest_of("c"), ServingRequest::Unknown);
    }
}
