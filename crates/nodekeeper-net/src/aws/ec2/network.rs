//! EC2's subnets, network interfaces, and instances by address. What is missing from these lists is
//! taken to be gone, so each is returned whole or not at all.

use std::net::IpAddr;

use nodekeeper_core::Result;
use nodekeeper_core::instance_identity::instance::Instance;
use nodekeeper_core::member_replacement::{Cidr, Interface, Subnet};
use roxmltree::Node;

use super::{MAX_PAGES, Page, ReadPage, encode, endless, texts_at_any_depth};
use crate::aws::Aws;
use crate::aws::query::{elements, text};

/// One of EC2's `Describe` calls.
struct Listing<T> {
    action: &'static str,
    /// The element that holds the items.
    set: &'static str,
    /// Returns `None` for an item that is only partly described.
    read: fn(Node) -> Option<T>,
}

const SUBNETS: Listing<Subnet> =
    Listing { action: "DescribeSubnets", set: "subnetSet", read: subnet };
const INTERFACES: Listing<Interface> =
    Listing { action: "DescribeNetworkInterfaces", set: "networkInterfaceSet", read: interface };

impl Aws {
    pub async fn subnets(&self, vpc: &str) -> Result<Vec<Subnet>> {
        self.whole_list(&SUBNETS, "vpc-id", vpc).await
    }

    /// They are matched by the caller, since no one filter covers every kind of address.
    pub async fn interfaces(&self, subnet: &str) -> Result<Vec<Interface>> {
        self.whole_list(&INTERFACES, "subnet-id", subnet).await
    }

    /// Those in `vpc` with this as their primary IPv4 address, or as one of their IPv6 addresses.
    pub async fn instances_at(&self, vpc: &str, address: IpAddr) -> Result<Vec<Instance>> {
        let name = match address {
            IpAddr::V4(_) => "private-ip-address",
            IpAddr::V6(_) => "network-interface.ipv6-addresses.ipv6-address",
        };
        let filters = [filter(1, "vpc-id", vpc), filter(2, name, &address.to_string())];
        let read = |root: Node| {
            let [set] = elements(root, "reservationSet")[..] else { return None };
            let items = elements(set, "item/instancesSet/item");
            Some(Page {
                items: items.into_iter().map(|item| self.instance(item)).collect::<Option<_>>()?,
                next_token: text(root, "nextToken").map(str::to_owned),
            })
        };
        self.all_pages("DescribeInstances", &filters.join("&"), &read).await
    }

    async fn whole_list<T>(&self, listing: &Listing<T>, name: &str, value: &str) -> Result<Vec<T>> {
        self.all_pages(listing.action, &filter(1, name, value), &|root| listing.page(root)).await
    }

    async fn all_pages<T>(
        &self,
        action: &str,
        filters: &str,
        read: ReadPage<'_, T>,
    ) -> Result<Vec<T>> {
        let filter = format!("MaxResults=1000&{filters}");
        let mut parameters = filter.clone();
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.describe(action, &parameters, read).await?;
            all.extend(page.items);
            let Some(token) = page.next_token else { return Ok(all) };
            parameters = format!("{filter}&NextToken={}", encode(&token));
        }
        Err(endless(action))
    }
}

impl<T> Listing<T> {
    fn page(&self, root: Node) -> Option<Page<T>> {
        let [set] = elements(root, self.set)[..] else { return None };
        let items = elements(set, "item").into_iter().map(self.read).collect::<Option<_>>()?;
        Some(Page { items, next_token: text(root, "nextToken").map(str::to_owned) })
    }
}

fn filter(number: usize, name: &str, value: &str) -> String {
    format!("Filter.{number}.Name={name}&Filter.{number}.Value.1={}", encode(value))
}

fn subnet(item: Node) -> Option<Subnet> {
    let mut blocks = Vec::from_iter(text(item, "cidrBlock"));
    for association in elements(item, "ipv6CidrBlockAssociationSet/item") {
        if text(association, "ipv6CidrBlockState/state") == Some("associated") {
            blocks.extend(text(association, "ipv6CidrBlock"));
        }
    }
    Some(Subnet {
        id: text(item, "subnetId")?.to_owned(),
        owner: text(item, "ownerId")?.to_owned(),
        blocks: blocks.into_iter().map(Cidr::parse).collect::<Option<_>>()?,
    })
}

fn interface(item: Node) -> Option<Interface> {
    let names = ["privateIpAddress", "ipv6Address", "ipv4Prefix", "ipv6Prefix"];
    let addresses = texts_at_any_depth(item, &names);
    if addresses.is_empty() {
        return None;
    }
    Some(Interface {
        id: text(item, "networkInterfaceId")?.to_owned(),
        owner: text(item, "ownerId")?.to_owned(),
        instance: text(item, "attachment/instanceId").and_then(|id| id.parse().ok()),
        addresses: addresses.iter().map(|text| Cidr::parse(text)).collect::<Option<_>>()?,
    })
}
