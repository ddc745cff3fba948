//! A real control plane: etcd, kube-apiserver and kube-controller-manager, set up by kubeadm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodekeeper_sim::Ca;
use serde_json::Value;
use tempfile::TempDir;

use super::eventually;
use super::tools::{kubernetes_dir, kubernetes_version};
use crate::command::{Server, run, try_run};

pub const API_SERVER: &str = "https://10.0.0.1:6443";
pub const BOOTSTRAP_TOKEN: &str = "labtok.0123456789abcdef";
pub const BOOTSTRAP_USER: &str = "system:bootstrap:labtok";
/// The kubelet configuration that the cluster hands to joining nodes.
pub const KUBELET_CONFIG: &str = include_str!("files/kubelet.yaml");

/// What kube-controller-manager does with certificate requests.
#[derive(Clone, Copy, Debug)]
pub enum Controllers {
    /// Approves, and signs for this Go duration.
    Signing(&'static str),
    ApprovingOnly,
}

impl Controllers {
    pub const STOCK: Controllers = Controllers::Signing("8760h");
}

/// Start it only inside [`isolated`](super::isolated): it takes fixed addresses.
pub struct Cluster {
    controllers: Option<Server>,
    api: Option<Server>,
    etcd: Server,
    dir: TempDir,
}

impl Cluster {
    pub fn start() -> Cluster {
        super::isolation::assert_inside();
        // The control plane's address and the node's. kubeadm refuses loopback addresses.
        for address in ["10.0.0.1/32", "10.0.0.5/32"] {
            run(Command::new("ip").args(["address", "add", address, "dev", "lo"]));
        }
        let dir = TempDir::new().expect("a directory for the control plane");
        let etcd = Server::start(Command::new("etcd").current_dir(&dir).args([
            "--listen-client-urls=http://127.0.0.1:2379",
            "--advertise-client-urls=http://127.0.0.1:2379",
        ]));
        let mut cluster = Cluster { controllers: None, api: None, etcd, dir };

        let config = include_str!("files/kubeadm.yaml")
            .replace("@TOKEN@", BOOTSTRAP_TOKEN)
            .replace("@VERSION@", &kubernetes_version());
        fs::write(cluster.path("kubeadm.yaml"), config + KUBELET_CONFIG).expect("a kubeadm file");
        for phase in ["certs ca", "certs apiserver", "kubeconfig super-admin"] {
            cluster.kubeadm_phase(phase);
        }
        // Out of the way, since an agent may use this /etc next.
        run(Command::new("sh").args(["-c", "mv /etc/kubernetes/* ."]).current_dir(&cluster.dir));

        let ca = cluster.ca();
        cluster.set_signer(&ca);
        cluster.set_client_cas(&[&ca]);
        cluster.start_api();
        cluster.kubeadm_phase("upload-config kubeadm --kubeconfig super-admin.conf");
        cluster.kubeadm_phase("bootstrap-token --kubeconfig super-admin.conf");
        cluster.upload_kubelet_config();
        cluster.set_controllers(Controllers::STOCK);
        cluster
    }

    /// One of its files, such as `pki/ca.key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(kubernetes_dir().join(program));
        command.current_dir(&self.dir).env("HOME", self.dir.path()).args(words.split_whitespace());
        command
    }

    fn kubeadm_phase(&self, phase: &str) {
        run(&mut self.command("kubeadm", &format!("init phase {phase} --config kubeadm.yaml")));
    }

    /// By hand, because kubeadm's phase for it waits for a control-plane Node.
    fn upload_kubelet_config(&self) {
        let stock = "staticPodPath: /etc/kubernetes/manifests\nrotateCertificates: true\n";
        fs::write(self.path("kubelet"), format!("{KUBELET_CONFIG}{stock}")).expect("a file");
        let create = |what: &str| self.kubectl(&format!("--namespace kube-system create {what}"));
        create("configmap kubelet-config --from-file kubelet");
        create("role join --verb get --resource configmaps --resource-name kubelet-config");
        create("rolebinding join --role join --group system:bootstrappers --group system:nodes");
    }

    /// For the controllers' next start.
    pub fn set_signer(&self, ca: &Ca) {
        fs::write(self.path("signer.crt"), ca.cert_pem()).expect("a file");
        fs::write(self.path("signer.key"), ca.key_pem()).expect("a file");
    }

    /// For the API server's next start.
    pub fn set_client_cas(&self, cas: &[&Ca]) {
        let bundle: String = cas.iter().map(|ca| ca.cert_pem()).collect();
        fs::write(self.path("client-ca.crt"), bundle).expect("a file");
    }

    pub fn start_api(&mut self) {
        let flags = "--etcd-servers=http://127.0.0.1:2379 --bind-address=10.0.0.1 \
            --advertise-address=10.0.0.1 --endpoint-reconciler-type=none \
            --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
            --enable-bootstrap-token-auth --client-ca-file=client-ca.crt \
            --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key \
            --service-account-issuer=lab --service-account-key-file=pki/apiserver.key \
            --service-account-signing-key-file=pki/apiserver.key \
            --service-cluster-ip-range=10.96.0.0/16";
        self.api = Some(Server::start(&mut self.command("kube-apiserver", flags)));
        eventually("the API server is ready", || self.try_kubectl("get --raw /readyz"));
    }

    /// Stops the controllers too, as on a control-plane node that is off. etcd keeps its data.
    pub fn stop_api(&mut self) {
        self.controllers = None;
        self.api = None;
    }

    pub fn signal_etcd(&self, signal: Signal) {
        let pid = Pid::from_raw(self.etcd.pid().try_into().expect("a process ID"));
        kill(pid, signal).expect("etcd runs");
    }

    /// Starts kube-controller-manager afresh.
    pub fn set_controllers(&mut self, controllers: Controllers) {
        let signing = match controllers {
            Controllers::Signing(duration) => format!(
                ",csrsigning --cluster-signing-duration={duration} \
                 --cluster-signing-cert-file=signer.crt --cluster-signing-key-file=signer.key"
            ),
            Controllers::ApprovingOnly => String::new(),
        };
        let flags = format!(
            "--kubeconfig=super-admin.conf --leader-elect=false --secure-port=0 \
             --controllers=bootstrapsigner,csrapproving{signing}"
        );
        self.controllers = None;
        self.controllers =
            Some(Server::start(&mut self.command("kube-controller-manager", &flags)));
    }

    /// kubectl as the administrator. `words` is split at white space.
    pub fn kubectl_command(&self, words: &str) -> Command {
        self.command("kubectl", &format!("--kubeconfig super-admin.conf {words}"))
    }

    pub fn try_kubectl(&self, words: &str) -> Result<String, String> {
        try_run(&mut self.kubectl_command(words))
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        run(&mut self.kubectl_command(words))
    }

    /// Every object of a kind, such as `nodes` or `csr`.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let json = self.kubectl(&format!("get {kind} --output json"));
        let list: Value = serde_json::from_str(&json).expect("kubectl prints JSON");
        list["items"].as_array().expect("a list").clone()
    }

    /// Who sent each certificate request, oldest first.
    pub fn requesters(&self) -> Vec<String> {
        let sorted = "--sort-by .metadata.creationTimestamp";
        let users = self.kubectl(&format!("get csr {sorted} -o jsonpath={{..spec.username}}"));
        users.split_whitespace().map(str::to_owned).collect()
    }

    /// The user that the API server takes the holder of this certificate and key for.
    pub fn whoami(&self, pair: &str) -> Result<String, String> {
        fs::write(self.path("client.pem"), pair).expect("a file");
        let words = format!(
            "--server {API_SERVER} --certificate-authority pki/ca.crt \
             --client-certificate client.pem --client-key client.pem \
             auth whoami --output jsonpath={{.status.userInfo.username}}"
        );
        try_run(&mut self.command("kubectl", &words))
    }

    /// How many requests the running API server has answered `Unauthorized`.
    pub fn unauthorized_requests(&self) -> usize {
        let log = self.api.as_ref().expect("the API server runs").log();
        log.matches("Unable to authenticate the request").count()
    }

    pub fn ca(&self) -> Ca {
        let read = |name| fs::read_to_string(self.path(name)).expect("kubeadm made a CA");
        Ca::from_pem(&read("pki/ca.crt"), &read("pki/ca.key"))
    }
}
