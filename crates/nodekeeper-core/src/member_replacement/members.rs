//! etcd's members, and how each has answered.

use std::net::IpAddr;

use url::{Host, Url};

use crate::name::NodeName;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberId(pub u64);

/// In hexadecimal, as `etcdctl` wants it.
impl std::fmt::Display for MemberId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// `None` if it has never started.
    pub name: Option<String>,
    pub peer_urls: Vec<String>,
    /// A member that has never started has none.
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

/// What new connections to a member's client URLs have shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// It can read through a quorum.
    Well,
    /// It answers, and has no leader.
    Leaderless,
    /// It answers, and says that it cannot serve for another reason.
    Unwell(String),
    /// Nothing answers, or it has no client URL yet.
    Silent,
    /// Something answers that cannot be shown to be this member, or it cannot be asked.
    Unchecked(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probed {
    pub member: Member,
    pub response: Response,
}

impl Member {
    /// The addresses in its peer URLs. `None` unless it has some and each has one: what a host name
    /// resolves to today says nothing of the machine that it stood for.
    pub fn addresses(&self) -> Option<Vec<IpAddr>> {
        let mut addresses = Vec::new();
        for url in &self.peer_urls {
            match Url::parse(url).ok()?.host()? {
                Host::Ipv4(address) => addresses.push(address.into()),
                Host::Ipv6(address) => addresses.push(address.into()),
                Host::Domain(_) => return None,
            }
        }
        if addresses.is_empty() { None } else { Some(addresses) }
    }

    /// kubeadm names a member after its node.
    pub fn node_name(&self) -> Option<NodeName> {
        self.name.as_deref()?.parse().ok()
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = text::one_line(self.name.as_deref().unwrap_or("never started"), 100);
        let role = if self.is_learner { ", a learner" } else { "" };
        let urls = text::one_line(&self.peer_urls.join(" "), 200);
        write!(f, "{} ({name}{role}, at {urls})", self.id)
    }
}
