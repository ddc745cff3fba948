//! Control-plane nodes as installers leave them, with their real paths, subjects and manifests.

mod checks;
mod issuing;
mod pod;
pub mod pods;

use std::collections::BTreeMap;

use nodekeeper_sim::{Ca, Pair, Validity};
use nodekeeper_tests::quick::{NAME, Node, PKI};
use rcgen::KeyPair;

pub use self::checks::findings;
#[cfg(feature = "all")]
pub use self::checks::{Certs, warnings};
pub use self::issuing::{LOCAL_SERVER, Profile, kubeconfig};
pub use self::pod::Pod;
use crate::{SCHEDULER, with_days_left};

pub const ADMIN: &str = "/etc/kubernetes/admin.conf";
pub const SUPER_ADMIN: &str = "/etc/kubernetes/super-admin.conf";
pub const CONTROLLER_MANAGER: &str = "/etc/kubernetes/controller-manager.conf";
pub const ETCD_CLIENT: &str = "/etc/kubernetes/pki/apiserver-etcd-client.crt";

pub const KUBESPRAY_PKI: &str = "/etc/kubernetes/ssl";
pub const KUBESPRAY_ETCD: &str = "/etc/ssl/etcd/ssl";
/// The API server's client certificate for etcd, on the host that the inventory calls `node1`.
pub const KUBESPRAY_ETCD_CLIENT: &str = "/etc/ssl/etcd/ssl/node-node1.pem";
pub const KUBESPRAY_KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";

/// Dereferences to its [`Node`].
pub struct Plane {
    node: Node,
    pub etcd_ca: Ca,
    /// By name.
    pub pods: BTreeMap<String, Pod>,
    /// The subject of each leaf that the installer gave the static pods and the operator, by path.
    pub leaves: BTreeMap<String, String>,
    /// The subject of each CA, by path.
    pub cas: BTreeMap<String, String>,
    /// The dates of those leaves.
    validity: Validity,
}

impl Plane {
    /// `kubeadm init`, with etcd as a static pod.
    pub fn kubeadm(days_left: i64) -> Self {
        let mut plane = Self::empty(days_left);
        plane.add_kubernetes(PKI);
        plane.add_etcd_client();
        plane.add_etcd();
        plane
    }

    /// The same with kube-vip, which Cluster API gives `super-admin.conf` on the first node and
    /// `admin.conf` on the others.
    pub fn cluster_api(days_left: i64, kubeconfig: &str) -> Self {
        let mut plane = Self::kubeadm(days_left);
        plane.put(pods::kube_vip(kubeconfig));
        if kubeconfig == ADMIN {
            plane.remove(SUPER_ADMIN);
            plane.leaves.remove(SUPER_ADMIN);
        }
        plane
    }

    /// etcd runs on other machines. Its CA's key is on this one too.
    pub fn external_etcd(days_left: i64) -> Self {
        let mut plane = Self::empty(days_left);
        plane.add_kubernetes(PKI);
        plane.add_etcd_client();
        let servers = "https://etcd-1.example.test:2379,https://etcd-2.example.test:2379";
        plane.put(pods::api_server().set("--etcd-servers", servers));
        plane
    }

    /// One of those machines. Its kubelet runs the one static pod, and joins no cluster.
    pub fn etcd_only(days_left: i64) -> Self {
        let mut plane = Self::empty(days_left);
        plane.add_etcd_client();
        plane.add_etcd();
        plane
    }

    /// kubeadm's files are in `ssl`, and etcd is a unit of the host with certificates from OpenSSL.
    pub fn kubespray(days_left: i64) -> Self {
        let mut plane = Self::empty(days_left);
        plane.add_kubernetes(KUBESPRAY_PKI);
        plane.link(PKI, KUBESPRAY_PKI);
        plane.add_kubespray_etcd();

        let config = "/etc/kubernetes/kubescheduler-config.yaml";
        plane.write(config, scheduler_config(SCHEDULER));
        let flag = format!("--config={config}");
        plane.put(pods::scheduler().command(&flag).mount_file(config, config));
        plane.write_kubespray_kubelet_config("/etc/kubernetes/manifests");
        plane
    }

    pub fn write_kubespray_kubelet_config(&self, manifests: &str) {
        let config = format!(
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
             authentication:\n  x509:\n    clientCAFile: {KUBESPRAY_PKI}/ca.crt\n\
             rotateCertificates: true\nstaticPodPath: \"{manifests}\"\n"
        );
        self.write(KUBESPRAY_KUBELET_CONFIG, config);
    }

    /// Adds a static pod, or replaces the one of that name.
    pub fn put(&mut self, pod: Pod) {
        self.write(&pod.path(), pod.to_yaml());
        self.pods.insert(pod.name.clone(), pod);
    }

    /// The key goes beside the certificate.
    pub fn put_pair(&self, path: &str, pair: &Pair) {
        self.write(&key_path(path), &pair.key_pem);
        self.set_mode(&key_path(path), 0o600);
        self.write(path, &pair.cert_pem);
    }

    /// A kubeconfig for this node's API server.
    pub fn put_kubeconfig(&self, path: &str, users: &[&Pair]) {
        self.write(path, kubeconfig(LOCAL_SERVER, self.ca.cert_pem(), users));
        self.set_mode(path, 0o600);
    }

    /// Gives one of the cluster CA's leaves a new key and these dates, as `kubeadm certs renew` does.
    pub fn reissue(&self, path: &str, validity: Validity) -> Pair {
        let pair = kubeadm_profile(path).signed_by(&self.ca, validity);
        self.put_leaf(path, &pair);
        pair
    }

    fn put_leaf(&self, path: &str, pair: &Pair) {
        if path.ends_with(".conf") {
            self.put_kubeconfig(path, &[pair]);
        } else {
            self.put_pair(path, pair);
        }
    }

    fn empty(days_left: i64) -> Self {
        Self {
            node: Node::new(),
            etcd_ca: Ca::new("etcd-ca"),
            pods: BTreeMap::new(),
            leaves: BTreeMap::new(),
            cas: BTreeMap::new(),
            validity: with_days_left(days_left),
        }
    }

    fn add_ca(&mut self, path: &str, ca: &Ca) {
        self.put_pair(path, &Pair { cert_pem: ca.cert_pem().into(), key_pem: ca.key_pem().into() });
        self.cas.insert(path.to_owned(), ca.info().common_name);
    }

    fn add_leaf(&mut self, path: &str, profile: Profile, ca: &Ca) {
        let pair = profile.signed_by(ca, self.validity);
        self.put_leaf(path, &pair);
        self.leaves.insert(path.to_owned(), pair.info().common_name);
    }

    fn add_kubeadm_leaf(&mut self, path: &str, ca: &Ca) {
        self.add_leaf(path, kubeadm_profile(path), ca);
    }

    /// All but what has to do with etcd.
    fn add_kubernetes(&mut self, pki: &str) {
        self.join(Validity::fresh());
        let (ca, proxy_ca) = (self.ca.clone(), Ca::new("front-proxy-ca"));
        self.add_ca(&format!("{pki}/ca.crt"), &ca);
        self.add_ca(&format!("{pki}/front-proxy-ca.crt"), &proxy_ca);
        self.add_kubeadm_leaf(&format!("{pki}/apiserver.crt"), &ca);
        self.add_kubeadm_leaf(&format!("{pki}/apiserver-kubelet-client.crt"), &ca);
        self.add_kubeadm_leaf(&format!("{pki}/front-proxy-client.crt"), &proxy_ca);
        for path in [ADMIN, SUPER_ADMIN, CONTROLLER_MANAGER, SCHEDULER] {
            self.add_kubeadm_leaf(path, &ca);
        }
        let key = KeyPair::generate().unwrap();
        self.write(&format!("{pki}/sa.key"), key.serialize_pem());
        self.write(&format!("{pki}/sa.pub"), key.public_key_pem());
        // The system's roots are mounted too. They are not the control plane's, and some have ended.
        let root = Ca::with_validity("a-public-root", Validity::expired());
        self.write("/etc/ssl/certs/ca-certificates.crt", root.cert_pem());

        self.put(pods::api_server_in(pki));
        self.put(pods::controller_manager_in(pki));
        self.put(pods::scheduler());
    }

    fn add_etcd_client(&mut self) {
        let ca = self.etcd_ca.clone();
        self.add_ca(&format!("{PKI}/etcd/ca.crt"), &ca);
        self.add_kubeadm_leaf(ETCD_CLIENT, &ca);
    }

    fn add_etcd(&mut self) {
        let ca = self.etcd_ca.clone();
        for name in ["server", "peer", "healthcheck-client"] {
            self.add_kubeadm_leaf(&format!("{PKI}/etcd/{name}.crt"), &ca);
        }
        self.put(pods::etcd());
    }

    fn add_kubespray_etcd(&mut self) {
        let (ca, ca_file) = (self.etcd_ca.clone(), format!("{KUBESPRAY_ETCD}/ca.pem"));
        let profile = |role| {
            Profile::server(&format!("etcd-{role}-node1"), &["localhost", "127.0.0.1"])
                .also_client()
        };
        self.add_ca(&ca_file, &ca);
        self.add_leaf(KUBESPRAY_ETCD_CLIENT, profile("node"), &ca);
        // No static pod reads these two.
        for role in ["member", "admin"] {
            let pair = profile(role).signed_by(&ca, self.validity);
            self.put_pair(&format!("{KUBESPRAY_ETCD}/{role}-node1.pem"), &pair);
        }
        self.put(
            pods::api_server_in(KUBESPRAY_PKI)
                .set("--etcd-cafile", &ca_file)
                .set("--etcd-certfile", KUBESPRAY_ETCD_CLIENT)
                .set("--etcd-keyfile", &key_path(KUBESPRAY_ETCD_CLIENT))
                .mount_dir(KUBESPRAY_ETCD, KUBESPRAY_ETCD),
        );
    }
}

impl std::ops::Deref for Plane {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// What kubeadm puts in the file at `path`.
pub fn kubeadm_profile(path: &str) -> Profile {
    let admins = "kubeadm:cluster-admins";
    match path.rsplit('/').next().unwrap() {
        "apiserver.crt" => {
            Profile::server("kube-apiserver", &[NAME, "kubernetes", "10.96.0.1", "127.0.0.1"])
        }
        "apiserver-kubelet-client.crt" => {
            Profile::client("kube-apiserver-kubelet-client").in_group(admins)
        }
        "front-proxy-client.crt" => Profile::client("front-proxy-client"),
        "apiserver-etcd-client.crt" => Profile::client("kube-apiserver-etcd-client"),
        "server.crt" | "peer.crt" => {
            Profile::server(NAME, &[NAME, "localhost", "127.0.0.1"]).also_client()
        }
        "healthcheck-client.crt" => Profile::client("kube-etcd-healthcheck-client"),
        "admin.conf" => Profile::client("kubernetes-admin").in_group(admins),
        "super-admin.conf" => Profile::client("kubernetes-super-admin").in_group("system:masters"),
        "controller-manager.conf" => Profile::client("system:kube-controller-manager"),
        "scheduler.conf" => Profile::client("system:kube-scheduler"),
        other => panic!("kubeadm writes no {other}"),
    }
}

/// What the scheduler's `--config` holds.
pub fn scheduler_config(kubeconfig: &str) -> String {
    format!(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n\
         clientConnection:\n  kubeconfig: \"{kubeconfig}\"\n"
    )
}

/// `a.key` for `a.crt`, and `a-key.pem` for `a.pem`.
fn key_path(certificate: &str) -> String {
    certificate.replace(".pem", "-key.pem").replace(".crt", ".key")
}
