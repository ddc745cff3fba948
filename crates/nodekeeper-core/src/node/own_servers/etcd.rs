//! Why a control-plane node's own etcd member does not serve.

use super::{ClusterIdentity, GIVE_ONE_UP, SeenWell, read_log};
use crate::control_plane::turns::Health;
use crate::member_replacement::{Member, Probed, Response, member_of_quorum};
use crate::{Problem, Reason, Result};

#[derive(Clone, Debug)]
pub struct OwnEtcd {
    pub health: Health,
    /// The member's name and peer URLs, from its manifest.
    pub name: Option<String>,
    pub peer_urls: Vec<String>,
    /// The member's own list or, if it gives none, that of the cluster at the load balancer.
    pub list: Result<MemberList>,
}

#[derive(Clone, Debug)]
pub struct MemberList {
    pub cluster: ListedCluster,
    pub members: Vec<Probed>,
}

/// Whose members a list has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListedCluster {
    Own,
    Other,
    /// This node has never been seen well, so nothing says which cluster is its own.
    Unknown,
}

impl ListedCluster {
    /// For a list that was found through an API server of the cluster `answered`. etcd's own ID
    /// would not do: a cluster that is founded again at the same address has the same one.
    pub fn of(answered: &ClusterIdentity, seen_well: Option<&SeenWell>) -> Self {
        match seen_well {
            Some(seen) if seen.cluster_uid == answered.uid => Self::Own,
            Some(_) => Self::Other,
            None => Self::Unknown,
        }
    }
}

impl OwnEtcd {
    pub(super) fn check(&self) -> Result<()> {
        let Health::Down(why) = &self.health else { return Ok(()) };
        let list = match &self.list {
            Ok(list) => list,
            Err(failure) => {
                let note = "It waits for a quorum when it starts, and the other members could not be listed";
                return Err(member_down(&format!("{why}. {note} ({})", failure.reason)));
            }
        };
        if list.cluster == ListedCluster::Other {
            let message = "two clusters have this CA: this node's etcd member is down, and belongs to \
                           another than the one that answers at the cluster's address";
            return Err(Problem::new(Reason::TwoClusters, message, GIVE_ONE_UP));
        }
        // Only a list that a quorum of its own cluster stands behind can show this.
        if list.cluster == ListedCluster::Own
            && member_of_quorum(&list.members).is_some()
            && !self.is_in(list)
        {
            return Err(Problem::new(
                Reason::EtcdMemberRemoved,
                "this node's etcd member has been removed from the cluster, and cannot return",
                "terminate this instance, and launch another",
            ));
        }
        list.check_most_answer()?;
        // Its status says more than its health does.
        match list.members.iter().find(|one| self.is_own(&one.member)).map(|own| &own.response) {
            Some(Response::Leaderless) => Err(Problem::new(
                Reason::EtcdNoQuorum,
                "this node's etcd member has no leader, though most members answer their clients",
                "open port 2380 between the control-plane nodes; if it is open, etcd's log says why",
            )),
            Some(Response::Unwell(status)) if status.contains("NOSPACE") => Err(Problem::new(
                Reason::EtcdMemberDown,
                format!("etcd's database is full, so it takes no writes: {status}"),
                "compact and defragment it, raising --quota-backend-bytes if need be, and then run \
                 `etcdctl alarm disarm`",
            )),
            Some(Response::Unwell(status)) => Err(member_down(status)),
            _ => Err(member_down(why)),
        }
    }

    fn is_own(&self, member: &Member) -> bool {
        member.peer_urls.iter().any(|url| self.peer_urls.contains(url))
            || (self.name.is_some() && member.name == self.name)
    }

    /// A member whose manifest does not say where it is may be any of them.
    fn is_in(&self, list: &MemberList) -> bool {
        self.peer_urls.is_empty() || list.members.iter().any(|one| self.is_own(&one.member))
    }
}

impl MemberList {
    /// Only silence counts against the quorum. A member that says it is unwell may have a full disk.
    fn check_most_answer(&self) -> Result<()> {
        let voters: Vec<_> = self.members.iter().filter(|one| !one.member.is_learner).collect();
        let silent = voters.iter().filter(|one| one.response == Response::Silent);
        let silent: Vec<_> = silent.map(|one| one.member.to_string()).collect();
        // A lone member that is silent is simply down.
        if voters.len() < 2 || silent.len() * 2 < voters.len() {
            return Ok(());
        }
        // They may be well, and only this node cut off.
        Err(Problem::new(
            Reason::EtcdNoQuorum,
            format!(
                "this node reaches no quorum of etcd's {} members: it has no answer from {}",
                voters.len(),
                silent.join(" and ")
            ),
            "see that those nodes run, and that this one reaches their ports 2379 and 2380",
        ))
    }

    pub(super) fn lost_member(&self) -> Option<Problem> {
        let is_lost =
            |one: &&Probed| matches!(one.response, Response::Silent | Response::Leaderless);
        let lost = self.members.iter().find(is_lost)?;
        Some(Problem::new(
            Reason::EtcdMemberDown,
            format!("the etcd member {} is silent, or cut off from the others", lost.member),
            "see that its instance runs, and that this one reaches its ports 2379 and 2380",
        ))
    }
}

fn member_down(why: &str) -> Problem {
    let message = format!("this node's etcd member is down: {why}");
    Problem::new(Reason::EtcdMemberDown, message, read_log("etcd"))
}
