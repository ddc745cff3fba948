//! When the Node that has the newcomer's name is deleted.

use super::*;
use crate::node::lease::Lease;

struct NodeCase {
    node: Node,
    newcomer: Newcomer,
    evidence: NodeEvidence,
}

impl NodeCase {
    /// The Node is that of a terminated instance.
    fn new() -> Self {
        let instances = vec![samples::instance(), old_instance("terminated")];
        let evidence = NodeEvidence { instances, lease: Some(lease(41)) };
        Self { node: node_of(OLD), newcomer: newcomer(), evidence }
    }

    fn step(&self) -> NodeStep {
        next_node_step(&self.node, &self.newcomer, &Answer::Known(self.evidence.clone()), NOW)
    }

    #[track_caller]
    fn deletes(&self) {
        let step = self.step();
        assert!(matches!(&step, NodeStep::Delete(deletion) if deletion.uid == "uid-1"), "{step:?}");
    }

    #[track_caller]
    fn keeps(&self, words: &str) {
        let step = self.step();
        assert!(
            matches!(&step, NodeStep::Stop(why) if why.to_string().contains(words)),
            "{step:?}"
        );
    }
}

fn lease(age: u64) -> Lease {
    Lease { renewed: NOW - Duration::from_secs(age), duration: Duration::from_secs(40) }
}

#[test]
fn the_node_of_a_terminated_instance_is_looked_up_and_deleted() {
    let case = NodeCase::new();
    let first = next_node_step(&case.node, &case.newcomer, &Answer::NotAsked, NOW);
    assert_eq!(first, NodeStep::LookUp(OLD.parse().unwrap()));
    case.deletes();
}

#[test]
fn the_newcomers_own_node_and_one_with_no_provider_id_are_left_to_kubeadm() {
    let mut case = NodeCase::new();
    case.node = node_of(case.newcomer.instance.as_str());
    assert_eq!(case.step(), NodeStep::Join);
    case.node.provider_id = None;
    assert_eq!(case.step(), NodeStep::Join);
}

#[test]
fn no_node_is_deleted_without_the_setting() {
    let mut case = NodeCase::new();
    case.newcomer.may_replace = false;
    case.keeps("`kubectl delete node ip-10-0-0-5`");
}

#[test]
fn the_node_of_a_stopped_instance_is_kept() {
    let mut case = NodeCase::new();
    case.evidence.instances[1].state = "stopped".into();
    case.keeps("which is stopped");
}

#[test]
fn a_forgotten_instances_node_goes_only_if_it_is_old_and_had_this_address() {
    let mut case = NodeCase::new();
    case.evidence.instances.pop();
    case.keeps("does not list");
    case.node.created = Some(NOW - Duration::from_secs(7200));
    case.deletes();
    case.node.addresses = vec!["10.0.0.6".parse().unwrap()];
    case.keeps("does not list");
}

#[test]
fn another_providers_node_is_kept() {
    let mut case = NodeCase::new();
    case.node.provider_id = Some(format!("other:///{OLD}"));
    case.keeps("not EC2's");
}

#[test]
fn a_ready_node_is_kept() {
    let mut case = NodeCase::new();
    case.node.is_ready = true;
    case.keeps("is Ready");
}

#[test]
fn a_node_with_a_fresh_lease_is_kept() {
    let mut case = NodeCase::new();
    case.evidence.lease = Some(lease(40));
    case.keeps("fresh Lease");
}

#[test]
fn a_node_with_no_uid_is_kept() {
    let mut case = NodeCase::new();
    case.node.uid = None;
    case.keeps("no UID");
}

#[test]
fn a_node_that_is_being_deleted_is_waited_for() {
    let mut case = NodeCase::new();
    case.node.is_being_deleted = true;
    case.keeps("finalizers");
}

#[test]
fn an_error_from_ec2_deletes_no_node() {
    let case = NodeCase::new();
    let step = next_node_step(&case.node, &case.newcomer, &Answer::Failed(ec2_error()), NOW);
    assert!(matches!(&step, NodeStep::Stop(why) if why.reason == Reason::Throttled), "{step:?}");
}
