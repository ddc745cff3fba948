//! The name of a Node.

use std::net::Ipv4Addr;

use crate::identity::{Identity, InstanceId};
use crate::text::text_value;
use crate::{Problem, Reason, Result};

/// A lower-case DNS name, as Kubernetes wants for a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName(String);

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

    /// For a name of a form that EC2 gives out, whether it is this instance's, as far as its
    /// addresses are known.
    pub fn is_ec2_name_of(&self, identity: &Identity) -> Option<bool> {
        if let Ok(id) = self.first_label().parse::<InstanceId>() {
            return Some(id == identity.instance_id);
        }
        let address = self.address()?;
        Some(
            identity
                .ipv4
                .iter()
                .chain(identity.addresses.iter().flatten())
                .any(|own| *own == address),
        )
    }

    /// Fails while it cannot be told yet whose name this is. It may be a second interface's.
    pub fn is_anothers(&self, identity: &Identity) -> Result<bool> {
        let is_anothers = self.is_ec2_name_of(identity) == Some(false);
        if is_anothers && self.address().is_some() && identity.addresses.is_none() {
            let message =
                format!("asking IMDS whether {self} is named after an address of this instance");
            let why = identity.unknown.addresses.clone().map(|why| why.about(&message));
            let why = why.unwrap_or_else(|| Problem::new(Reason::Fetching, message, ""));
            return Err(Problem { reason: Reason::Fetching, ..why });
        }
        Ok(is_anothers)
    }
}

impl std::str::FromStr for NodeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let label = |label: &str| {
            let allowed = label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
            allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
        };
        match name.len() <= 253 && name.split('.').all(label) {
            true => Ok(Self(name)),
            false => {
                Err("a node name is letters, digits and inner hyphens, in parts joined by dots")
            }
        }
    }
}

impl std::fmt::Display for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

text_value!(NodeName);
