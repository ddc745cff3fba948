//! The static pods that kubeadm and Cluster API write, with every flag that names a file.
//!
//! The controller manager and the scheduler have no port, since whatever plays them serves none.

use nodekeeper_tests::quick::{NAME, PKI};

use super::{CONTROLLER_MANAGER, Pod};
use crate::SCHEDULER;

/// `pki` is kubeadm's `certificatesDir`.
pub fn api_server_in(pki: &str) -> Pod {
    let command = format!(
        "kube-apiserver --advertise-address=127.0.0.1 --authorization-mode=Node,RBAC
         --client-ca-file={pki}/ca.crt
         --etcd-cafile={pki}/etcd/ca.crt
         --etcd-certfile={pki}/apiserver-etcd-client.crt
         --etcd-keyfile={pki}/apiserver-etcd-client.key
         --etcd-servers=https://127.0.0.1:2379
         --kubelet-client-certificate={pki}/apiserver-kubelet-client.crt
         --kubelet-client-key={pki}/apiserver-kubelet-client.key
         --proxy-client-cert-file={pki}/front-proxy-client.crt
         --proxy-client-key-file={pki}/front-proxy-client.key
         --requestheader-allowed-names=front-proxy-client
         --requestheader-client-ca-file={pki}/front-proxy-ca.crt
         --secure-port=6443
         --service-account-issuer=https://kubernetes.default.svc.cluster.local
         --service-account-key-file={pki}/sa.pub
         --service-account-signing-key-file={pki}/sa.key
         --tls-cert-file={pki}/apiserver.crt
         --tls-private-key-file={pki}/apiserver.key"
    );
    Pod::new("kube-apiserver")
        .command(&command)
        .mount_dir("/etc/ssl/certs", "/etc/ssl/certs")
        .mount_dir(pki, pki)
}

pub fn api_server() -> Pod {
    api_server_in(PKI)
}

pub fn controller_manager_in(pki: &str) -> Pod {
    let command = format!(
        "kube-controller-manager --bind-address=127.0.0.1 --secure-port=0
         --authentication-kubeconfig={CONTROLLER_MANAGER}
         --authorization-kubeconfig={CONTROLLER_MANAGER}
         --client-ca-file={pki}/ca.crt
         --cluster-signing-cert-file={pki}/ca.crt
         --cluster-signing-key-file={pki}/ca.key
         --kubeconfig={CONTROLLER_MANAGER}
         --leader-elect=true
         --requestheader-client-ca-file={pki}/front-proxy-ca.crt
         --root-ca-file={pki}/ca.crt
         --service-account-private-key-file={pki}/sa.key"
    );
    Pod::new("kube-controller-manager")
        .command(&command)
        .mount_dir(pki, pki)
        .mount_file(CONTROLLER_MANAGER, CONTROLLER_MANAGER)
}

pub fn controller_manager() -> Pod {
    controller_manager_in(PKI)
}

pub fn scheduler() -> Pod {
    let command = format!(
        "kube-scheduler --bind-address=127.0.0.1 --secure-port=0
         --authentication-kubeconfig={SCHEDULER}
         --authorization-kubeconfig={SCHEDULER}
         --kubeconfig={SCHEDULER}
         --leader-elect=true"
    );
    Pod::new("kube-scheduler").command(&command).mount_file(SCHEDULER, SCHEDULER)
}

pub fn etcd() -> Pod {
    let dir = format!("{PKI}/etcd");
    let command = format!(
        "etcd --name={NAME} --data-dir=/var/lib/etcd
         --advertise-client-urls=https://127.0.0.1:2379
         --cert-file={dir}/server.crt
         --client-cert-auth=true
         --key-file={dir}/server.key
         --listen-client-urls=https://127.0.0.1:2379
         --listen-peer-urls=https://127.0.0.1:2380
         --peer-cert-file={dir}/peer.crt
         --peer-client-cert-auth=true
         --peer-key-file={dir}/peer.key
         --peer-trusted-ca-file={dir}/ca.crt
         --trusted-ca-file={dir}/ca.crt"
    );
    Pod::new("etcd")
        .command(&command)
        .mount_dir("/var/lib/etcd", "/var/lib/etcd")
        .mount_dir(&dir, &dir)
}

/// No flag names its kubeconfig: it reads whatever is mounted at its default path.
pub fn kube_vip(kubeconfig: &str) -> Pod {
    Pod::new("kube-vip")
        .arg("manager")
        .env("cp_enable", "true")
        .env("vip_leaderelection", "true")
        .env("port", "6443")
        .mount_file(kubeconfig, "/etc/kubernetes/admin.conf")
}
