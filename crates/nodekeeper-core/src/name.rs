//! The name of a Node.

use std::net::Ipv4Addr;

use crate::identity::{Identity, InstanceId};
use crate::text::text_value;
use crate::{Problem, Reason, Result};

/// A lower-case DNS name, as Kubernetes wants for a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeName(String);

/// Whose a name such as `ip-10-0-0-5` or `i-0123abcd` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameOwner {
    ThisInstance,
    AnotherInstance,
    /// It may come from the address of a second interface, and IMDS has yet to list those.
    NotYetKnown,
    /// EC2 does not give out such a name.
    NoInstance,
}

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands in where a node has no name yet. The top-level domain is reserved, so none ever has it.
    pub fn unknown() -> Self {
        Self("unknown.invalid".into())
    }

    /// The name in a client certificate's CN.
    pub fn from_common_name(common_name: &str) -> Option<Self> {
        common_name.strip_prefix("system:node:")?.parse().ok()
    }

    pub fn first_label(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// The address in a name such as `ip-10-0-0-5`.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.first_label().strip_prefix("ip-")?.replace('-', ".").parse().ok()
    }

    /// Which instance EC2 gave this name to.
    pub fn owner(&self, identity: &Identity) -> NameOwner {
        if let Ok(id) = self.first_label().parse::<InstanceId>() {
            let is_own = id == identity.instance_id;
            return if is_own { NameOwner::ThisInstance } else { NameOwner::AnotherInstance };
        }
        match self.address() {
            None => NameOwner::NoInstance,
            Some(address) if identity.has_address(address) => NameOwner::ThisInstance,
            Some(_) if identity.addresses.is_none() => NameOwner::NotYetKnown,
            Some(_) => NameOwner::AnotherInstance,
        }
    }

    /// What to report until IMDS has listed the addresses that tell whose name this is.
    pub fn waiting_for_addresses(&self, identity: &Identity) -> Problem {
        let message =
            format!("asking IMDS whether {self} is named after an address of this instance");
        match &identity.unknown.addresses {
            Some(failure) => Problem { reason: Reason::Fetching, ..failure.clone().about(message) },
            None => Problem::new(Reason::Fetching, message, ""),
        }
    }
}

impl std::str::FromStr for NodeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        if name.len() > 253 || !name.split('.').all(is_dns_label) {
            return Err(
                "a node name is letters, digits and inner hyphens, in parts joined by dots",
            );
        }
        Ok(Self(name))
    }
}

fn is_dns_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

impl std::fmt::Display for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

text_value!(NodeName);
