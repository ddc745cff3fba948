//! The approver's configuration: which cluster it serves, and who may become a node.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;

use super::layers::parse_checked;
use super::values::VpcId;
use super::{AbsPath, ClusterName, Conflict, Endpoint, Layer, Log, NamePolicy, ensure};
use crate::identity::Region;
use crate::instance_identity::arn::IamArn;
use crate::name::NodeName;
use crate::{Problem, Result};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApproverConfig {
    pub cluster: ClusterName,
    /// Without one, it signs a short certificate of its own with `ca_key`.
    pub kubeconfig: Option<AbsPath>,
    #[serde(default = "kubeadm_ca_key")]
    pub ca_key: AbsPath,
    pub server: Option<Endpoint>,
    /// Decide on kubelets' requests for serving certificates too.
    #[serde(default = "yes")]
    pub serving: bool,
    #[serde(default)]
    pub aws: Aws,
    #[serde(default)]
    pub health: Health,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub nodes: Vec<NodeRule>,
}

fn kubeadm_ca_key() -> AbsPath {
    AbsPath::fixed("/etc/kubernetes/pki/ca.key")
}

fn yes() -> bool {
    true
}

fn private_dns() -> NamePolicy {
    NamePolicy::PrivateDns
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    pub region: Option<Region>,
    pub ca_bundle: Option<AbsPath>,
    pub endpoints: Endpoints,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoints {
    pub imds: Option<Endpoint>,
    pub sts: Option<Endpoint>,
    pub ec2: Option<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    pub listen: SocketAddr,
}

impl Default for Health {
    fn default() -> Self {
        Self { listen: SocketAddr::from(([127, 0, 0, 1], 10281)) }
    }
}

/// Instances that may become nodes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeRule {
    pub instance_profile: IamArn,
    pub vpc: VpcId,
    #[serde(default = "private_dns")]
    pub name: NamePolicy,
    /// The DHCP domain, for the policy `imds-hostname`.
    pub domain: Option<NodeName>,
    /// The profile's role, if it may sign proofs too.
    pub role: Option<IamArn>,
    /// All of these must be on the instance.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
}

impl ApproverConfig {
    pub fn parse(file: Layer) -> Result<Self> {
        parse_checked(&[file], Self::check).map_err(|problem| Problem {
            remedy: problem.remedy.replace("`nodekeeper ", "`nodekeeper-approver "),
            ..problem
        })
    }

    fn check(&self) -> Result<(), Conflict> {
        let https = self.server.as_ref().is_none_or(|url| url.scheme() == "https");
        ensure(https, &["server"], "the API server's URL must start with https://")?;
        for (index, rule) in self.nodes.iter().enumerate() {
            let require = |holds, key, why: &str| {
                ensure(holds, &["nodes", key], format!("in [[nodes]] number {}, {why}", index + 1))
                    .map_err(|conflict| Conflict { item: Some(index), ..conflict })
            };
            let profile = &rule.instance_profile;
            require(
                profile.kind == "instance-profile",
                "instance_profile",
                "use an instance profile's ARN, not a role's",
            )?;
            let is_ours = self
                .nodes
                .iter()
                .take(1)
                .all(|first| first.instance_profile.account == profile.account);
            require(
                is_ours,
                "instance_profile",
                "the account differs from the first; EC2 shows the approver only its own",
            )?;
            let is_role = rule
                .role
                .as_ref()
                .is_none_or(|role| role.kind == "role" && role.account == profile.account);
            require(is_role, "role", "use the ARN of a role in the profile's account")?;
            require(
                rule.name != NamePolicy::OsHostname,
                "name",
                "EC2 cannot vouch for \"os-hostname\"; choose another policy",
            )?;
            let is_unique = !matches!(&rule.name, NamePolicy::Template(text) if !text.contains("{instance_id}") && !text.contains("{ip}"));
            require(
                is_unique,
                "name",
                "a template needs {instance_id} or {ip}, or instances would share a name",
            )?;
            let has_domain = (rule.name == NamePolicy::ImdsHostname) == rule.domain.is_some();
            require(
                has_domain,
                "domain",
                "give the DHCP domain with the policy \"imds-hostname\", and only with that",
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_in_a_later_rule_names_its_own_line() {
        let rule = "[[nodes]]\ninstance_profile = 'arn:aws:iam::111122223333:instance-profile/a'\n";
        for (last, line) in [
            ("vpc = 'none'", 7),
            ("vpc = 'vpc-0123abcd'\nname = 'os-hostname'", 8),
            ("vpc = 'vpc-0123abcd'\ntag = 1", 8),
            ("", 5),
        ] {
            let bytes = format!("cluster = 'a'\n{rule}vpc = 'vpc-0123abcd'\n{rule}{last}").into();
            let problem = ApproverConfig::parse(Layer { name: "file".into(), bytes }).unwrap_err();
            assert!(problem.message.starts_with(&format!("file:{line}: ")), "{problem}");
        }
    }
}
