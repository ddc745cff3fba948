//! `replace_etcd_member`, against real etcd, a real API server, and moto as EC2.

use std::fs;

use nix::sys::signal::Signal;
use nodekeeper_sim::{Ca, Instance};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{self, API_SERVER, Cluster, EtcdCluster, Moto, Need};
use nodekeeper_tests::quick::{NAME, Node};
use serde_json::{Value, json};

use crate::control_plane::{SHARED, publish};
use crate::{runs, start};

/// The last bytes of the addresses. The newcomer has the address and name of `REPLACED`.
const REPLACED: u8 = 5;
const STOPPED: u8 = 14;
const LEARNER: u8 = 15;
const VOTERS: [u8; 5] = [11, 12, 13, STOPPED, REPLACED];

/// The IDs of moto's instances.
struct Instances {
    replaced: String,
    stopped: String,
    newcomer: String,
}

fn launch(moto: &Moto) -> Instances {
    let vpc = moto.aws("ec2 create-vpc --cidr-block 10.0.0.0/16 --query Vpc.VpcId");
    let subnet = moto.aws(&format!(
        "ec2 create-subnet --vpc-id {vpc} --cidr-block 10.0.0.0/24 --query Subnet.SubnetId"
    ));
    let run_at = |number: u8| {
        moto.aws(&format!(
            "ec2 run-instances --image-id ami-12345678 --query Instances[0].InstanceId \
             --network-interfaces DeviceIndex=0,SubnetId={subnet},DeleteOnTermination=true,\
             PrivateIpAddress=10.0.0.{number}"
        ))
    };
    let replaced = run_at(REPLACED);
    moto.aws(&format!("ec2 terminate-instances --instance-ids {replaced}"));
    let stopped = run_at(STOPPED);
    moto.aws(&format!("ec2 stop-instances --instance-ids {stopped}"));
    Instances { replaced, stopped, newcomer: run_at(REPLACED) }
}

fn mirror_pod(number: u8) -> Value {
    let node = EtcdCluster::name(number);
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("etcd-{node}"), "namespace": "kube-system",
            "labels": { "component": "etcd", "tier": "control-plane" },
            "annotations": {
                "kubernetes.io/config.mirror": "lab",
                "kubeadm.kubernetes.io/etcd.advertise-client-urls": EtcdCluster::client_url(number),
            },
        },
        "spec": { "nodeName": node, "containers": [{ "name": "etcd", "image": "etcd" }] },
    })
}

/// What the members' kubelets have left in the cluster.
fn register(cluster: &Cluster, instances: &Instances) {
    let mut items = Vec::from(VOTERS.map(mirror_pod));
    for (number, id) in [(REPLACED, &instances.replaced), (STOPPED, &instances.stopped)] {
        items.push(json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": { "name": EtcdCluster::name(number) },
            "spec": { "providerID": format!("aws:///eu-west-1a/{id}") },
        }));
    }
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    fs::write(cluster.path("objects.json"), list.to_string()).unwrap();
    cluster.kubectl("create -f objects.json");
}

fn configure(node: &Node, replace_etcd_member: bool) {
    node.configure(format!(
        "aws.endpoints.ec2 = 'http://{}'\ncluster.server = '{API_SERVER}'\n\
         kubeadm = {{ join = 'control-plane', replace_etcd_member = {replace_etcd_member} }}\n\
         control_plane = {{ renew = true, shared_pki = '{SHARED}' }}\n",
        Moto::ADDRESS
    ));
}

fn node_names(cluster: &Cluster) -> String {
    cluster.kubectl("get nodes -o jsonpath={.items[*].metadata.name}")
}

/// Runs `join` until it has said `words`.
fn try_join(node: &Node, words: &str) -> String {
    let join = start(node, "join");
    join.wait_for_log(words);
    join.log()
}

#[test]
fn only_members_whose_instances_are_gone_are_removed_and_only_with_a_quorum() {
    let needs = [&Moto::NEEDS[..], &[Need::Kubernetes, Need::Program("curl")]].concat();
    lab::isolated(&needs, || {
        let etcd_ca = Ca::new("etcd-ca");
        let cluster = Cluster::start();
        let mut etcd = EtcdCluster::start(&etcd_ca, &VOTERS);
        let moto = Moto::start();
        let instances = launch(&moto);
        register(&cluster, &instances);
        etcd.add_learner(LEARNER);

        let newcomer = Instance { id: instances.newcomer.clone(), ..Instance::default() };
        let node = publish(Node::with_ca(newcomer, cluster.ca()), &["hang"]);
        node.write_pair(&format!("{SHARED}/etcd/ca.crt"), etcd_ca.cert_pem(), etcd_ca.key_pem());
        configure(&node, true);
        let agent = node.daemon();

        // Without a quorum the API server answers only from its cache.
        for number in [13, STOPPED, REPLACED] {
            etcd.kill(number);
        }
        cluster.signal_etcd(Signal::SIGSTOP);
        assert!(try_join(&node, "[etcd-no-quorum]").contains("etcdutl snapshot restore"));
        cluster.signal_etcd(Signal::SIGCONT);
        etcd.start_member(13);

        configure(&node, false);
        try_join(&node, "replace_etcd_member is not set");
        agent.wait_until("the member is named", |status| {
            status.step("node").reason == "etcd-member-in-the-way"
        });
        assert_eq!(agent.get("/healthz").code, 503);
        node.run("doctor").exits(1).says("member remove");
        assert_eq!(etcd.listed(), [REPLACED, 11, 12, 13, STOPPED, LEARNER]);

        configure(&node, true);
        let log = try_join(&node, &format!("{}, which is stopped", instances.stopped));
        assert!(log.contains("10.0.0.5 is the address of this instance"), "{log}");
        assert!(
            log.contains("no network interface in this VPC has the address 10.0.0.15"),
            "{log}"
        );
        assert_eq!(etcd.listed(), [11, 12, 13, STOPPED]);
        assert!(runs(&node).is_empty() && node_names(&cluster).contains(NAME));

        moto.aws(&format!("ec2 terminate-instances --instance-ids {}", instances.stopped));
        let log = try_join(&node, "[kubelet-check]");
        assert!(
            log.contains("removed the etcd member") && log.contains("deleted the Node"),
            "{log}"
        );
        assert_eq!(etcd.listed(), [11, 12, 13]);
        assert_eq!(node_names(&cluster), EtcdCluster::name(STOPPED));
    });
}
