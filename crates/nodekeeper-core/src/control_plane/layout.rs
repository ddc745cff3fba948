//! The certificates that kubeadm makes: who reads each, by which flag, and where it usually is.

use std::path::{Path, PathBuf};

use super::component::Component;

/// The paths in this file are relative to this directory.
pub const KUBEADM_DIR: &str = "/etc/kubernetes";
pub const KUBEADM_CA: &str = "/etc/kubernetes/pki/ca.crt";
/// A node with this key is a control-plane node, even while it has no manifests.
pub(super) const API_SERVER_KEY: &str = "pki/apiserver.key";

pub(super) fn kubeadm_path(relative: &str) -> PathBuf {
    Path::new(KUBEADM_DIR).join(relative)
}

/// One of kubeadm's certificates, and how to find it.
#[derive(Debug, PartialEq, Eq)]
pub struct KubeadmLeaf {
    /// Its name in `kubeadm certs`.
    pub name: &'static str,
    pub reader: Option<Component>,
    pub(super) storage: Storage,
    pub(super) ca: CaSpec,
    pub(super) listener: Option<Listener>,
    /// It is presented to the very server that trusts `ca`, so a CA in that file must have signed
    /// it. The other certificates are presented to peers that may trust another CA.
    pub must_be_trusted: bool,
}

impl KubeadmLeaf {
    pub fn is_kubeconfig(&self) -> bool {
        matches!(self.storage, Storage::Kubeconfig { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    /// A certificate and a key, which two flags of the reader name.
    Files { certificate_flag: &'static str, key_flag: &'static str, usual_path: &'static str },
    /// A certificate and a key that no flag names, in the directory of their CA.
    FilesBesideCa { file_name: &'static str },
    /// A kubeconfig, which the reader's `--kubeconfig` names.
    Kubeconfig { usual_path: &'static str },
}

/// How to find the address at which a certificate is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listener {
    /// From `--bind-address` and `--secure-port`.
    SecurePort,
    /// From one of etcd's lists of URLs.
    Urls { flag: &'static str },
}

/// How to find a CA's file.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct CaSpec {
    pub name: &'static str,
    pub reader: Component,
    pub flag: &'static str,
    pub usual_path: &'static str,
}

pub(super) const CA: CaSpec = CaSpec {
    name: "ca",
    reader: Component::ApiServer,
    flag: "client-ca-file",
    usual_path: "pki/ca.crt",
};
const FRONT_PROXY_CA: CaSpec = CaSpec {
    name: "front-proxy-ca",
    reader: Component::ApiServer,
    flag: "requestheader-client-ca-file",
    usual_path: "pki/front-proxy-ca.crt",
};
const ETCD_CA: CaSpec = CaSpec {
    name: ETCD_CA_NAME,
    reader: Component::Etcd,
    flag: "trusted-ca-file",
    usual_path: "pki/etcd/ca.crt",
};
const ETCD_PEER_CA: CaSpec = CaSpec {
    name: ETCD_CA_NAME,
    reader: Component::Etcd,
    flag: "peer-trusted-ca-file",
    usual_path: "pki/etcd/ca.crt",
};
const ETCD_CLIENT_CA: CaSpec = CaSpec {
    name: ETCD_CA_NAME,
    reader: Component::ApiServer,
    flag: "etcd-cafile",
    usual_path: "pki/etcd/ca.crt",
};

// The names of the certificates that are looked for by name.
pub const ETCD_CA_NAME: &str = "etcd-ca";
pub const API_SERVER: &str = "apiserver";
pub const ETCD_SERVER: &str = "etcd-server";
pub const ETCD_CLIENT: &str = "apiserver-etcd-client";
pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
pub const KUBELET_CLIENT: &str = "apiserver-kubelet-client";

// The names of the certificates with which the agent calls the cluster.
pub const ADMIN: &str = "admin.conf";
pub const ETCD_HEALTH_CLIENT: &str = "etcd-healthcheck-client";

/// They are in the order in which a control plane needs them to start.
pub(super) static LEAVES: [KubeadmLeaf; 11] = [
    KubeadmLeaf {
        name: "etcd-peer",
        reader: Some(Component::Etcd),
        storage: Storage::Files {
            certificate_flag: "peer-cert-file",
            key_flag: "peer-key-file",
            usual_path: "pki/etcd/peer.crt",
        },
        ca: ETCD_PEER_CA,
        listener: Some(Listener::Urls { flag: "listen-peer-urls" }),
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: ETCD_SERVER,
        reader: Some(Component::Etcd),
        storage: Storage::Files {
            certificate_flag: "cert-file",
            key_flag: "key-file",
            usual_path: "pki/etcd/server.crt",
        },
        ca: ETCD_CA,
        listener: Some(Listener::Urls { flag: "listen-client-urls" }),
        must_be_trusted: false,
    },
    KubeadmLeaf {
        name: ETCD_CLIENT,
        reader: Some(Component::ApiServer),
        storage: Storage::Files {
            certificate_flag: "etcd-certfile",
            key_flag: "etcd-keyfile",
            usual_path: "pki/apiserver-etcd-client.crt",
        },
        ca: ETCD_CLIENT_CA,
        listener: None,
        must_be_trusted: false,
    },
    KubeadmLeaf {
        name: API_SERVER,
        reader: Some(Component::ApiServer),
        storage: Storage::Files {
            certificate_flag: "tls-cert-file",
            key_flag: "tls-private-key-file",
            usual_path: "pki/apiserver.crt",
        },
        ca: CA,
        listener: Some(Listener::SecurePort),
        must_be_trusted: false,
    },
    KubeadmLeaf {
        name: "controller-manager.conf",
        reader: Some(Component::ControllerManager),
        storage: Storage::Kubeconfig { usual_path: "controller-manager.conf" },
        ca: CA,
        listener: None,
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: "scheduler.conf",
        reader: Some(Component::Scheduler),
        storage: Storage::Kubeconfig { usual_path: "scheduler.conf" },
        ca: CA,
        listener: None,
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: KUBELET_CLIENT,
        reader: Some(Component::ApiServer),
        storage: Storage::Files {
            certificate_flag: "kubelet-client-certificate",
            key_flag: "kubelet-client-key",
            usual_path: "pki/apiserver-kubelet-client.crt",
        },
        ca: CA,
        listener: None,
        must_be_trusted: false,
    },
    KubeadmLeaf {
        name: FRONT_PROXY_CLIENT,
        reader: Some(Component::ApiServer),
        storage: Storage::Files {
            certificate_flag: "proxy-client-cert-file",
            key_flag: "proxy-client-key-file",
            usual_path: "pki/front-proxy-client.crt",
        },
        ca: FRONT_PROXY_CA,
        listener: None,
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: ETCD_HEALTH_CLIENT,
        reader: None,
        storage: Storage::FilesBesideCa { file_name: "healthcheck-client.crt" },
        ca: ETCD_CA,
        listener: None,
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: ADMIN,
        reader: None,
        storage: Storage::Kubeconfig { usual_path: "admin.conf" },
        ca: CA,
        listener: None,
        must_be_trusted: true,
    },
    KubeadmLeaf {
        name: "super-admin.conf",
        reader: None,
        storage: Storage::Kubeconfig { usual_path: "super-admin.conf" },
        ca: CA,
        listener: None,
        must_be_trusted: true,
    },
];
