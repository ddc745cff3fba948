//! What a control-plane node has on its disk, as plain data. The agent fills it in.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::component::Component;
use super::layout::{KUBEADM_DIR, KubeadmLeaf};
use super::manifest::{Container, ContainerId, StaticPod};
use super::origin::Origin;
use super::rotation::{OwnCa, SharedCa};
use super::usage::Role;
use crate::cert::info::{CertInfo, Dates};
use crate::status::condition::Condition;
use crate::{KeyFingerprint, Problem, Result, Time};

/// On a worker it is empty.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub pods: Vec<StaticPod>,
    /// kubeadm's come first, in the order in which a control plane needs them to start.
    pub leaves: Vec<Leaf>,
    pub cas: Vec<Ca>,
    pub authorities: Vec<Authority>,
    pub ca_copies: Vec<CaCopy>,
    /// `None` without `shared_pki`.
    pub shared_ca: Option<SharedCa>,
    /// The peers that cannot verify one another. One that is `ok` is only worth a warning.
    pub untrusted: Vec<Condition>,
    /// The manifests, files and signatures that could not be read or checked, each with the cause.
    pub unchecked: Vec<String>,
}

/// A certificate that is served or presented: a PEM file, or one user of a kubeconfig.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// Its name in `kubeadm certs`, or else see [`name_by_path`].
    pub name: String,
    /// The PEM file or the kubeconfig.
    pub path: PathBuf,
    pub is_in_kubeconfig: bool,
    /// Which of kubeadm's certificates it is used as, if any.
    pub kubeadm: Option<&'static KubeadmLeaf>,
    pub origin: Origin,
    pub readers: Vec<Reader>,
    /// Where its first reader serves it, if it is a server's certificate.
    pub served_at: Option<SocketAddr>,
    pub certificate: Result<LeafCertificate>,
    /// Why the server that it is presented to would refuse it, whatever its dates.
    pub distrust: Option<Problem>,
}

#[derive(Clone, Debug)]
pub struct LeafCertificate {
    /// It ends when the first certificate of its chain does.
    pub info: CertInfo,
    /// The dates of the leaf alone.
    pub own_dates: Dates,
    /// The file that holds it. For a kubeconfig, that may be a file which it names.
    pub file: PathBuf,
    /// When that file was last written.
    pub written: Option<Time>,
    /// The CA that is to sign it again, whose key is on the node. The error says why none can.
    pub signer: Result<CertInfo>,
    /// With `shared_pki`, which of the CAs in `ca.crt` has signed it, if any.
    pub cluster_ca: Option<KeyFingerprint>,
    /// A rotation has made another of those its signer.
    pub is_from_a_former_signer: bool,
    /// It does not name its signer's key, which strict clients demand.
    pub lacks_key_identifier: bool,
}

/// A file of CAs whose end is watched.
#[derive(Clone, Debug)]
pub struct Ca {
    pub name: String,
    pub path: PathBuf,
    /// It is the file of one of kubeadm's three CAs.
    pub is_kubeadms: bool,
    /// The dates and the key of the certificate in it whose end matters.
    pub dates: Result<Dates>,
    pub key: Option<KeyFingerprint>,
}

/// One of kubeadm's CAs that has signed itself, and has its key on the node.
#[derive(Clone, Debug)]
pub struct Authority {
    pub name: &'static str,
    /// Its latest issue on the node.
    pub issue: CertInfo,
    pub lacks_key_identifier: bool,
}

/// An issue of an [`Authority`], in a PEM file or embedded in a kubeconfig.
#[derive(Clone, Debug)]
pub struct CaCopy {
    /// Its authority's place in the inventory.
    pub authority: usize,
    pub file: PathBuf,
    pub is_embedded: bool,
    /// Those of the latest issue in that file.
    pub dates: Dates,
    pub written: Option<Time>,
    pub readers: Vec<Reader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader {
    pub container: ContainerId,
    pub reload: Reload,
}

/// How a running program comes by a certificate that has been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    ByItself,
    AtRestart,
    /// We do not know the program, so it is taken to keep what it started with.
    Unknown,
}

impl Reload {
    /// For the certificate in `file`, which `container` uses in this `role`.
    pub fn of(container: &Container, role: &Role, file: &Path, is_embedded: bool) -> Self {
        if is_embedded || container.mounts_singly(file) {
            return Self::AtRestart;
        }
        match (role, container.component) {
            (Role::Pair { .. } | Role::Sni { .. }, _) => Self::ByItself,
            // client-go reads again, every five minutes, the files that a kubeconfig names. That
            // spares only a server its restart: the others take a renewal up sooner with one.
            (Role::Kubeconfig { .. }, Some(Component::ApiServer)) => Self::ByItself,
            (Role::Kubeconfig { .. }, Some(_)) => Self::AtRestart,
            (Role::Kubeconfig { .. } | Role::Unknown, _) => Self::Unknown,
        }
    }
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty() && self.cas.is_empty()
    }

    /// The cluster's CA on this node, if it follows `shared_pki`.
    pub fn own_ca(&self) -> Option<&OwnCa> {
        self.shared_ca.as_ref()?.own.as_ref().ok()
    }

    /// What the step's record knows `copy` by.
    pub fn id_of(&self, copy: &CaCopy) -> String {
        let key = self.authorities[copy.authority].issue.key_fingerprint.to_string();
        format!("{} {key:.16}", copy.file.display())
    }
}

impl Leaf {
    pub fn dates(&self) -> Option<&Dates> {
        Some(&self.certificate.as_ref().ok()?.info.dates)
    }

    /// Whether the control plane needs it. A guest in `admin.conf` may end without an alarm.
    pub fn is_needed(&self) -> bool {
        !self.readers.is_empty() || self.origin != Origin::Other
    }

    pub fn readers_that_keep_it(&self) -> impl Iterator<Item = &Reader> {
        self.readers.iter().filter(|reader| reader.reload != Reload::ByItself)
    }
}

/// The name of a file that has none in kubeadm: its path, from kubeadm's directory if it is in
/// there and the result is not taken.
pub fn name_by_path(path: &Path, is_taken: impl Fn(&str) -> bool) -> String {
    let short = path.strip_prefix(KUBEADM_DIR).unwrap_or(path).to_string_lossy();
    if is_taken(&short) { path.to_string_lossy().into_owned() } else { short.into_owned() }
}
