//! The approver's configuration: which cluster it serves, and who may become a node.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;

use super::checks::check_api_server_url;
use super::error::KeyError;
use super::layers::parse_checked;
use super::values::VpcId;
use super::{AbsPath, ClusterName, Endpoint, Layer, Log, NamePolicy};
use crate::Result;
use crate::identity::Region;
use crate::instance_identity::arn::{Account, ArnPattern, IamArn};
use crate::name::NodeName;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApproverConfig {
    pub cluster: ClusterName,
    /// Without a kubeconfig, the approver signs a short-lived certificate for itself with `ca_key`.
    pub kubeconfig: Option<AbsPath>,
    #[serde(default = "kubeadm_ca_key")]
    pub ca_key: AbsPath,
    pub server: Option<Endpoint>,
    /// Decide on kubelets' requests for serving certificates too.
    #[serde(default = "yes")]
    pub serving: bool,
    /// Delete a Node whose instance is gone, when a proven instance needs its name.
    #[serde(default)]
    pub delete_replaced_nodes: bool,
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
    pub dualstack: bool,
    pub fips: bool,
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
    pub instance_profile: ArnPattern,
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
        parse_checked("nodekeeper-approver", &[file], |_| {}, Self::check)
    }

    fn check(&self) -> Result<(), KeyError> {
        if let Some(url) = &self.server {
            check_api_server_url(url, &["server"])?;
        }
        let Some(first) = self.nodes.first() else { return Ok(()) };
        for (index, rule) in self.nodes.iter().enumerate() {
            rule.check_arns(index, &first.instance_profile.account)?;
            rule.check_naming(index)?;
        }
        Ok(())
    }
}

impl NodeRule {
    /// `index` is this rule's place in `[[nodes]]`, and `account` is that of the first rule.
    fn check_arns(&self, index: usize, account: &Account) -> Result<(), KeyError> {
        if self.instance_profile.kind != "instance-profile" {
            let why = "use an instance profile's ARN, not a role's";
            return Err(rule_error(index, "instance_profile", why));
        }
        if self.instance_profile.account != *account {
            let why = "the account differs from the first; EC2 shows the approver only its own";
            return Err(rule_error(index, "instance_profile", why));
        }
        if let Some(role) = &self.role
            && (role.kind != "role" || role.account != *account)
        {
            let why = "use the ARN of a role in the profile's account";
            return Err(rule_error(index, "role", why));
        }
        Ok(())
    }

    /// The approver must be able to work out each instance's name from what EC2 says of it.
    fn check_naming(&self, index: usize) -> Result<(), KeyError> {
        if self.name == NamePolicy::OsHostname {
            let why = "EC2 cannot vouch for \"os-hostname\"; choose another policy";
            return Err(rule_error(index, "name", why));
        }
        if let NamePolicy::Template(template) = &self.name
            && !template.contains("{instance_id}")
            && !template.contains("{ip}")
        {
            let why = "a template needs {instance_id} or {ip}, or instances would share a name";
            return Err(rule_error(index, "name", why));
        }
        let needs_domain = self.name == NamePolicy::ImdsHostname;
        if needs_domain != self.domain.is_some() {
            let why = "give the DHCP domain with the policy \"imds-hostname\", and only with that";
            return Err(rule_error(index, "domain", why));
        }
        Ok(())
    }
}

/// Blames `key` in the `[[nodes]]` at `index`.
fn rule_error(index: usize, key: &str, why: &str) -> KeyError {
    let why = format!("in [[nodes]] number {}, {why}", index + 1);
    KeyError { list_index: Some(index), ..KeyError::invalid(&["nodes", key], why) }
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
