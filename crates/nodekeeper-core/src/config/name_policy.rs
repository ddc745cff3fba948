//! `[node] name`: the policies that derive a node's name from its instance.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::error::nearest;
use crate::identity::Identity;
use crate::name::{NameOwner, NodeName};
use crate::{Problem, Reason, Result, text};

/// Kubelet copies the name into a label, and a label holds no more.
const MAX_NEW_NAME: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", rename_all = "kebab-case")]
pub enum NamePolicy {
    PrivateDns,
    InstanceId,
    ImdsHostname,
    OsHostname,
    Template(String),
}

const POLICIES: [(&str, NamePolicy); 4] = [
    ("private-dns", NamePolicy::PrivateDns),
    ("instance-id", NamePolicy::InstanceId),
    ("imds-hostname", NamePolicy::ImdsHostname),
    ("os-hostname", NamePolicy::OsHostname),
];

const PLACEHOLDERS: [&str; 4] = ["{instance_id}", "{ip}", "{region}", "{zone}"];

impl TryFrom<toml::Value> for NamePolicy {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let Some(table) = value.as_table() else {
            return Self::named(value.as_str().unwrap_or_default().trim());
        };
        if let Some(key) = table.keys().find(|key| *key != "template") {
            // This is serde's wording, so that the error is reported as any other unknown key is.
            return Err(format!("unknown field `{key}`, expected `template`"));
        }
        let template = table.get("template").and_then(toml::Value::as_str);
        Self::template(template.unwrap_or_default().trim())
    }
}

impl NamePolicy {
    fn named(word: &str) -> Result<Self, String> {
        for (name, policy) in POLICIES {
            if name.eq_ignore_ascii_case(word) {
                return Ok(policy);
            }
        }
        let names = POLICIES.map(|(name, _)| name);
        let guess = nearest(word, names).unwrap_or_default();
        let all = names.join(", ");
        Err(format!("did you mean \"{guess}\"? Use one of {all}, or {{ template = \"...\" }}"))
    }

    /// Accepts a template that gives a valid name once its placeholders are filled in.
    fn template(template: &str) -> Result<Self, String> {
        let template = template.to_ascii_lowercase();
        let mut sample = template.clone();
        for placeholder in PLACEHOLDERS {
            sample = sample.replace(placeholder, "x");
        }
        if sample.contains(['{', '}']) {
            return Err(format!("the template may use only {}", PLACEHOLDERS.join(", ")));
        }
        sample.parse::<NodeName>()?;
        Ok(Self::Template(template))
    }

    /// Whether the policy reads the host name from IMDS. `private-dns` does so only to learn whether
    /// the subnet names instances after their ID.
    pub fn needs_imds_hostname(&self) -> bool {
        matches!(self, Self::PrivateDns | Self::ImdsHostname)
    }

    /// The name that this policy gives a new node. One that is too long is refused, and never cut.
    pub fn name(&self, identity: &Identity, os_hostname: &str) -> Result<NodeName> {
        let text = self.unchecked_name(identity, os_hostname)?;
        let name: NodeName = text
            .parse()
            .map_err(|why| unsuitable(format!("cannot use {}: {why}", text::quoted(&text))))?;
        if name.first_label().starts_with("localhost") {
            return Err(unsuitable(format!("cannot use {name}: every machine has that name")));
        }
        if *self == Self::OsHostname {
            check_not_from_image(&name, identity)?;
        }
        let length = name.as_str().len();
        if length > MAX_NEW_NAME {
            return Err(Problem::new(
                Reason::NameTooLong,
                format!("{name} has {length} characters; a node name holds {MAX_NEW_NAME}"),
                "use a shorter policy, such as [node] name = \"instance-id\"",
            ));
        }
        Ok(name)
    }

    fn unchecked_name(&self, identity: &Identity, os_hostname: &str) -> Result<String> {
        if self.needs_imds_hostname()
            && let Some(why) = &identity.unknown.hostname
        {
            return Err(why.clone());
        }
        match self {
            Self::PrivateDns => Ok(private_dns_name(identity)),
            Self::InstanceId => Ok(identity.instance_id.to_string()),
            Self::ImdsHostname => match &identity.imds_hostname {
                Some(hostname) => Ok(hostname.clone()),
                None => Err(unsuitable("IMDS gives this instance no host name")),
            },
            Self::OsHostname => Ok(os_hostname.to_owned()),
            Self::Template(template) => fill_template(template, identity),
        }
    }
}

/// The name that EC2 calls `PrivateDnsName`, whatever the VPC's DHCP domain is.
fn private_dns_name(identity: &Identity) -> String {
    let id = identity.instance_id.as_str();
    let is_named_after_id =
        identity.imds_hostname.as_ref().is_some_and(|hostname| hostname.starts_with(id));
    let label = match identity.ipv4 {
        Some(address) if !is_named_after_id => format!("ip-{}", with_hyphens(address)),
        _ => id.to_owned(),
    };
    match identity.region.as_str() {
        "us-east-1" => format!("{label}.ec2.internal"),
        region => format!("{label}.{region}.compute.internal"),
    }
}

fn fill_template(template: &str, identity: &Identity) -> Result<String> {
    let mut name = template
        .replace("{instance_id}", identity.instance_id.as_str())
        .replace("{region}", identity.region.as_str())
        .replace("{zone}", identity.zone.as_str());
    if name.contains("{ip}") {
        let Some(address) = identity.ipv4 else {
            return Err(unsuitable("the template uses {ip}, but there is no IPv4 address"));
        };
        name = name.replace("{ip}", &with_hyphens(address));
    }
    Ok(name)
}

/// `10-0-0-5` for 10.0.0.5.
fn with_hyphens(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}

/// The problem of a policy that gives this instance no usable name.
fn check_not_from_image(hostname: &NodeName, identity: &Identity) -> Result<()> {
    match hostname.owner(identity) {
        NameOwner::ThisInstance | NameOwner::NoInstance => Ok(()),
        NameOwner::NotYetKnown => Err(hostname.waiting_for_addresses(identity)),
        NameOwner::AnotherInstance => Err(Problem::new(
            Reason::NameInvalid,
            format!("the hostname {hostname} is another instance's, left in the image"),
            "set `preserve_hostname: false` in user-data, so that this instance gets its own \
             hostname",
        )),
    }
}

fn unsuitable(message: impl AsRef<str>) -> Problem {
    let remedy = "set [node] name to a policy that suits this instance, such as \"instance-id\"";
    Problem::new(Reason::NameInvalid, message, remedy)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::identity::sample;

    fn named(policy: NamePolicy, change: impl FnOnce(&mut Identity)) -> Result<String> {
        let mut identity = sample();
        change(&mut identity);
        policy.name(&identity, "Box.Example").map(|name| name.to_string())
    }

    #[test]
    fn private_dns_comes_from_the_address_and_region_never_the_dhcp_domain() {
        let name = |change: fn(&mut Identity)| named(NamePolicy::PrivateDns, change).unwrap();
        assert_eq!(name(|_| ()), "ip-10-0-0-5.eu-west-1.compute.internal");
        assert_eq!(name(|i| i.region = "us-east-1".parse().unwrap()), "ip-10-0-0-5.ec2.internal");
        let by_resource = "i-0123456789abcdef0.eu-west-1.compute.internal";
        assert_eq!(name(|i| i.ipv4 = None), by_resource);
        assert_eq!(
            name(|i| i.imds_hostname = Some("i-0123456789abcdef0.corp".into())),
            by_resource
        );
    }

    #[test]
    fn the_other_policies_give_lower_case_names() {
        assert_eq!(named(NamePolicy::OsHostname, |_| ()).unwrap(), "box.example");
        assert_eq!(named(NamePolicy::ImdsHostname, |_| ()).unwrap(), "ip-10-0-0-5.corp.example");
        let template = NamePolicy::template("W-{ip}.{zone}").unwrap();
        assert_eq!(named(template, |_| ()).unwrap(), "w-10-0-0-5.eu-west-1a");
    }

    #[test]
    fn a_name_of_64_characters_is_refused_and_one_of_63_is_not() {
        let of = |length| named(NamePolicy::Template("a".repeat(length)), |_| ());
        assert!(of(63).is_ok());
        assert_eq!(of(64).unwrap_err().reason, Reason::NameTooLong);
    }

    #[test]
    fn ec2_names_tell_whose_they_are() {
        let listed = Identity { addresses: Some(Vec::new()), ..sample() };
        let whose = |name: &str| name.parse::<NodeName>().unwrap().owner(&listed);
        assert_eq!(whose("ip-10-0-0-5"), NameOwner::ThisInstance);
        assert_eq!(whose("ip-10-0-0-6.ec2.internal"), NameOwner::AnotherInstance);
        assert_eq!(whose("i-0fffffffffffffff0.ec2.internal"), NameOwner::AnotherInstance);
        assert_eq!(whose("ip-gateway"), NameOwner::NoInstance);

        let name: NodeName = "ip-10-0-0-6".parse().unwrap();
        assert_eq!(name.owner(&Identity { addresses: None, ..listed }), NameOwner::NotYetKnown);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_whole_and_harmless_or_refused(hostname in "[a-cA-C0-2.-]{0,70}[ \n#$_]?") {
            if let Ok(name) = NamePolicy::OsHostname.name(&sample(), &hostname) {
                prop_assert_eq!(name.as_str(), &hostname.trim().trim_end_matches('.').to_lowercase());
                prop_assert!(name.as_str().len() <= MAX_NEW_NAME);
                prop_assert!(!name.as_str().contains([' ', '\n', '#', '$', '_']) && !name.as_str().contains(".."));
            }
        }
    }
}
