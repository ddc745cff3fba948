//! The Terraform example makes a cluster, and the node that founded it is replaced.

use nodekeeper_tests::lab::kubeadm::{Address, Machines, Writer, with_deployment};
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
    });
}
