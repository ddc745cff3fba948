//! What the newcomer does next about etcd: join, remove one member, or stop and say why.

use super::proof::{Doubt, prove_gone};
use super::{Evidence, LocalEtcd, Member, Newcomer, Probed, Response};
use crate::instance_identity::decision::Answer;
use crate::{Problem, Reason, Result, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberStep {
    Join,
    /// Gather the [`Evidence`] on these members, and ask again.
    LookUp(Vec<Member>),
    /// Remove it by way of the member `through`, and then look at everything again.
    Remove {
        member: Member,
        through: Member,
        proof: String,
    },
    Stop(Problem),
}

/// `members` is all that etcd lists.
pub fn next_member_step(
    members: &[Probed],
    etcd: &LocalEtcd,
    newcomer: &Newcomer,
    evidence: &Answer<Evidence>,
) -> MemberStep {
    let (own, others): (Vec<_>, Vec<_>) =
        members.iter().partition(|probed| is_own(probed, newcomer));
    let Some(healthy) = member_of_quorum(members) else {
        // Its vote may be the one that is missing.
        if own.iter().any(|probed| !probed.member.is_learner) {
            return MemberStep::Join;
        }
        return MemberStep::Stop(no_quorum(members));
    };
    if newcomer.has_etcd_data && !members.iter().any(|probed| is_here(&probed.member, newcomer)) {
        return MemberStep::Stop(was_removed(etcd));
    }
    let cluster = Cluster { etcd, healthy };
    let mut silent = Vec::new();
    for Probed { member, response } in &others {
        if *response == Response::Silent {
            silent.push(member.clone());
        }
    }
    if silent.is_empty() {
        return match others.iter().find_map(|probed| cluster.live_obstacle(probed, newcomer)) {
            Some(problem) => MemberStep::Stop(problem),
            None => MemberStep::Join,
        };
    }
    if !newcomer.may_replace {
        return cluster.keep(&silent, "[kubeadm] replace_etcd_member is not set");
    }
    match evidence {
        Answer::NotAsked => MemberStep::LookUp(silent),
        Answer::Failed(problem) => {
            let about = format!("no etcd member is removed, though {} is silent", list(&silent));
            MemberStep::Stop(problem.clone().about(about))
        }
        Answer::Known(evidence) => cluster.remove_one(&silent, newcomer, evidence),
    }
}

pub fn check_quorum(members: &[Probed]) -> Result<()> {
    match member_of_quorum(members) {
        Some(_) => Ok(()),
        None => Err(no_quorum(members)),
    }
}

/// One of the voters that are well, if they are a majority. etcd lists its members with or without
/// a quorum. A silent member is thus never the last one.
pub(crate) fn member_of_quorum(members: &[Probed]) -> Option<&Member> {
    let voters: Vec<_> = members.iter().filter(|probed| !probed.member.is_learner).collect();
    let well: Vec<_> = voters.iter().filter(|probed| probed.response == Response::Well).collect();
    if well.len() * 2 <= voters.len() {
        return None;
    }
    Some(&well.first()?.member)
}

/// Whether an earlier attempt of this instance has added the member.
fn is_own(probed: &Probed, newcomer: &Newcomer) -> bool {
    newcomer.is_resuming && is_here(&probed.member, newcomer)
}

/// kubeadm may have been told to advertise the address of a second interface.
fn is_here(member: &Member, newcomer: &Newcomer) -> bool {
    is_at_own_address(member, newcomer)
        || member.peer_urls.iter().any(|url| newcomer.peer_urls.contains(url))
}

fn is_at_own_address(member: &Member, newcomer: &Newcomer) -> bool {
    let addresses = member.addresses().unwrap_or_default();
    addresses.iter().any(|address| newcomer.addresses.contains(address))
}

/// An etcd that has a quorum.
struct Cluster<'a> {
    etcd: &'a LocalEtcd,
    healthy: &'a Member,
}

impl Cluster<'_> {
    /// Doubt about one member does not save another: two newcomers may each have the address of a
    /// dead member, and would wait for one another.
    fn remove_one(
        &self,
        silent: &[Member],
        newcomer: &Newcomer,
        evidence: &Evidence,
    ) -> MemberStep {
        let mut doubts = Vec::new();
        for member in silent {
            match prove_gone(member, newcomer, evidence) {
                Ok(proof) => {
                    let through = self.healthy.clone();
                    return MemberStep::Remove { member: member.clone(), through, proof };
                }
                Err(Doubt(why)) => doubts.push(why),
            }
        }
        self.keep(silent, doubts.first().map_or("", String::as_str))
    }

    /// Names the first of the `silent`, which `why` is about.
    fn keep(&self, silent: &[Member], why: &str) -> MemberStep {
        let Some(member) = silent.first() else { return MemberStep::Join };
        MemberStep::Stop(Problem::new(
            Reason::EtcdMemberInTheWay,
            format!(
                "the etcd member {member} does not answer, so no other can join. It is not \
                 removed: {why}"
            ),
            format!("only if it is gone for good, run `{}`", self.removal_command(member)),
        ))
    }

    /// Why a member that is not silent keeps kubeadm from adding another.
    fn live_obstacle(&self, probed: &Probed, newcomer: &Newcomer) -> Option<Problem> {
        let member = &probed.member;
        let (reason, why) = match &probed.response {
            Response::Silent => return None,
            Response::Unchecked(why) => {
                (Reason::EtcdUnchecked, format!("cannot be checked: {why}"))
            }
            _ if is_at_own_address(member, newcomer) => {
                (Reason::EtcdMemberInTheWay, "already runs on this instance".to_owned())
            }
            _ if member.is_learner => (
                Reason::EtcdMemberInTheWay,
                "is still joining, and etcd takes one at a time".into(),
            ),
            Response::Leaderless => (Reason::EtcdMemberInTheWay, "has no leader".to_owned()),
            Response::Unwell(why) => (Reason::EtcdMemberInTheWay, format!("answers, but {why}")),
            Response::Well => return None,
        };
        let remedy =
            format!("wait; only to give that member up, run `{}`", self.removal_command(member));
        Some(Problem::new(reason, format!("the etcd member {member} {why}"), remedy))
    }

    fn removal_command(&self, member: &Member) -> String {
        let node = self.healthy.node_name().map_or("NODE".to_owned(), |name| name.to_string());
        let dir = self.etcd.certificates_dir.join("etcd");
        let dir = dir.display();
        format!(
            "kubectl -n kube-system exec etcd-{node} -- etcdctl --endpoints {} --cacert {dir}/ca.crt \
             --cert {dir}/healthcheck-client.crt --key {dir}/healthcheck-client.key member remove {}",
            self.healthy.client_urls.join(","),
            member.id
        )
    }
}

/// kubeadm would add a learner that never starts on this data, and that keeps every other node out.
fn was_removed(etcd: &LocalEtcd) -> Problem {
    Problem::new(
        Reason::FilesInTheWay,
        format!(
            "{} holds the data of a member that etcd does not list, so this node adds no other",
            etcd.data_dir.display()
        ),
        "replace this instance",
    )
}

fn no_quorum(members: &[Probed]) -> Problem {
    let mut states = Vec::new();
    for Probed { member, response } in members {
        let state = match response {
            Response::Well => "is well".to_owned(),
            Response::Leaderless => "has no leader".to_owned(),
            Response::Unwell(_) => "answers".to_owned(),
            Response::Silent => "is silent".to_owned(),
            Response::Unchecked(why) => format!("cannot be checked ({})", text::one_line(why, 120)),
        };
        states.push(format!("{member} {state}"));
    }
    Problem::new(
        Reason::EtcdNoQuorum,
        format!("this node finds no quorum in etcd, and changes nothing: {}", states.join("; ")),
        "start the silent members (`aws ec2 start-instances --instance-ids ID`) and open port 2379 to \
         them; only a quorum lost for good needs `etcdutl snapshot restore FILE`",
    )
}

fn list(members: &[Member]) -> String {
    members.iter().map(Member::to_string).collect::<Vec<_>>().join(" and ")
}
