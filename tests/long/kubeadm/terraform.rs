//! Every machine of the Terraform example is replaced while a client writes, and nobody logs in.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{
    Address, Deployment, Machines, Writer, etcd_members, with_deployment,
};
use nodekeeper_tests::lab::terraform::Group;

#[test]
fn every_machine_is_replaced_with_no_write_lost_and_a_stopped_one_returns() {
    with_deployment(|deployment| {
        let mut machines = Machines::start(deployment);
        let writer = Writer::start(deployment);
        for address in [Address::New, Address::Same] {
            for _ in 0..3 {
                machines.replace_oldest(Group::ControlPlane, address);
            }
            machines.replace_oldest(Group::Worker, address);
        }
        a_stopped_node_is_kept_and_returns(deployment, &mut machines);
        writer.assert_nothing_lost(&machines.api);
    });
}

/// A newcomer is what would remove it, so one is launched while it is stopped.
fn a_stopped_node_is_kept_and_returns(deployment: &Deployment, machines: &mut Machines) {
    let members = etcd_members(&machines.control_plane[1]);
    let stopped = machines.control_plane[0].imds.instance().id;
    deployment.stop(&mut machines.control_plane[0]);

    let newcomer = machines.launch(Group::ControlPlane);
    newcomer.wait_until("it to say that the instance is stopped", |status| {
        let said = status.to_string();
        said.contains(&stopped) && said.contains("stopped")
    });
    assert_eq!(etcd_members(&machines.control_plane[1]), members);
    deployment.terminate(newcomer);

    deployment.start(&mut machines.control_plane[0]);
    machines.await_whole();
    assert_eq!(etcd_members(&machines.control_plane[0]), members);
}
