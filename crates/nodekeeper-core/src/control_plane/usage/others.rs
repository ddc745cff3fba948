//! Finds the certificates that no flag of kubeadm's names. Each file that a container's settings
//! or mounts name is recognised by its content, and a configuration file is searched in turn.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Files, InlineCas, Role, Usage, Usages};
use crate::control_plane::component::Component;
use crate::control_plane::manifest::{Container, ContainerId};
use crate::control_plane::settings::Settings;
use crate::node::kubeconfig;
use crate::node::kubelet::absolute;
use crate::text;

/// How many files are opened for one container. Real ones name a few dozen at most.
const MAX_FILES: usize = 200;
const BEGIN_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";
const CERTIFICATE_EXTENSIONS: [&str; 5] = ["crt", "pem", "cer", "cert", "kubeconfig"];
const CONFIG_EXTENSIONS: [&str; 6] = ["yaml", "yml", "json", "conf", "cfg", "toml"];
/// kube-vip reads this file unless it is told of another.
const KUBE_VIP_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
/// A directory with one of these in its name is taken to be read whole.
const DIRECTORY_WORDS: [&str; 5] = ["cert", "crt", "tls", "ssl", "conf.d"];
/// Except these, which hold the system's public CAs or kubeadm's files.
const SHARED_DIRECTORIES: [&str; 4] =
    ["/etc/ssl", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/kubernetes/ssl"];

/// A path as the container sees it, and the setting that names it, if any.
struct Mention {
    setting: String,
    path: PathBuf,
}

/// The search of one container's files.
struct Search<'a, F> {
    usages: &'a mut Usages,
    id: ContainerId,
    files: &'a F,
    to_open: VecDeque<Mention>,
}

pub(super) fn add(usages: &mut Usages, id: ContainerId, files: &impl Files) {
    let container = id.among(&usages.pods);
    let mut to_open = VecDeque::from(mentions_in(usages.settings(id), &container.resolve(".")));
    to_open.extend(mounted_files(container).into_iter().map(Mention::without_setting));
    // The file that a component has its own flags in is among its settings already.
    let own_config = container.component.and_then(Settings::config_flag);
    let mut opened = Vec::from_iter(own_config.and_then(|flag| usages.file(id, flag)));

    let mut search = Search { usages, id, files, to_open };
    while let Some(mention) = search.to_open.pop_front() {
        let path = search.container().on_node(&mention.path);
        if search.usages.is_listed(id, &path) || opened.contains(&path) {
            continue;
        }
        if opened.len() >= MAX_FILES {
            search.usages.note_unchecked(id, &format!("it names more than {MAX_FILES} files"));
            return;
        }
        opened.push(path.clone());
        // A log that is left alone here must not be opened for its mount either.
        if mention.is_worth_opening() {
            search.open(&mention, path);
        }
    }
}

/// Each mount, and the files that a program looks for in one without being told.
fn mounted_files(container: &Container) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for mount in &container.mounts {
        paths.push(mount.in_container.clone());
        if container.component.is_none() {
            let own_config = mount.in_container.join(&container.program);
            paths.extend(CONFIG_EXTENSIONS.map(|extension| own_config.with_extension(extension)));
        }
        if container.component == Some(Component::KubeVip)
            && Path::new(KUBE_VIP_KUBECONFIG).starts_with(&mount.in_container)
        {
            paths.push(KUBE_VIP_KUBECONFIG.into());
        }
    }
    paths
}

impl<F: Files> Search<'_, F> {
    fn container(&self) -> &Container {
        self.id.among(&self.usages.pods)
    }

    /// `path` is where the node has what is mentioned.
    fn open(&mut self, mention: &Mention, path: PathBuf) {
        if self.files.is_file(&path) == Ok(false) && !mention.promises_certificates() {
            return self.open_directory(mention);
        }
        let content = match self.files.read(&path) {
            Ok(content) => content,
            Err(why) if mention.promises_certificates() || mention.is_config() => {
                return self.usages.note_unchecked(self.id, &why.message);
            }
            Err(_) => return,
        };
        let bytes = content.expose();
        if kubeconfig::is_kubeconfig(bytes) || mention.promises_a_kubeconfig() {
            let usage = self.usages.kubeconfig(self.id, &mention.path.to_string_lossy());
            self.usages.add_once(usage);
        } else if text::decode_lossy(bytes).lines().any(|line| line.starts_with(BEGIN_CERTIFICATE))
        {
            self.usages.add_once(Usage {
                path,
                role: Role::Unknown,
                reader: Some(self.id),
                kubeadm: None,
            });
        } else if mention.is_config() {
            self.search_config(mention, path, &Settings::of_file(bytes));
        }
    }

    fn search_config(&mut self, mention: &Mention, path: PathBuf, settings: &Settings) {
        self.to_open.extend(mentions_in(settings, mention.path.parent().unwrap_or(&mention.path)));
        for setting in settings.0.iter().filter(|one| one.value.contains(BEGIN_CERTIFICATE)) {
            let pem = setting.value.clone();
            self.usages.inline_cas.push(InlineCas { path: path.clone(), reader: self.id, pem });
        }
        self.usages.configs.push(path);
    }

    /// A proxy may be given a directory of certificates, or a pattern such as `conf.d/*.conf`.
    fn open_directory(&mut self, mention: &Mention) {
        let is_pattern = mention.path.to_string_lossy().contains('*');
        let dir = if is_pattern { mention.path.with_file_name("") } else { mention.path.clone() };
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        let is_read_whole = is_pattern || DIRECTORY_WORDS.iter().any(|word| name.contains(word));
        let on_node = self.container().on_node(&dir);
        let is_shared = SHARED_DIRECTORIES.iter().any(|shared| on_node == Path::new(shared))
            || name == "ca-certificates";
        if !is_read_whole || is_shared || self.container().component.is_some() {
            return;
        }
        for file in self.files.list(&on_node) {
            let found = Mention::without_setting(dir.join(file.file_name().unwrap_or_default()));
            if found.promises_certificates() || found.is_config() {
                self.to_open.push_back(found);
            }
        }
    }
}

/// A relative path starts from `dir`.
fn mentions_in(settings: &Settings, dir: &Path) -> Vec<Mention> {
    let mut mentions = Vec::new();
    for setting in &settings.0 {
        let mut paths: Vec<&str> = setting.paths().collect();
        let names_a_file = setting.name.ends_with("file") || setting.name.ends_with("path");
        if paths.is_empty() && names_a_file && !setting.value.is_empty() {
            paths.push(&setting.value);
        }
        for path in paths {
            mentions
                .push(Mention { setting: setting.name.clone(), path: absolute(&dir.join(path)) });
        }
    }
    mentions
}

impl Mention {
    fn without_setting(path: PathBuf) -> Self {
        Self { setting: String::new(), path }
    }

    fn has_extension_among(&self, extensions: &[&str]) -> bool {
        let extension = self.path.extension().unwrap_or(OsStr::new(""));
        extensions.iter().any(|one| extension.eq_ignore_ascii_case(one))
    }

    /// Keys, logs and the kernel's files are not opened.
    fn is_worth_opening(&self) -> bool {
        let is_key = self.has_extension_among(&["key"]) || self.setting.ends_with("key-file");
        let is_log = self.has_extension_among(&["log"]) || self.setting.ends_with("log-path");
        let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|dir| self.path.starts_with(dir));
        !is_key && !is_log && !is_kernels
    }

    /// Whether its name alone says that certificates are in it, so that it is missed if absent.
    fn promises_certificates(&self) -> bool {
        let is_pattern = self.path.to_string_lossy().contains('*');
        !is_pattern
            && (self.has_extension_among(&CERTIFICATE_EXTENSIONS) || self.promises_a_kubeconfig())
    }

    fn promises_a_kubeconfig(&self) -> bool {
        self.setting.ends_with("kubeconfig") || self.setting.ends_with("kubeconfigfile")
    }

    fn is_config(&self) -> bool {
        self.setting.contains("config") || self.has_extension_among(&CONFIG_EXTENSIONS)
    }
}
