//! The Terraform example makes a cluster, the node that founded it is replaced, and what then goes
//! wrong on the control plane is named.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{
    Address, Deployment, Machines, Member, Writer, remove_etcd_member, with_deployment,
};
use nodekeeper_tests::lab::terraform::Group;

#[test]
fn the_example_forms_a_cluster_whose_first_node_is_replaced_on_its_own_address() {
    with_deployment(|deployment| {
        let mut machines = Machines::start(deployment);
        let controller = "--namespace kube-system get daemonset aws-cloud-controller-manager";
        deployment.kubectl(controller).unwrap();

        let writer = Writer::start(deployment);
        machines.replace_oldest(Group::ControlPlane, Address::Same);
        writer.assert_nothing_lost(&machines.api);

        let [first, second, third] = &mut machines.control_plane[..] else { panic!("not three") };
        a_deleted_lock_comes_back(deployment, first);
        a_removed_member_is_named_at_once(third, first);
        third.power_off();
        second.power_off();
        first.wait_for_reason("node", "etcd-no-quorum").says(&second.name);
        first.await_first_cause("etcd-no-quorum");
    });
}

fn a_deleted_lock_comes_back(deployment: &Deployment, node: &Member) {
    deployment.delete_init_lock();
    node.sh("systemctl reload nodekeeper");
    node.await_journal("nodekeeper", "was missing, and has been created again");
    assert!(deployment.read_init_lock().contains(&node.imds.instance().id));
}

fn a_removed_member_is_named_at_once(node: &Member, other: &Member) {
    remove_etcd_member(other, &node.name);
    node.wait_for("node", "degraded", "etcd-member-removed");
    assert_eq!(node.get("/healthz").code, 503);
    node.await_first_cause("etcd-member-removed");
}
