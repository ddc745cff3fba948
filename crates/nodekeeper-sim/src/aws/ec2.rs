//! EC2's instances, filtered by ID or address, and the one subnet that they are in, with its interfaces.

use std::collections::BTreeMap;

use time::format_description::well_known::Rfc3339;

use super::{ACCESS_KEY_ID, ACCOUNT, Signature};
use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Instance, Listen, Request, Time};

pub const VPC: &str = "vpc-0123456789abcdef0";
const SUBNET: &str = "subnet-0123456789abcdef0";
const SUBNET_BLOCK: &str = "10.0.0.0/16";

/// An instance, with what only EC2 says of it. Its profile has its role's name.
#[derive(Clone, Debug)]
pub struct Described {
    pub instance: Instance,
    pub state: &'static str,
    pub vpc: &'static str,
    pub launched: Time,
}

impl From<Instance> for Described {
    fn from(instance: Instance) -> Self {
        Self { instance, state: "running", vpc: VPC, launched: Time::now_utc() }
    }
}

stand_in! {
    /// The EC2 API.
    Ec2(State)
}

#[derive(Default)]
struct State(BTreeMap<String, Described>);

impl Ec2 {
    pub fn start(listen: Listen) -> Self {
        Self::serve(listen, State::default())
    }

    pub fn put(&self, instance: impl Into<Described>) {
        let described = instance.into();
        self.state().0.insert(described.instance.id.clone(), described);
    }
}

fn element(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

impl Described {
    /// Its primary interface, which goes when it is terminated.
    fn interface_xml(&self) -> Option<String> {
        if self.state == "terminated" || self.vpc != VPC {
            return None;
        }
        let fields = [
            element("networkInterfaceId", self.instance.id.replace("i-", "eni-")),
            element("ownerId", ACCOUNT),
            element("privateIpAddress", self.instance.ipv4?),
            element("attachment", element("instanceId", &self.instance.id)),
        ];
        Some(element("item", fields.concat()))
    }

    fn xml(&self) -> String {
        let Self { instance, state, vpc, launched } = self;
        let address = |ip| element("privateIpAddress", ip);
        let secondary: String =
            instance.other_ipv4s.iter().map(|ip| element("item", address(ip))).collect();
        let profile = |role| {
            element(
                "iamInstanceProfile",
                element("arn", format!("arn:aws:iam::{ACCOUNT}:instance-profile/{role}")),
            )
        };
        let fields = [
            element("instanceId", &instance.id),
            element("instanceState", element("name", state)),
            element("privateDnsName", instance.private_dns_name()),
            element("placement", element("availabilityZone", &instance.zone)),
            element("launchTime", launched.format(&Rfc3339).unwrap_or_default()),
            element("vpcId", vpc),
            instance.ipv4.as_ref().map(address).unwrap_or_default(),
            element(
                "networkInterfaceSet",
                element("item", element("privateIpAddressesSet", secondary)),
            ),
            instance.role.as_ref().map(profile).unwrap_or_default(),
        ];
        element("item", element("instancesSet", element("item", fields.concat())))
    }
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        if Signature::of(request)
            .is_none_or(|by| (by.access_key, by.service) != (ACCESS_KEY_ID, "ec2"))
        {
            let error = element("Errors", element("Error", element("Code", "AuthFailure")));
            return Reply::new(401, "text/xml", element("Response", error)).into();
        }
        let form: BTreeMap<_, _> = url::form_urlencoded::parse(&request.body).collect();
        let action = form.get("Action").map_or("", |action| &**action);
        let filter = form.iter().filter(|(key, _)| key.starts_with("Filter.1.Value."));
        let values: Vec<&str> = filter.map(|(_, value)| &**value).collect();
        let list = match action {
            "DescribeSubnets" => element("subnetSet", subnets(&values)),
            "DescribeNetworkInterfaces" => element("networkInterfaceSet", self.interfaces(&values)),
            _ => match form.get("Filter.2.Value.1") {
                Some(address) => element("reservationSet", self.instances_at(&values, address)),
                None => element("reservationSet", self.instances(&values)),
            },
        };
        Reply::new(200, "text/xml", element(&format!("{action}Response"), list)).into()
    }
}

impl State {
    fn instances(&self, ids: &[&str]) -> String {
        ids.iter().filter_map(|id| Some(self.0.get(*id)?.xml())).collect()
    }

    fn instances_at(&self, vpcs: &[&str], address: &str) -> String {
        let is_match = |one: &&Described| {
            vpcs.contains(&one.vpc) && one.instance.ipv4.is_some_and(|ip| ip.to_string() == address)
        };
        self.0.values().filter(is_match).map(Described::xml).collect()
    }

    fn interfaces(&self, subnets: &[&str]) -> String {
        if !subnets.contains(&SUBNET) {
            return String::new();
        }
        self.0.values().filter_map(Described::interface_xml).collect()
    }
}

fn subnets(vpcs: &[&str]) -> String {
    if !vpcs.contains(&VPC) {
        return String::new();
    }
    let fields = [
        element("subnetId", SUBNET),
        element("ownerId", ACCOUNT),
        element("cidrBlock", SUBNET_BLOCK),
    ];
    element("item", fields.concat())
}
