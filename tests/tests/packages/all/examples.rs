//! The examples, each put to the program that it is for.

use std::fs;
use std::process::Command;

use nodekeeper_sim::{Imds, Instance, Listen};
use nodekeeper_tests::lab::{self, BOOTSTRAP_TOKEN, Cluster, Need, eventually, run};
use nodekeeper_tests::quick::{NAME, Node};
use serde_json::Value;

use super::built::{self, package};
use crate::{example, in_repo};

#[test]
fn packer_accepts_the_template() {
    lab::isolated(&[Need::Program("packer")], || {
        let packer = || {
            let mut packer = Command::new("packer");
            packer.envs([("CHECKPOINT_DISABLE", "1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
            packer
                .env("HOME", std::env::temp_dir())
                .current_dir(in_repo("packaging/examples/packer"));
            packer
        };
        let variables =
            ["region=eu-west-1", "source_ami=ami-1", "package=/bin/true", "approver=/bin/false"]
                .map(|variable| format!("-var={variable}"));
        // Up to 1.6 the Amazon builder is built in. Later ones would have to download it.
        match run(packer().arg("--version")).contains("1.6.") {
            true => run(packer().arg("validate").args(variables).arg("node.pkr.hcl")),
            false => run(packer().args(["validate", "-syntax-only", "."])),
        };
    });
}

/// Of the commands only the flags are checked here. The `kubeadm` suite runs them.
#[test]
fn cloud_init_kubeadm_and_the_agent_accept_the_user_data() {
    lab::isolated(&[Need::Kubernetes, Need::NodeRoot], || {
        let disk = lab::Node::blank();
        for name in ["worker", "worker-token", "control-plane-manual"] {
            disk.write("/user-data", example(&format!("user-data/{name}.yaml")));
            disk.sh("cloud-init schema --config-file /user-data");
            let to_json =
                "import json, yaml; print(json.dumps(yaml.safe_load(open('/user-data'))))";
            let data: Value = disk.sh(&format!("python3 -c \"{to_json}\"")).parse().unwrap();
            let text = |pointer| data.pointer(pointer).and_then(Value::as_str).unwrap();

            let node = Node::new();
            node.write(text("/write_files/0/path"), text("/write_files/0/content"));
            node.run("config check").exits(0).says(text("/write_files/0/path"));

            if name == "worker" {
                assert_eq!(data.get("runcmd"), None);
                continue;
            }
            let (wait, kubeadm) = text("/runcmd/0").split_once(" && ").unwrap();
            node.run(&format!("{} --help", wait.strip_prefix("nodekeeper ").unwrap())).exits(0);
            disk.sh(&format!("{kubeadm} --help"));
        }
    });
}

/// Puts the example's bindings in place of kubeadm's.
fn replace_bindings(cluster: &Cluster) {
    let asks = [
        ("system:nodes", "--subresource selfnodeclient"),
        ("system:bootstrappers:kubeadm:default-node-token", "--subresource nodeclient"),
        ("system:bootstrappers:kubeadm:default-node-token", ""),
    ];
    let await_answers = |allowed: bool| {
        for (group, what) in asks {
            let ask = format!("auth can-i create csr {what} --as someone --as-group {group}");
            eventually(&ask, || {
                let answer = cluster.try_kubectl(&ask);
                if answer.is_ok() == allowed { Ok(()) } else { Err(format!("{answer:?}")) }
            });
        }
    };
    cluster.kubectl(
        "delete clusterrolebinding kubeadm:kubelet-bootstrap kubeadm:node-autoapprove-bootstrap \
         kubeadm:node-autoapprove-certificate-rotation",
    );
    await_answers(false);
    run(cluster.kubectl_command("apply --filename").arg(in_repo("packaging/examples/rbac.yaml")));
    await_answers(true);
    let as_ticket =
        "--as someone --as-group system:bootstrappers --as-group system:bootstrappers:nodekeeper";
    cluster
        .try_kubectl(&format!("auth can-i create csr --subresource nodeclient {as_ticket}"))
        .unwrap_err();
}

/// With a policy that leaves the hostname to cloud-init, so that the name rests on our flag alone.
#[test]
fn the_recipe_makes_a_worker_that_joins_renews_and_outlives_the_package() {
    if !built::build() {
        return;
    }
    lab::isolated(&[Need::Kubernetes, Need::NodeRoot], || {
        let (imds, cluster) =
            (Imds::start(Listen::default(), Instance::default()), Cluster::start());
        replace_bindings(&cluster);

        let mut node = lab::Node::blank();
        let config = format!("[node]\nset_hostname = false\n{}", built::endpoints(&imds));
        node.write("/etc/nodekeeper/config.toml", config);
        node.write("/root/provision.sh", example("packer/provision.sh"));
        fs::copy(package(".deb"), node.path("/root/agent.deb")).unwrap();
        node.launch_as("i-000000000000000b1", "builder", "#cloud-config\n{}\n");
        node.boot();
        node.sh("sh /root/provision.sh /root/agent.deb");
        node.power_off();

        let user_data = example("user-data/worker-token.yaml")
            .replace("api.prod.internal", "10.0.0.1")
            .replace("abcdef.0123456789abcdef", BOOTSTRAP_TOKEN)
            .replace(
                "ca-cert-hash sha256:HASH",
                "unsafe-skip-ca-verification --ignore-preflight-errors=all",
            );
        node.launch_as(
            &imds.instance().id,
            "from-dhcp",
            &(user_data + "preserve_hostname: false\n"),
        );
        node.boot();
        assert_eq!(node.sh("hostname"), "from-dhcp");
        node.sh("nodekeeper renew");
        assert_eq!(cluster.requesters(), [lab::BOOTSTRAP_USER, &format!("system:node:{NAME}")]);

        node.sh("dpkg --purge nodekeeper; systemctl stop kubelet");
        cluster.kubectl(&format!("delete node {NAME}"));
        node.sh("systemctl start kubelet");
        let id = format!("get node {NAME} --output jsonpath={{.spec.providerID}}");
        let id = eventually("kubelet registers again", || cluster.try_kubectl(&id));
        assert_eq!(id, imds.instance().provider_id());
    });
}
