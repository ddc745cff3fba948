//! The agent's configuration, with a struct for each table. The rest of the program sees it only
//! after `layers.rs` has merged the files and `checks.rs` has passed it.

pub mod approver;
mod asset;
mod checks;
mod cloud_config;
mod error;
mod instance_identity;
mod kubeadm;
mod layers;
mod name_policy;
mod source;
mod values;
mod warnings;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub use asset::{Asset, AssetName, Decrypt, Encrypted, Target};
pub use cloud_config::CloudConfig;
pub use instance_identity::{InstanceIdentity, Ticket};
pub use kubeadm::{Kubeadm, S3Object};
pub use layers::{Layer, MAX_FILE_BYTES, MAX_FILES, parse};
pub use name_policy::NamePolicy;
pub use source::{SecretPin, Source, Store, StoreName};
pub use values::{
    AbsPath, Account, CloudProvider, ClusterName, CredentialSource, Endpoint, IpFamily, JoinAs,
    KeyId, LogLevel, Mode, RenewAt, Restart, Sha256, SigningRole, Span, UnitName,
};

use crate::identity::Region;
use crate::instance_identity::arn::IamArn;

pub const MAX_ASSETS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub node: Node,
    pub aws: Aws,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub assets: BTreeMap<AssetName, Asset>,
    pub cloud_config: CloudConfig,
    pub kubelet: Kubelet,
    pub cluster: Cluster,
    #[serde(skip_serializing_if = "Kubeadm::is_unused")]
    pub kubeadm: Kubeadm,
    pub certificate: Certificate,
    pub control_plane: ControlPlane,
    pub health: Health,
    pub boot: Boot,
    pub log: Log,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub name: NamePolicy,
    pub set_hostname: bool,
}

impl Default for Node {
    fn default() -> Self {
        Self { name: NamePolicy::PrivateDns, set_hostname: true }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    pub region: Option<Region>,
    pub credentials: CredentialSource,
    pub assume_role: Option<IamArn>,
    pub ca_bundle: Option<AbsPath>,
    pub dualstack: bool,
    pub fips: bool,
    pub endpoints: Endpoints,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoints {
    pub imds: Option<Endpoint>,
    pub s3: Option<Endpoint>,
    pub kms: Option<Endpoint>,
    pub ssm: Option<Endpoint>,
    pub secretsmanager: Option<Endpoint>,
    /// For assuming a role. A proof of identity is signed for this host too.
    pub sts: Option<Endpoint>,
    /// For `[kubeadm] replace_etcd_member`.
    pub ec2: Option<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubelet {
    pub kubeconfig: AbsPath,
    pub cert_dir: AbsPath,
    pub unit: UnitName,
    pub restart: Restart,
    pub node_ip: Vec<IpFamily>,
    pub cloud_provider: Option<CloudProvider>,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            kubeconfig: AbsPath::fixed("/etc/kubernetes/kubelet.conf"),
            cert_dir: AbsPath::fixed("/var/lib/kubelet/pki"),
            unit: UnitName::kubelet(),
            restart: Restart::WhenNeeded,
            node_ip: Vec::new(),
            cloud_provider: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// A proof of identity is good only for the cluster of this name.
    pub name: Option<ClusterName>,
    pub join: bool,
    pub server: Option<Endpoint>,
    pub ca: Option<AbsPath>,
    /// Keep kubelet's trust equal to `ca`, and take newer issues of the CAs that are trusted.
    pub sync_ca: bool,
    /// Write the Node condition and Events.
    pub report: bool,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { name: None, join: false, server: None, ca: None, sync_ca: false, report: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Certificate {
    pub renew_at: RenewAt,
    /// The lifetime to ask for. The signer's own limit still applies.
    pub expiration: Option<Span>,
    pub bootstrap_kubeconfig: AbsPath,
    pub ca_key: Option<AbsPath>,
    /// Something other than Kubernetes' own approver approves renewals.
    pub other_approver: bool,
    /// Renew the serving certificate that kubelet has signed for itself.
    pub renew_self_signed: bool,
    pub bootstrap_token: Option<Encrypted>,
    pub instance_identity: Option<InstanceIdentity>,
}

impl Certificate {
    /// The bootstrap token and the ticket, where they come from a source.
    pub fn fetched_tokens(&self) -> impl Iterator<Item = &Encrypted> {
        self.bootstrap_token.iter().chain(self.fetched_ticket())
    }

    /// The ticket, if it comes from a source rather than standing in the configuration.
    pub fn fetched_ticket(&self) -> Option<&Encrypted> {
        match &self.instance_identity.as_ref()?.ticket {
            Ticket::Fetched(from) => Some(from),
            Ticket::Inline(_) => None,
        }
    }
}

impl Default for Certificate {
    fn default() -> Self {
        Self {
            renew_at: RenewAt::default(),
            expiration: None,
            bootstrap_kubeconfig: AbsPath::fixed("/etc/kubernetes/bootstrap-kubelet.conf"),
            ca_key: None,
            other_approver: false,
            renew_self_signed: false,
            bootstrap_token: None,
            instance_identity: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ControlPlane {
    /// Sign kubeadm's certificates again. They are watched either way.
    pub renew: bool,
    /// Issue kubeadm's CAs again, each with its own key.
    pub renew_ca: bool,
    /// The directory with the published copies of the files that control-plane nodes share.
    pub shared_pki: Option<AbsPath>,
}

impl ControlPlane {
    /// Each of these settings has the node restart etcd, and so ask how its members are.
    pub fn may_call_etcd(&self) -> bool {
        self.renew_ca || self.shared_pki.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    pub listen: SocketAddr,
}

impl Default for Health {
    fn default() -> Self {
        Self { listen: SocketAddr::from(([127, 0, 0, 1], 10280)) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Boot {
    /// How long boot and user-data scripts wait for the node to be ready.
    pub hold: Span,
}

impl Default for Boot {
    fn default() -> Self {
        Self { hold: Span::seconds(90) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: LogLevel,
}

impl Config {
    /// The configuration as one TOML file that means the same, but for a ticket, which is hidden.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).unwrap_or_else(|error| format!("# cannot be shown: {error}\n"))
    }

    /// As [`Config::to_toml`], but with the ticket shown. It is only for a private file.
    pub fn to_private_toml(&self) -> String {
        let Some(InstanceIdentity { ticket: Ticket::Inline(ticket), .. }) =
            &self.certificate.instance_identity
        else {
            return self.to_toml();
        };
        let line = |value: &str| format!("\nticket = \"{value}\"\n");
        let shown = String::from_utf8_lossy(ticket.expose());
        self.to_toml().replace(&line(instance_identity::HIDDEN), &line(&shown))
    }

    /// The asset that writes exactly `path`, if one does.
    pub fn asset_at(&self, path: &std::path::Path) -> Option<&AssetName> {
        let found = self.assets.iter().find(|(_, asset)| asset.single_path() == Some(path));
        found.map(|(name, _)| name)
    }
}
