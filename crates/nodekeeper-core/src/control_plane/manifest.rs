//! Reads a static pod's manifest: what each container runs, and which of the node's files it sees.

mod command;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::command::Command;
use super::annotation::{ANNOTATION, certificate_in};
use super::component::Component;
use crate::node::kubelet::absolute;
use crate::node::yaml;
use crate::{Fingerprint, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct StaticPod {
    pub name: String,
    pub namespace: String,
    pub manifest: PathBuf,
    /// When that file was last written, if that is known.
    pub written: Option<Time>,
    pub containers: Vec<Container>,
    pub has_host_network: bool,
    /// The certificate that the agent last restarted it for, by its annotation.
    pub restarted_for: Option<Fingerprint>,
}

/// A container's place in a list of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContainerId {
    pub pod: usize,
    pub container: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    /// The name that its process has.
    pub program: String,
    pub component: Option<Component>,
    /// The arguments of that process.
    pub args: Vec<String>,
    /// The words of a shell script that starts the program, which may name further files.
    pub(super) script: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) mounts: Vec<Mount>,
    working_dir: PathBuf,
}

/// A `hostPath` volume that a container mounts.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mount {
    pub in_container: PathBuf,
    pub on_node: PathBuf,
}

impl StaticPod {
    /// Reads the content of the file at `manifest`. The error says why it is no pod.
    pub fn parse(manifest: &Path, bytes: &[u8]) -> Result<Self, String> {
        let pod = yaml::read(bytes)?.value;
        let mut containers = Vec::new();
        for container in items(&pod["spec"]["containers"]) {
            containers.push(Container::parse(container, &pod));
        }
        if containers.is_empty() {
            return Err("it has no spec.containers".into());
        }
        // Only an init container with this policy goes on running.
        for container in items(&pod["spec"]["initContainers"]) {
            if container["restartPolicy"] == "Always" {
                containers.push(Container::parse(container, &pod));
            }
        }
        let metadata = &pod["metadata"];
        let file_stem = manifest.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: metadata["name"].as_str().unwrap_or(&file_stem).to_owned(),
            namespace: metadata["namespace"].as_str().unwrap_or("default").to_owned(),
            manifest: manifest.to_owned(),
            written: None,
            containers,
            has_host_network: pod["spec"]["hostNetwork"] == true,
            restarted_for: metadata["annotations"][ANNOTATION].as_str().map(certificate_in),
        })
    }

    pub fn components(&self) -> impl Iterator<Item = Component> {
        self.containers.iter().filter_map(|container| container.component)
    }

    /// Whether it runs a program that is safe to restart, and neither etcd nor the API server.
    pub fn is_safe_to_restart(&self) -> bool {
        self.components().next().is_some() && self.components().all(Component::is_safe_to_restart)
    }

    /// The place of the container that runs a component, or else of the first.
    pub fn main_container(&self) -> usize {
        self.containers.iter().position(|one| one.component.is_some()).unwrap_or(0)
    }

    /// Whether its file is named after it, as kubeadm's are and a copy is not.
    pub fn is_in_own_file(&self) -> bool {
        self.manifest.ends_with(format!("{}.yaml", self.name))
    }
}

impl ContainerId {
    /// Every container of `pods`.
    pub fn all(pods: &[StaticPod]) -> Vec<Self> {
        let mut all = Vec::new();
        for (pod, static_pod) in pods.iter().enumerate() {
            all.extend((0..static_pod.containers.len()).map(|container| Self { pod, container }));
        }
        all
    }

    /// The container that runs `component`. Of several, such as two schedulers, it is the one in
    /// the file that kubeadm writes.
    pub fn of(component: Component, pods: &[StaticPod]) -> Option<Self> {
        let mut candidates = Self::all(pods);
        candidates.retain(|id| id.among(pods).component == Some(component));
        let file_name = format!("{component}.yaml");
        let kubeadms = candidates.iter().find(|id| pods[id.pod].manifest.ends_with(&file_name));
        kubeadms.or(candidates.first()).copied()
    }

    pub fn among(self, pods: &[StaticPod]) -> &Container {
        &pods[self.pod].containers[self.container]
    }
}

impl Container {
    fn parse(container: &Value, pod: &Value) -> Self {
        let env = environment(container);
        let Command { program, component, args, script } = Command::of(container, &env);
        let mounts = items(&container["volumeMounts"]);
        Self {
            program,
            component,
            args,
            script,
            env,
            mounts: mounts.iter().filter_map(|mount| Mount::parse(mount, pod)).collect(),
            working_dir: container["workingDir"].as_str().unwrap_or("/").into(),
        }
    }

    /// The absolute form of a path that the container's program is given.
    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        absolute(&self.working_dir.join(path))
    }

    /// Where on the node the file is that the container sees at `path`. Of the mounts that hold
    /// it, the deepest counts. A path that none holds is tried as it stands.
    pub fn on_node(&self, path: &Path) -> PathBuf {
        let path = absolute(path);
        let holding = self.mounts.iter().filter(|mount| path.starts_with(&mount.in_container));
        let Some(mount) = holding.max_by_key(|mount| mount.in_container.components().count())
        else {
            return path;
        };
        let within_mount = path.strip_prefix(&mount.in_container).unwrap_or(&path);
        absolute(&mount.on_node.join(within_mount))
    }

    /// Whether what the container sees at `path` comes from the node.
    pub fn mounts(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| path.starts_with(&mount.in_container))
    }

    /// Whether the node's `file` is mounted by itself. The container then goes on seeing the file
    /// that was there at its start, even after another has been renamed over it.
    pub fn mounts_singly(&self, file: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.on_node == file)
    }
}

impl Mount {
    /// Reads one of a container's `volumeMounts`. `None` unless its volume is a `hostPath`.
    fn parse(mount: &Value, pod: &Value) -> Option<Self> {
        let volumes = items(&pod["spec"]["volumes"]);
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"])?;
        let host_path = Path::new(volume["hostPath"]["path"].as_str()?);
        Some(Self {
            in_container: absolute(mount["mountPath"].as_str()?.as_ref()),
            on_node: absolute(&host_path.join(mount["subPath"].as_str().unwrap_or_default())),
        })
    }
}

/// The variables whose values the manifest gives. A value may refer to an earlier variable.
fn environment(container: &Value) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    for variable in items(&container["env"]) {
        if let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) {
            env.insert(name.to_owned(), command::expand(value, &env));
        }
    }
    env
}

/// The items of a list. Anything that is not a list has none.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "\
metadata: {name: batch-scheduler}
spec:
  initContainers: [{name: once}, {name: proxy, restartPolicy: Always}]
  containers:
  - name: main
    command: [/usr/bin/kube-scheduler]
    volumeMounts:
    - {name: tls, mountPath: /conf/tls/, subPath: scheduler}
    - {name: conf, mountPath: /conf}
    - {name: login, mountPath: /login}
  volumes:
  - {name: conf, hostPath: {path: /etc/conf}}
  - {name: tls, hostPath: {path: /srv/pki}}
  - {name: login, hostPath: {path: /etc/s.conf}}
";

    fn parse(file: &str, text: &str) -> Result<StaticPod, String> {
        StaticPod::parse(file.as_ref(), text.as_bytes())
    }

    #[test]
    fn a_file_is_found_through_the_deepest_mount_that_holds_it() {
        let pod = parse("m", MANIFEST).unwrap();
        let [main, proxy] = &pod.containers[..] else { panic!("{pod:?}") };
        let on_node = |path: &str| main.on_node(path.as_ref());
        assert_eq!(on_node("/conf/s.conf"), Path::new("/etc/conf/s.conf"));
        assert_eq!(on_node("/conf/tls/s.crt"), Path::new("/srv/pki/scheduler/s.crt"));
        assert_eq!(on_node("/in/image"), Path::new("/in/image"));
        assert!(main.mounts_singly(&on_node("/login")));
        assert!(!main.mounts_singly(&on_node("/conf/s.conf")));
        assert_eq!((proxy.program.as_str(), proxy.component), ("proxy", None));
    }

    #[test]
    fn of_two_schedulers_kubeadms_is_the_one_in_its_file() {
        let pods = ["batch.yaml", "kube-scheduler.yaml"].map(|file| parse(file, MANIFEST).unwrap());
        assert_eq!(ContainerId::of(Component::Scheduler, &pods).unwrap().pod, 1);
        assert_eq!(ContainerId::of(Component::Scheduler, &pods[..1]).unwrap().pod, 0);
        assert_eq!(ContainerId::of(Component::Etcd, &pods), None);
    }

    #[test]
    fn a_pod_is_safe_to_restart_only_if_we_know_it_and_it_holds_no_server() {
        let is_safe = |containers: &str| {
            let pod = parse("m", &format!("spec: {{containers: [{containers}]}}"));
            pod.unwrap().is_safe_to_restart()
        };
        assert!(is_safe("{name: kube-vip}, {name: exporter}"));
        assert!(!is_safe("{name: kube-vip}, {name: etcd}"));
        assert!(!is_safe("{name: exporter}"));
    }

    #[test]
    fn a_file_that_is_no_pod_says_why() {
        assert_eq!(parse("m", "kind: Pod"), Err("it has no spec.containers".into()));
        assert!(parse("m", "a: [").unwrap_err().contains("line"));
    }
}
