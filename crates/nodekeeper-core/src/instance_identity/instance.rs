//! What EC2 says of an instance, and the names that follow from that.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use super::arn::IamArn;
use crate::cert::info::San;
use crate::config::NamePolicy;
use crate::config::approver::NodeRule;
use crate::identity::{Identity, InstanceId, Region, Zone};
use crate::name::NodeName;

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub region: Region,
    pub zone: Zone,
    pub state: String,
    pub vpc: Option<String>,
    pub profile: Option<IamArn>,
    pub tags: BTreeMap<String, String>,
    pub primary_ipv4: Option<Ipv4Addr>,
    /// Its subnet names it after its ID.
    pub is_resource_named: bool,
    /// Of every interface, secondary and public ones included.
    pub addresses: Vec<IpAddr>,
    pub dns_names: Vec<String>,
}

impl Instance {
    pub fn fits(&self, rule: &NodeRule) -> bool {
        self.profile.as_ref().is_some_and(|profile| profile.is(&rule.instance_profile))
            && self.vpc.as_deref() == Some(&*rule.vpc)
            && rule.tags.iter().all(|(key, value)| self.tags.get(key) == Some(value))
    }

    /// The name that the agent would choose. It comes from the address or the ID, since
    /// `PrivateDnsName` can lag.
    pub fn name(&self, policy: &NamePolicy, domain: Option<&NodeName>) -> Option<NodeName> {
        let label = match self.primary_ipv4.filter(|_| !self.is_resource_named) {
            Some(address) => format!("ip-{}", address.to_string().replace('.', "-")),
            None => self.id.to_string(),
        };
        let identity = Identity {
            instance_id: self.id.clone(),
            region: self.region.clone(),
            zone: self.zone.clone(),
            ipv4: self.primary_ipv4,
            ipv6: None,
            imds_hostname: Some(domain.map_or(label.clone(), |domain| format!("{label}.{domain}"))),
            addresses: None,
            unknown: Default::default(),
        };
        policy.name(&identity, "").ok()
    }

    pub fn has(&self, san: &San) -> bool {
        match san {
            San::Ip(address) => self.addresses.contains(address),
            San::Dns(name) => {
                let private = self.name(&NamePolicy::PrivateDns, None);
                self.dns_names
                    .iter()
                    .map(String::as_str)
                    .chain(private.as_ref().map(NodeName::as_str))
                    .any(|own| own == name)
            }
        }
    }
}
