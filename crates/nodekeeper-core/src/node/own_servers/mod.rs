//! Whether a control-plane node's own etcd member and API server work, and belong to the cluster at
//! the load balancer. Its kubelet may be heard through another node's while they do not.

mod schedule;
#[cfg(test)]
mod tests;

pub use self::schedule::ServerWatch;
use crate::control_plane::turns::Health;
use crate::member_replacement::{Probed, Response, member_of_quorum, no_quorum};
use crate::{Problem, Reason, Result, Time, text};

/// One look at the servers.
#[derive(Clone, Debug)]
pub struct OwnServers {
    pub api_server: Health,
    /// `None` if etcd is external, or the configuration does not let it be asked.
    pub etcd: Option<OwnEtcd>,
    /// The cluster that this node's API server serves, if it has said.
    pub own_cluster: Option<ClusterId>,
    /// The one that has answered where the agent calls the cluster, usually at a load balancer.
    pub shared_cluster: Option<ClusterId>,
}

#[derive(Clone, Debug)]
pub struct OwnEtcd {
    pub health: Health,
    /// The member's name and peer URLs, from its manifest.
    pub name: Option<String>,
    pub peer_urls: Vec<String>,
    /// All that etcd lists. Empty if no member could be asked.
    pub members: Vec<Probed>,
}

/// The Service `kubernetes`, which a cluster's first API server makes. Two clusters may have the
/// same CA, and never the same Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterId {
    pub uid: String,
    pub founded: Time,
}

impl OwnServers {
    /// The first fault, from etcd outwards.
    pub fn check(&self) -> Result<()> {
        if let Some(etcd) = &self.etcd {
            etcd.check()?;
        }
        if let Health::Down(why) = &self.api_server {
            let message = format!("this node's API server is down: {why}");
            return Err(Problem::new(Reason::ApiServerDown, message, read_log("kube-apiserver")));
        }
        match (&self.own_cluster, &self.shared_cluster) {
            (Some(own), Some(shared)) if own.uid != shared.uid => Err(two_clusters(own, shared)),
            _ => Ok(()),
        }
    }

    /// What does not keep this node from working: another member that is down, and whatever could
    /// not be asked.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        if let Health::Unchecked(why) = &self.api_server {
            warnings.push(unchecked("API server", why));
        }
        let Some(etcd) = &self.etcd else { return warnings };
        match &etcd.health {
            Health::Well => warnings.extend(etcd.silent_member()),
            Health::Unchecked(why) => warnings.push(unchecked("etcd member", why)),
            Health::Down(_) => {}
        }
        warnings
    }
}

impl OwnEtcd {
    fn check(&self) -> Result<()> {
        let Health::Down(why) = &self.health else { return Ok(()) };
        if self.is_removed() {
            return Err(Problem::new(
                Reason::EtcdMemberRemoved,
                "this node's etcd member has been removed from the cluster, and cannot return",
                "terminate this instance, and launch another",
            ));
        }
        if self.is_half_silent() {
            return Err(no_quorum(&self.members));
        }
        let mut message = format!("this node's etcd member is down: {why}");
        if self.members.is_empty() {
            message += ". No other answers either, and none starts to serve without a quorum";
        }
        Err(Problem::new(Reason::EtcdMemberDown, message, read_log("etcd")))
    }

    /// Only a list that a quorum stands behind shows that.
    fn is_removed(&self) -> bool {
        let is_own = |Probed { member, .. }: &Probed| {
            member.peer_urls.iter().any(|url| self.peer_urls.contains(url))
                || (self.name.is_some() && member.name == self.name)
        };
        !self.peer_urls.is_empty()
            && member_of_quorum(&self.members).is_some()
            && !self.members.iter().any(is_own)
    }

    /// Members that all answer, and all say that they are unwell, may only have a full disk.
    fn is_half_silent(&self) -> bool {
        let voters: Vec<_> = self.members.iter().filter(|one| !one.member.is_learner).collect();
        let silent = voters.iter().filter(|one| one.response == Response::Silent).count();
        // A lone member that is silent is simply down.
        voters.len() > 1 && silent * 2 >= voters.len()
    }

    fn silent_member(&self) -> Option<Problem> {
        let silent = self.members.iter().find(|one| one.response == Response::Silent)?;
        Some(Problem::new(
            Reason::EtcdMemberDown,
            format!("the etcd member {} does not answer", silent.member),
            "start or replace that member's instance, before another is lost",
        ))
    }
}

/// For a node that has joined as part of the control plane.
pub fn no_api_server() -> Problem {
    Problem::new(
        Reason::ApiServerDown,
        "this node's API server is down: kubelet has no manifest of it that can be read",
        "put kube-apiserver.yaml back among kubelet's manifests",
    )
}

fn read_log(container: &str) -> String {
    format!(
        "read its log: `crictl logs $(crictl ps --all --quiet --latest --name '^{container}$')`"
    )
}

fn unchecked(server: &str, why: &str) -> Problem {
    Problem::new(
        Reason::ControlPlaneUnchecked,
        format!("cannot tell whether this node's {server} works: {why}"),
        "check its certificate, with `nodekeeper certs`",
    )
}

fn two_clusters(own: &ClusterId, shared: &ClusterId) -> Problem {
    let newer = if own.founded > shared.founded { "this node's" } else { "the other" };
    Problem::new(
        Reason::TwoClusters,
        format!(
            "two clusters have this CA: this node serves one that was founded at {}, and another, \
             founded at {}, answers at the cluster's address",
            text::timestamp(own.founded),
            text::timestamp(shared.founded)
        ),
        format!("stop the control-plane instances of the newer cluster, which is {newer}"),
    )
}
