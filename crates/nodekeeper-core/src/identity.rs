//! Who this instance is. Every value is checked on the way in, so the rest of the program can put
//! it in a host name, a URL or an env file as it stands.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Problem, text};

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(value: &str) -> Result<Self, String> {
                let tidy = value.trim().to_ascii_lowercase();
                let valid: fn(&str) -> bool = $valid;
                if valid(&tidy) {
                    Ok(Self(tidy))
                } else {
                    Err(format!("{} is not {}", text::quoted(value), $what))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(value: String) -> Result<Self, String> {
                value.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_string!(InstanceId, "an EC2 instance ID", |id| {
    id.strip_prefix("i-").is_some_and(|hex| {
        matches!(hex.len(), 8 | 17) && hex.bytes().all(|b| b.is_ascii_hexdigit())
    })
});

checked_string!(Region, "an AWS region such as eu-west-1", |region| {
    is_place(region) && region.ends_with(|c: char| c.is_ascii_digit())
});

checked_string!(
    /// An availability, Local or Wavelength zone.
    Zone,
    "an availability zone",
    is_place
);

impl Region {
    pub fn partition(&self) -> &'static str {
        self.partition_and_domain().0
    }

    /// What its services' host names end in.
    pub fn domain(&self) -> &'static str {
        self.partition_and_domain().1
    }

    fn partition_and_domain(&self) -> (&'static str, &'static str) {
        const PARTITIONS: [(&str, (&str, &str)); 7] = [
            ("cn-", ("aws-cn", "amazonaws.com.cn")),
            ("us-gov-", ("aws-us-gov", "amazonaws.com")),
            ("us-iso-", ("aws-iso", "c2s.ic.gov")),
            ("us-isob-", ("aws-iso-b", "sc2s.sgov.gov")),
            ("eu-isoe-", ("aws-iso-e", "cloud.adc-e.uk")),
            ("us-isof-", ("aws-iso-f", "csp.hci.ic.gov")),
            ("eusc-", ("aws-eusc", "amazonaws.eu")),
        ];
        let own = PARTITIONS.iter().find(|(prefix, _)| self.0.starts_with(prefix));
        own.map_or(("aws", "amazonaws.com"), |(_, names)| *names)
    }
}

impl InstanceId {
    /// Only the last segment of a provider ID counts, as it does for the cloud provider.
    pub fn in_provider_id(provider_id: &str) -> Option<Self> {
        provider_id.rsplit('/').next()?.parse().ok()
    }
}

fn is_place(name: &str) -> bool {
    name.len() <= 63
        && name.split('-').count() >= 3
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .split('-')
            .all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric()))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub instance_id: InstanceId,
    pub region: Region,
    pub zone: Zone,
    /// Absent in an IPv6-only subnet.
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
    /// The first name in IMDS's `local-hostname`, lower-cased. It carries the DHCP domain, which
    /// may be anything, so it is checked only where a name policy uses it.
    pub imds_hostname: Option<String>,
    /// The IPv4 addresses of every interface, once they are known. Not stored, since a CNI plugin
    /// changes them all day.
    #[serde(skip)]
    pub addresses: Option<Vec<Ipv4Addr>>,
    #[serde(skip)]
    pub unknown: Unknown,
}

/// Why an optional value is neither known nor known to be absent. Only what needs it has to wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unknown {
    pub hostname: Option<Problem>,
    pub ipv6: Option<Problem>,
    pub addresses: Option<Problem>,
}

impl Identity {
    /// Takes what is not known from an earlier reading, if that was of the same instance.
    pub fn or_earlier(mut self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier.filter(|earlier| earlier.instance_id == self.instance_id)
        else {
            return self;
        };
        if earlier.imds_hostname.is_some() && self.unknown.hostname.take().is_some() {
            self.imds_hostname.clone_from(&earlier.imds_hostname);
        }
        if earlier.ipv6.is_some() && self.unknown.ipv6.take().is_some() {
            self.ipv6 = earlier.ipv6;
        }
        self.addresses = self.addresses.or(earlier.addresses.clone());
        self
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.instance_id)
    }
}

#[cfg(test)]
pub(crate) fn sample() -> Identity {
    Identity {
        instance_id: InstanceId("i-0123456789abcdef0".into()),
        region: Region("eu-west-1".into()),
        zone: Zone("eu-west-1a".into()),
        ipv4: Some(Ipv4Addr::new(10, 0, 0, 5)),
        ipv6: None,
        imds_hostname: Some("ip-10-0-0-5.corp.example".into()),
        addresses: Some(Vec::new()),
        unknown: Unknown::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_answer_does_not_undo_a_good_one_of_the_same_instance() {
        let hostname = Some(Problem::new(crate::Reason::BadReply, "", ""));
        let unknown = Unknown { hostname, ..Unknown::default() };
        let odd = Identity { imds_hostname: None, addresses: None, unknown, ..sample() };
        assert_eq!(odd.clone().or_earlier(Some(&sample())), sample());
        let other = Identity { instance_id: "i-0fffffff".parse().unwrap(), ..sample() };
        assert_eq!(odd.clone().or_earlier(Some(&other)), odd);
    }

    #[test]
    fn real_identifiers_pass_and_anything_else_is_refused() {
        assert!("i-0123456789abcdef0".parse::<InstanceId>().is_ok());
        assert!("i-0123abcd".parse::<InstanceId>().is_ok());
        assert!("us-isob-east-1".parse::<Region>().is_ok());
        assert!("us-east-1-wl1-bos-wlz-1".parse::<Zone>().is_ok());
        for bad in ["", "i-", "<html>", "i-0123456789abcdefg", "us-east-1.example/", "us east 1"] {
            assert!(bad.parse::<InstanceId>().is_err(), "{bad}");
            assert!(bad.parse::<Region>().is_err(), "{bad}");
            assert!(bad.parse::<Zone>().is_err(), "{bad}");
        }
    }
}
