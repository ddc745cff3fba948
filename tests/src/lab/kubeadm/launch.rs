//! What an instance is launched with: user-data, and an image with or without the agent.

use nodekeeper_sim::Instance;

const CONTROL_PLANE: &str =
    include_str!("../../../../packaging/examples/user-data/control-plane.yaml");
const WORKER: &str = include_str!("../../../../packaging/examples/user-data/worker-token.yaml");
const ENROLLING_WORKER: &str = include_str!("../../../../packaging/examples/user-data/worker.yaml");

#[derive(Clone, Debug)]
pub struct Launch {
    pub(super) user_data: String,
    pub(super) config: String,
    pub(super) agent: bool,
    pub(super) approver: bool,
    /// Its address is always the next one of the subnet.
    pub(super) instance: Option<Instance>,
}

impl Launch {
    /// The shipped `control-plane.yaml`.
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
            agent: true,
            approver: false,
            instance: None,
        }
    }

    /// With the approver's package too, which calls STS and EC2 at `url`.
    pub fn with_approver(self, url: &str) -> Launch {
        let endpoints = format!(
            "aws.endpoints = {{ imds = '@IMDS@', sts = '{url}', ec2 = '{url}' }}\n      [[nodes]]"
        );
        Launch { approver: true, ..self.replacing("[[nodes]]", &endpoints) }
    }

    pub fn on(self, instance: Instance) -> Launch {
        Launch { instance: Some(instance), ..self }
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
