//! `kubeadm upgrade apply` to the next minor version, on a node that the agent has renewed.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::renewal::{
    RESTARTED, STEP, assert_works, renews, renews_unnoticed,
};
use nodekeeper_tests::lab::kubeadm::{Component, Launch, Member, with_vpc_and};
use nodekeeper_tests::lab::{Need, eventually, kubernetes_version, previous_kubernetes_version};

#[test]
fn kubeadm_upgrades_a_node_that_the_agent_has_renewed_and_the_next_renewal_works_too() {
    with_vpc_and(&[Need::PreviousKubernetes], |vpc| {
        let node = vpc.init(Launch::control_plane().with_previous_kubernetes());
        await_version(&node, &previous_kubernetes_version());
        renews_unnoticed(&node);
        assert_eq!(annotated(&node), RESTARTED);

        upgrade(&node, &kubernetes_version());
        await_version(&node, &kubernetes_version());
        assert_works(&node);
        node.wait_for(STEP, "ok", "certificate-valid");
        // kubeadm has restarted each pod with its new certificate, so the agent had no cause to.
        assert_eq!(annotated(&node), []);
        let mut warnings = node.logged_warnings();
        warnings.retain(|line| line.contains(STEP));
        assert_eq!(warnings, [""; 0]);

        renews(&node);
        assert_eq!(annotated(&node), RESTARTED);
        await_version(&node, &kubernetes_version());
    });
}

/// In the order of kubeadm's manual: kubeadm, the control plane, kubelet.
fn upgrade(node: &Member, version: &str) {
    node.install_program("kubeadm", version);
    // As a unit, since it takes longer than a command on the node may.
    node.sh(&format!(
        "systemd-run --unit upgrade --remain-after-exit kubeadm upgrade apply v{version} --yes"
    ));
    // kubeadm gives up by itself on each thing that it waits for.
    while node.unit("upgrade", "SubState") == "running" {
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
    assert_eq!(node.unit("upgrade", "Result"), "success", "{}", node.journal("upgrade"));

    node.install_program("kubelet", version);
    node.sh("systemctl restart kubelet");
}

/// Waits until the API server and kubelet both say that they are of this version.
#[track_caller]
fn await_version(node: &Member, version: &str) {
    let expected = format!("v{version}");
    eventually(&format!("the cluster runs {expected}"), || {
        let server = node.api.get("/version")?["gitVersion"].take();
        let kubelet = node.await_ready()["status"]["nodeInfo"]["kubeletVersion"].take();
        if server == expected && kubelet == expected {
            return Ok(());
        }
        Err(format!("the API server is {server}, and kubelet is {kubelet}"))
    });
}

/// The components whose manifests show that the agent has restarted them.
fn annotated(node: &Member) -> Vec<Component> {
    let manifest =
        |pod: &Component| node.read(&format!("/etc/kubernetes/manifests/{}.yaml", pod.name()));
    Component::ALL.into_iter().filter(|pod| manifest(pod).contains("nodekeeper/")).collect()
}
