//! The machines of a [`Deployment`], and the checks that they are one whole cluster.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use super::deployment::Deployment;
use super::joining::{await_joined, stage};
use super::{Api, Component, Member, http};
use crate::lab::eventually;
use crate::lab::terraform::Group;
use crate::lab::tools::lock_one_of;

pub struct Machines<'a> {
    deployment: &'a Deployment<'a>,
    pub api: Api,
    /// The oldest first, which to begin with is the one that ran `kubeadm init`.
    pub control_plane: Vec<Member>,
    pub workers: Vec<Member>,
    next_host: u8,
}

/// Where a replacement is launched.
#[derive(Clone, Copy, Debug)]
pub enum Address {
    Same,
    New,
}

impl<'a> Machines<'a> {
    /// Starts three control-plane nodes and a worker together, and waits until they are a cluster.
    pub fn start(deployment: &'a Deployment) -> Self {
        let launch = |group, host| deployment.launch(group, Ipv4Addr::new(10, 0, 0, host));
        let mut control_plane = Vec::from([10, 11, 12].map(|n| launch(Group::ControlPlane, n)));
        let mut workers = vec![launch(Group::Worker, 13)];

        let starting = lock_one_of("kubeadm-init", 1);
        let started = Instant::now();
        control_plane.iter_mut().chain(&mut workers).for_each(|member| member.power_on());
        await_count_joined(&control_plane, 1);
        drop(starting);
        await_count_joined(&control_plane, 2);
        await_count_joined(&control_plane, 3);

        let api = deployment.await_api();
        for member in control_plane.iter_mut().chain(&mut workers) {
            member.api = api.clone();
        }
        control_plane.sort_by_key(|member| !has_run_init(member));
        assert_eq!(control_plane.iter().filter(|member| has_run_init(member)).count(), 1);
        let machines = Self { deployment, api, control_plane, workers, next_host: 14 };
        machines.await_whole();
        eprintln!("the cluster formed in {:.0?}", started.elapsed());
        machines
    }

    /// Terminates the group's oldest machine, and waits until the cluster is whole with a new one.
    pub fn replace_oldest(&mut self, group: Group, address: Address) {
        let started = Instant::now();
        let old = self.members(group).remove(0);
        let freed = self.deployment.terminate(old);
        let new = match address {
            Address::Same => self.launch_at(group, freed),
            Address::New => self.launch(group),
        };
        await_joined(&new);
        assert!(!has_run_init(&new), "{} has founded a second cluster", new.name);
        self.members(group).push(new);
        self.await_whole();
        eprintln!("{group:?} at {freed}, address {address:?}: {:.0?}", started.elapsed());
    }

    fn members(&mut self, group: Group) -> &mut Vec<Member> {
        match group {
            Group::ControlPlane => &mut self.control_plane,
            Group::Worker => &mut self.workers,
        }
    }

    /// Starts a machine on a new address. It is not counted among these.
    pub fn launch(&mut self, group: Group) -> Member {
        self.next_host += 1;
        self.launch_at(group, Ipv4Addr::new(10, 0, 0, self.next_host))
    }

    fn launch_at(&self, group: Group, address: Ipv4Addr) -> Member {
        let mut member = self.deployment.launch(group, address);
        member.api = self.api.clone();
        member.power_on();
        member
    }

    /// Each is a healthy Node whose kubelet the API server verifies, and etcd has just these members.
    #[track_caller]
    pub fn await_whole(&self) {
        for member in self.control_plane.iter().chain(&self.workers) {
            await_joined(member);
            let kubelet = format!("/api/v1/nodes/{}/proxy/healthz", member.name);
            eventually("the API server verifies kubelet", || self.api.request(&kubelet, None));
        }
        let mut names: Vec<_> = self.control_plane.iter().map(|node| node.name.clone()).collect();
        names.sort();
        for node in &self.control_plane {
            node.await_static_pods(&Component::ALL);
            let manifest = node.read("/etc/kubernetes/manifests/kube-apiserver.yaml");
            assert!(manifest.contains("--kubelet-certificate-authority="), "{manifest}");
            assert_eq!(Vec::from_iter(etcd_members(node).into_keys()), names);
        }
    }
}

fn await_count_joined(members: &[Member], count: usize) {
    eventually(&format!("{count} of the control plane to have joined"), || {
        let stages: Vec<_> = members.iter().map(stage).collect();
        let joined = stages.iter().filter(|stage| stage.as_deref() == Ok("joined")).count();
        if joined >= count { Ok(()) } else { Err(format!("{stages:?}")) }
    });
}

/// Only `kubeadm init` writes this file.
fn has_run_init(member: &Member) -> bool {
    member.path("/etc/kubernetes/super-admin.conf").exists()
}

/// Each member's ID by its name, as this node's etcd lists them. All must be voters, of distinct names.
#[track_caller]
pub fn etcd_members(node: &Member) -> BTreeMap<String, String> {
    let body = eventually("etcd lists its members", || call_etcd(node, "list", "{}"));
    let list: Value = body.parse().expect("JSON");
    let mut members = BTreeMap::new();
    for member in list["members"].as_array().expect("a list") {
        let text = |key: &str| member[key].as_str().unwrap_or_default().to_owned();
        assert_ne!(member["isLearner"], true, "{body}");
        assert_eq!(members.insert(text("name"), text("ID")), None, "{body}");
    }
    members
}

/// As an operator might, by way of the member on `node`.
#[track_caller]
pub fn remove_etcd_member(node: &Member, name: &str) {
    let member = json!({ "ID": etcd_members(node)[name] }).to_string();
    eventually("etcd removes the member", || call_etcd(node, "remove", &member));
}

fn call_etcd(node: &Member, verb: &str, body: &str) -> Result<String, String> {
    let file = |name: &str| node.path(&format!("/etc/kubernetes/pki/etcd/{name}"));
    let mut curl = Command::new("curl");
    curl.args(["--json", body, "--cacert"]).arg(file("ca.crt"));
    curl.arg("--cert").arg(file("healthcheck-client.crt"));
    curl.arg("--key").arg(file("healthcheck-client.key"));
    let url = format!("https://{}:2379/v3/cluster/member/{verb}", node.address());
    http::get(&mut curl, &url)?.success()
}
