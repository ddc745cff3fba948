//! The name that this node has, or should get.

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubelet::Args;
use nodekeeper_core::node::kubelet_name::{KubeletName, KubeletNameInput};
use nodekeeper_core::node::naming::{self, Decision, NamingInput, PinnedName};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::credentials::KubeletCredentials;
use crate::host::{Host, Record, UnreadableRecord};

pub const HOSTNAME: &str = "/etc/hostname";
pub const HOSTS: &str = "/etc/hosts";
/// Room for the longest block lists that people keep there.
pub const MAX_HOSTS_BYTES: usize = 16 << 20;

impl Record for PinnedName {
    const FILE: &'static str = "name.json";
    const VERSION: u32 = 1;
}

/// The name that is pinned in the state directory.
#[derive(Default)]
pub struct PinnedNames {
    /// This instance pinned it.
    pub own: Option<PinnedName>,
    /// Another instance did, and it came with the image.
    pub baked: Option<PinnedName>,
    pub unreadable: UnreadableRecord,
}

impl PinnedNames {
    pub fn load(host: &Host, identity: &Identity) -> Self {
        let mut pins = Self::default();
        match host.state.load::<PinnedName>() {
            Ok(Some(stored)) if stored.instance_id == identity.instance_id => {
                pins.own = Some(stored.data);
            }
            Ok(Some(stored)) => pins.baked = Some(stored.data),
            Ok(None) => {}
            Err(problem) => pins.unreadable = UnreadableRecord::new(problem),
        }
        pins
    }

    /// The name that this node has or should get. Pass no `credentials` once they are set aside.
    pub fn decide(
        &self,
        host: &Host,
        config: &Config,
        identity: &Identity,
        credentials: Option<&KubeletCredentials>,
    ) -> Result<Decision> {
        let existing = match credentials {
            Some(credentials) => self.existing_name(host, identity, credentials)?,
            None => ExistingName::default(),
        };
        naming::decide(&NamingInput {
            identity,
            policy: &config.node.name,
            os_hostname: &host.os.hostname(),
            pin: self.own.as_ref(),
            baked: self.baked.as_ref(),
            certified: existing.certified.as_ref(),
            running_as: existing.running_as.as_ref(),
        })
    }

    fn existing_name(
        &self,
        host: &Host,
        identity: &Identity,
        credentials: &KubeletCredentials,
    ) -> Result<ExistingName> {
        if self.own.is_some() {
            // An earlier pair in kubelet's store may be from before a change of name.
            return Ok(ExistingName { certified: credentials.current_name(), running_as: None });
        }
        let certified = credentials.certified_name();
        if !credentials.is_joined() {
            return Ok(ExistingName { certified, running_as: None });
        }
        let running_as = running_kubelets_name(host, identity);
        if let Err(problem) = &credentials.kubeconfig
            && certified.is_none()
            && running_as.is_none()
        {
            // The kubeconfig may hold a certificate, and a wrong guess would rename a joined node.
            return Err(problem.clone().about("cannot tell whether the node has a name already"));
        }
        Ok(ExistingName { certified, running_as })
    }
}

/// The signs that the node has a name already.
#[derive(Default)]
struct ExistingName {
    /// The name in kubelet's certificate.
    certified: Option<NodeName>,
    /// The name under which a joined kubelet runs.
    running_as: Option<NodeName>,
}

fn running_kubelets_name(host: &Host, identity: &Identity) -> Option<NodeName> {
    let process = host.processes.kubelet()?;
    Some(kubelet_name(host, &process.args, None, Some(identity))?.name)
}

/// The name that a kubelet with `args` registers under. `ours` is what the gate will add.
pub fn kubelet_name(
    host: &Host,
    args: &Args,
    ours: Option<&NodeName>,
    identity: Option<&Identity>,
) -> Option<KubeletName> {
    KubeletNameInput { args, ours, hostname: &host.os.hostname(), identity }.name()
}

/// For credentials of the node `name`, which is another instance.
pub fn foreign_credentials(name: &NodeName, remedy: &str) -> Problem {
    let message = format!("kubelet's credentials are for {name}, which is another instance");
    Problem::new(Reason::ForeignCredentials, message, remedy)
}

/// For a hostname that is not the node's name, and is not ours to change.
pub fn hostname_differs(hostname: &str, name: &NodeName) -> Problem {
    let message = format!(
        "the hostname {} is left as it is, and differs from the node's name {name}",
        text::quoted(hostname)
    );
    let remedy =
        format!("unless kubelet has --hostname-override, run `hostnamectl set-hostname {name}`");
    Problem::new(Reason::NameMismatch, message, remedy)
}
