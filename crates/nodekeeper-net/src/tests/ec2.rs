//! EC2's lists: an instance or an interface is left out only if EC2 does not list it.

use std::collections::BTreeSet;

use nodekeeper_core::Reason;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_sim::{Ec2, Fault, Instance, Listen};

use super::{Cloud, fails};

fn start() -> (Cloud, Ec2, BTreeSet<InstanceId>) {
    let (mut cloud, ec2) = (Cloud::new(), Ec2::start(Listen::default()));
    cloud.options.ec2 = ec2.url().parse().ok();
    (cloud, ec2, BTreeSet::from([Instance::default().id.parse().unwrap()]))
}

fn reply(content: &str) -> Fault {
    Fault::reply(200, format!("<DescribeInstancesResponse>{content}</DescribeInstancesResponse>"))
}

#[tokio::test]
async fn pages_are_followed_and_a_list_that_never_ends_is_an_error() {
    let (cloud, ec2, ids) = start();
    ec2.inject(reply("<nextToken>a+b=</nextToken>"));
    fails(cloud.aws().instances(&ids).await, Reason::BadReply, &["pages"]);
    assert!(ec2.requests()[1].body.ends_with(b"&NextToken=a%2Bb%3D"));
}

#[tokio::test]
async fn an_instance_with_no_zone_yet_is_listed_and_not_as_running() {
    let (cloud, ec2, ids) = start();
    ec2.inject(reply(&format!(
        "<reservationSet><item><instancesSet><item><instanceId>{}</instanceId>\
         <instanceState><name>running</name></instanceState></item></instancesSet></item></reservationSet>",
        Instance::default().id
    )));
    assert_eq!(cloud.aws().instances(&ids).await.unwrap()[0].state, "partly described");
}

#[tokio::test]
async fn in_an_outage_the_ids_are_asked_for_by_name_and_the_outage_is_what_is_reported() {
    let (cloud, ec2, ids) = start();
    ec2.inject(Fault::reply(503, ""));
    fails(cloud.aws().instances(&ids).await, Reason::ServiceUnavailable, &[]);
    assert!(String::from_utf8_lossy(&ec2.requests()[1].body).contains("&InstanceId.1=i-"));
}

const SUBNET: &str = "subnet-0123456789abcdef0";

fn interfaces(content: &str) -> Fault {
    let root = "DescribeNetworkInterfacesResponse";
    Fault::reply(200, format!("<{root}>{content}</{root}>"))
}

fn one_interface(addresses: &str) -> String {
    format!(
        "<networkInterfaceSet><item><networkInterfaceId>eni-1</networkInterfaceId>\
         <ownerId>1</ownerId>{addresses}</item></networkInterfaceSet>"
    )
}

#[tokio::test]
async fn interfaces_come_from_every_page_with_every_kind_of_address() {
    let (cloud, ec2, _) = start();
    ec2.put(Instance::default());
    let first = one_interface(
        "<privateIpAddressesSet><item><privateIpAddress>10.0.0.7</privateIpAddress></item></privateIpAddressesSet>\
         <ipv6AddressesSet><item><ipv6Address>2001:db8::7</ipv6Address></item></ipv6AddressesSet>\
         <ipv4PrefixSet><item><ipv4Prefix>10.0.0.16/28</ipv4Prefix></item></ipv4PrefixSet>",
    );
    ec2.inject(interfaces("<networkInterfaceSet/><nextToken>a</nextToken>").once());
    ec2.inject(interfaces(&format!("{first}<nextToken>b</nextToken>")).once());
    let listed = cloud.aws().interfaces(SUBNET).await.unwrap();
    for address in ["10.0.0.7", "2001:db8::7", "10.0.0.31"] {
        assert!(listed[0].has(address.parse().unwrap()), "{address}");
    }
    assert_eq!(listed[1].instance, Instance::default().id.parse().ok());
}

#[tokio::test]
async fn part_of_a_list_of_interfaces_is_an_error() {
    let (cloud, ec2, _) = start();
    let more = || interfaces("<networkInterfaceSet/><nextToken>a</nextToken>");
    for fault in [interfaces(""), interfaces(&one_interface("")), reply(""), Fault::CutOff] {
        ec2.inject(more().once());
        ec2.inject(fault.once());
        fails(cloud.aws().interfaces(SUBNET).await, Reason::BadReply, &[]);
    }
    ec2.inject(Fault::reply(403, "<Error><Code>UnauthorizedOperation</Code></Error>").once());
    let denied = cloud.aws().interfaces(SUBNET).await;
    fails(denied, Reason::Ec2AccessDenied, &["ec2:DescribeNetworkInterfaces"]);
    ec2.inject(more());
    fails(cloud.aws().interfaces(SUBNET).await, Reason::BadReply, &["pages"]);
}
