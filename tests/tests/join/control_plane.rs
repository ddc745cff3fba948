//! `join = "control-plane"`: the shared files, the init lock, and turns.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use nodekeeper_sim::{Ca, CertInfo, Described, Ec2, Fault, Instance, Listen, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{NAME, Node, Process, eventually};
use serde_json::Value;

use crate::{KUBEADM_CA, assert_joins, await_record, prepare, runs, start};

pub const SHARED: &str = "/etc/kubernetes/shared-pki";
const ETCD_DATA: &str = "/var/lib/etcd/member";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const WORKS: &str = "pods data kubeconfig";

fn control_plane(plan: &[&str]) -> Node {
    publish(Node::new(), plan)
}

/// A node whose cluster does not answer.
fn first_node(plan: &[&str]) -> Node {
    let node = control_plane(plan);
    node.api.stop();
    node
}

pub fn publish(node: Node, plan: &[&str]) -> Node {
    let node = prepare(node, plan);
    node.write("/kubeadm/bin/kubeadm", include_str!("control-plane-kubeadm.sh"));
    node.set_mode("/kubeadm/bin/kubeadm", 0o755);
    let own = node.ca.node(NAME, Validity::fresh());
    node.write_kubeconfig("/kubeadm/kubelet.conf", Login::Embedded(&own));
    let others = [Ca::new("front-proxy-ca"), Ca::new("etcd-ca")];
    for (name, ca) in [("ca", &node.ca), ("front-proxy-ca", &others[0]), ("etcd/ca", &others[1])] {
        node.write_pair(&format!("{SHARED}/{name}.crt"), ca.cert_pem(), ca.key_pem());
    }
    let key = rcgen::KeyPair::generate().unwrap();
    node.write(&format!("{SHARED}/sa.key"), key.serialize_pem());
    node.write(&format!("{SHARED}/sa.pub"), key.public_key_pem());
    node.s3.put("locks", "other", "");
    configure(&node, "");
    node
}

/// `more` goes on in the table `[control_plane]`.
fn configure(node: &Node, more: &str) {
    node.configure(format!(
        "cluster.server = '{}'\n\
         kubeadm = {{ join = 'control-plane', init_lock = 's3://locks/init' }}\n\
         [control_plane]\nrenew = true\nshared_pki = '{SHARED}'\n{more}\n",
        node.api.url()
    ));
}

fn commands(node: &Node) -> Vec<String> {
    runs(node).iter().map(|run| run.split(' ').next().unwrap().to_owned()).collect()
}

/// Brings up the API server once `kubeadm init` has ended well.
fn assert_founds(node: &Node, join: Process) {
    await_record(node, "\"awaited_node\":{");
    node.api.restart();
    assert_joins(node, join);
}

#[test]
fn the_node_that_creates_the_lock_runs_init_even_if_the_answer_is_lost() {
    let node = first_node(&[WORKS]);
    node.s3.inject(Fault::DropReply.once().method("PUT"));
    let _agent = node.daemon();
    assert_founds(&node, start(&node, "join"));

    assert_eq!(commands(&node), ["init"]);
    assert!(runs(&node)[0].contains("--skip-token-print --skip-certificate-key-print"));
    let endpoint = format!("\"controlPlaneEndpoint\": \"{}\"", node.api.addr());
    assert!(node.read("/run/nodekeeper/kubeadm-init.yaml").contains(&endpoint));
    for name in ["ca.key", "front-proxy-ca.key", "etcd/ca.key", "sa.key"] {
        assert_eq!(node.mode(&format!("/etc/kubernetes/pki/{name}")), 0o600);
    }
}

#[test]
fn a_node_without_the_lock_is_unhealthy_until_there_is_a_cluster_to_join() {
    let node = first_node(&[WORKS]);
    node.s3.put("locks", "init", r#"{"instance": "i-0aaaaaaaaaaaaaaaa", "claim": "a"}"#);
    let agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("[init-lock-taken]");
    agent.wait_until("the lock is named", |status| status.step("node").reason == "init-lock-taken");
    assert_eq!(agent.get("/healthz").code, 503);
    node.run("doctor")
        .exits(1)
        .says("i-0aaaaaaaaaaaaaaaa has taken")
        .says("aws s3 rm s3://locks/init");
    // All but one of the nodes that start together wait like this.
    assert_eq!(agent.status().step("node").state, "waiting");
    assert!(agent.get("/healthz").body.contains("[init-lock-taken]"));
    assert!(!join.log().contains("Remedy") && !agent.log().contains("degraded"), "{}", join.log());
    assert!(runs(&node).is_empty() && !node.exists(KUBEADM_CA));

    node.api.restart();
    assert_joins(&node, join);
    assert_eq!(commands(&node), ["join"]);
}

#[test]
fn a_holder_that_is_gone_is_named_so_and_keeps_the_lock() {
    let node = first_node(&[WORKS]);
    let ec2 = Ec2::start(Listen::default());
    let holder = Instance { id: "i-0aaaaaaaaaaaaaaaa".into(), ..Instance::default() };
    ec2.put(Described { state: "terminated", ..holder.into() });
    node.s3.put("locks", "init", r#"{"instance": "i-0aaaaaaaaaaaaaaaa", "claim": "a"}"#);
    let more = format!("kubeadm.replace_etcd_member = true\naws.endpoints.ec2 = '{}'", ec2.url());
    node.write("/etc/nodekeeper/config.d/ec2.toml", more);
    let _agent = node.daemon();
    let _join = start(&node, "join");
    await_record(&node, "i-0aaaaaaaaaaaaaaaa, which is terminated, has taken");
    assert_eq!(runs(&node).len(), 0);
}

#[test]
fn the_lock_is_not_taken_beside_a_server_that_has_another_ca() {
    let node = control_plane(&[WORKS]);
    let other = Ca::new("other");
    node.write_pair(&format!("{SHARED}/ca.crt"), other.cert_pem(), other.key_pem());
    let _agent = node.daemon();
    let _join = start(&node, "join");
    await_record(&node, "shared_pki holds its CA");
    assert_eq!((node.s3.object("locks", "init"), runs(&node)), (None, vec![]));
}

#[test]
fn a_failing_cluster_gets_a_lock_and_no_other_is_founded_once_it_is_silent() {
    let node = control_plane(&[WORKS]);
    node.api.inject(Fault::reply(503, ""));
    node.s3.deny_writing("locks");
    let _agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("cannot make sure that the init lock exists");
    await_record(&node, "service-unavailable");
    node.api.stop();
    await_record(&node, "has seen the cluster, so it founds no other");

    node.s3.allow("locks");
    await_record(&node, "\"closed_lock\":\"s3://locks/init\"");
    let lock: Value = serde_json::from_slice(&node.s3.object("locks", "init").unwrap()).unwrap();
    assert_eq!((&lock["claim"], runs(&node)), (&Value::Null, vec![]));
}

#[test]
fn a_node_that_is_joined_by_hand_after_a_stop_in_preflight_is_left_alone() {
    let node = first_node(&["hang", WORKS]);
    let _agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("[kubelet-check]");
    join.signal(Signal::SIGKILL);
    drop(join);

    node.write(ETCD_MANIFEST, "kind: Pod");
    node.write("/etc/kubernetes/kubelet.conf", node.read("/kubeadm/kubelet.conf"));
    assert_joins(&node, start(&node, "join"));
    assert_eq!(commands(&node), ["init"]);
}

#[test]
fn a_control_plane_from_the_image_is_named_and_takes_no_lock() {
    let node = first_node(&[WORKS]);
    node.write(ETCD_MANIFEST, "kind: Pod");
    node.write(&format!("{ETCD_DATA}/wal"), "entries");
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, &format!("{ETCD_MANIFEST}, {ETCD_DATA}"));
    assert_eq!((node.s3.object("locks", "init"), runs(&node)), (None, vec![]));
    node.remove(ETCD_MANIFEST);
    node.remove(ETCD_DATA);
    assert_founds(&node, join);
}

#[test]
fn kubeadm_does_not_start_once_the_turn_is_lost() {
    let node = control_plane(&[WORKS]);
    node.api.inject(Fault::Delay(Duration::from_secs(2)).on("/nodes/"));
    let _agent = node.daemon();
    let join = start(&node, "join");
    eventually("the join has the turn", || node.api.turn_holder().ok_or("nobody".to_owned()));
    node.api.give_turn("other", time::Duration::HOUR);
    join.wait_for_log("the join has lost its turn");
    assert_eq!((node.api.turn_holder(), runs(&node)), (Some("other".into()), vec![]));
}

#[test]
fn an_interrupted_init_goes_on_over_its_own_data_and_never_without_it() {
    let node = first_node(&["pods data hang", WORKS]);
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, "\"has_had_etcd_data\":true");
    join.signal(Signal::SIGKILL);
    drop(join);

    node.remove(ETCD_DATA);
    let join = start(&node, "join");
    await_record(&node, "init-abandoned");
    node.write("/etc/kubernetes/pki/apiserver.crt", "");
    node.write(&format!("{ETCD_DATA}/wal"), "entries");
    assert_founds(&node, join);
    assert_eq!(commands(&node), ["init", "init"]);
    assert!(runs(&node)[1].contains("--skip-phases=preflight "));
    assert!(!node.exists("/etc/kubernetes/pki/apiserver.crt"));
}

#[test]
fn once_the_cluster_exists_init_runs_only_its_last_phases() {
    let node = first_node(&["pods data kubeconfig hang fail", "data"]);
    let _agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("[kubelet-check]");
    node.api.restart();
    node.write("/kubeadm/go-on", "");
    assert_joins(&node, join);
    assert_eq!(commands(&node), ["init", "init"]);
    assert!(runs(&node)[1].contains("=preflight,certs,kubeconfig,etcd,control-plane,"));
}

#[test]
fn the_founder_founds_no_second_cluster_after_a_reset() {
    let node = first_node(&[WORKS]);
    let _agent = node.daemon();
    assert_founds(&node, start(&node, "join"));
    node.api.stop();
    node.remove("/etc/kubernetes");
    node.remove(ETCD_DATA);
    let node = publish(node, &[WORKS]);
    let _join = start(&node, "join --again");
    await_record(&node, "init-lock-taken");
    assert_eq!(commands(&node), ["init"]);
}

#[test]
fn a_join_outwaits_a_dead_holder_and_has_the_turn_while_kubeadm_runs() {
    let node = control_plane(&["pods hang kubeconfig"]);
    node.api.give_turn("dead-node", time::Duration::SECOND);
    let _agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("until dead-node has had its turn");
    join.wait_for_log("[kubelet-check]");
    assert_eq!(node.api.turn_holder(), Some(format!("{NAME} (joining)")));
    node.write("/kubeadm/go-on", "");
    assert_joins(&node, join);

    assert_eq!(node.api.turn_holder(), None);
    assert!(node.s3.object("locks", "init").is_some(), "the cluster has no lock");
    let own = CertInfo::from_pem(node.read("/kubeadm/control-plane-discovery.pem")).unwrap();
    assert_eq!(own.common_name, format!("system:node:{NAME}"));
    assert!(!node.exists("/run/nodekeeper/control-plane-discovery.pem"));
    let config: Value = node.read("/run/nodekeeper/kubeadm-join.json").parse().unwrap();
    assert!(config["controlPlane"].is_object());
}

#[test]
fn a_failed_join_keeps_its_etcd_and_is_finished_though_it_has_a_node() {
    let node = control_plane(&["pods data kubeconfig fail", "hang"]);
    node.api.put_node(NAME, None);
    let _agent = node.daemon();
    let join = start(&node, "join");
    join.wait_for_log("[kubelet-check]");
    assert!(node.exists(ETCD_MANIFEST) && node.exists(ETCD_DATA));
    node.write("/kubeadm/go-on", "");
    assert_joins(&node, join);
    assert_eq!(commands(&node), ["join", "join"]);
}

#[test]
fn shared_files_are_waited_for_and_must_fit() {
    let node = first_node(&[WORKS]);
    let path = |name: &str| format!("{SHARED}/{name}");
    let public = node.read(&path("sa.pub"));
    node.remove(&path("sa.pub"));
    let _agent = node.daemon();
    let _join = start(&node, "join");
    await_record(&node, "waits for /etc/kubernetes/shared-pki/sa.pub");
    node.write(&path("sa.pub"), rcgen::KeyPair::generate().unwrap().public_key_pem());
    await_record(&node, "sa.key does not belong to sa.pub");
    node.write(&path("etcd/ca.key"), Ca::new("other").key_pem());
    node.write(&path("sa.pub"), public);
    await_record(&node, "etcd/ca.key does not belong to etcd/ca.crt");
    assert_eq!((node.s3.object("locks", "init"), runs(&node)), (None, vec![]));
}

#[test]
fn the_key_of_a_control_plane_that_is_there_is_not_replaced() {
    let node = control_plane(&[WORKS]);
    node.write_manifest("kube-apiserver", "");
    let key = Ca::new("other").key_pem().to_owned();
    node.write("/etc/kubernetes/pki/sa.key", &key);
    let _agent = node.daemon();
    let _join = start(&node, "join");
    await_record(&node, "which is not the shared key");
    assert_eq!((node.read("/etc/kubernetes/pki/sa.key"), runs(&node)), (key, vec![]));
}

#[test]
fn in_a_rotation_kubeadm_gets_the_signer_alone_once_the_cluster_has_taken_it() {
    let node = control_plane(&[WORKS]);
    let new = Ca::new("next");
    let path = format!("{SHARED}/ca.crt");
    node.write_pair(&path, &[new.cert_pem(), node.ca.cert_pem()].concat(), new.key_pem());
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, "yet to take up that publication");
    assert_eq!(runs(&node).len(), 0);

    let bundle = [node.ca.cert_pem(), new.cert_pem()].concat();
    node.write_pair(&path, &bundle, node.ca.key_pem());
    assert_joins(&node, join);
    assert_eq!(node.read("/kubeadm/given-ca.crt"), node.ca.cert_pem());
    let discovery = node.read("/kubeadm/control-plane-discovery.conf");
    assert!(discovery.contains(&BASE64_STANDARD.encode(bundle)));
}

#[test]
fn a_published_ca_that_has_expired_is_issued_again_only_with_renew_ca() {
    let year = time::Duration::days(365);
    let expired = Ca::with_validity("kubernetes", Validity::between(-11 * year, -year));
    let present = expired.extended(10 * year);
    let node = publish(Node::with_ca(Instance::default(), present), &[WORKS]);
    node.write(&format!("{SHARED}/ca.crt"), expired.cert_pem());
    let _agent = node.daemon();
    let join = start(&node, "join");
    await_record(&node, "ca-expired");
    configure(&node, "renew_ca = true");
    assert_joins(&node, join);
    let given = CertInfo::from_pem(node.read("/kubeadm/given-ca.crt")).unwrap();
    assert!(given.matches_key(expired.key_pem()));
    assert!(given.validity.contains(time::OffsetDateTime::now_utc() + 9 * year));
}
