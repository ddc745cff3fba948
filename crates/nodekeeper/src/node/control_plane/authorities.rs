//! Finds the CAs that this node can issue again, and each file that has a copy of one.

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::inventory::{Authority, CaCopy, Reader, Reload};
use nodekeeper_core::control_plane::layout::{ETCD_CA_NAME, ETCD_SERVER};
use nodekeeper_core::control_plane::usage::Usages;
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_crypto::pki::{Certificate, Pair};

use super::cas::CaFiles;
use super::leaves::Leaves;
use crate::host::Host;

#[derive(Default)]
pub(super) struct Authorities {
    pub described: Vec<Authority>,
    /// One for each of those: its latest issue on the node, with its key.
    pub pairs: Vec<Pair>,
    pub copies: Vec<CaCopy>,
}

/// A file in which a program finds CAs.
struct TrustFile {
    path: PathBuf,
    is_embedded: bool,
    certificates: Vec<Certificate>,
    readers: Vec<Reader>,
}

impl Authorities {
    /// `signers` has one for each of the leaves that were `found`.
    pub fn find(
        host: &Host,
        files: &CaFiles,
        usages: &Usages,
        found: &Leaves,
        signers: &[Result<Pair>],
    ) -> Self {
        let mut authorities = Self::default();
        for (leaf, signer) in found.leaves.iter().zip(signers) {
            let Ok(signer) = signer else { continue };
            for used_as in &leaf.kubeadm_uses {
                // The CA of an external etcd is that cluster's to renew, even if its key is here.
                if used_as.ca.name != ETCD_CA_NAME || used_as.leaf.name == ETCD_SERVER {
                    authorities.add(used_as.ca.name, signer);
                }
            }
        }
        for file in trust_files(files, usages, found) {
            authorities.add_copies_in(host, &file);
        }
        authorities
    }

    fn add(&mut self, name: &'static str, signer: &Pair) {
        let issue = signer.leaf();
        let is_known = self
            .pairs
            .iter()
            .any(|known| known.leaf().key_fingerprint() == issue.key_fingerprint());
        if is_known || !issue.is_root() {
            return;
        }
        let lacks_key_identifier = issue.lacks_key_identifier();
        self.described.push(Authority { name, issue: issue.info().clone(), lacks_key_identifier });
        self.pairs.push(signer.clone());
    }

    fn add_copies_in(&mut self, host: &Host, file: &TrustFile) {
        let Ok(path) = host.files.follow(&file.path) else { return };
        for (authority, pair) in self.pairs.iter().enumerate() {
            let issues = file.certificates.iter().filter(|one| one.is_an_issue_of(pair.leaf()));
            let Some(latest) = issues.max_by_key(|one| one.not_after()) else { continue };
            let is_same = |known: &&mut CaCopy| known.authority == authority && known.file == path;
            if let Some(known) = self.copies.iter_mut().find(is_same) {
                known.readers.extend(&file.readers);
                continue;
            }
            self.copies.push(CaCopy {
                authority,
                file: path.clone(),
                is_embedded: file.is_embedded,
                dates: latest.info().dates.clone(),
                written: host.files.modified(&path),
                readers: file.readers.clone(),
            });
        }
    }
}

/// kubeadm's own files first. A file may come more than once, with other readers.
fn trust_files(files: &CaFiles, usages: &Usages, found: &Leaves) -> Vec<TrustFile> {
    let pem_file = |path: &Path, readers: Vec<Reader>| TrustFile {
        path: path.to_owned(),
        is_embedded: false,
        certificates: files.certificates(path).unwrap_or_default(),
        readers,
    };
    let mut trust_files = Vec::new();
    for used_as in found.leaves.iter().flat_map(|leaf| &leaf.kubeadm_uses) {
        for path in [&used_as.ca.usual_path, &used_as.ca.path] {
            if !trust_files.iter().any(|known: &TrustFile| known.path == *path) {
                trust_files.push(pem_file(path, Vec::new()));
            }
        }
    }
    for usage in &found.ca_files {
        let reader = usage.reader.map(|container| Reader {
            container,
            reload: usages.ca_reload(container, &usage.path),
        });
        trust_files.push(pem_file(&usage.path, Vec::from_iter(reader)));
    }
    for kubeconfig in &found.kubeconfigs {
        // client-go reads a kubeconfig's CA once, even from a file.
        let at_restart =
            |container: &_| Reader { container: *container, reload: Reload::AtRestart };
        let readers = kubeconfig.readers.iter().map(at_restart).collect();
        match &kubeconfig.context.ca {
            Some(Blob::File(path)) => trust_files.push(pem_file(path, readers)),
            Some(Blob::Inline(_)) => trust_files.push(TrustFile {
                path: kubeconfig.path.clone(),
                is_embedded: true,
                certificates: files
                    .of_kubeconfig(kubeconfig)
                    .and_then(Result::ok)
                    .unwrap_or_default(),
                readers,
            }),
            None => {}
        }
    }
    trust_files
}
