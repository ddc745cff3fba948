//! Kubelet's credentials, laid down as kubeadm and kubelet leave them.

use nodekeeper_sim::{CertInfo, Kubeconfig, Login, Pair, Validity};
use time::macros::format_description;

use super::Node;

pub const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
pub const CERT_DIR: &str = "/var/lib/kubelet/pki";
pub const CURRENT_PAIR: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

impl Node {
    /// What `kubeadm join` leaves behind, under the instance's private DNS name.
    pub fn join(&self, validity: Validity) -> Pair {
        self.join_as(&self.imds.instance().private_dns_name(), validity)
    }

    pub fn join_as(&self, name: &str, validity: Validity) -> Pair {
        let pair = self.ca.node(name, validity);
        self.api.put_node(name, Some(&self.imds.instance().provider_id()));
        self.install_pair(&pair);
        let login = Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR };
        self.write_kubeconfig(KUBECONFIG, login);
        pair
    }

    /// Adds a dated file to kubelet's store, makes it current, and returns its path.
    pub fn install_pair(&self, pair: &Pair) -> String {
        let format = format_description!("[year]-[month]-[day]-[hour]-[minute]-[second]");
        let issued = pair.info().validity.not_before;
        let mut names = (0..).map(|seconds| {
            let stamp = (issued + time::Duration::seconds(seconds)).format(format);
            format!("{CERT_DIR}/kubelet-client-{}.pem", stamp.expect("a four-digit year"))
        });
        let file = names.find(|file| !self.exists(file)).expect("a free name");
        self.write(&file, pair.pem());
        self.set_mode(&file, 0o600);
        self.link(CURRENT_PAIR, &file);
        file
    }

    /// The text of a kubeconfig for this node's cluster.
    pub fn kubeconfig(&self, login: Login) -> String {
        Kubeconfig { server: self.api.url(), ca: &self.ca, login }.to_string()
    }

    pub fn write_kubeconfig(&self, path: &str, login: Login) {
        self.write(path, self.kubeconfig(login));
        self.set_mode(path, 0o600);
    }

    /// The store's current certificate, which must come with its key.
    #[track_caller]
    pub fn certificate(&self) -> CertInfo {
        let pem = self.read(CURRENT_PAIR);
        let certificate = CertInfo::from_pem(&pem).expect("a certificate in the store");
        assert!(certificate.matches_key(&pem), "{certificate:?} is stored without its key");
        certificate
    }
}
