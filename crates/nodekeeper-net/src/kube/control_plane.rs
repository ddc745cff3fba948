//! What only a control-plane node asks: the Lease by which such nodes take turns, how each of them
//! is, and the ConfigMaps that hold the cluster's CAs.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::{HeaderValue, Method, StatusCode, header};
use nodekeeper_core::control_plane::turns::{Health, LEASE_DURATION, LEASE_NAME, TurnLease};
use nodekeeper_core::node::own_servers::ClusterIdentity;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use serde_json::{Value, json};
use time::format_description::well_known::Rfc3339;

use super::cluster_info::PATH as CLUSTER_INFO;
use super::objects::ErrorStatus;
use super::{Client, replies};
use crate::health;
use crate::transport::{Reply, Request};

const LEASES: &str = "apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const EXTENSION_AUTHENTICATION: &str =
    "api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const KUBERNETES_SERVICE: &str = "api/v1/namespaces/default/services/kubernetes";
/// kubeadm sets it, and no kubelet may.
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// What came of a write that was conditional on the version that had been read.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Done,
    /// Someone else has written the object since.
    Conflict,
}

pub struct ControlPlaneNode {
    pub name: String,
    /// Its `InternalIP`s.
    pub addresses: Vec<IpAddr>,
}

pub struct ClusterInfo {
    pub version: String,
    /// Empty if it has none.
    pub kubeconfig: String,
}

/// The CAs by which aggregated API servers verify their clients.
pub struct ClientCas {
    pub version: String,
    /// Empty if there are none.
    pub pem: String,
}

impl Client {
    /// `None` if no node has ever taken a turn.
    pub async fn turn_lease(&self) -> Result<Option<TurnLease>> {
        let request = self.request(Method::GET, self.object_url(LEASES, LEASE_NAME));
        self.find(request, "read the Lease", "Lease", turn_lease).await
    }

    /// Takes or renews the Lease for `node`. With no `version`, the Lease is created.
    pub async fn hold_turn(&self, node: &str, version: Option<&str>) -> Result<Written> {
        let spec = json!({
            "holderIdentity": node,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            // The API refuses a time without microseconds here.
            "renewTime": text::timestamp(Time::now_utc()).replace('Z', ".000000Z"),
        });
        let request = match version {
            Some(version) => self.lease_patch(version, spec),
            None => {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": { "name": LEASE_NAME },
                    "spec": spec,
                });
                self.json_request(Method::POST, self.url(LEASES), &lease)
            }
        };
        self.write_if_unchanged(request, "write the Lease", "Lease").await
    }

    pub async fn release_turn(&self, version: &str) -> Result<Written> {
        let request = self.lease_patch(version, json!({ "holderIdentity": null }));
        self.write_if_unchanged(request, "write the Lease", "Lease").await
    }

    /// Unlike the endpoints of the `kubernetes` Service, these include a node that is down.
    pub async fn control_plane_nodes(&self) -> Result<Vec<ControlPlaneNode>> {
        let mut url = self.url("api/v1/nodes");
        url.query_pairs_mut().append_pair("labelSelector", CONTROL_PLANE_LABEL);
        self.call(self.request(Method::GET, url), |reply| {
            let list = object_in(reply, "list Nodes", "NodeList")?;
            let nodes = items(&list["items"]).map(control_plane_node).collect::<Option<_>>();
            nodes.ok_or_else(|| replies::invalid(reply, "NodeList"))
        })
        .await
    }

    /// Asks `/readyz`, which also says whether the server reaches its etcd.
    pub async fn readiness(&self) -> Health {
        let asked = Instant::now();
        match self.send(self.request(Method::GET, self.url("readyz"))).await {
            Ok(reply) if reply.status == StatusCode::OK => Health::Well,
            Ok(reply) if reply.status.is_server_error() => {
                Health::Down(not_ready(&text::decode_lossy(&reply.body)))
            }
            Ok(reply) => Health::Unchecked(refused(&reply, "read /readyz").message),
            Err(why) => health::without_reply(why, asked.elapsed()),
        }
    }

    /// Kubelet's credential may ask this too.
    pub async fn cluster_identity(&self) -> Result<ClusterIdentity> {
        self.call(self.request(Method::GET, self.cached(KUBERNETES_SERVICE)), |reply| {
            let service = object_in(reply, "read the Service kubernetes", "Service")?;
            cluster_identity(&service).ok_or_else(|| replies::invalid(reply, "Service"))
        })
        .await
    }

    /// `None` if the cluster has no such ConfigMap.
    pub async fn cluster_info_to_update(&self) -> Result<Option<ClusterInfo>> {
        let request = self.request(Method::GET, self.url(CLUSTER_INFO));
        self.find(request, "read cluster-info", "ConfigMap", |map| {
            let kubeconfig = map["data"]["kubeconfig"].as_str().unwrap_or_default().to_owned();
            Some(ClusterInfo { version: version_of(map)?, kubeconfig })
        })
        .await
    }

    /// Leaves the signatures beside the kubeconfig to the controller manager, which makes them anew.
    pub async fn update_cluster_info(&self, new: &ClusterInfo) -> Result<Written> {
        let patch = json!({
            "metadata": { "resourceVersion": new.version },
            "data": { "kubeconfig": new.kubeconfig },
        });
        let request = self.merge_patch(CLUSTER_INFO, &patch);
        self.write_if_unchanged(request, "update cluster-info", "ConfigMap").await
    }

    /// `None` if the cluster has no such ConfigMap.
    pub async fn extension_client_cas(&self) -> Result<Option<ClientCas>> {
        let request = self.request(Method::GET, self.url(EXTENSION_AUTHENTICATION));
        self.find(request, "read extension-apiserver-authentication", "ConfigMap", |map| {
            let pem = map["data"]["client-ca-file"].as_str().unwrap_or_default().to_owned();
            Some(ClientCas { version: version_of(map)?, pem })
        })
        .await
    }

    pub async fn update_extension_client_cas(&self, new: &ClientCas) -> Result<Written> {
        let patch = json!({
            "metadata": { "resourceVersion": new.version },
            "data": { "client-ca-file": new.pem },
        });
        let request = self.merge_patch(EXTENSION_AUTHENTICATION, &patch);
        self.write_if_unchanged(request, "update extension-apiserver-authentication", "ConfigMap")
            .await
    }

    fn lease_patch(&self, version: &str, spec: Value) -> Request {
        let patch = json!({ "metadata": { "resourceVersion": version }, "spec": spec });
        self.merge_patch(&format!("{LEASES}/{LEASE_NAME}"), &patch)
    }

    fn merge_patch(&self, path: &str, patch: &Value) -> Request {
        let mut request = self.json_request(Method::PATCH, self.url(path), patch);
        let merge = HeaderValue::from_static("application/merge-patch+json");
        request.headers.insert(header::CONTENT_TYPE, merge);
        request
    }

    async fn find<T>(
        &self,
        request: Request,
        action: &str,
        kind: &str,
        convert: fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.call(request, |reply| {
            if replies::is_absent(reply) {
                return Ok(None);
            }
            let found = convert(&object_in(reply, action, kind)?);
            Ok(Some(found.ok_or_else(|| replies::invalid(reply, kind))?))
        })
        .await
    }

    async fn write_if_unchanged(
        &self,
        request: Request,
        action: &str,
        kind: &str,
    ) -> Result<Written> {
        self.call(request, |reply| {
            if reply.status == StatusCode::CONFLICT && ErrorStatus::of(reply).is_from_api_server() {
                return Ok(Written::Conflict);
            }
            object_in(reply, action, kind)?;
            Ok(Written::Done)
        })
        .await
    }
}

pub(super) fn object_in(reply: &Reply, action: &str, kind: &str) -> Result<Value> {
    if !reply.status.is_success() {
        return Err(refused(reply, action));
    }
    match serde_json::from_slice::<Value>(&reply.body) {
        Ok(object) if object["kind"] == kind => Ok(object),
        _ => Err(replies::invalid(reply, kind)),
    }
}

fn refused(reply: &Reply, action: &str) -> Problem {
    let mut problem = replies::refused(reply, action);
    if problem.reason == Reason::ApiForbidden {
        problem.remedy = "give the user in admin.conf that right: kubeadm binds its group, \
                          kubeadm:cluster-admins, to cluster-admin"
            .into();
    }
    problem
}

/// `/readyz` has a line for each check, such as `[-]etcd failed: reason withheld`.
fn not_ready(body: &str) -> String {
    let first_failed = body.lines().find_map(|line| line.strip_prefix("[-]")?.split(' ').next());
    match first_failed {
        Some(check) => {
            format!("it says that it is not ready, for its check {}", text::quoted(check))
        }
        None => "it says that it is not ready".to_owned(),
    }
}

fn cluster_identity(service: &Value) -> Option<ClusterIdentity> {
    let metadata = &service["metadata"];
    Some(ClusterIdentity {
        uid: metadata["uid"].as_str()?.to_owned(),
        founded: Time::parse(metadata["creationTimestamp"].as_str()?, &Rfc3339).ok()?,
    })
}

fn version_of(object: &Value) -> Option<String> {
    // A write with an empty version would be unconditional.
    let version = object["metadata"]["resourceVersion"].as_str()?;
    if version.is_empty() { None } else { Some(version.to_owned()) }
}

fn turn_lease(lease: &Value) -> Option<TurnLease> {
    let holder = lease["spec"]["holderIdentity"].as_str().filter(|name| !name.is_empty());
    let seconds = lease["spec"]["leaseDurationSeconds"].as_u64();
    Some(TurnLease {
        version: version_of(lease)?,
        holder: holder.map(str::to_owned),
        duration: seconds.map_or(LEASE_DURATION, Duration::from_secs),
    })
}

fn control_plane_node(node: &Value) -> Option<ControlPlaneNode> {
    let internal = items(&node["status"]["addresses"]).filter(|one| one["type"] == "InternalIP");
    Some(ControlPlaneNode {
        name: node["metadata"]["name"].as_str()?.to_owned(),
        addresses: internal.filter_map(|one| one["address"].as_str()?.parse().ok()).collect(),
    })
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
