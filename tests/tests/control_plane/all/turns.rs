//! When a node may restart etcd for a new issue of its CA, among other nodes that are canned replies.

use std::time::{Duration, Instant};

use nodekeeper_sim::{Ca, Fault, KubeApi, Listen, Rule};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::isolated;
use nodekeeper_tests::quick::{Daemon, NAME, PKI, Process, holds_for};
use serde_json::{Value, json};

use super::doctors_finding;
use super::kubelet::{A_WHILE, Kubelet};
use crate::STEP;
use crate::reissue::RENEW_CA;
use crate::shape::Plane;

const LEASE: &str = "nodekeeper-control-plane-restart";
const WAITING: &str = "control-plane-waiting-for-turn";

/// The servers of one control-plane node.
struct Servers {
    api: KubeApi,
    etcd: KubeApi,
}

struct Cluster {
    plane: Plane,
    own: Servers,
    peer: Servers,
}

fn reply(path: &str, body: &Value) -> Rule {
    Fault::reply(200, body.to_string()).on(path)
}

fn lease(version: &str, holder: Option<&str>) -> Rule {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 1});
    reply(LEASE, &json!({"kind": "Lease", "metadata": {"resourceVersion": version}, "spec": spec}))
}

impl Servers {
    fn start(address: &str, plane: &Plane) -> Self {
        let start = |port, ca: &Ca| KubeApi::start(Listen::on(&format!("{address}:{port}")), ca);
        let servers = Self { api: start(6443, &plane.ca), etcd: start(2379, &plane.etcd_ca) };
        let addresses = json!([{"type": "InternalIP", "address": "127.0.0.2"}]);
        let peer = json!({"metadata": {"name": "peer"}, "status": {"addresses": addresses}});
        let nodes = json!({"kind": "NodeList", "items": [peer]});
        servers.api.inject(reply("/api/v1/nodes", &nodes).with_query("labelSelector"));
        servers.set_etcd_health(true);
        servers
    }

    fn set_etcd_health(&self, is_well: bool) {
        let peer = json!({"ID": "2", "name": "peer", "clientURLs": ["https://127.0.0.2:2379"]});
        let header = json!({"cluster_id": "7", "member_id": "1"});
        let members = json!({"header": header, "members": [{"ID": "1"}, peer]});
        self.etcd.heal();
        self.etcd.inject(reply("/member/list", &members));
        self.etcd.inject(reply("/health", &json!({"health": is_well.to_string()})));
    }

    fn make_api_ready(&self) {
        self.api.inject(Fault::reply(200, "ok").on("/readyz"));
    }
}

impl Cluster {
    /// etcd's CA is due, with 120 days left.
    fn new() -> Self {
        let plane = Plane::kubeadm(300);
        plane.configure(RENEW_CA);
        // This gives the leaves their key identifiers, for which other pods would be restarted first.
        plane.apply();
        let ending = plane.etcd_ca.extended(time::Duration::days(-2800));
        plane.write(&format!("{PKI}/etcd/ca.crt"), ending.cert_pem());
        let [own, peer] = ["127.0.0.1", "127.0.0.2"].map(|one| Servers::start(one, &plane));
        own.make_api_ready();
        Self { plane, own, peer }
    }

    fn lease_writes(&self) -> Vec<Value> {
        let mut requests = self.own.api.requests();
        requests.retain(|one| one.method == "PATCH" && one.path.ends_with(LEASE));
        requests.iter().map(|one| serde_json::from_slice(&one.body).unwrap()).collect()
    }
}

#[track_caller]
fn await_wait_for(agent: &Daemon, words: &str) {
    agent.wait_until(&format!("a wait that names {words}"), |status| {
        let step = status.step(STEP);
        step.state == "waiting" && step.reason == WAITING && step.message.contains(words)
    });
}

#[track_caller]
fn await_restart_of_etcd(agent: &Daemon, kubelet: &Kubelet) {
    agent.wait_until("a restart", |_| !kubelet.changed().is_empty());
    assert_eq!(kubelet.changed(), ["etcd"]);
}

#[test]
fn the_turn_is_taken_from_a_holder_only_once_it_has_stopped_renewing() {
    isolated(&[], || {
        let cluster = Cluster::new();
        cluster.peer.make_api_ready();
        cluster.own.api.inject(lease("1", Some("peer")).once());
        cluster.own.api.inject(lease("2", Some("peer")));
        let kubelet = Kubelet::start(&cluster.plane);
        let agent = cluster.plane.live_daemon();

        await_wait_for(&agent, "until peer has had its turn");
        await_restart_of_etcd(&agent, &kubelet);
        let taken = &cluster.lease_writes()[0];
        assert_eq!(taken["metadata"]["resourceVersion"], "2");
        assert_eq!(taken["spec"]["holderIdentity"], NAME);
    });
}

#[test]
fn nothing_restarts_while_a_peer_is_not_well_and_doctor_names_it_as_the_daemon_does() {
    isolated(&[], || {
        let cluster = Cluster::new();
        cluster.own.api.inject(lease("1", None));
        cluster.peer.set_etcd_health(false);
        cluster.peer.api.stop();
        let kubelet = Kubelet::start(&cluster.plane);
        let agent = cluster.plane.live_daemon();

        await_wait_for(&agent, "the etcd member peer");
        let doctor = Process::start(&mut cluster.plane.live_command("doctor --json")).finish();
        let finding = doctors_finding(&doctor);
        assert_eq!((&finding["state"], &finding["reason"]), (&json!("waiting"), &json!(WAITING)));
        assert_eq!(finding["message"], agent.status().step(STEP).message);
        doctor.never_says("control-plane-restart-needed");

        cluster.peer.set_etcd_health(true);
        await_wait_for(&agent, "the API server of peer");
        holds_for(A_WHILE, "nothing is restarted", || kubelet.changed().is_empty());
        assert!(cluster.lease_writes().is_empty());

        cluster.peer.make_api_ready();
        cluster.peer.api.restart();
        await_restart_of_etcd(&agent, &kubelet);
    });
}

#[test]
fn with_no_api_server_a_node_waits_while_etcd_has_a_quorum_and_half_a_minute_without() {
    isolated(&[], || {
        let cluster = Cluster::new();
        cluster.own.api.stop();
        cluster.peer.api.stop();
        let kubelet = Kubelet::start(&cluster.plane);
        let agent = cluster.plane.live_daemon();
        await_wait_for(&agent, "whose turn it is");
        // Were this time counted, the restart would come too soon.
        holds_for(Duration::from_secs(6), "nothing is restarted", || kubelet.changed().is_empty());

        let quorum_lost = Instant::now();
        cluster.peer.etcd.stop();
        cluster.own.set_etcd_health(false);
        await_restart_of_etcd(&agent, &kubelet);
        assert!(quorum_lost.elapsed() >= Duration::from_secs(30));
        agent.wait_for_log("waits for no turn");
    });
}
