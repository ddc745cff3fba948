//! The programs whose flags and habits we know.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    /// It comes before the next two, which may reach the API server through its address.
    KubeVip,
    ControllerManager,
    Scheduler,
}

impl Component {
    const ALL: [Self; 5] =
        [Self::Etcd, Self::ApiServer, Self::KubeVip, Self::ControllerManager, Self::Scheduler];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }

    /// The name of its program, and usually of its container and its manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::KubeVip => "kube-vip",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// Whether a node that runs it is a control-plane node. Workers run kube-vip too.
    pub fn makes_a_control_plane(self) -> bool {
        self != Self::KubeVip
    }

    /// These elect a leader and keep no state, so another node takes over meanwhile.
    pub fn is_safe_to_restart(self) -> bool {
        matches!(self, Self::KubeVip | Self::ControllerManager | Self::Scheduler)
    }
}

impl std::fmt::Display for Component {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
