//! Which certificates a control-plane node has, and where its manifests put them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::manifest::Component::{ApiServer, ControllerManager, Etcd, Scheduler};
use super::manifest::{Component, StaticPod};

const KUBEADM_DIR: &str = "/etc/kubernetes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Files { certificate: PathBuf, key: PathBuf },
    Kubeconfig(PathBuf),
}

impl Location {
    pub fn path(&self) -> &Path {
        match self {
            Self::Files { certificate: path, .. } | Self::Kubeconfig(path) => path,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaFile {
    pub name: &'static str,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// As `kubeadm certs` has it.
    pub name: &'static str,
    pub location: Location,
    pub ca: CaFile,
    /// `None` for those of the operator's own tools.
    pub reader: Option<Component>,
    pub served_at: Option<SocketAddr>,
}

impl Leaf {
    /// Whether it is shown to the server that trusts its CA's file. Whoever is shown one of the
    /// others may trust another CA.
    pub fn must_be_trusted(&self) -> bool {
        matches!(self.location, Location::Kubeconfig(_))
            || ["front-proxy-client", "etcd-peer", "etcd-healthcheck-client"].contains(&self.name)
    }

    /// The name of the CA that its kubeconfig has of its own.
    pub fn own_ca_name(&self) -> &'static str {
        match self.name {
            "admin.conf" => "ca-in-admin.conf",
            "super-admin.conf" => "ca-in-super-admin.conf",
            "scheduler.conf" => "ca-in-scheduler.conf",
            _ => "ca-in-controller-manager.conf",
        }
    }
}

/// A name, a component with the flags that give its files, and kubeadm's path for it.
struct Row(&'static str, Option<(Component, &'static str, &'static str)>, &'static str);

const CA: Row = Row("ca", Some((ApiServer, "client-ca-file", "")), "pki/ca.crt");
const FRONT_PROXY_CA: Row = Row(
    "front-proxy-ca",
    Some((ApiServer, "requestheader-client-ca-file", "")),
    "pki/front-proxy-ca.crt",
);
const ETCD_CA: Row = Row("etcd-ca", Some((Etcd, "trusted-ca-file", "")), "pki/etcd/ca.crt");
const ETCD_PEER_CA: Row =
    Row("etcd-ca", Some((Etcd, "peer-trusted-ca-file", "")), "pki/etcd/ca.crt");
const ETCD_CLIENT_CA: Row = Row("etcd-ca", Some((ApiServer, "etcd-cafile", "")), "pki/etcd/ca.crt");

/// In the order in which a control plane needs them to start.
#[rustfmt::skip]
const LEAVES: [(Row, Row); 11] = [
    (Row("etcd-peer", Some((Etcd, "peer-cert-file", "peer-key-file")), "pki/etcd/peer.crt"), ETCD_PEER_CA),
    (Row("etcd-server", Some((Etcd, "cert-file", "key-file")), "pki/etcd/server.crt"), ETCD_CA),
    (Row("apiserver-etcd-client", Some((ApiServer, "etcd-certfile", "etcd-keyfile")), "pki/apiserver-etcd-client.crt"), ETCD_CLIENT_CA),
    (Row("apiserver", Some((ApiServer, "tls-cert-file", "tls-private-key-file")), "pki/apiserver.crt"), CA),
    (Row("controller-manager.conf", Some((ControllerManager, "kubeconfig", "")), "controller-manager.conf"), CA),
    (Row("scheduler.conf", Some((Scheduler, "kubeconfig", "")), "scheduler.conf"), CA),
    (Row("apiserver-kubelet-client", Some((ApiServer, "kubelet-client-certificate", "kubelet-client-key")), "pki/apiserver-kubelet-client.crt"), CA),
    (Row("front-proxy-client", Some((ApiServer, "proxy-client-cert-file", "proxy-client-key-file")), "pki/front-proxy-client.crt"), FRONT_PROXY_CA),
    (Row("etcd-healthcheck-client", None, "pki/etcd/healthcheck-client.crt"), ETCD_CA),
    (Row("admin.conf", None, "admin.conf"), CA),
    (Row("super-admin.conf", None, "super-admin.conf"), CA),
];

/// None on a worker. A file that a flag names is listed whether or not it exists; one that no flag
/// names, only if it is where kubeadm puts it.
pub fn leaves(pods: &[StaticPod], exists: impl Fn(&Path) -> bool) -> Vec<Leaf> {
    let default = |row: &Row| Path::new(KUBEADM_DIR).join(row.2);
    if pods.is_empty() && !exists(&Path::new(KUBEADM_DIR).join("pki/apiserver.key")) {
        return Vec::new();
    }
    let pod = |row: &Row| pods.iter().find(|pod| Some(pod.component) == row.1.map(|by| by.0));
    let named = |row: &Row| pod(row)?.file(row.1?.1);
    let leaf = |(row, ca): &(Row, Row)| {
        let ca = CaFile { name: ca.0, path: named(ca).unwrap_or_else(|| default(ca)) };
        let usual = match row.0 {
            "etcd-healthcheck-client" => ca.path.with_file_name("healthcheck-client.crt"),
            _ => default(row),
        };
        let path = named(row).or_else(|| exists(&usual).then_some(usual))?;
        let location = if row.0.ends_with(".conf") {
            Location::Kubeconfig(path)
        } else {
            let key = pod(row).zip(row.1).and_then(|(pod, by)| pod.file(by.2));
            Location::Files {
                key: key.unwrap_or_else(|| path.with_extension("key")),
                certificate: path,
            }
        };
        let served_at = pod(row).and_then(|pod| match row.0 {
            "apiserver" => pod.secure_address(),
            "etcd-server" => pod.listen_address("listen-client-urls"),
            "etcd-peer" => pod.listen_address("listen-peer-urls"),
            _ => None,
        });
        Some(Leaf { name: row.0, location, ca, reader: row.1.map(|by| by.0), served_at })
    };
    LEAVES.iter().filter_map(leaf).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_has_none_even_with_a_copy_of_the_admin_kubeconfig() {
        assert_eq!(leaves(&[], |path| !path.ends_with("apiserver.key")), []);
        assert_eq!(leaves(&[], |_| true).len(), 11);
    }

    #[test]
    fn a_flag_outranks_the_usual_path_and_what_it_names_must_exist() {
        let manifest = "spec: {containers: [{command: [etcd, --cert-file=/e/s.pem, --key-file=/e/k.pem, \
            --trusted-ca-file=/e/ca.pem, '--listen-client-urls=http://[::1]:1,https://0.0.0.0:2379']}]}";
        let pods = [StaticPod::parse("m".as_ref(), manifest.as_bytes()).unwrap()];
        let found = leaves(&pods, |path| path == Path::new("/e/healthcheck-client.crt"));
        let [server, healthcheck] = &found[..] else { panic!("{found:?}") };
        let files = Location::Files { certificate: "/e/s.pem".into(), key: "/e/k.pem".into() };
        assert_eq!((&server.location, server.served_at), (&files, "127.0.0.1:2379".parse().ok()));
        assert_eq!((&healthcheck.ca.path, healthcheck.reader), (&"/e/ca.pem".into(), None));
    }
}
