//! Reads each certificate that is served or presented once, however many pods and paths lead to it.

mod content;
mod kubeconfigs;

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::inventory::{Reader, Reload, name_by_path};
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::origin::Origin;
use nodekeeper_core::control_plane::usage::{KubeadmUse, Role, Usage, Usages};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_crypto::pki::Certificate;

pub use self::content::Content;
use self::content::Source;
pub(super) use self::content::read_certificates_as_go;
pub(super) use self::kubeconfigs::KubeconfigFile;
use super::cas::CaFiles;
use crate::host::Host;
use crate::node::kubeconfig::read_certificates;

pub struct LeafFile {
    pub name: String,
    /// The PEM file or the kubeconfig.
    pub path: PathBuf,
    pub is_in_kubeconfig: bool,
    pub origin: Origin,
    /// One file may serve as several of kubeadm's certificates.
    pub kubeadm_uses: Vec<KubeadmUse>,
    pub readers: Vec<Reader>,
    /// If the API server serves it to clients that ask by name, those names.
    pub sni_names: Option<Vec<String>>,
    pub content: Result<Content>,
    place: Place,
}

/// Tells one certificate from another: the file that holds it, and in a kubeconfig the user.
#[derive(Clone, PartialEq)]
struct Place {
    file: PathBuf,
    user: Option<usize>,
}

pub(super) struct Leaves<'a> {
    host: &'a Host,
    usages: &'a Usages,
    /// The CAs that the API server trusts for its clients.
    cluster_cas: Vec<Certificate>,
    pub leaves: Vec<LeafFile>,
    pub kubeconfigs: Vec<KubeconfigFile>,
    /// The files of unknown purpose that have turned out to hold CAs.
    pub ca_files: Vec<&'a Usage>,
}

impl<'a> Leaves<'a> {
    pub fn read(host: &'a Host, usages: &'a Usages, cas: &CaFiles) -> Self {
        let mut found = Self {
            host,
            usages,
            cluster_cas: Vec::new(),
            leaves: Vec::new(),
            kubeconfigs: Vec::new(),
            ca_files: Vec::new(),
        };
        if !usages.files.is_empty() {
            found.cluster_cas = cas.certificates(&usages.cluster_ca().path).unwrap_or_default();
        }
        for usage in &usages.files {
            match &usage.role {
                Role::Pair { key } | Role::Sni { key, .. } => found.add_pem(usage, Some(key)),
                Role::Unknown if holds_a_ca(host, &usage.path) => found.ca_files.push(usage),
                Role::Unknown => found.add_pem(usage, None),
                Role::Kubeconfig { seen_at } => {
                    if let Err(why) = found.add_kubeconfig(usage, seen_at) {
                        found.add(found.new_leaf(usage, Err(why)), usage.reader, &usage.role);
                    }
                }
            }
        }
        found
    }

    /// The leaf that is used as the certificate which kubeadm calls `name`.
    pub fn used_as(&self, name: &str) -> Option<&LeafFile> {
        self.leaves.iter().find(|file| file.kubeadm_uses.iter().any(|one| one.leaf.name == name))
    }

    fn add_pem(&mut self, usage: &Usage, key: Option<&PathBuf>) {
        let source = Source {
            certificate: Blob::File(usage.path.clone()),
            key: key.cloned().map(Blob::File),
            kubeconfig: None,
        };
        let mut leaf = self.new_leaf(usage, Content::read(self.host, &usage.path, source));
        if let Role::Sni { names, .. } = &usage.role {
            leaf.sni_names = Some(names.clone());
        }
        self.add(leaf, usage.reader, &usage.role);
    }

    fn follow(&self, path: &Path) -> PathBuf {
        self.host.files.follow(path).unwrap_or_else(|_| path.to_owned())
    }

    fn name_for(&self, usage: &Usage) -> String {
        match &usage.kubeadm {
            Some(used_as) => used_as.leaf.name.to_owned(),
            None => {
                name_by_path(&usage.path, |name| self.leaves.iter().any(|one| one.name == name))
            }
        }
    }

    fn new_leaf(&self, usage: &Usage, content: Result<Content>) -> LeafFile {
        let place = match &content {
            Ok(content) => Place { file: self.follow(&content.file), user: content.user },
            Err(_) => Place { file: self.follow(&usage.path), user: None },
        };
        LeafFile {
            name: self.name_for(usage),
            path: usage.path.clone(),
            is_in_kubeconfig: matches!(usage.role, Role::Kubeconfig { .. }),
            origin: if usage.kubeadm.is_some() { Origin::Kubeadm } else { Origin::Other },
            kubeadm_uses: Vec::from_iter(usage.kubeadm.clone()),
            readers: Vec::new(),
            sni_names: None,
            content,
            place,
        }
    }

    /// Adds `leaf`, or else adds its uses to the entry that the same certificate has already.
    fn add(&mut self, mut leaf: LeafFile, reader: Option<ContainerId>, role: &Role) {
        let reader = reader.map(|container| {
            let is_embedded = leaf.place.user.is_some();
            let file = leaf.content.as_ref().map_or(&leaf.path, |content| &content.file);
            let reload = Reload::of(container.among(&self.usages.pods), role, file, is_embedded);
            Reader { container, reload }
        });
        let Some(known) = self.leaves.iter_mut().find(|known| known.place == leaf.place) else {
            leaf.readers.extend(reader);
            self.leaves.push(leaf);
            return;
        };
        known.kubeadm_uses.append(&mut leaf.kubeadm_uses);
        if known.sni_names.is_none() {
            known.sni_names = leaf.sni_names;
        }
        if let Some(reader) = reader
            && !known.readers.iter().any(|known| known.container == reader.container)
        {
            known.readers.push(reader);
        }
    }
}

fn holds_a_ca(host: &Host, path: &Path) -> bool {
    let certificates = read_certificates(host, &Blob::File(path.to_owned()));
    certificates.is_ok_and(|all| all.first().is_some_and(|first| first.is_ca()))
}
