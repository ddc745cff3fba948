//! The name that this node has, or should get.

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubelet::Args;
use nodekeeper_core::node::kubelet_name::{KubeletName, KubeletNameInput};
use nodekeeper_core::node::naming::{self, Decision, NamingInput, PinnedName};
use nodekeeper_core::{Problem, Reason, Result, text};

use super::credentials::KubeletCredentials;
use crate::host::{Host, Record};

pub const HOSTNAME: &str = "/etc/hostname";
pub const HOSTS: &str = "/etc/hosts";
/// Room for the longest block lists that people keep there.
pub const MAX_HOSTS_BYTES: usize = 16 << 20;

impl Record for PinnedName {
    const FILE: &'static str = "name.json";
    const VERSION: u32 = 1;
}

/// The pin on disk, by whose it is.
#[derive(Default)]
pub struct PinnedNames {
    pub own: Option<PinnedName>,
    pub baked: Option<PinnedName>,
    pub unreadable: Option<Problem>,
}

impl PinnedNames {
    pub fn load(host: &Host, identity: &Identity) -> Self {
        match host.load::<PinnedName>() {
            Ok(Some(stored)) if stored.instance_id == identity.instance_id => {
                Self { own: Some(stored.data), ..Self::default() }
            }
            Ok(stored) => Self { baked: stored.map(|stored| stored.data), ..Self::default() },
            Err(problem) => Self { unreadable: Some(problem), ..Self::default() },
        }
    }

    /// The name that this node has or should get. Reads only.
    pub fn decide(
        &self,
        host: &Host,
        config: &Config,
        identity: &Identity,
        credentials: Option<&KubeletCredentials>,
    ) -> Result<Decision> {
        let os_hostname = host.hostname();
        let certified = credentials.and_then(|credentials| match self.own {
            // An earlier pair in the store may be from before a change of name.
            Some(_) => credentials.current_name(),
            None => credentials.certified_name(host),
        });
        let joined =
            credentials.filter(|credentials| credentials.is_joined() && self.own.is_none());
        let running_as =
            joined.and_then(|_| kubelet_name(host, &host.kubelet()?.args, None, Some(identity)));
        let running_as = running_as.map(|running| running.name);
        if let Some(Err(problem)) = joined.map(|credentials| &credentials.kubeconfig)
            && certified.is_none()
            && running_as.is_none()
        {
            // It may hold a certificate, and guessing wrong would rename a joined node.
            return Err(problem.clone().about("cannot tell whether the node has a name already"));
        }
        naming::decide(&NamingInput {
            identity,
            policy: &config.node.name,
            os_hostname: &os_hostname,
            pin: self.own.as_ref(),
            baked: self.baked.as_ref(),
            certified: certified.as_ref(),
            running_as: running_as.as_ref(),
        })
    }
}

/// The name that a kubelet with `args` registers under. `ours` is what the gate will add.
pub fn kubelet_name(
    host: &Host,
    args: &Args,
    ours: Option<&NodeName>,
    identity: Option<&Identity>,
) -> Option<KubeletName> {
    KubeletNameInput { args, ours, hostname: &host.hostname(), identity }.name()
}

pub fn foreign(name: &NodeName, remedy: &str) -> Problem {
    let message = format!("kubelet's credentials are for {name}, which is another instance");
    Problem::new(Reason::ForeignCredentials, message, remedy)
}

/// For a hostname that is not the node's name, and is not ours to change.
pub fn left(hostname: &str, name: &NodeName) -> Problem {
    let message = format!(
        "the hostname {} is left as it is, and differs from the node's name {name}",
        text::quoted(hostname)
    );
    let remedy = format!(
        "none is needed if kubelet has --hostname-override; else `hostnamectl set-hostname {name}`"
    );
    Problem::new(Reason::NameMismatch, message, remedy)
}
