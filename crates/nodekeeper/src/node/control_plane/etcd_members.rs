//! Finds etcd's members from a node that has no working member of its own.

use futures_util::future::join_all;
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::member_replacement::{Member, Probed};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Url;
use nodekeeper_net::etcd::{Etcd, Membership};
use nodekeeper_net::kube::Client;

/// Every member, with how it has just answered.
pub async fn find(etcd: &Etcd, admin: &Client) -> Result<Vec<Probed>> {
    let members = list(etcd, admin).await?.members;
    let probe = async |member: Member| Probed { response: etcd.probe(&member).await, member };
    Ok(join_all(members.into_iter().map(probe)).await)
}

struct View {
    membership: Membership,
    is_well: bool,
}

pub async fn list(etcd: &Etcd, admin: &Client) -> Result<Membership> {
    let endpoints = admin.etcd_endpoints().await?;
    let mut views = Vec::new();
    let mut failure = None;
    for outcome in join_all(endpoints.iter().map(|url| view(etcd, url))).await {
        match outcome {
            Ok(view) => views.push(view),
            Err(problem) => failure = Some(problem),
        }
    }
    choose_list(&views, failure)
}

/// Takes the list of a member that is well, if there is one, since any other's may be stale.
fn choose_list(views: &[View], failure: Option<Problem>) -> Result<Membership> {
    let Some(best) = views.iter().max_by_key(|view| view.is_well) else {
        return Err(not_found(failure));
    };
    // A dead node's address may have gone to another cluster that has the same CA.
    if views.iter().any(|view| view.membership.cluster_id != best.membership.cluster_id) {
        return Err(Problem::new(
            Reason::EtcdUnchecked,
            "the addresses of etcd's pods lead to more than one etcd cluster",
            "delete the Nodes that are gone: see `kubectl -n kube-system get pods -l component=etcd -o wide`",
        ));
    }
    Ok(best.membership.clone())
}

async fn view(etcd: &Etcd, url: &Url) -> Result<View> {
    let membership = etcd.membership(url).await?;
    Ok(View { membership, is_well: etcd.health(url).await == Health::Well })
}

fn not_found(failure: Option<Problem>) -> Problem {
    let Some(failure) = failure else {
        return Problem::new(
            Reason::EtcdUnchecked,
            "no pod in kube-system gives etcd's address",
            "if that lasts, see `kubectl -n kube-system get pods -l component=etcd,tier=control-plane`",
        );
    };
    Problem::new(
        Reason::EtcdUnchecked,
        format!("no etcd member can be asked: {}", failure.message),
        "let this node reach port 2379 of the control-plane nodes",
    )
}

#[cfg(test)]
mod tests {
    use nodekeeper_core::member_replacement::MemberId;

    use super::*;

    fn view(cluster_id: &str, member_id: u64, is_well: bool) -> View {
        let member = Member {
            id: MemberId(member_id),
            name: None,
            peer_urls: Vec::new(),
            client_urls: Vec::new(),
            is_learner: false,
        };
        let membership =
            Membership { cluster_id: cluster_id.into(), sender: member.id, members: vec![member] };
        View { membership, is_well }
    }

    #[test]
    fn the_list_is_a_well_members_and_of_the_only_cluster() {
        let views = [view("a", 1, false), view("a", 2, true), view("a", 3, false)];
        assert_eq!(choose_list(&views, None).unwrap().sender, MemberId(2));
        for views in [&[view("a", 1, true), view("b", 2, true)][..], &[]] {
            assert_eq!(choose_list(views, None).unwrap_err().reason, Reason::EtcdUnchecked);
        }
    }
}
