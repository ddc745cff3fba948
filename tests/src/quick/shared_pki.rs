//! A control-plane node that follows `shared_pki`, and the cluster that it asks.

use nodekeeper_sim::{Ca, Collection, Login, Time, Validity};
use serde_json::json;
use time::format_description::well_known::Rfc3339;

use super::{Node, PKI};

pub const SHARED_PKI: &str = "/etc/kubernetes/shared-pki";
pub const FOLLOW_SHARED_PKI: &str =
    "control_plane = { renew = true, shared_pki = \"/etc/kubernetes/shared-pki\" }\n";

impl Node {
    /// A control plane that has not registered its kubelet, with its present CAs published.
    pub fn with_shared_pki() -> Self {
        let node = Self::new();
        node.make_control_plane(Validity::fresh());
        let admin = node.ca.client("kubernetes-admin", "system:masters", Validity::fresh());
        node.write_kubeconfig("/etc/kubernetes/admin.conf", Login::Embedded(&admin));
        let flags = format!(
            "--kubeconfig=/etc/kubernetes/controller-manager.conf --root-ca-file={PKI}/ca.crt \
             --cluster-signing-cert-file={PKI}/ca.crt --cluster-signing-key-file={PKI}/ca.key"
        );
        node.write_manifest("kube-controller-manager", &flags);
        node.publish_own_pki();
        node.configure(FOLLOW_SHARED_PKI);
        node
    }

    /// Copies to `shared_pki` those of the eight files that the node has.
    pub fn publish_own_pki(&self) {
        let cas = ["ca", "front-proxy-ca", "etcd/ca"]
            .map(|ca| [".crt", ".key"].map(|end| ca.to_owned() + end));
        for name in cas.iter().flatten().map(String::as_str).chain(["sa.key", "sa.pub"]) {
            if let Some(content) = self.try_read(&format!("{PKI}/{name}")) {
                self.write(&format!("{SHARED_PKI}/{name}"), content);
            }
        }
    }

    /// The first of the `cas` is to sign. The stand-in accepts them all, and gives them to pods.
    pub fn publish(&self, cas: &[&Ca]) {
        let bundle: String = cas.iter().map(|ca| ca.cert_pem()).collect();
        self.write_pair(&format!("{SHARED_PKI}/ca.crt"), &bundle, cas[0].key_pem());
        self.api.publish_root_cas(&bundle);
        for ca in cas.iter().rev() {
            self.api.rotate_ca(ca);
        }
    }

    /// Lists a live worker that trusts `cas`. Its certificate is from `issuer`, if from any of them.
    pub fn list_worker(&self, name: &str, cas: &[&Ca], issuer: Option<&Ca>) {
        let now = Time::now_utc().replace_nanosecond(0).unwrap().format(&Rfc3339).unwrap();
        let cas =
            Vec::from_iter(cas.iter().map(|ca| json!({"key": ca.key_hash(), "not_before": now})));
        let report = json!({
            "version": 1, "healthy": true, "kubelet_cas": {"server": cas, "clients": cas},
            "client_issuer": issuer.map_or("none".to_owned(), Ca::key_hash), "serving_issuer": "none",
        });
        let mut metadata = json!({"name": name, "creationTimestamp": now});
        let spec = json!({"renewTime": now, "leaseDurationSeconds": 3600});
        self.api.add_to_list(Collection::Leases, json!({"metadata": metadata, "spec": spec}));
        metadata["annotations"] = json!({"nodekeeper/report": report.to_string()});
        metadata["managedFields"] = json!([{"manager": "nodekeeper-report", "time": now}]);
        self.api.add_to_list(Collection::Nodes, json!({"metadata": metadata}));
    }

    /// The file that the controller manager's manifest tells it to sign from.
    pub fn signing_file(&self) -> String {
        let manifest = self.read("/etc/kubernetes/manifests/kube-controller-manager.yaml");
        let (_, rest) = manifest.split_once("--cluster-signing-cert-file=").expect("the flag");
        rest.split_whitespace().next().expect("its value").to_owned()
    }

    /// Every file is as it should be once `cas` are trusted, and the first of them signs.
    #[track_caller]
    pub fn assert_follows(&self, cas: &[&Ca]) {
        let signer = cas[0];
        assert_eq!(
            self.read(&format!("{PKI}/ca.crt")),
            cas.iter().map(|ca| ca.cert_pem()).collect::<String>()
        );
        assert!(signer.info().matches_key(self.read(&format!("{PKI}/ca.key"))));
        assert_eq!(self.mode(&format!("{PKI}/ca.key")), 0o600);
        assert_eq!(self.read(&self.signing_file()), signer.cert_pem());
        assert_eq!(self.exists(&format!("{PKI}/ca-signing.crt")), cas.len() > 1);
        for path in Self::leaves_of_the_cluster_ca() {
            assert!(signer.issued(&self.leaf(path)), "{path}");
            if path.ends_with(".conf") {
                let embedded = self.embedded_cas(path);
                assert_eq!(embedded.matches("BEGIN").count(), cas.len(), "{path}");
                assert!(cas.iter().all(|ca| embedded.contains(ca.cert_pem())), "{path}");
            }
        }
    }

    pub fn leaves_of_the_cluster_ca() -> impl Iterator<Item = &'static str> {
        let leaves = super::CONTROL_PLANE_LEAVES.into_iter();
        leaves.filter(|path| !path.contains("etcd") && !path.contains("proxy"))
    }
}
