//! A kubeconfig that is repointed still names the same cluster, and takes its pair from the store.

#![no_main]

use std::path::Path;

use nodekeeper_core::node::kubeconfig::{Blob, Kubeconfig, User, repoint};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (path, pair) = (Path::new("/etc/kubernetes/kubelet.conf"), Path::new("/pair.pem"));
    let Ok(mut expected) = Kubeconfig::parse(path, bytes) else { return };
    let Ok(text) = repoint(path, bytes, pair) else { return };
    let file = Blob::File(pair.into());
    expected.user = User::Certificate { certificate: file.clone(), key: file };
    assert_eq!(Kubeconfig::parse(path, text.expose()), Ok(expected));
});
