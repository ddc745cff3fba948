//! Kubelet's command line and settings, and the flags that we add to them.

mod args;
mod fields;
mod settings;
mod unit;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::args::Args;
pub use self::settings::{Layers, Settings, absolute};
pub use self::unit::UnitLayout;
use crate::config::{CloudProvider, IpFamily, Kubelet};
use crate::identity::Identity;
use crate::name::NodeName;
use crate::node::naming::PinnedName;
use crate::{Problem, Reason, Result};

/// What kubelet is told about this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFlags {
    pub name: NodeName,
    pub provider_id: Option<String>,
    pub node_ip: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_provider: Option<CloudProvider>,
}

impl NodeFlags {
    /// The flags for this instance. A node that joined without us is told only its name.
    pub fn new(identity: &Identity, pin: &PinnedName, config: &Kubelet) -> Result<Self> {
        let name = pin.name.clone();
        if pin.joined_first {
            return Ok(Self { name, provider_id: None, node_ip: Vec::new(), cloud_provider: None });
        }
        let mut node_ip = Vec::new();
        for family in &config.node_ip {
            node_ip.push(address_of_family(identity, family)?);
        }
        Ok(Self {
            name,
            provider_id: Some(identity.provider_id()),
            node_ip,
            cloud_provider: config.cloud_provider,
        })
    }

    /// The value of `--node-ip`.
    fn node_ip(&self) -> String {
        let addresses: Vec<String> = self.node_ip.iter().map(IpAddr::to_string).collect();
        addresses.join(",")
    }

    /// The flags, as words for kubelet's command line.
    pub fn args(&self) -> Vec<String> {
        let mut args = vec![format!("--hostname-override={}", self.name)];
        if let Some(provider_id) = &self.provider_id {
            args.push(format!("--provider-id={provider_id}"));
        }
        if !self.node_ip.is_empty() {
            args.push(format!("--node-ip={}", self.node_ip()));
        }
        if let Some(cloud_provider) = self.cloud_provider {
            args.push(format!("--cloud-provider={cloud_provider}"));
        }
        args
    }

    /// The flags to add to those of kubelet's `unit`, which give it these `settings`. What the
    /// operator has set is left out.
    pub fn args_to_add(&self, unit: &Args, settings: &Settings) -> Args {
        let mut args = Args(self.args());
        // A flag would outrank the provider ID in kubelet's own configuration file.
        if !settings.surely_lacks_provider_id() {
            args.remove("provider-id");
        }
        for flag in ["hostname-override", "node-ip", "cloud-provider"] {
            if unit.value(flag).is_some() {
                args.remove(flag);
            }
        }
        args
    }

    /// The text of `kubelet.env`.
    pub fn env_file(&self) -> String {
        [
            env_line("NODEKEEPER_NODE_NAME", self.name.as_str()),
            env_line("NODEKEEPER_PROVIDER_ID", self.provider_id.as_deref().unwrap_or_default()),
            env_line("NODEKEEPER_NODE_IP", &self.node_ip()),
            env_line("NODEKEEPER_KUBELET_ARGS", &self.args().join(" ")),
        ]
        .concat()
    }
}

fn address_of_family(identity: &Identity, family: &IpFamily) -> Result<IpAddr> {
    let address = match family {
        IpFamily::V4 => identity.ipv4.map(IpAddr::from),
        IpFamily::V6 => identity.ipv6.map(IpAddr::from),
    };
    address.ok_or_else(|| {
        let message = format!("[kubelet] node_ip asks for {family}, which this instance lacks");
        Problem::new(
            Reason::NodeIpMissing,
            message,
            "assign the instance an address of that family",
        )
    })
}

/// One line of an environment file, quoted so that systemd and a shell read it alike.
pub fn env_line(name: &str, value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=".contains(c)) {
        return format!("{name}={value}\n");
    }
    let mut quoted = String::new();
    for c in value.chars() {
        if "\"\\$`".contains(c) {
            quoted.push('\\');
        }
        quoted.push(if c.is_control() { ' ' } else { c });
    }
    format!("{name}=\"{quoted}\"\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::sample;

    #[test]
    fn the_last_flag_wins_in_either_spelling() {
        let mut args =
            Args::split("--hostname-override=a --v 2 --hostname_override B --rotate-certificates");
        assert_eq!(args.value("hostname-override"), Some("B"));
        assert!(Layers::default().with_args(&args).rotates());
        args.remove("hostname-override");
        assert_eq!(args, Args::split("--v 2 --rotate-certificates"));
    }

    #[test]
    fn a_node_that_joined_first_is_told_only_its_name() {
        let name = "n".parse().unwrap();
        let mut pin = PinnedName { name, adopted: true, joined_first: false, keep_hostname: false };
        let args = |pin: &PinnedName| {
            NodeFlags::new(
                &sample(),
                pin,
                &Kubelet {
                    node_ip: vec![IpFamily::V4],
                    cloud_provider: Some(CloudProvider::External),
                    ..Kubelet::default()
                },
            )
            .unwrap()
            .args()
            .join(" ")
        };
        let all = "--hostname-override=n --provider-id=aws:///eu-west-1a/i-0123456789abcdef0 --node-ip=10.0.0.5 --cloud-provider=external";
        assert_eq!(args(&pin), all);
        pin.joined_first = true;
        assert_eq!(args(&pin), "--hostname-override=n");
    }

    #[test]
    fn a_flag_that_the_operator_has_set_is_not_added() {
        let flags = NodeFlags {
            name: "n".parse().unwrap(),
            provider_id: Some("ours".into()),
            node_ip: vec![[10, 0, 0, 5].into()],
            cloud_provider: None,
        };
        let added_to = |unit| {
            let unit = Args::split(unit);
            flags.args_to_add(&unit, &Layers::default().with_args(&unit)).0
        };
        assert_eq!(added_to(""), flags.args());
        assert_eq!(added_to("--node-ip=:: --provider-id=theirs"), ["--hostname-override=n"]);
    }

    #[test]
    fn outside_text_stays_one_value_in_an_env_file() {
        assert_eq!(env_line("A", "x\"\nB=$(y)"), "A=\"x\\\" B=\\$(y)\"\n");
    }
}
