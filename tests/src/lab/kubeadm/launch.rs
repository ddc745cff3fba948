//! What an instance is launched with: user-data, and an image with or without the agent.

use std::net::Ipv4Addr;

use nodekeeper_sim::Instance;

use super::member::Member;
use super::vpc::TOKEN;
use crate::lab::{kubernetes_version, previous_kubernetes_version};

const CONTROL_PLANE: &str =
    include_str!("../../../../packaging/examples/user-data/control-plane-manual.yaml");
const WORKER: &str = include_str!("../../../../packaging/examples/user-data/worker-token.yaml");
const ENROLLING_WORKER: &str = include_str!("../../../../packaging/examples/user-data/worker.yaml");

#[derive(Clone, Debug)]
pub struct Launch {
    pub(super) user_data: String,
    pub(super) config: String,
    pub(super) kubernetes: String,
    pub(super) agent: bool,
    pub(super) approver: bool,
    /// Its address is replaced with the one below.
    pub(super) instance: Option<Instance>,
    /// By default, the next one of the subnet.
    pub(super) address: Option<Ipv4Addr>,
}

impl Launch {
    /// The shipped `control-plane-manual.yaml`.
    pub fn control_plane() -> Launch {
        Launch::from_user_data(CONTROL_PLANE)
    }

    /// The shipped `worker-token.yaml`.
    pub fn worker() -> Launch {
        Launch::from_user_data(WORKER)
    }

    /// The shipped `worker.yaml`.
    pub fn enrolling_worker() -> Launch {
        Launch::from_user_data(ENROLLING_WORKER)
    }

    fn from_user_data(text: &str) -> Launch {
        Launch {
            user_data: text.to_owned(),
            config: String::new(),
            kubernetes: kubernetes_version(),
            agent: true,
            approver: false,
            instance: None,
            address: None,
        }
    }

    /// With the approver's package too, which calls STS and EC2 at `url`.
    pub fn with_approver(self, url: &str) -> Launch {
        self.with_approver_at(url, url)
    }

    pub(super) fn with_approver_at(self, sts: &str, ec2: &str) -> Launch {
        let endpoints = format!(
            "aws.endpoints = {{ imds = '@IMDS@', sts = '{sts}', ec2 = '{ec2}' }}\n      [[nodes]]"
        );
        Launch { approver: true, ..self.replacing("[[nodes]]", &endpoints) }
    }

    /// One minor version behind. The test must have [`PreviousKubernetes`](crate::lab::Need).
    pub fn with_previous_kubernetes(self) -> Launch {
        Launch { kubernetes: previous_kubernetes_version(), ..self }
    }

    pub fn on(self, instance: Instance) -> Launch {
        Launch { instance: Some(instance), ..self }
    }

    /// On the address that a terminated instance had.
    pub fn at(self, address: Ipv4Addr) -> Launch {
        Launch { address: Some(address), ..self }
    }

    /// Fills in the token and the hash that [`Launch::worker`] needs to join this cluster.
    pub fn with_token(self, control_plane: &Member) -> Launch {
        let command = control_plane.sh("kubeadm token create --print-join-command");
        let hash = command.split_whitespace().find(|word| word.starts_with("sha256:"));
        self.replacing("abcdef.0123456789abcdef", TOKEN)
            .replacing("sha256:HASH", hash.expect("the hash of the CA's key"))
    }

    /// With one more entry in the user-data's `write_files`.
    pub fn with_file(self, path: &str, content: &str) -> Launch {
        let entry = serde_json::json!({ "path": path, "content": content });
        self.replacing("write_files:\n", &format!("write_files:\n  - {entry}\n"))
    }

    /// Other user-data: `old`, which must be there, gives way to `new`.
    #[track_caller]
    pub fn replacing(mut self, old: &str, new: &str) -> Launch {
        assert!(self.user_data.contains(old), "no {old:?} in:\n{}", self.user_data);
        self.user_data = self.user_data.replace(old, new);
        self
    }

    /// More configuration for the agent, as [`Member::configure`](super::Member::configure) gives.
    pub fn configured(self, config: &str) -> Launch {
        Launch { config: config.to_owned(), ..self }
    }

    /// A stock kubeadm node, under the name from DHCP. The agent's configuration is still written,
    /// so `install_agent` is all that it takes to add the agent later.
    pub fn without_agent(self) -> Launch {
        Launch { agent: false, ..self.replacing("nodekeeper wait --timeout 10m", "true") }
    }

    /// Puts `command` in the place of `kubeadm init` and its flags, which end the file.
    pub(super) fn instead_of_init(self, command: &str) -> Launch {
        let (before, _) = self.user_data.rsplit_once("kubeadm init").expect("a kubeadm init");
        Launch { user_data: format!("{before}{command}\n"), ..self }
    }
}
