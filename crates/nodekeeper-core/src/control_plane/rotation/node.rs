//! Gives the made-up node a CA that follows `shared_pki`. Each CA is named by a hex digit.

use std::sync::Arc;
use std::time::Duration;

use super::admission::ClusterTrust;
use super::files::CaFileChange;
use super::{
    Bundle, CaRoles, Keys, OwnCa, Publication, SIGNING_FILE, SharedCa, SigningFile, SignsFrom,
};
use crate::cert::info::Dates;
use crate::control_plane::inventory::Reader;
use crate::control_plane::plan::node::{DAY, Node, PODS};
use crate::control_plane::readers::PodRestart;
use crate::control_plane::state::Signing;
use crate::fleet::bundles::ClusterBundles;
use crate::fleet::member::{Annotation, ListedNode, Member};
use crate::fleet::report::NodeReport;
use crate::fleet::samples::{NOW, key};
use crate::node::lease::Lease;
use crate::{Fingerprint, Time};

const CONTROLLER_MANAGER: usize = 1;

pub fn keys(names: &str) -> Keys {
    names.chars().map(key).collect()
}

/// The first of the `names` signs.
pub fn roles(names: &str) -> CaRoles {
    CaRoles { signer: key(names.chars().next().unwrap()), trusted: keys(names) }
}

/// A live Node. Without a `report`, it has no agent.
pub fn member(report: Option<NodeReport>) -> Member {
    let node = ListedNode {
        name: "other".into(),
        created: NOW - DAY,
        has_control_plane_label: report.as_ref().is_some_and(|one| one.control_plane.is_some()),
        annotation: report.map_or(Annotation::Absent, |one| Annotation::Report(Box::new(one))),
        heartbeat: Some(NOW),
    };
    Member::new(node, Some(Lease { renewed: NOW, duration: Duration::from_secs(40) }), NOW)
}

fn bundle(file: &str, keys: Keys, readers: Vec<Reader>, written: Time) -> Bundle {
    let fingerprint = format!("{keys:?}").as_str().into();
    let dates = Dates { fingerprint, not_before: written - DAY, not_after: written + 3650 * DAY };
    Bundle { file: file.into(), is_embedded: false, keys, dates, written: Some(written), readers }
}

fn issue_of(roles: &CaRoles) -> Fingerprint {
    roles.signer.to_string().as_str().into()
}

impl Node {
    /// It has the CA `a`, and that is what is published. `admin.conf` trusts the operator's `f` too.
    pub fn with_shared_ca() -> Self {
        let mut node = Self::new(300);
        let written = node.clocks.own - DAY;
        let (server, clients) = node.inventory.leaves.split_first().unwrap();
        let mut other_bundles = Vec::new();
        for leaf in clients {
            let keys = keys(if leaf.name == "admin.conf" { "fa" } else { "a" });
            // The second reader of admin.conf is a pod that the agent never restarts.
            other_bundles.push(bundle(&leaf.name, keys, leaf.readers[..1].to_vec(), written));
        }
        let own = OwnCa {
            roles: roles("a"),
            ca_file: bundle("ca.crt", keys("a"), server.readers.clone(), written),
            ca_file_name: "ca.crt".into(),
            key_file: "ca.key".into(),
            certificate_count: 1,
            is_signer_first: true,
            signing_issue: issue_of(&roles("a")),
            signing_file: SigningFile {
                path: SIGNING_FILE.into(),
                certificates: Vec::new(),
                signs_from: SignsFrom::CaFile { pod: CONTROLLER_MANAGER },
            },
            other_bundles,
            obstacle: None,
        };
        let published = Publication::Sound(roles("a"));
        node.inventory.shared_ca = Some(SharedCa { published, published_at: None, own: Ok(own) });
        for leaf in &mut node.inventory.leaves {
            leaf.certificate.as_mut().unwrap().cluster_ca = Some(key('a'));
        }
        node.take_note_of_signer();
        node.track();
        node
    }

    pub fn own(&mut self) -> &mut OwnCa {
        self.inventory.shared_ca.as_mut().unwrap().own.as_mut().unwrap()
    }

    pub fn publish(&mut self, names: &str) {
        self.inventory.shared_ca.as_mut().unwrap().published = Publication::Sound(roles(names));
    }

    /// The ConfigMaps hold the CAs `a` and `b`.
    pub fn hear_from(&mut self, members: Vec<Member>) {
        let bundles = ClusterBundles { root_ca: keys("ab"), cluster_info: keys("ab") };
        self.running.cluster = Some(Arc::new(Ok(ClusterTrust { members, bundles })));
    }

    /// Carries out every plan, with kubelet's part, until nothing is left to do.
    pub fn settle(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        for _ in 0..50 {
            let words = self.step();
            if words.is_empty() && self.state.restarts.is_empty() {
                return all;
            }
            all.extend(words);
            self.finish_restarts();
        }
        panic!("it does not settle: {all:?}");
    }

    pub fn finish_restarts(&mut self) {
        self.pass(Duration::from_secs(1));
        for (pod, (name, _)) in PODS.iter().enumerate() {
            if self.state.restart_of(name).is_some() {
                self.start_pod(pod);
            }
        }
    }

    pub fn file_of(&self, change: &CaFileChange) -> String {
        change.file(self.inventory.own_ca().unwrap()).display().to_string()
    }

    pub fn rotate(&mut self, change: &CaFileChange) {
        let shared = self.inventory.shared_ca.clone().unwrap();
        match change {
            CaFileChange::CaFile(roles) => {
                self.own().ca_file = self.rewritten(&shared.own.unwrap().ca_file, &roles.trusted);
                self.own().roles.trusted = roles.trusted.clone();
                self.own().certificate_count = roles.trusted.len();
                self.own().is_signer_first = true;
            }
            CaFileChange::Key => {
                let Publication::Sound(published) = shared.published else { panic!("no key") };
                self.own().signing_issue = issue_of(&published);
                self.own().roles.signer = published.signer;
                self.own().is_signer_first = !self.own().is_signer_first;
                self.take_note_of_signer();
            }
            CaFileChange::Bundle { place, trusted, dropped } => {
                let old = &shared.own.unwrap().other_bundles[*place];
                self.own().other_bundles[*place] =
                    self.rewritten(old, &(&(&old.keys - dropped) | trusted));
            }
            CaFileChange::WriteSigningFile => {
                self.own().signing_file.certificates = vec![self.own().signing_issue.clone()];
            }
            CaFileChange::RemoveSigningFile => self.own().signing_file.certificates.clear(),
        }
    }

    pub fn point_controller_manager(&mut self, restart: &PodRestart) {
        let Some(file) = &restart.signing_file else { return };
        self.own().signing_file.signs_from = if file.ends_with(SIGNING_FILE) {
            SignsFrom::SigningFile { pod: restart.pod }
        } else {
            SignsFrom::CaFile { pod: restart.pod }
        };
    }

    fn rewritten(&mut self, old: &Bundle, keys: &Keys) -> Bundle {
        let file = old.file.to_str().unwrap();
        let new = bundle(file, keys.clone(), old.readers.clone(), self.clocks.own);
        let (certificate, replaces) = (new.dates.fingerprint.clone(), Some(old.dates.clone()));
        self.state.signed.insert(new.id(), Signing { certificate, replaces, lifetime_seconds: 0 });
        new
    }

    fn take_note_of_signer(&mut self) {
        let signer = self.own().roles.signer.clone();
        for leaf in &mut self.inventory.leaves {
            let certificate = leaf.certificate.as_mut().unwrap();
            certificate.signer.as_mut().unwrap().key_fingerprint = signer.clone();
            certificate.is_from_a_former_signer = certificate.cluster_ca != Some(signer.clone());
        }
    }
}
