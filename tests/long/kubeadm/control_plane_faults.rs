//! What can go wrong while the control plane's machines come and go, on the Terraform example.

use std::fs;
use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::joining::{await_joined, await_stage, stage};
use nodekeeper_tests::lab::kubeadm::{Deployment, Machines, Member, with_deployment};
use nodekeeper_tests::lab::terraform::Group;
use nodekeeper_tests::lab::{eventually, kubernetes_version, program};

const WAITS_FOR_TURN: &str = "control-plane-waiting-for-turn";

#[test]
fn a_newcomer_that_dies_midway_blocks_no_other_and_the_printed_command_removes_a_member() {
    with_deployment(|deployment| {
        let mut machines = Machines::start(deployment);
        a_newcomer_dies_as_a_learner(deployment, &mut machines);
        a_stopped_member_is_given_up(deployment, &mut machines);
    });
}

fn a_newcomer_dies_as_a_learner(deployment: &Deployment, machines: &mut Machines) {
    deployment.terminate(machines.control_plane.remove(2));
    let doomed = machines.launch(Group::ControlPlane);
    // kubeadm writes it once etcd has taken the learner.
    let manifest = doomed.path("/etc/kubernetes/manifests/etcd.yaml");
    eventually("kubeadm to add a member", || manifest.metadata());
    assert_eq!(stage(&doomed).as_deref(), Ok("kubeadm-running"));
    let address = deployment.terminate(doomed);

    let next = machines.launch(Group::ControlPlane);
    next.wait_for_reason("node", WAITS_FOR_TURN);
    // The dead node's turn lapses after five minutes, which is longer than any one wait.
    thread::sleep(Duration::from_secs(4 * 60));
    next.wait_until("the turn to lapse", |status| status.step("node").reason != WAITS_FOR_TURN);
    await_joined(&next);
    let journal = next.sh("journalctl --output cat --unit nodekeeper-join");
    let removal = journal.lines().find(|line| line.contains("removed the etcd member"));
    assert!(removal.is_some_and(|line| line.contains(&address.to_string())), "{journal}");
    machines.control_plane.push(next);
    machines.await_whole();
}

fn a_stopped_member_is_given_up(deployment: &Deployment, machines: &mut Machines) {
    let mut stopped = machines.control_plane.remove(2);
    deployment.stop(&mut stopped);
    let newcomer = machines.launch(Group::ControlPlane);
    let remedy = newcomer.wait_for_reason("node", "etcd-member-in-the-way").remedy;
    let command = remedy.split('`').nth(1).expect("a command");
    machines.control_plane.iter().for_each(add_etcdctl);
    machines.control_plane[0].sh(&format!("KUBECONFIG=/etc/kubernetes/admin.conf {command}"));
    machines.control_plane.push(newcomer);
    machines.await_whole();

    deployment.start(&mut stopped);
    stopped.wait_for("node", "degraded", "etcd-member-removed");
}

/// kubeadm's image of etcd has it, and the lab's does not. Every container has this directory.
fn add_etcdctl(node: &Member) {
    let target = node.path(&format!("/opt/lab/bin/v{}/etcdctl", kubernetes_version()));
    fs::copy(program("etcdctl"), target).unwrap();
}

#[test]
fn a_cluster_that_returns_after_its_lock_was_deleted_is_named_by_the_second() {
    with_deployment(|deployment| {
        let found = |host| {
            let mut node = deployment.launch(Group::ControlPlane, Ipv4Addr::new(10, 0, 0, host));
            node.power_on();
            await_stage(&node, "joined");
            node.wait_for("node", "ok", "kubelet-heard");
            node
        };
        let mut first = found(10);
        deployment.stop(&mut first);
        deployment.delete_init_lock();
        let second = found(11);

        // The lab's load balancer prefers the node that it has known longest.
        deployment.start(&mut first);
        second.wait_for("node", "degraded", "two-clusters");
        assert_eq!(second.get("/healthz").code, 503);
        second.await_first_cause("two-clusters");

        deployment.stop(&mut first);
        second.sh("systemctl reload nodekeeper");
        second.wait_for("node", "ok", "kubelet-heard");
    });
}
