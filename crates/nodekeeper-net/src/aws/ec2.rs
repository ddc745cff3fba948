//! EC2 `DescribeInstances`, the one call. Its SDK crate is far too large for that.

use std::collections::BTreeSet;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::instance_identity::instance::Instance;
use nodekeeper_core::{Problem, Reason, Result};
use roxmltree::Node;

use super::Aws;
use super::call::Refusal;
use super::query::{self, all, text};
use super::signature::sign;
use crate::transport::{Reply, host_of};
use crate::{Service, limits};

impl Aws {
    /// Those of `ids` that EC2 knows.
    pub async fn instances(&self, ids: &BTreeSet<InstanceId>) -> Result<Vec<Instance>> {
        self.0.credentials.authorize(|keys| self.describe(ids, keys)).await
    }

    /// By a filter, since one unknown ID fails a call that lists them. With no page size, one reply
    /// holds them all.
    async fn describe(
        &self,
        ids: &BTreeSet<InstanceId>,
        keys: Credentials,
    ) -> Result<Vec<Instance>> {
        let values: String =
            ids.iter().zip(1..).map(|(id, n)| format!("&Filter.1.Value.{n}={id}")).collect();
        let form = format!(
            "Action=DescribeInstances&Version=2016-11-15&Filter.1.Name=instance-id{values}"
        );
        let mut request = self.query(Service::Ec2, form, limits::MAX_EC2_REPLY)?;
        sign(&mut request, keys, &self.0.instance_region, SystemTime::now())?;
        let host = host_of(&request.url);
        let outcome =
            self.0.transport.send(request).await.and_then(|reply| self.read_instances(&reply));
        self.0.counters.record(Service::Ec2, &host, outcome.as_ref().err());
        outcome
    }

    fn read_instances(&self, reply: &Reply) -> Result<Vec<Instance>> {
        let document = query::document(reply).filter(|_| reply.status == 200);
        let root = document.as_ref().map(|document| document.root_element());
        let Some(root) = root.filter(|root| root.tag_name().name() == "DescribeInstancesResponse")
        else {
            let refusal = Refusal {
                reply,
                fault: query::fault(reply),
                signer: self.0.credentials.describe(),
            };
            return Err(refusal.into_failure(&explain).problem);
        };
        let items = all(root, "reservationSet/item/instancesSet/item").into_iter();
        Ok(items.filter_map(|item| self.instance(item)).collect())
    }

    fn instance(&self, item: Node) -> Option<Instance> {
        let values = |names: &[&str]| {
            let found = item.descendants().filter(|node| names.contains(&node.tag_name().name()));
            found.filter_map(|node| node.text()).map(str::to_owned).collect::<Vec<_>>()
        };
        let addresses = values(&["privateIpAddress", "ipAddress", "publicIp", "ipv6Address"]);
        let id: InstanceId = text(item, "instanceId")?.parse().ok()?;
        let tag = |tag| {
            Some((text(tag, "key")?.to_owned(), text(tag, "value").unwrap_or_default().to_owned()))
        };
        Some(Instance {
            region: self.0.instance_region.clone(),
            zone: text(item, "placement/availabilityZone")?.parse().ok()?,
            state: text(item, "instanceState/name")?.to_owned(),
            vpc: text(item, "vpcId").map(str::to_owned),
            profile: text(item, "iamInstanceProfile/arn").and_then(|arn| arn.parse().ok()),
            tags: all(item, "tagSet/item").into_iter().filter_map(tag).collect(),
            primary_ipv4: text(item, "privateIpAddress").and_then(|address| address.parse().ok()),
            is_resource_named: match text(item, "privateDnsNameOptions/hostnameType") {
                Some(kind) => kind == "resource-name",
                None => {
                    text(item, "privateDnsName").is_some_and(|name| name.starts_with(id.as_str()))
                }
            },
            addresses: addresses.iter().filter_map(|address| address.parse().ok()).collect(),
            dns_names: values(&["privateDnsName", "dnsName", "publicDnsName"]),
            id,
        })
    }
}

fn explain(refusal: &Refusal) -> Option<Problem> {
    let Refusal { reply, fault, signer } = refusal;
    let (reason, verdict, remedy) = match fault.code.as_str() {
        "UnauthorizedOperation" | "AccessDenied" => (
            Reason::Ec2AccessDenied,
            "denied ec2:DescribeInstances to",
            "give the control plane's role the policy from `nodekeeper-approver config requirements`",
        ),
        "AuthFailure" => (
            Reason::CredentialsRejected,
            "rejected the credentials of",
            "check this node's clock, and its instance profile",
        ),
        _ => return None,
    };
    Some(Problem::new(
        reason,
        format!("{} {verdict} {signer} ({})", reply.peer, fault.code),
        remedy,
    ))
}
