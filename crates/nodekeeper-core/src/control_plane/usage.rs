//! Finds every certificate and kubeconfig that the static pods are told to read.
//!
//! kubeadm's own are found by their flags, or where kubeadm puts them. Any other file that a
//! setting or a mount names is recognised by its content: see `others.rs`.

mod others;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::component::Component;
use super::inventory::Reload;
use super::layout::{
    API_SERVER_KEY, CA, CaSpec, KubeadmLeaf, LEAVES, Listener, Storage, kubeadm_path,
};
use super::manifest::{ContainerId, StaticPod};
pub use super::settings::Settings;
use crate::node::yaml;
use crate::{Result, Secret};

/// The flags that name a certificate and its key, in any of the components.
const PAIR_FLAGS: [(&str, &str); 5] = [
    ("peer-client-cert-file", "peer-client-key-file"),
    ("tls-cert-file", "tls-private-key-file"),
    ("cert-file", "key-file"),
    ("peer-cert-file", "peer-key-file"),
    ("client-cert-file", "client-key-file"),
];
/// The flags of Kubernetes' own components whose CAs are read only at the start.
const CA_FLAGS_READ_ONCE: [&str; 3] =
    ["etcd-cafile", "kubelet-certificate-authority", "root-ca-file"];

/// The node's files.
pub trait Files {
    /// Whether a regular file is there. Fails if that cannot be told.
    fn is_file(&self, path: &Path) -> Result<bool>;
    /// The content of a file that may hold certificates or name them.
    fn read(&self, path: &Path) -> Result<Secret>;
    /// The entries of a directory; none if it cannot be listed.
    fn list(&self, dir: &Path) -> Vec<PathBuf>;
}

/// One use of one of the node's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub path: PathBuf,
    pub role: Role,
    /// `None` if only the operator's tools read it.
    pub reader: Option<ContainerId>,
    /// Which of kubeadm's certificates it is used as, if any.
    pub kubeadm: Option<KubeadmUse>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A certificate that a component serves or presents.
    Pair { key: PathBuf },
    /// A certificate that the API server serves to clients that ask for one of `names`. With no
    /// names, those in the certificate count.
    Sni { key: PathBuf, names: Vec<String> },
    /// `seen_at` is where its reader sees it, and so where its relative paths start.
    Kubeconfig { seen_at: PathBuf },
    /// Certificates whose purpose the setting does not tell us.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KubeadmUse {
    pub leaf: &'static KubeadmLeaf,
    pub ca: CaFile,
    /// Where its reader serves it, if it is a server's certificate.
    pub served_at: Option<SocketAddr>,
}

/// The file that has the CA of one of kubeadm's certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaFile {
    pub name: &'static str,
    /// The component that trusts this file.
    pub reader: Component,
    pub path: PathBuf,
    /// Where kubeadm puts that CA. It differs if the flag names a bundle of the operator's.
    pub usual_path: PathBuf,
}

/// CAs that stand in the text of a configuration file, as in the API server's for OIDC.
#[derive(Clone, Debug)]
pub struct InlineCas {
    pub path: PathBuf,
    pub reader: ContainerId,
    pub pem: String,
}

/// The node's static pods, and what they read. On a worker it is empty.
#[derive(Clone, Debug, Default)]
pub struct Usages {
    pub pods: Vec<StaticPod>,
    /// kubeadm's certificates come first, in the order in which a control plane needs them.
    pub files: Vec<Usage>,
    pub inline_cas: Vec<InlineCas>,
    /// The files that could not be read, each with the cause.
    pub unchecked: Vec<String>,
    /// The configuration files that were searched for more.
    pub configs: Vec<PathBuf>,
    settings: BTreeMap<ContainerId, Settings>,
}

impl Usages {
    /// Fails only if it cannot be told whether this is a control-plane node.
    pub fn find(pods: Vec<StaticPod>, files: &impl Files) -> Result<Self> {
        let runs_one =
            pods.iter().flat_map(StaticPod::components).any(Component::makes_a_control_plane);
        if !runs_one && !files.is_file(&kubeadm_path(API_SERVER_KEY))? {
            return Ok(Self::default());
        }
        let containers = ContainerId::all(&pods);
        let mut usages = Self { pods, ..Self::default() };
        for &id in &containers {
            let settings = usages.read_settings(id, files);
            usages.settings.insert(id, settings);
        }
        for leaf in &LEAVES {
            usages.add_kubeadm_leaf(leaf, files);
        }
        for &id in &containers {
            usages.add_known_flags(id);
            others::add(&mut usages, id, files);
        }
        Ok(usages)
    }

    pub fn settings(&self, id: ContainerId) -> &Settings {
        &self.settings[&id]
    }

    /// The settings of the node's own etcd, API server and so on, if it runs that component.
    pub fn settings_of(&self, component: Component) -> Option<&Settings> {
        Some(self.settings(ContainerId::of(component, &self.pods)?))
    }

    /// Where on the node the file is that one of `component`'s flags names.
    pub fn file_of(&self, component: Component, flag: &str) -> Option<PathBuf> {
        self.file(ContainerId::of(component, &self.pods)?, flag)
    }

    /// The CA that the API server trusts for its clients.
    pub fn cluster_ca(&self) -> CaFile {
        self.ca_file(&CA)
    }

    /// Where the node reaches the container's TLS port, if it has one there.
    pub fn secure_address(&self, id: ContainerId) -> Option<SocketAddr> {
        let component = id.among(&self.pods).component?;
        if component == Component::Etcd {
            return self.settings(id).listen_address("listen-client-urls");
        }
        // The API server cannot work without the node's network. A second scheduler can.
        if !self.pods[id.pod].has_host_network && component != Component::ApiServer {
            return None;
        }
        self.settings(id).secure_address(component)
    }

    /// How the container comes by a change to the file of CAs at `path`.
    pub fn ca_reload(&self, id: ContainerId, path: &Path) -> Reload {
        let container = id.among(&self.pods);
        let is_read_once =
            CA_FLAGS_READ_ONCE.iter().any(|flag| self.file(id, flag).as_deref() == Some(path));
        match container.component {
            _ if is_read_once || container.mounts_singly(path) => Reload::AtRestart,
            Some(Component::Etcd | Component::KubeVip) => Reload::AtRestart,
            Some(Component::ApiServer | Component::ControllerManager | Component::Scheduler) => {
                Reload::ByItself
            }
            None => Reload::Unknown,
        }
    }

    fn file(&self, id: ContainerId, flag: &str) -> Option<PathBuf> {
        Some(self.on_node(id, self.settings(id).value(flag)?))
    }

    fn on_node(&self, id: ContainerId, path: &str) -> PathBuf {
        let container = id.among(&self.pods);
        container.on_node(&container.resolve(path))
    }

    fn read_settings(&mut self, id: ContainerId, files: &impl Files) -> Settings {
        let container = id.among(&self.pods);
        let mut settings = Settings::of(container);
        if let Some(component) = container.component
            && let Some(flag) = Settings::config_flag(component)
            && let Some(value) = settings.value(flag)
        {
            let path = self.on_node(id, value);
            match files.read(&path) {
                Ok(bytes) => {
                    if yaml::read(bytes.expose()).is_err() {
                        self.note_unchecked(id, &format!("{} is not valid YAML", path.display()));
                    }
                    settings.apply_config(component, Settings::of_file(bytes.expose()));
                }
                Err(why) => self.note_unchecked(id, &why.message),
            }
            self.configs.push(path);
        }
        settings
    }

    fn note_unchecked(&mut self, id: ContainerId, why: &str) {
        self.unchecked.push(format!("what {} reads: {why}", self.pods[id.pod].name));
    }

    /// A file that a flag names is listed whether or not it exists. One that no flag names is
    /// listed only if it is where kubeadm puts it.
    fn add_kubeadm_leaf(&mut self, leaf: &'static KubeadmLeaf, files: &impl Files) {
        let ca = self.ca_file(&leaf.ca);
        let reader = leaf.reader.and_then(|component| ContainerId::of(component, &self.pods));
        let mut usage = match reader.and_then(|id| self.named_by_flag(leaf, id)) {
            Some(usage) => usage,
            None => {
                let usage = in_usual_place(leaf, &ca);
                // If it cannot be told, the file is listed, so that reading it reports the cause
                // and the other certificates are still renewed.
                if files.is_file(&usage.path) == Ok(false) {
                    return;
                }
                usage
            }
        };
        let served_at = reader.and_then(|id| self.served_at(leaf, id));
        usage.kubeadm = Some(KubeadmUse { leaf, ca, served_at });
        self.files.push(usage);
    }

    fn named_by_flag(&self, leaf: &KubeadmLeaf, id: ContainerId) -> Option<Usage> {
        match leaf.storage {
            Storage::Files { certificate_flag, key_flag, .. } => {
                self.pair(id, certificate_flag, key_flag)
            }
            Storage::Kubeconfig { .. } => {
                Some(self.kubeconfig(id, self.settings(id).value("kubeconfig")?))
            }
            Storage::FilesBesideCa { .. } => None,
        }
    }

    fn pair(&self, id: ContainerId, certificate_flag: &str, key_flag: &str) -> Option<Usage> {
        let path = self.file(id, certificate_flag)?;
        let key = self.file(id, key_flag).unwrap_or_else(|| path.with_extension("key"));
        Some(Usage { path, role: Role::Pair { key }, reader: Some(id), kubeadm: None })
    }

    fn kubeconfig(&self, id: ContainerId, path: &str) -> Usage {
        let role = Role::Kubeconfig { seen_at: id.among(&self.pods).resolve(path) };
        Usage { path: self.on_node(id, path), role, reader: Some(id), kubeadm: None }
    }

    fn served_at(&self, leaf: &KubeadmLeaf, id: ContainerId) -> Option<SocketAddr> {
        match leaf.listener? {
            Listener::SecurePort => self.secure_address(id),
            Listener::Urls { flag } => self.settings(id).listen_address(flag),
        }
    }

    fn ca_file(&self, spec: &CaSpec) -> CaFile {
        let usual_path = kubeadm_path(spec.usual_path);
        let path = self.file_of(spec.reader, spec.flag).unwrap_or_else(|| usual_path.clone());
        CaFile { name: spec.name, reader: spec.reader, path, usual_path }
    }

    /// Adds the files of a component whose flags say what they are, and which must therefore exist.
    fn add_known_flags(&mut self, id: ContainerId) {
        let Some(component) = id.among(&self.pods).component else { return };
        if component == Component::KubeVip {
            return;
        }
        let settings = self.settings(id);
        let mut found = Vec::new();
        for (certificate_flag, key_flag) in PAIR_FLAGS {
            found.extend(self.pair(id, certificate_flag, key_flag));
        }
        found.extend(settings.values("tls-sni-cert-key").filter_map(|value| self.sni(id, value)));
        found.extend(settings.value("kubeconfig").map(|path| self.kubeconfig(id, path)));
        for usage in found {
            self.add_once(usage);
        }
    }

    /// Reads `a.crt,a.key` or `a.crt,a.key:example.com,*.example.org`.
    fn sni(&self, id: ContainerId, value: &str) -> Option<Usage> {
        let (pair, names) = value.split_once(':').unwrap_or((value, ""));
        let (certificate, key) = pair.split_once(',')?;
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        let key = self.on_node(id, key.trim());
        let role = Role::Sni { key, names: names.map(str::to_owned).collect() };
        let path = self.on_node(id, certificate.trim());
        Some(Usage { path, role, reader: Some(id), kubeadm: None })
    }

    fn is_listed(&self, id: ContainerId, path: &Path) -> bool {
        self.files.iter().any(|usage| usage.reader == Some(id) && usage.path == path)
    }

    fn add_once(&mut self, usage: Usage) {
        if !self.files.iter().any(|known| known.reader == usage.reader && known.path == usage.path)
        {
            self.files.push(usage);
        }
    }
}

fn in_usual_place(leaf: &KubeadmLeaf, ca: &CaFile) -> Usage {
    let path = match leaf.storage {
        Storage::Files { usual_path, .. } | Storage::Kubeconfig { usual_path } => {
            kubeadm_path(usual_path)
        }
        Storage::FilesBesideCa { file_name } => ca.path.with_file_name(file_name),
    };
    let role = if leaf.is_kubeconfig() {
        Role::Kubeconfig { seen_at: path.clone() }
    } else {
        Role::Pair { key: path.with_extension("key") }
    };
    Usage { path, role, reader: None, kubeadm: None }
}
