//! The static pods in kubeadm's directory for them.

use std::path::{Path, PathBuf};

use crate::host::Host;

const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// Kubelet loads every file there whose name does not start with a dot.
pub fn manifests(host: &Host) -> Vec<PathBuf> {
    let mut files = host.list(MANIFESTS.as_ref()).unwrap_or_default();
    files.retain(|file| {
        file.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    files
}

pub fn has_api_server(host: &Host) -> bool {
    host.is_file(&Path::new(MANIFESTS).join("kube-apiserver.yaml"))
}
