//! A real etcd cluster that wants client certificates, as kubeadm's does.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use nodekeeper_sim::{Ca, Validity};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;
use crate::command::{Server, run, try_run};

/// Each member is known by the last byte of its address in 10.0.0.0/24. Start it only inside
/// [`isolated`](super::isolated).
pub struct EtcdCluster {
    members: Vec<u8>,
    running: BTreeMap<u8, Server>,
    dir: TempDir,
}

impl EtcdCluster {
    /// The first of the `members` is the one that is asked, and must keep running.
    pub fn start(ca: &Ca, members: &[u8]) -> Self {
        super::assert_inside();
        run(Command::new("ip").args(["route", "add", "local", "10.0.0.0/24", "dev", "lo"]));
        let dir = TempDir::new().expect("a directory for etcd");
        let write = |name: &str, pem: &str| fs::write(dir.path().join(name), pem).expect("a file");
        write("ca.crt", ca.cert_pem());
        write("client.pem", &ca.client("lab", "lab", Validity::fresh()).pem());
        for number in members {
            write(&format!("{number}.pem"), &ca.etcd_server(&format!("10.0.0.{number}")).pem());
        }
        let mut cluster = Self { members: members.to_vec(), running: BTreeMap::new(), dir };
        for number in members {
            cluster.start_member(*number);
        }
        cluster
    }

    /// That of the member's node.
    pub fn name(number: u8) -> String {
        format!("ip-10-0-0-{number}.eu-west-1.compute.internal")
    }

    pub fn client_url(number: u8) -> String {
        format!("https://10.0.0.{number}:2379")
    }

    /// It has no TLS, since every peer would call from the same address.
    fn peer_url(number: u8) -> String {
        format!("http://10.0.0.{number}:2380")
    }

    pub fn start_member(&mut self, number: u8) {
        let entry = |number: &u8| format!("{}={}", Self::name(*number), Self::peer_url(*number));
        let all = self.members.iter().map(entry).collect::<Vec<_>>().join(",");
        let name = Self::name(number);
        let client = Self::client_url(number);
        let peer = Self::peer_url(number);
        let flags = format!(
            "--name={name} --initial-cluster={all} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --listen-client-urls={client} \
             --advertise-client-urls={client} --cert-file={number}.pem --key-file={number}.pem \
             --client-cert-auth --trusted-ca-file=ca.crt"
        );
        let mut etcd = Command::new("etcd");
        etcd.current_dir(&self.dir).args(flags.split_whitespace());
        self.running.insert(number, Server::start(&mut etcd));
    }

    pub fn kill(&mut self, number: u8) {
        self.running.remove(&number);
    }

    /// One that never starts. etcd takes it only once every member has been up for some seconds.
    pub fn add_learner(&self, number: u8) {
        let member = json!({ "peerURLs": [Self::peer_url(number)], "isLearner": true });
        eventually("etcd takes a learner", || self.post("add", &member));
    }

    /// Those that etcd lists, in order.
    pub fn listed(&self) -> Vec<u8> {
        let list = eventually("etcd lists its members", || self.post("list", &json!({})));
        let mut numbers = Vec::new();
        for member in list["members"].as_array().expect("members") {
            let number = (0..=u8::MAX).find(|n| member["peerURLs"][0] == Self::peer_url(*n));
            numbers.push(number.expect("a peer URL of this cluster's"));
        }
        numbers.sort_unstable();
        numbers
    }

    fn post(&self, verb: &str, body: &Value) -> Result<Value, String> {
        let url = format!("{}/v3/cluster/member/{verb}", Self::client_url(self.members[0]));
        let mut curl = Command::new("curl");
        curl.current_dir(&self.dir).args(["-fsS", "-m", "10", "--cacert", "ca.crt"]);
        let reply = try_run(curl.args(["--cert", "client.pem", "-d", &body.to_string(), &url]))?;
        Ok(reply.parse().expect("JSON from etcd"))
    }
}
