//! Makes a node's copies of the cluster's CA follow what is published in `shared_pki`.
//!
//! Two files say where a node stands: `ca.crt` has the CAs that it trusts, and `ca.key` picks the
//! one that signs. [`admission`] decides whether those may change, and [`files`] brings every other
//! file in line with them. So a rotation goes on from wherever a crash has left it.

pub mod admission;
pub mod files;
#[cfg(test)]
mod node;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::inventory::Reader;
use crate::cert::info::Dates;
use crate::{Fingerprint, KeyFingerprint, Problem, Result, Time};

/// The controller manager exits if its signing file holds two certificates. While `ca.crt` does,
/// it is pointed at a file of this name beside it.
pub const SIGNING_FILE: &str = "ca-signing.crt";
/// The controller manager's flag that names its signing file.
pub const SIGNING_FLAG: &str = "cluster-signing-cert-file";

pub type Keys = BTreeSet<KeyFingerprint>;

/// Which CAs are trusted, and which of them signs. Each stage of a rotation is one such value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaRoles {
    pub signer: KeyFingerprint,
    pub trusted: Keys,
}

/// The cluster's CA as it is published, and as this node has it.
#[derive(Clone, Debug)]
pub struct SharedCa {
    pub published: Publication,
    /// When the last of the published files was written.
    pub published_at: Option<Time>,
    pub own: Result<OwnCa>,
}

#[derive(Clone, Debug)]
pub enum Publication {
    Sound(CaRoles),
    /// Its files have yet to arrive.
    Missing(Problem),
    /// No node could follow it, whatever the state of the cluster.
    Unsound(Problem),
}

#[derive(Clone, Debug)]
pub struct OwnCa {
    pub roles: CaRoles,
    pub ca_file: Bundle,
    /// Its name in the manifests, which may be that of a link.
    pub ca_file_name: PathBuf,
    pub key_file: PathBuf,
    /// The certificates in `ca.crt`, and whether the signer's is the first, as kubeadm needs.
    pub certificate_count: usize,
    pub is_signer_first: bool,
    /// The signer's certificate.
    pub signing_issue: Fingerprint,
    pub signing_file: SigningFile,
    /// Every other file that trusts one of these CAs, and that a pod or kubeadm reads.
    pub other_bundles: Vec<Bundle>,
    /// Why this node's layout cannot take another CA.
    pub obstacle: Option<Problem>,
}

/// The CAs in a PEM file, or embedded in a kubeconfig.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub file: PathBuf,
    pub is_embedded: bool,
    pub keys: Keys,
    /// They span its certificates. The fingerprint names its keys, whatever their order and issue.
    pub dates: Dates,
    pub written: Option<Time>,
    pub readers: Vec<Reader>,
}

#[derive(Clone, Debug)]
pub struct SigningFile {
    pub path: PathBuf,
    /// Empty if the file is absent or damaged.
    pub certificates: Vec<Fingerprint>,
    pub signs_from: SignsFrom,
}

/// The file that the controller manager's manifest names. `pod` is its place in the inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignsFrom {
    CaFile {
        pod: usize,
    },
    SigningFile {
        pod: usize,
    },
    /// The node runs no controller manager, or one that has files of its own.
    Neither,
}

/// The last publication that a node has been in line with. It tells an undo from a new stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    pub last: CaRoles,
    /// The one to which a publication would be an undo. `None` if `last` was an undo itself.
    pub before: Option<CaRoles>,
}

impl SharedCa {
    /// The node's CA, if it is the published one.
    pub fn in_line(&self) -> Option<&OwnCa> {
        let own = self.own.as_ref().ok()?;
        let is_published =
            matches!(&self.published, Publication::Sound(roles) if *roles == own.roles);
        if is_published { Some(own) } else { None }
    }
}

impl OwnCa {
    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        [&self.ca_file].into_iter().chain(&self.other_bundles)
    }
}

impl Bundle {
    /// What the step's record knows it by.
    pub fn id(&self) -> String {
        format!("{} CAs", self.file.display())
    }
}

impl Followed {
    /// Takes note that the node is in line with a publication of these `roles`.
    pub fn note(followed: &mut Option<Self>, roles: &CaRoles) {
        if followed.as_ref().is_some_and(|known| known.last == *roles) {
            return;
        }
        let earlier = followed.take().filter(|known| known.before.as_ref() != Some(roles));
        *followed = Some(Self { last: roles.clone(), before: earlier.map(|known| known.last) });
    }
}
