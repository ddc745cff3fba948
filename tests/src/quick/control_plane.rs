//! A control-plane node's certificates and manifests, laid down as kubeadm leaves them.

use base64::prelude::*;
use nodekeeper_sim::{Ca, CertInfo, Login, Validity};

use super::Node;

pub const PKI: &str = "/etc/kubernetes/pki";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const CONTROL_PLANE_LEAVES: [&str; 11] = [
    "/etc/kubernetes/pki/apiserver.crt",
    "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
    "/etc/kubernetes/pki/front-proxy-client.crt",
    "/etc/kubernetes/pki/apiserver-etcd-client.crt",
    "/etc/kubernetes/pki/etcd/server.crt",
    "/etc/kubernetes/pki/etcd/peer.crt",
    "/etc/kubernetes/pki/etcd/healthcheck-client.crt",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
];

impl Node {
    /// The eleven leaves, all with these dates, their three CAs, and the manifests that name them.
    pub fn make_control_plane(&self, validity: Validity) {
        let (front_proxy, etcd) = (Ca::new("front-proxy-ca"), Ca::new("etcd-ca"));
        for (name, ca) in [("ca", &self.ca), ("front-proxy-ca", &front_proxy), ("etcd/ca", &etcd)] {
            self.write_pair(&format!("{PKI}/{name}.crt"), ca.cert_pem(), ca.key_pem());
        }
        for path in CONTROL_PLANE_LEAVES {
            let ca = if path.contains("etcd") {
                &etcd
            } else if path.contains("proxy") {
                &front_proxy
            } else {
                &self.ca
            };
            let pair = match path.ends_with("server.crt") {
                true => ca.server_with_validity(&["kubernetes.default", "10.96.0.1"], validity),
                false => ca.client(path.rsplit('/').next().expect("a name"), "a-group", validity),
            };
            match path.ends_with(".conf") {
                true => self.write_kubeconfig(path, Login::Embedded(&pair)),
                false => self.write_pair(path, &pair.cert_pem, &pair.key_pem),
            }
        }
        let flags = format!("--tls-cert-file={PKI}/apiserver.crt --client-ca-file={PKI}/ca.crt");
        self.write_manifest("kube-apiserver", &flags);
        for name in ["controller-manager", "scheduler"] {
            let flags = format!("--kubeconfig=/etc/kubernetes/{name}.conf --secure-port=0");
            self.write_manifest(&format!("kube-{name}"), &flags);
        }
    }

    pub fn write_manifest(&self, program: &str, flags: &str) {
        let flags: String =
            flags.split_whitespace().map(|flag| format!("    - {flag}\n")).collect();
        let head = format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {program} # a comment\n");
        let spec = format!("spec:\n  containers:\n  - command:\n    - {program}\n{flags}");
        self.write(&format!("{MANIFESTS}/{program}.yaml"), head + &spec);
    }

    /// The key goes beside the certificate.
    pub fn write_pair(&self, path: &str, certificate: &str, key: &str) {
        let key_path = path.replace(".crt", ".key");
        self.write(path, certificate);
        self.write(&key_path, key);
        self.set_mode(&key_path, 0o600);
    }

    /// The PEM of the certificate in a file or a kubeconfig, and that of its key.
    pub fn leaf_pem(&self, path: &str) -> [String; 2] {
        let text = self.read(path);
        if !path.ends_with(".conf") {
            return [text, self.read(&path.replace(".crt", ".key"))];
        }
        ["client-certificate-data: ", "client-key-data: "].map(|key| {
            let data = text.lines().find_map(|line| line.trim().strip_prefix(key)).expect(key);
            String::from_utf8(BASE64_STANDARD.decode(data).expect("base64")).expect("PEM")
        })
    }

    /// The PEM of the CAs in a kubeconfig.
    pub fn embedded_cas(&self, path: &str) -> String {
        let (text, key) = (self.read(path), "certificate-authority-data: ");
        let data = text.lines().find_map(|line| line.trim().strip_prefix(key)).expect(key);
        String::from_utf8(BASE64_STANDARD.decode(data).expect("base64")).expect("PEM")
    }

    /// The certificate there, which must come with its key.
    #[track_caller]
    pub fn leaf(&self, path: &str) -> CertInfo {
        let [certificate, key] = self.leaf_pem(path);
        let certificate = CertInfo::from_pem(certificate).expect("a certificate");
        assert!(certificate.matches_key(key), "{path} is without its key");
        certificate
    }
}
