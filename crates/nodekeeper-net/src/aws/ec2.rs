//! EC2's `Describe` calls. Its SDK crate is far too large for those.

mod network;

use std::collections::BTreeSet;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::instance_identity::instance::Instance;
use nodekeeper_core::{Problem, Reason, Result, Time};
use roxmltree::Node;
use time::format_description::well_known::Rfc3339;
use url::form_urlencoded;

use super::Aws;
use super::query::{self, elements, is_named, text};
use super::refusal::Refusal;
use super::signature::sign;
use crate::transport::Reply;
use crate::{Service, limits};

/// A filter is applied page by page, so a large account can give many pages with nothing on them.
const MAX_PAGES: usize = 100;

/// Reads the root element of a reply. Returns `None` if that cannot be understood.
type ReadPage<'a, T> = &'a (dyn Fn(Node) -> Option<Page<T>> + Sync);

struct Page<T> {
    items: Vec<T>,
    next_token: Option<String>,
}

impl Aws {
    /// Describes those of `ids` that EC2 knows.
    pub async fn instances(&self, ids: &BTreeSet<InstanceId>) -> Result<Vec<Instance>> {
        match self.instances_by_filter(ids).await {
            Err(outage) if outage.reason == Reason::ServiceUnavailable => {
                self.instances_by_id(ids).await.ok_or(outage)
            }
            outcome => outcome,
        }
    }

    /// A filter is the usual way, since one unknown ID fails a call that lists the IDs.
    async fn instances_by_filter(&self, ids: &BTreeSet<InstanceId>) -> Result<Vec<Instance>> {
        let filter =
            format!("MaxResults=1000&Filter.1.Name=instance-id&{}", list("Filter.1.Value", ids));
        let mut parameters = filter.clone();
        let mut instances = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.instance_page(&parameters).await?;
            instances.extend(page.items);
            let Some(token) = page.next_token.filter(|_| instances.len() < ids.len()) else {
                return Ok(instances);
            };
            parameters = format!("{filter}&NextToken={}", encode(&token));
        }
        Err(endless("DescribeInstances"))
    }

    /// While one zone is disrupted, EC2 may answer only a call that lists IDs in the others.
    /// Returns `None` unless it describes them all.
    async fn instances_by_id(&self, ids: &BTreeSet<InstanceId>) -> Option<Vec<Instance>> {
        let instances = self.instance_page(&list("InstanceId", ids)).await.ok()?.items;
        if instances.len() == ids.len() { Some(instances) } else { None }
    }

    async fn instance_page(&self, parameters: &str) -> Result<Page<Instance>> {
        let read = |root: Node| {
            let items = elements(root, "reservationSet/item/instancesSet/item");
            Some(Page {
                items: items.into_iter().filter_map(|item| self.instance(item)).collect(),
                next_token: text(root, "nextToken").map(str::to_owned),
            })
        };
        self.describe("DescribeInstances", parameters, &read).await
    }

    /// Fails if EC2 cannot be reached, or does not let us describe instances. It asks for the
    /// smallest page that EC2 allows.
    pub async fn check_ec2_access(&self) -> Result<()> {
        self.instance_page("MaxResults=5").await?;
        Ok(())
    }

    async fn describe<T>(
        &self,
        action: &str,
        parameters: &str,
        read: ReadPage<'_, T>,
    ) -> Result<Page<T>> {
        self.0
            .credentials
            .authorize(|keys| self.describe_with(action, parameters, read, keys))
            .await
    }

    async fn describe_with<T>(
        &self,
        action: &str,
        parameters: &str,
        read: ReadPage<'_, T>,
        keys: Credentials,
    ) -> Result<Page<T>> {
        let form = format!("Action={action}&Version=2016-11-15&{parameters}");
        let url = self.query_url(Service::Ec2)?;
        let mut request = query::request(Service::Ec2, url, form, limits::MAX_EC2_REPLY);
        sign(&mut request, keys, &self.0.instance_region, SystemTime::now())?;
        self.send(request, |reply| self.read_page(reply, action, read)).await
    }

    fn read_page<T>(&self, reply: &Reply, action: &str, read: ReadPage<T>) -> Result<Page<T>> {
        if reply.status == http::StatusCode::OK
            && let Some(document) = query::document(reply)
            && is_named(document.root_element(), &format!("{action}Response"))
            && let Some(page) = read(document.root_element())
        {
            return Ok(page);
        }
        let signer = self.0.credentials.describe();
        let refusal = Refusal { reply, error: query::error(reply), signer };
        Err(refusal.problem(&|refusal| explain(refusal, action)))
    }

    /// Reads one instance. Returns `None` if it lacks an ID. One that lacks a zone or a state is
    /// still listed, so that it is not taken for gone, but is never shown as running.
    fn instance(&self, item: Node) -> Option<Instance> {
        let id: InstanceId = text(item, "instanceId")?.parse().ok()?;
        let addresses =
            texts_at_any_depth(item, &["privateIpAddress", "ipAddress", "publicIp", "ipv6Address"]);
        let zone = text(item, "placement/availabilityZone").and_then(|zone| zone.parse().ok());
        let state = match text(item, "instanceState/name") {
            Some(state) if zone.is_some() || state != "running" => state,
            _ => "partly described",
        };
        Some(Instance {
            region: self.0.instance_region.clone(),
            zone: zone.or_else(|| self.0.instance_region.as_str().parse().ok())?,
            state: state.to_owned(),
            launched: first_launch(item),
            vpc: text(item, "vpcId").map(str::to_owned),
            profile: text(item, "iamInstanceProfile/arn").and_then(|arn| arn.parse().ok()),
            tags: elements(item, "tagSet/item").into_iter().filter_map(tag).collect(),
            primary_ipv4: text(item, "privateIpAddress").and_then(|address| address.parse().ok()),
            is_resource_named: is_resource_named(item, &id),
            addresses: addresses.iter().filter_map(|address| address.parse().ok()).collect(),
            dns_names: texts_at_any_depth(item, &["privateDnsName", "dnsName", "publicDnsName"]),
            id,
        })
    }
}

fn encode(value: &str) -> String {
    form_urlencoded::byte_serialize(value.as_bytes()).collect()
}

fn endless(action: &str) -> Problem {
    let message = format!("EC2's answer to {action} had not ended after {MAX_PAGES} pages");
    Problem::new(Reason::BadReply, message, "check aws.endpoints.ec2, and any proxy")
}

/// The query protocol's form of a list: `NAME.1=a&NAME.2=b`.
fn list(name: &str, ids: &BTreeSet<InstanceId>) -> String {
    let items: Vec<_> =
        (1..).zip(ids).map(|(number, id)| format!("{name}.{number}={id}")).collect();
    items.join("&")
}

/// `launchTime` moves at each start, but the primary interface stays attached from the first.
fn first_launch(item: Node) -> Option<Time> {
    let mut times = vec![text(item, "launchTime")];
    for attachment in elements(item, "networkInterfaceSet/item/attachment") {
        times.push(text(attachment, "attachTime"));
    }
    times.into_iter().filter_map(|time| Time::parse(time?, &Rfc3339).ok()).min()
}

/// Collects the text of every element with one of these names, also in the instance's interfaces.
fn texts_at_any_depth(item: Node, names: &[&str]) -> Vec<String> {
    let found = item.descendants().filter(|node| names.contains(&node.tag_name().name()));
    found.filter_map(|node| node.text()).map(str::to_owned).collect()
}

/// Reads a tag's key and value.
fn tag(item: Node) -> Option<(String, String)> {
    let key = text(item, "key")?;
    let value = text(item, "value").unwrap_or_default();
    Some((key.to_owned(), value.to_owned()))
}

/// Whether the instance's host name is made from its ID, rather than from its address.
fn is_resource_named(item: Node, id: &InstanceId) -> bool {
    match text(item, "privateDnsNameOptions/hostnameType") {
        Some(kind) => kind == "resource-name",
        None => text(item, "privateDnsName").is_some_and(|name| name.starts_with(id.as_str())),
    }
}

fn explain(refusal: &Refusal, action: &str) -> Option<Problem> {
    let Refusal { reply, error, signer } = refusal;
    let peer = &reply.peer;
    let code = error.code.as_str();
    match code {
        "UnauthorizedOperation" | "AccessDenied" => Some(Problem::new(
            Reason::Ec2AccessDenied,
            format!("{peer} denied ec2:{action} to {signer} ({code})"),
            "give the control plane's role the policy from `nodekeeper-approver config requirements`",
        )),
        "AuthFailure" => Some(Problem::new(
            Reason::CredentialsRejected,
            format!("{peer} rejected the credentials of {signer} ({code})"),
            "check this node's clock with `chronyc tracking`",
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_and_a_start_do_not_make_an_instance_younger() {
        let xml = "<item><launchTime>2030-06-01T00:00:00.000Z</launchTime><networkInterfaceSet><item>\
            <attachment><attachTime>2030-01-01T00:00:00.000Z</attachTime></attachment>\
            </item></networkInterfaceSet></item>";
        let launched = first_launch(roxmltree::Document::parse(xml).unwrap().root_element());
        assert_eq!(launched, Some(time::macros::datetime!(2030-01-01 0:00 UTC)));
    }
}
