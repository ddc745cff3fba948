//! The package through its life: install, bake, launch, upgrade and purge.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use nodekeeper_sim::Instance;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, Node, Release};
use nodekeeper_tests::quick::{CURRENT_PAIR, NAME};

use crate::rig::{Rig, SHORT_NAME, kubeadm_join, with_rig};

const SECRET: &str = "/etc/kubernetes/secret";
const ASSET: &str = "[assets.secret]\nsource = \"/etc/issue\"\npath = \"/etc/kubernetes/secret\"";

/// A digest of each private key on the node.
fn keys(node: &Node) -> Vec<String> {
    let digests = node.sh(
        "for file in $(grep -rls 'PRIVATE KEY' /etc/kubernetes /var/lib/kubelet /var/lib/nodekeeper); do
             sed -n '/BEGIN.*PRIVATE KEY/,/END.*PRIVATE KEY/p' $file | sha256sum
         done",
    );
    digests.lines().map(str::to_owned).collect()
}

/// Boots `disk` as the instance at 10.0.0.`host`, which joins from user-data. Returns its keys.
fn launch_and_join(rig: &mut Rig, disk: Node, host: u8) -> Vec<String> {
    let instance = Instance {
        id: format!("i-{host:017x}"),
        ipv4: Some(Ipv4Addr::new(10, 0, 0, host)),
        ..Instance::default()
    };
    let name = instance.private_dns_name();
    rig.imds.set_instance(instance.clone());
    rig.node = disk;
    rig.boot_and_join(&format!("ip-10-0-0-{host}"), ASSET);

    assert_eq!(rig.node.sh("hostname"), name);
    assert_eq!(rig.certificate().common_name, format!("system:node:{name}"));
    rig.await_heartbeat(&name);
    let provider_id = format!("get node {name} -o jsonpath={{.spec.providerID}}");
    assert_eq!(rig.cluster.kubectl(&provider_id), instance.provider_id());
    assert_eq!(rig.node.wait_all_ok().0["instance_id"], instance.id);
    // The copies share the test's network, so only one can be on at a time.
    rig.node.power_off();
    keys(&rig.node)
}

#[test]
fn copies_of_a_baked_image_join_under_their_own_names_with_no_key_in_common() {
    with_rig(&[], |rig| {
        rig.launch(SHORT_NAME, ASSET, &[]);
        rig.node.boot();
        rig.node.install_agent();
        assert_eq!(rig.node.unit("nodekeeper", "UnitFileState"), "enabled");
        assert_eq!(rig.node.unit("nodekeeper", "ActiveState"), "inactive");
        assert_eq!(rig.node.sh("hostname"), SHORT_NAME);

        // The worst builder is one that has been a node.
        rig.node.sh(&format!("systemctl start nodekeeper; {}", kubeadm_join()));
        rig.assert_one_name(NAME);
        let builders = keys(&rig.node);
        let refusal = rig.node.try_sh("nodekeeper prepare-image").unwrap_err();
        assert!(refusal.contains("running"), "{refusal}");
        rig.node.sh(&format!("test -e {CURRENT_PAIR}; test -e {SECRET}"));

        rig.node.sh("systemctl stop kubelet nodekeeper; nodekeeper prepare-image");
        assert!(!rig.node.path(SECRET).exists());
        assert_eq!(keys(&rig.node), [""; 0]);
        rig.node.power_off();

        let disks = [(rig.node.copy(), 6), (rig.node.copy(), 7)];
        let [first, second] = disks.map(|(disk, host)| launch_and_join(rig, disk, host));
        assert!(!builders.is_empty() && !first.is_empty() && !second.is_empty());
        assert!(first.iter().all(|key| !second.contains(key) && !builders.contains(key)));
        assert!(second.iter().all(|key| !builders.contains(key)));
        assert_eq!(rig.cluster.list("nodes").len(), 3);
        let machine_ids = rig.cluster.kubectl("get nodes -o jsonpath={..machineID}");
        assert_eq!(BTreeSet::from_iter(machine_ids.split(' ')).len(), 3, "{machine_ids}");
    });
}

#[test]
fn a_copy_of_a_joined_node_that_was_never_prepared_does_not_pass_for_it() {
    with_rig(&[], |rig| {
        rig.node.install_agent();
        rig.boot_and_join(SHORT_NAME, "");
        rig.assert_one_name(NAME);
        rig.node.power_off();
        let lease = format!("get lease {NAME} -n kube-node-lease -o jsonpath={{.spec}}");
        let last_heard = rig.cluster.kubectl(&lease);

        let disk = rig.node.copy();
        launch_and_join(rig, disk, 6);
        assert_eq!(rig.cluster.kubectl(&lease), last_heard);
    });
}

#[test]
fn an_upgrade_restarts_only_the_agent_and_a_purge_leaves_kubelet_and_the_assets() {
    with_rig(&[Need::Package(Release::Next)], |rig| {
        rig.node.install_agent();
        rig.boot_and_join(SHORT_NAME, ASSET);
        rig.node.wait_all_ok();
        let (kubelet, agent) = (rig.kubelet_pid(), rig.node.unit("nodekeeper", "MainPID"));

        rig.node.install(Release::Next);
        rig.node.wait_all_ok();
        assert_ne!(rig.node.unit("nodekeeper", "MainPID"), agent);
        assert_eq!(rig.kubelet_pid(), kubelet);

        rig.node.sh("dpkg --purge nodekeeper");
        assert_eq!(rig.node.unit("nodekeeper", "ActiveState"), "inactive");
        assert_eq!(rig.node.sh("find /usr /etc/systemd /var/lib -name 'nodekeeper*'"), "");
        assert_eq!(rig.kubelet_pid(), kubelet);
        assert_eq!(rig.node.read(SECRET), rig.node.read("/etc/issue"));

        rig.node.sh("systemctl restart kubelet");
        assert_ne!(rig.kubelet_pid(), kubelet);
        rig.assert_one_name(NAME);
        rig.node.sh("hostnamectl set-hostname other");
        rig.node.reboot();
        rig.await_heartbeat(NAME);
    });
}
