//! The static pods of a control-plane node, seen through containerd and so with no API server.

use super::member::Member;
use crate::lab::eventually;

const CTR: &str = "ctr --namespace k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Component; 4] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of its container, its manifest and its leader Lease.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    fn health_url(self) -> &'static str {
        match self {
            Self::Etcd => "http://127.0.0.1:2381/health",
            Self::ApiServer => "https://127.0.0.1:6443/readyz",
            Self::ControllerManager => "https://127.0.0.1:10257/healthz",
            Self::Scheduler => "https://127.0.0.1:10259/healthz",
        }
    }
}

impl Member {
    /// The ID of the component's running container, which is new after each restart.
    pub fn container_id(&self, component: Component) -> Option<String> {
        let filter = format!(r#"'labels."io.kubernetes.container.name"=={}'"#, component.name());
        let containers = self.sh(&format!("{CTR} containers list --quiet {filter}"));
        let tasks = self.sh(&format!("{CTR} tasks list"));
        let runs = |id: &&str| tasks.lines().any(|t| t.starts_with(id) && t.contains("RUNNING"));
        containers.lines().find(runs).map(str::to_owned)
    }

    /// Waits until each of these passes its own health check.
    #[track_caller]
    pub fn await_static_pods(&self, components: &[Component]) {
        for component in components {
            let what = format!("{} is healthy", component.name());
            eventually(&what, || self.fetch(component.health_url())?.success());
        }
    }

    /// Kills the container, and waits until the one that kubelet starts is healthy. Kubelet waits
    /// 10 s before a pod's second restart, and twice as long before each further one.
    #[track_caller]
    pub fn restart_static_pod(&self, component: Component) {
        self.replace_container(component, |id| {
            self.sh(&format!("{CTR} tasks kill --signal KILL {id}"));
        });
    }

    /// Replaces `old`, which must be in the manifest, and waits until the new pod is healthy.
    #[track_caller]
    pub fn edit_manifest(&self, component: Component, old: &str, new: &str) {
        let path = format!("/etc/kubernetes/manifests/{}.yaml", component.name());
        let manifest = self.read(&path);
        assert!(manifest.contains(old), "no {old:?} in:\n{manifest}");
        self.replace_container(component, |_| self.replace(&path, manifest.replace(old, new)));
    }

    #[track_caller]
    fn replace_container(&self, component: Component, cause: impl FnOnce(&str)) {
        let name = component.name();
        let old = eventually(&format!("{name} runs"), || self.container_id(component).ok_or("no"));
        cause(&old);
        eventually(&format!("{name} has a new container"), || match self.container_id(component) {
            Some(id) if id != old => Ok(()),
            Some(_) => Err("the old one still runs"),
            None => Err("none runs"),
        });
        self.await_static_pods(&[component]);
    }
}
