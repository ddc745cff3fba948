//! What an instance is launched with: user-data, and an image with or without the agent.

const CONTROL_PLANE: &str =
    include_str!("../../../../packaging/examples/user-data/control-plane.yaml");
const WORKER: &str = include_str!("../../../../packaging/examples/user-data/worker.yaml");

#[derive(Clone, Debug)]
pub struct Launch {
    pub(super) user_data: String,
    pub(super) config: String,
    pub(super) agent: bool,
}

impl Launch {
    /// The shipped `control-plane.yaml`.
    pub fn control_plane() -> Launch {
        Launch { user_data: CONTROL_PLANE.to_owned(), config: String::new(), agent: true }
    }

    /// The shipped `worker.yaml`.
    pub fn worker() -> Launch {
        Launch { user_data: WORKER.to_owned(), config: String::new(), agent: true }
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
