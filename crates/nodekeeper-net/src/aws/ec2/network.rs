//! EC2's subnets and network interfaces. What is missing from these lists is taken to be gone, so
//! each is returned whole or not at all.

use nodekeeper_core::Result;
use nodekeeper_core::member_replacement::{Cidr, Interface, Subnet};
use roxmltree::Node;

use super::{MAX_PAGES, Page, encode, endless, texts_at_any_depth};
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

    async fn whole_list<T>(&self, listing: &Listing<T>, name: &str, value: &str) -> Result<Vec<T>> {
        let filter =
            format!("MaxResults=1000&Filter.1.Name={name}&Filter.1.Value.1={}", encode(value));
        let mut parameters = filter.clone();
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let page =
                self.describe(listing.action, &parameters, &|root| listing.page(root)).await?;
            all.extend(page.items);
            let Some(token) = page.next_token else { return Ok(all) };
            parameters = format!("{filter}&NextToken={}", encode(&token));
        }
        Err(endless(listing.action))
    }
}

impl<T> Listing<T> {
    fn page(&self, root: Node) -> Option<Page<T>> {
        let [set] = elements(root, self.set)[..] else { return None };
        let items = elements(set, "item").into_iter().map(self.read).collect::<Option<_>>()?;
        Some(Page { items, next_token: text(root, "nextToken").map(str::to_owned) })
    }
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
