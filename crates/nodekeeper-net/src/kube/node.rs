//! The node's own Lease, condition, report and Events.

use http::{HeaderValue, Method, header};
use nodekeeper_core::fleet::report::{ANNOTATION, FIELD_MANAGER, NodeReport};
use nodekeeper_core::node::lease::Lease;
use nodekeeper_core::status::cluster::{CONDITION_TYPE, NodeCondition, NodeEvent};
use nodekeeper_core::{Result, Time, text};
use serde_json::{Value, json};

use super::event::NewEvent;
use super::objects::{ErrorStatus, Object};
use super::{Client, replies};
use crate::transport::{Reply, Request};

pub(super) const LEASES: &str = "apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub struct OwnLease {
    pub lease: Lease,
    /// A Lease is deleted with its Node, so a Node that is made anew has one with another UID.
    pub uid: Option<String>,
}

impl Client {
    /// Reads the node's Lease, or returns `None` if it has none.
    pub async fn lease(&self, node: &str) -> Result<Option<Lease>> {
        Ok(self.own_lease(node).await?.map(|own| own.lease))
    }

    /// As [`Self::lease`], with its UID.
    pub async fn own_lease(&self, node: &str) -> Result<Option<OwnLease>> {
        let request = self.request(Method::GET, self.object_url(LEASES, node));
        let convert =
            |object: Object| Some(OwnLease { uid: object.uid(), lease: object.into_lease()? });
        self.call(request, |reply| replies::find(reply, "read its Lease", "Lease", convert)).await
    }

    /// Sets nodekeeper's condition and report on the Node in one request, and leaves all else alone.
    /// The condition's `lastTransitionTime` changes only if `is_transition` is set.
    pub async fn set_condition(
        &self,
        node: &str,
        condition: &NodeCondition,
        report: &NodeReport,
        is_transition: bool,
    ) -> Result<()> {
        let now = text::timestamp(Time::now_utc());
        let mut fields = json!({
            "type": CONDITION_TYPE,
            "status": if condition.is_healthy { "True" } else { "False" },
            "reason": condition.reason,
            "message": condition.message,
            "lastHeartbeatTime": now,
        });
        if is_transition {
            fields["lastTransitionTime"] = now.into();
        }
        let body = json!({"status": {"conditions": [fields]}});
        let mut with_report = body.clone();
        with_report["metadata"] = json!({"annotations": {ANNOTATION: report.to_annotation()}});
        let mut request = self.status_patch(node, &with_report);
        request.url.query_pairs_mut().append_pair("fieldManager", FIELD_MANAGER);

        let mut is_refused = false;
        let outcome = self.call(request, |reply| {
            is_refused = is_refusal(reply);
            read_patched(reply)
        });
        let outcome = outcome.await;
        if !is_refused {
            return outcome;
        }
        // A policy against annotations must not cost the condition. This write is not the report's
        // field manager's, so an earlier report goes stale.
        self.call(self.status_patch(node, &body), read_patched).await
    }

    fn status_patch(&self, node: &str, body: &Value) -> Request {
        let url = self.url(&format!("api/v1/nodes/{node}/status"));
        let mut request = self.json_request(Method::PATCH, url, body);
        let merge = HeaderValue::from_static("application/strategic-merge-patch+json");
        request.headers.insert(header::CONTENT_TYPE, merge);
        request
    }

    /// Creates an Event about the node. It is named after its time, so sending it twice makes one.
    pub async fn create_event(&self, node: &str, event: &NodeEvent) -> Result<()> {
        let (kind, reason) = event.kind.labels();
        let event = NewEvent {
            metadata: json!({"name": format!("{node}.{:x}", event.time.unix_timestamp_nanos())}),
            // `kubectl describe node` also looks under the name, which outlasts a Node's real UID.
            involved_object: json!({"kind": "Node", "name": node, "uid": node}),
            source: json!({"component": "nodekeeper", "host": node}),
            kind,
            reason,
            message: &event.message,
            time: event.time,
        };
        self.post_event(event).await
    }
}

fn read_patched(reply: &Reply) -> Result<()> {
    replies::read(reply, "set a condition", "Node")?;
    Ok(())
}

/// Whether the API server has turned the write down, perhaps for its content.
fn is_refusal(reply: &Reply) -> bool {
    matches!(reply.status.as_u16(), 400 | 403 | 422) && ErrorStatus::of(reply).is_from_api_server()
}
