//! A made-up control-plane node on which a plan can be carried out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Change, Running, Situation, Wanted, plan};
use crate::Time;
use crate::cert::clocks::Clocks;
use crate::cert::info::{BACKDATE, CertInfo, Dates};
use crate::cert::samples::{ca, policy};
use crate::control_plane::authorities::CaReissue;
use crate::control_plane::health;
use crate::control_plane::inventory::{
    Authority, Ca, CaCopy, Inventory, Leaf, LeafCertificate, Reader, Reload,
};
use crate::control_plane::manifest::ContainerId;
use crate::control_plane::processes::{PodProcess, ProcessMatch};
use crate::control_plane::readers::process_of;
use crate::control_plane::restart::Restart;
use crate::control_plane::samples::{day, leaf, pod};
use crate::control_plane::state::{ControlPlaneState, Signing};
use crate::status::condition::Condition;

pub const DAY: Duration = Duration::from_secs(86400);
/// Each pod's program, and the leaf that it keeps until it restarts.
pub const PODS: [(&str, &str); 5] = [
    ("kube-apiserver", "apiserver"),
    ("kube-controller-manager", "controller-manager.conf"),
    ("kube-scheduler", "scheduler.conf"),
    ("kube-vip", "admin.conf"),
    ("exporter", "admin.conf"),
];

pub struct Node {
    pub inventory: Inventory,
    pub wanted: Wanted,
    pub running: Running,
    pub state: ControlPlaneState,
    pub clocks: Clocks,
    processes_started: u32,
}

impl Node {
    /// On day 1000, with certificates of a year that have `days_left`. Each pod has loaded its own.
    pub fn new(days_left: i64) -> Self {
        let now = day(1000);
        let end = now + time::Duration::days(days_left);
        let mut inventory = Inventory::default();
        for (index, (program, name)) in PODS.into_iter().enumerate() {
            inventory.pods.push(pod(program, &format!("command: [{program}]")));
            if !inventory.leaves.iter().any(|leaf| leaf.name == name) {
                inventory.leaves.push(leaf(name, end - 365 * DAY - BACKDATE, end));
            }
            let reader = Reader { container: container(index), reload: Reload::AtRestart };
            inventory.leaves.last_mut().unwrap().readers.push(reader);
        }
        let mut node = Self {
            inventory,
            wanted: Wanted {
                renew: true,
                renew_ca: false,
                policy: policy(0.0),
                off_limits: BTreeMap::new(),
            },
            running: Running::default(),
            state: ControlPlaneState::default(),
            clocks: Clocks { own: now, imds: Some(now) },
            processes_started: 0,
        };
        for pod in 0..PODS.len() {
            node.start_pod(pod);
        }
        node
    }

    /// Turns `renew_ca` on, and gives all the leaves one CA of ten years that has `days_left`. Every
    /// pod but the API server has it from a kubeconfig.
    pub fn renew_ca_with(&mut self, days_left: i64) {
        self.wanted.renew_ca = true;
        let end = self.clocks.own + time::Duration::days(days_left);
        let issue = ca_issue(end - 3650 * DAY - BACKDATE, end);
        let copy = |file: &str, readers| CaCopy {
            authority: 0,
            file: file.into(),
            is_embedded: file != "ca.crt",
            dates: issue.dates.clone(),
            written: Some(issue.dates.not_before),
            readers,
        };
        let (server, clients) = self.inventory.leaves.split_first().unwrap();
        self.inventory.ca_copies = vec![copy("ca.crt", server.readers.clone())];
        self.inventory
            .ca_copies
            .extend(clients.iter().map(|leaf| copy(&leaf.name, leaf.readers.clone())));
        self.set_latest_issue(issue);
        self.track();
    }

    fn set_latest_issue(&mut self, issue: CertInfo) {
        for leaf in &mut self.inventory.leaves {
            if let Ok(signer) = &mut leaf.certificate.as_mut().unwrap().signer {
                signer.clone_from(&issue);
            }
        }
        let (dates, key) = (Ok(issue.dates.clone()), Some(issue.key_fingerprint.clone()));
        self.inventory.cas =
            vec![Ca { name: "ca".into(), path: "ca.crt".into(), is_kubeadms: true, dates, key }];
        self.inventory.authorities =
            vec![Authority { name: "ca", issue, lacks_key_identifier: false }];
    }

    fn update_copy(&mut self, place: usize, lifetime: Duration) {
        let dates = self.inventory.authorities[0].issue.dates.clone();
        let id = self.inventory.id_of(&self.inventory.ca_copies[place]);
        let copy = &mut self.inventory.ca_copies[place];
        let certificate = dates.fingerprint.clone();
        let replaces = Some(std::mem::replace(&mut copy.dates, dates));
        copy.written = Some(self.clocks.own);
        self.state
            .signed
            .insert(id, Signing { certificate, replaces, lifetime_seconds: lifetime.as_secs() });
    }

    pub fn leaf(&mut self, name: &str) -> &mut Leaf {
        self.inventory.leaves.iter_mut().find(|leaf| leaf.name == name).unwrap()
    }

    pub fn certificate(&mut self, name: &str) -> &mut LeafCertificate {
        self.leaf(name).certificate.as_mut().unwrap()
    }

    /// Puts another certificate on the disk, from the same CA.
    pub fn write(&mut self, name: &str, not_before: Time, not_after: Time) {
        let new = leaf(name, not_before, not_after).certificate.unwrap();
        let written = Some(self.clocks.own);
        let certificate = self.certificate(name);
        let signer = certificate.signer.clone();
        let cluster_ca = signer.iter().map(|ca| ca.key_fingerprint.clone()).next();
        *certificate = LeafCertificate { signer, cluster_ca, written, ..new };
    }

    pub fn pass(&mut self, time: Duration) {
        self.clocks.own += time;
        self.clocks.imds = self.clocks.imds.map(|imds| imds + time);
    }

    /// Does what kubelet would, and ends any restart of that pod.
    pub fn start_pod(&mut self, pod: usize) {
        self.processes_started += 1;
        let process = PodProcess {
            id: self.processes_started.to_string(),
            program: PODS[pod].0.into(),
            args: Vec::new(),
            started: self.clocks.own,
        };
        self.running.processes.insert(container(pod), ProcessMatch::Found(process));
        self.state.end_restart(PODS[pod].0);
        self.running.failed_restarts.remove(PODS[pod].0);
        self.pass(Duration::from_secs(1));
        self.track();
    }

    pub fn situation(&self) -> Situation<'_> {
        let Self { inventory, wanted, running, state, clocks, .. } = self;
        Situation { inventory, wanted, running, state, clocks: *clocks }
    }

    pub fn plan(&mut self) -> Vec<Change> {
        self.track();
        plan(&self.situation())
    }

    pub fn carry_out(&mut self, change: &Change) {
        match change {
            Change::ReissueCa(CaReissue { copy, validity, lifetime }) => {
                self.set_latest_issue(ca_issue(validity.not_before, validity.not_after));
                self.update_copy(*copy, *lifetime);
            }
            Change::UpdateCopy(copy) => self.update_copy(*copy, Duration::ZERO),
            Change::Sign(signing) => {
                let name = self.inventory.leaves[signing.leaf].name.clone();
                let replaces = Some(self.certificate(&name).own_dates.clone());
                self.write(&name, signing.validity.not_before, signing.validity.not_after);
                let certificate = self.certificate(&name).info.fingerprint().clone();
                let lifetime_seconds = signing.lifetime.as_secs();
                self.state.signed.insert(name, Signing { certificate, replaces, lifetime_seconds });
            }
            Change::Restart(restart) => {
                let process =
                    process_of(container(restart.pod), &self.running).map(|one| one.id.clone());
                let pod = &mut self.inventory.pods[restart.pod];
                pod.written = Some(self.clocks.own);
                pod.restarted_for = Some(restart.certificate.clone());
                self.state.begin_restart(Restart { pod: pod.name.clone(), process });
                self.point_controller_manager(restart);
            }
            Change::Rotate(change) => self.rotate(change),
            Change::Report(_) => {}
        }
    }

    /// Plans, carries the plan out, and gives it in words.
    pub fn step(&mut self) -> Vec<String> {
        let mut words = Vec::new();
        for change in self.plan() {
            words.push(match &change {
                Change::Rotate(change) => format!("write {}", self.file_of(change)),
                Change::ReissueCa(_) => "reissue".to_owned(),
                Change::UpdateCopy(copy) => {
                    format!("update {}", self.inventory.ca_copies[*copy].file.display())
                }
                Change::Sign(one) => format!("sign {}", self.inventory.leaves[one.leaf].name),
                Change::Restart(one) => format!("restart {}", PODS[one.pod].0),
                Change::Report(one) => format!("{:?} {}", one.state, one.detail.reason),
            });
            self.carry_out(&change);
        }
        words
    }

    pub fn condition(&self) -> Condition {
        let situation = self.situation();
        health::health(&situation, &health::entries(&situation), &[], &[]).condition
    }

    pub fn track(&mut self) {
        self.state.track(&self.inventory, &self.running, self.clocks.own);
    }
}

fn ca_issue(not_before: Time, not_after: Time) -> CertInfo {
    let fingerprint = format!("ca until {not_after}").as_str().into();
    CertInfo { dates: Dates { fingerprint, not_before, not_after }, ..ca("ca", 1) }
}

pub fn container(pod: usize) -> ContainerId {
    ContainerId { pod, container: 0 }
}
