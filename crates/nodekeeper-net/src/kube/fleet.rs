//! Lists the cluster's Nodes, their Leases and the requests to join, page by page.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, header};
use nodekeeper_core::fleet::joins::{self, Join, JoinState};
use nodekeeper_core::fleet::member::{Annotation, ListedNode, Member};
use nodekeeper_core::fleet::report::{ANNOTATION, FIELD_MANAGER};
use nodekeeper_core::instance_identity::csr::CLIENT_SIGNER;
use nodekeeper_core::node::lease::Lease;
use nodekeeper_core::paging::PageRetries;
use nodekeeper_core::status::cluster::CONDITION_TYPE;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::read_request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use time::serde::rfc3339;
use url::Url;

use super::node::LEASES;
use super::objects::{CsrStatus, Status};
use super::{CSRS, Client, JSON, replies};
use crate::transport::Reply;

const PAGE_SIZE: &str = "500";
const MAX_PAGES: usize = 200;
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_NAME_CHARS: usize = 253;
const MAX_MESSAGE_CHARS: usize = 700;
/// A Node's status, with its list of images, is most of its size.
const METADATA_ONLY: HeaderValue = HeaderValue::from_static(
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
);
/// The columns of `kubectl get`.
const TABLE: HeaderValue = HeaderValue::from_static("application/json;as=Table;g=meta.k8s.io;v=v1");
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const NODE_USER_PREFIX: &str = "system:node:";

/// Every Node, as it stood at one time.
pub struct Fleet {
    pub members: Vec<Member>,
    /// By the API server's clock.
    pub time: Time,
}

/// What to list, and how to ask for it.
struct Listing {
    /// Completes "list ...".
    what: &'static str,
    url: Url,
    accept: HeaderValue,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    /// Null in an empty list of metadata. It must be there all the same, or this is no list.
    #[serde(deserialize_with = "Option::deserialize", bound = "T: Deserialize<'de>")]
    #[serde(alias = "rows")]
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(with = "rfc3339")]
    creation_timestamp: Time,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    managed_fields: Vec<ManagedFields>,
}

#[derive(Deserialize)]
struct ManagedFields {
    #[serde(default)]
    manager: String,
    /// Text, since a node can set it, and one that is no date must not fail the whole list.
    time: Option<String>,
}

#[derive(Deserialize)]
struct NodeItem {
    metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    last_heartbeat_time: Option<String>,
    message: String,
}

/// A Node's name, its status such as `NotReady,SchedulingDisabled`, and further columns.
#[derive(Deserialize)]
struct NodeRow {
    cells: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct LeaseItem {
    metadata: Metadata,
    #[serde(default)]
    spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    renew_time: Option<String>,
    lease_duration_seconds: Option<u32>,
}

#[derive(Deserialize)]
struct CsrItem {
    metadata: Metadata,
    spec: CsrSpec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrSpec {
    username: String,
    request: String,
}

impl Client {
    /// Fails rather than leave a Node out.
    pub async fn fleet(&self) -> Result<Fleet> {
        let nodes = self.nodes().await?;
        // All pages of a list show the moment of its first, however long the others take.
        let time = self.server_time();
        let leases = Listing { what: "the Nodes' Leases", url: self.url(LEASES), accept: JSON };
        let leases = self.list(&leases, LeaseItem::into_lease).await?;
        Ok(Fleet { members: Member::all(nodes, &leases.into_iter().collect(), time), time })
    }

    /// The names of the Nodes that `kubectl get nodes` calls `NotReady`.
    pub async fn nodes_not_ready(&self) -> Result<BTreeSet<String>> {
        let mut url = self.url("api/v1/nodes");
        url.query_pairs_mut().append_pair("includeObject", "None");
        let listing = Listing { what: "Nodes", url, accept: TABLE };
        Ok(self.list(&listing, NodeRow::into_name_if_not_ready).await?.into_iter().collect())
    }

    /// The message of one Node's condition of this `kind`. It takes only the right to list Nodes.
    pub async fn condition_message(&self, node: &str, kind: &str) -> Result<Option<String>> {
        let mut url = self.url("api/v1/nodes");
        url.query_pairs_mut().append_pair("fieldSelector", &format!("metadata.name={node}"));
        let listing = Listing { what: "Nodes", url, accept: JSON };
        let message_of = |item: NodeItem| {
            if item.metadata.name != node {
                return None;
            }
            Some(text::one_line(&item.status.condition(kind)?.message, MAX_MESSAGE_CHARS))
        };
        Ok(self.list(&listing, message_of).await?.pop())
    }

    /// The newest request of each node that is held or was denied.
    pub async fn held_or_denied_joins(&self) -> Result<Vec<Join>> {
        let mut url = self.url(CSRS);
        url.query_pairs_mut()
            .append_pair("fieldSelector", &format!("spec.signerName={CLIENT_SIGNER}"));
        let listing = Listing { what: "CSRs", url, accept: JSON };
        Ok(joins::held_or_denied(self.list(&listing, CsrItem::into_join).await?))
    }

    /// Asks for whole Nodes only if their metadata is not enough.
    async fn nodes(&self) -> Result<Vec<ListedNode>> {
        let listing =
            Listing { what: "Nodes", url: self.url("api/v1/nodes"), accept: METADATA_ONLY };
        let mut needs_status = false;
        let keep = |item: NodeItem| {
            needs_status |= item.has_heartbeat_only_in_status();
            Some(item.into_node())
        };
        let nodes = self.list(&listing, keep).await?;
        if !needs_status {
            return Ok(nodes);
        }
        self.list(&Listing { accept: JSON, ..listing }, |item: NodeItem| Some(item.into_node()))
            .await
    }

    fn server_time(&self) -> Time {
        let Some(last) = self.0.counters.clocks().api_server else { return Time::now_utc() };
        let elapsed = Instant::now().saturating_duration_since(last.received);
        last.date.saturating_add(elapsed.try_into().unwrap_or_default())
    }

    async fn list<I: DeserializeOwned, T>(
        &self,
        listing: &Listing,
        mut keep: impl FnMut(I) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        let mut token = String::new();
        let mut retries = PageRetries::default();
        for _ in 0..MAX_PAGES {
            let page = self.page_with_retries(listing, &token, &mut retries).await?;
            kept.extend(page.items.into_iter().flatten().filter_map(&mut keep));
            token = page.metadata.r#continue;
            if token.is_empty() {
                return Ok(kept);
            }
        }
        let message = format!("the list of {} has more than {MAX_PAGES} pages", listing.what);
        Err(Problem::new(Reason::LimitExceeded, message, "delete those that are not in use"))
    }

    /// Until the first page has come there is nothing to lose, so its failure is reported at once.
    async fn page_with_retries<I: DeserializeOwned>(
        &self,
        listing: &Listing,
        token: &str,
        retries: &mut PageRetries,
    ) -> Result<Page<I>> {
        loop {
            let problem = match self.page(listing, token).await {
                Ok(page) => {
                    retries.page_arrived();
                    return Ok(page);
                }
                Err(problem) => problem,
            };
            match retries.pause_after(&problem, fastrand::f64()) {
                Some(pause) if !token.is_empty() => tokio::time::sleep(pause).await,
                _ => return Err(problem),
            }
        }
    }

    async fn page<I: DeserializeOwned>(&self, listing: &Listing, token: &str) -> Result<Page<I>> {
        let mut url = listing.url.clone();
        url.query_pairs_mut().append_pair("limit", PAGE_SIZE).append_pair("continue", token);
        let mut request = self.request(Method::GET, url);
        request.headers.insert(header::ACCEPT, listing.accept.clone());
        request.limit = MAX_PAGE_BYTES;
        self.call(request, |reply| read_page(reply, listing.what)).await
    }
}

fn read_page<I: DeserializeOwned>(reply: &Reply, what: &str) -> Result<Page<I>> {
    if reply.status.is_success() {
        let page = serde_json::from_slice(&reply.body);
        return page.map_err(|_| replies::invalid(reply, &format!("list of {what}")));
    }
    let mut problem = replies::refused(reply, &format!("list {what}"));
    if problem.reason == Reason::ApiForbidden {
        problem.remedy = format!("use a kubeconfig that may list {what}, such as admin.conf");
    }
    Err(problem)
}

pub(super) fn parse_time(text: &str) -> Option<Time> {
    let time = Time::parse(text, &time::format_description::well_known::Rfc3339).ok()?;
    time.checked_to_offset(time::UtcOffset::UTC)
}

impl Metadata {
    /// When `manager` last changed the object, by the API server's clock.
    fn last_write_by(&self, manager: &str) -> Option<Time> {
        let own = self.managed_fields.iter().filter(|entry| entry.manager == manager);
        own.filter_map(|entry| parse_time(entry.time.as_deref()?)).max()
    }
}

impl NodeStatus {
    fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}

impl NodeItem {
    fn into_node(self) -> ListedNode {
        let Self { metadata, status } = self;
        let heartbeat = if metadata.managed_fields.is_empty() {
            status
                .condition(CONDITION_TYPE)
                .and_then(|own| parse_time(own.last_heartbeat_time.as_deref()?))
        } else {
            metadata.last_write_by(FIELD_MANAGER)
        };
        ListedNode {
            name: text::one_line(&metadata.name, MAX_NAME_CHARS),
            created: metadata.creation_timestamp,
            has_control_plane_label: metadata.labels.contains_key(CONTROL_PLANE_LABEL),
            annotation: Annotation::read(metadata.annotations.get(ANNOTATION).map(String::as_str)),
            heartbeat,
        }
    }

    /// The server keeps no `managedFields` for an object that is older than they are, or whose own
    /// were cleared.
    fn has_heartbeat_only_in_status(&self) -> bool {
        self.metadata.managed_fields.is_empty()
            && self.metadata.annotations.contains_key(ANNOTATION)
    }
}

impl NodeRow {
    fn into_name_if_not_ready(self) -> Option<String> {
        let [name, status, ..] = &self.cells[..] else { return None };
        if !status.as_str()?.starts_with("NotReady") {
            return None;
        }
        Some(text::one_line(name.as_str()?, MAX_NAME_CHARS))
    }
}

impl LeaseItem {
    /// `renewTime` is by the node's clock, which may be wrong, so the server's record comes first.
    fn into_lease(self) -> Option<(String, Lease)> {
        let by_node = self.spec.renew_time.as_deref().and_then(parse_time);
        let renewed = self.metadata.last_write_by("kubelet").or(by_node)?;
        let duration = Duration::from_secs(self.spec.lease_duration_seconds?.into());
        Some((self.metadata.name, Lease { renewed, duration }))
    }
}

impl CsrItem {
    fn into_join(self) -> Option<Join> {
        if self.spec.username.starts_with(NODE_USER_PREFIX) {
            return None;
        }
        let (state, reason) = match self.status.of_csr()? {
            CsrStatus::Held(why) => (JoinState::Held, why),
            CsrStatus::Denied(why) => (JoinState::Denied, why),
            CsrStatus::Approved | CsrStatus::Issued(_) => (JoinState::Approved, String::new()),
            CsrStatus::Pending | CsrStatus::Failed(_) => return None,
        };
        Some(Join {
            node: self.spec.node(),
            csr: text::one_line(&self.metadata.name, MAX_NAME_CHARS),
            created: self.metadata.creation_timestamp,
            state,
            reason,
        })
    }
}

impl CsrSpec {
    fn node(&self) -> Option<String> {
        let request = read_request(&BASE64_STANDARD.decode(&self.request).ok()?).ok()?;
        Some(text::one_line(request.common_name.strip_prefix(NODE_USER_PREFIX)?, MAX_NAME_CHARS))
    }
}
