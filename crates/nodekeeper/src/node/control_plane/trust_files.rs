//! The files in which the control plane's programs, and kubeadm, find CAs.

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::inventory::{Reader, Reload};
use nodekeeper_core::control_plane::usage::Usages;
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_crypto::pki::Certificate;

use super::cas::CaFiles;
use super::leaves::Leaves;

pub(super) struct TrustFile {
    pub path: PathBuf,
    pub is_embedded: bool,
    pub certificates: Vec<Certificate>,
    pub readers: Vec<Reader>,
}

/// kubeadm's own files first. A file may come more than once, with other readers.
pub(super) fn list(files: &CaFiles, usages: &Usages, found: &Leaves) -> Vec<TrustFile> {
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
