//! Finds the certificates that no flag of kubeadm's names. Each file that a container's settings
//! or mounts name is recognised by its content, and a configuration file is searched in turn.

use std::collections::VecDeque;
use std::path::Path;

use super::{Files, KUBE_VIP_KUBECONFIG, Role, Usage, Usages};
use crate::control_plane::component::Component;
use crate::control_plane::manifest::ContainerId;
use crate::control_plane::settings::Settings;
use crate::node::kubeconfig;
use crate::text;

/// How many files are opened for one container. Real ones name a few dozen at most.
const MAX_FILES: usize = 200;
const CERTIFICATE_EXTENSIONS: [&str; 5] = ["crt", "pem", "cer", "cert", "kubeconfig"];
const CONFIG_EXTENSIONS: [&str; 6] = ["yaml", "yml", "json", "conf", "cfg", "toml"];

/// A path as the container sees it, and the setting that names it. A mount has no setting.
struct Mention {
    setting: String,
    path: String,
}

pub(super) fn add(usages: &mut Usages, id: ContainerId, files: &impl Files) {
    let mut mentions = mentions_in(usages.settings(id));
    let container = id.among(&usages.pods);
    for mount in &container.mounts {
        mentions.push_back(Mention::without_setting(&mount.in_container.to_string_lossy()));
    }
    let kubeconfig = Path::new(KUBE_VIP_KUBECONFIG);
    if container.component == Some(Component::KubeVip)
        && container.mounts.iter().any(|mount| kubeconfig.starts_with(&mount.in_container))
    {
        mentions.push_back(Mention::without_setting(KUBE_VIP_KUBECONFIG));
    }

    // The file that a component has its own flags in is among its settings already.
    let own_config = container.component.and_then(Settings::config_flag);
    let mut opened = Vec::from_iter(own_config.and_then(|flag| usages.file(id, flag)));
    while let Some(mention) = mentions.pop_front() {
        let path = usages.on_node(id, &mention.path);
        if !mention.is_worth_opening() || usages.is_listed(id, &path) || opened.contains(&path) {
            continue;
        }
        if opened.len() == MAX_FILES {
            usages.note_unchecked(id, &format!("it names more than {MAX_FILES} files"));
            return;
        }
        opened.push(path);
        mentions.extend(open(usages, id, &mention, files));
    }
}

/// Lists the file if it holds certificates. Returns the files that it names if it is configuration.
fn open(
    usages: &mut Usages,
    id: ContainerId,
    mention: &Mention,
    files: &impl Files,
) -> VecDeque<Mention> {
    let path = usages.on_node(id, &mention.path);
    if files.is_file(&path) == Ok(false) && !mention.promises_certificates() {
        return VecDeque::new();
    }
    let content = match files.read(&path) {
        Ok(content) => content,
        Err(why) => {
            if mention.promises_certificates() || mention.is_config() {
                usages.note_unchecked(id, &why.message);
            }
            return VecDeque::new();
        }
    };
    let bytes = content.expose();
    if kubeconfig::is_kubeconfig(bytes) || mention.promises_a_kubeconfig() {
        usages.add_once(usages.kubeconfig(id, &mention.path));
    } else if text::decode_lossy(bytes).lines().any(|line| line.starts_with("-----BEGIN CERT")) {
        usages.add_once(Usage { path, role: Role::Unknown, reader: Some(id), kubeadm: None });
    } else if mention.is_config() {
        usages.configs.push(path);
        return mentions_in(&Settings::of_file(bytes));
    }
    VecDeque::new()
}

fn mentions_in(settings: &Settings) -> VecDeque<Mention> {
    let mut mentions = VecDeque::new();
    for setting in &settings.0 {
        for path in setting.paths() {
            mentions.push_back(Mention { setting: setting.name.clone(), path: path.to_owned() });
        }
    }
    mentions
}

impl Mention {
    fn without_setting(path: &str) -> Self {
        Self { setting: String::new(), path: path.to_owned() }
    }

    fn has_extension_among(&self, extensions: &[&str]) -> bool {
        let extension = Path::new(&self.path).extension().unwrap_or_default();
        extensions.iter().any(|one| extension.eq_ignore_ascii_case(one))
    }

    /// Keys, logs and the kernel's files are not opened.
    fn is_worth_opening(&self) -> bool {
        let is_key = self.has_extension_among(&["key"]) || self.setting.ends_with("key-file");
        let is_log = self.has_extension_among(&["log"]) || self.setting.ends_with("log-path");
        let is_kernels = ["/proc/", "/sys/", "/dev/"].iter().any(|dir| self.path.starts_with(dir));
        !is_key && !is_log && !is_kernels
    }

    /// Whether its name alone says that certificates are in it, so that it is missed if absent.
    fn promises_certificates(&self) -> bool {
        self.has_extension_among(&CERTIFICATE_EXTENSIONS) || self.promises_a_kubeconfig()
    }

    fn promises_a_kubeconfig(&self) -> bool {
        self.setting.ends_with("kubeconfig") || self.setting.ends_with("kubeconfigfile")
    }

    fn is_config(&self) -> bool {
        self.setting.contains("config") || self.has_extension_among(&CONFIG_EXTENSIONS)
    }
}
