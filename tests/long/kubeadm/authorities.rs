//! Three control-plane nodes issue their CAs again at the same moment, and take turns to restart.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::authorities::OldIssues;
use nodekeeper_tests::lab::kubeadm::renewal::STEP;
use nodekeeper_tests::lab::kubeadm::{Component, Launch, Member, with_vpc};
use time::Duration;

const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodekeeper-control-plane-restart";
const SERVERS: [Component; 2] = [Component::Etcd, Component::ApiServer];

type Containers = [Option<String>; 2];

#[test]
fn three_nodes_restart_one_at_a_time_even_if_the_agent_that_has_the_turn_crashes() {
    with_vpc(|vpc| {
        let launch = || Launch::control_plane().configured("control_plane.renew_ca = true");
        let first = vpc.init(launch());
        let second = vpc.join_control_plane(&first, launch());
        let third = vpc.join_control_plane(&first, launch());
        let nodes = [&first, &second, &third];
        let before = nodes.map(servers_of);

        let old = OldIssues::of(&first, Duration::days(100));
        old.publish(&first);
        for node in nodes {
            node.sh("systemctl stop nodekeeper");
            old.install(node);
        }
        for node in nodes {
            node.sh("systemctl start --no-block nodekeeper");
        }

        let holder =
            eventually("a node takes the turn", || lease_holder(&first)?.ok_or("none".to_owned()));
        let waiting = nodes.iter().find(|node| node.name != holder).expect("another node");
        waiting.wait_until("it names the holder", |status| {
            status.step(STEP).to_string().contains(&format!("until {holder} has had its turn"))
        });
        let holder = nodes.iter().find(|node| node.name == holder).expect("one of the nodes");
        holder.sh("systemctl kill --signal KILL nodekeeper");

        for count in 1..=3 {
            eventually("one more node has had its turn", || {
                let done = turns_done(&before, &nodes.map(servers_of));
                if done >= count { Ok(()) } else { Err(format!("{done} have")) }
            });
        }
        for node in nodes {
            node.await_new_issues_on_disk();
            node.wait_for(STEP, "ok", "certificate-valid");
        }
        first.await_new_issues_in_cluster();
        eventually("the Lease is given back", || lease_holder(&first)?.map_or(Ok(()), Err));
    });
}

fn servers_of(node: &Member) -> Containers {
    SERVERS.map(|server| node.container_id(server))
}

fn lease_holder(node: &Member) -> Result<Option<String>, String> {
    Ok(node.api.get(LEASE)?["spec"]["holderIdentity"].as_str().map(str::to_owned))
}

/// How many nodes run a new etcd and a new API server. Panics if two are in the middle of that.
fn turns_done(before: &[Containers; 3], now: &[Containers; 3]) -> usize {
    let (mut done, mut under_way) = (0, 0);
    for (before, now) in before.iter().zip(now) {
        if before.iter().zip(now).all(|(old, new)| new.is_some() && new != old) {
            done += 1;
        } else if before != now {
            under_way += 1;
        }
    }
    assert!(under_way <= 1, "two nodes restart at once: {before:?} became {now:?}");
    done
}
