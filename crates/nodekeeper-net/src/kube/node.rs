//! The node's own Lease, condition and Events.

use http::{HeaderValue, Method, header};
use nodekeeper_core::node::liveness::Lease;
use nodekeeper_core::status::cluster::{CONDITION_TYPE, NodeCondition, NodeEvent};
use nodekeeper_core::{Result, Time, text};
use serde_json::json;

use super::objects::Object;
use super::{Client, failure, find, read};

const LEASES: &str = "apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

impl Client {
    /// None if there is no such Lease.
    pub async fn lease(&self, node: &str) -> Result<Option<Lease>> {
        let reply = self.send(LEASES, Some(node), None).await;
        self.count(
            reply.and_then(|reply| find(&reply, "read its Lease", "Lease", Object::into_lease)),
        )
    }

    /// Leaves the Node's other conditions alone, and the time of transition unless there is one.
    pub async fn set_condition(
        &self,
        node: &str,
        condition: &NodeCondition,
        is_transition: bool,
    ) -> Result<()> {
        let now = text::timestamp(Time::now_utc());
        let mut own = json!({
            "type": CONDITION_TYPE,
            "status": if condition.is_healthy { "True" } else { "False" },
            "reason": condition.reason,
            "message": condition.message,
            "lastHeartbeatTime": now,
        });
        if is_transition {
            own["lastTransitionTime"] = now.into();
        }
        let body = json!({"status": {"conditions": [own]}});
        let mut request = self.request(&format!("api/v1/nodes/{node}/status"), None, Some(body));
        request.method = Method::PATCH;
        let merge = HeaderValue::from_static("application/strategic-merge-patch+json");
        request.headers.insert(header::CONTENT_TYPE, merge);
        let reply = self.deliver(request).await;
        self.count(reply.and_then(|reply| read(&reply, "set a condition", "Node", |_| Some(()))))
    }

    /// It is named after its time, so sending it twice makes one Event.
    pub async fn create_event(&self, node: &str, event: &NodeEvent) -> Result<()> {
        let ((kind, reason), time) = (event.kind.labels(), text::timestamp(event.time));
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{node}.{:x}", event.time.unix_timestamp_nanos())},
            // As kubelet does, whose Events outlast a Node that registers again.
            "involvedObject": {"kind": "Node", "name": node, "uid": node},
            "source": {"component": "nodekeeper", "host": node},
            "type": kind,
            "reason": reason,
            "message": event.message,
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        });
        let reply = self.send("api/v1/namespaces/default/events", None, Some(body)).await;
        self.count(reply.and_then(|reply| match reply.status.as_u16() {
            409 if failure(&reply).reason == "AlreadyExists" => Ok(()),
            _ => read(&reply, "create an Event", "Event", |_| Some(())),
        }))
    }
}
