//! What a container's program is told: by its environment, its flags and its configuration file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::Value;

use super::component::Component;
use super::manifest::Container;
use crate::node::serving::dialable;
use crate::node::yaml;
use crate::text;

/// A flag without its dashes, a variable, or a key of a configuration file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting {
    /// In lower case. It is empty for a word that follows no flag.
    pub name: String,
    pub value: String,
}

/// Of two settings with one name, the later counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub(super) Vec<Setting>);

impl Settings {
    /// Those in the manifest. etcd's variables are named as its flags are, which outrank them.
    pub(super) fn of(container: &Container) -> Self {
        let mut settings = Self::default();
        for word in &container.script {
            settings.push("", word);
        }
        for (name, value) in &container.env {
            match name.strip_prefix("ETCD_") {
                Some(flag) if container.component == Some(Component::Etcd) => {
                    settings.push(flag, value);
                }
                _ => settings.push(&format!("${name}"), value),
            }
        }
        settings.push_flags(&container.args);
        settings
    }

    /// Those in a configuration file. In YAML or JSON, each is named by the keys that lead to it,
    /// as in `clientconnection.kubeconfig`. Any other text is taken word by word.
    pub(super) fn of_file(bytes: &[u8]) -> Self {
        let mut settings = Self::default();
        match yaml::read(bytes) {
            Ok(document) if document.value.is_object() => settings.push_yaml("", &document.value),
            _ => {
                for word in text::decode_lossy(bytes).split_whitespace() {
                    settings.push("", word);
                }
            }
        }
        settings
    }

    /// The setting that names the configuration file in which `component` has its own flags.
    pub(super) fn config_flag(component: Component) -> Option<&'static str> {
        match component {
            Component::Etcd => Some("config-file"),
            Component::Scheduler => Some("config"),
            Component::ApiServer | Component::ControllerManager | Component::KubeVip => None,
        }
    }

    /// Takes in the file that [`Self::config_flag`] names, under the names of the flags.
    pub(super) fn apply_config(&mut self, component: Component, file: Self) {
        if component == Component::Etcd {
            // etcd then ignores its other flags and its environment.
            self.0.retain(|setting| setting.name == "config-file");
        }
        for Setting { name, value } in file.0 {
            let flag = name
                .replace("clientconnection.", "")
                .replace("client-transport-security.", "")
                .replace("peer-transport-security.", "peer-");
            self.push(&flag, &value);
        }
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        let last = self.0.iter().rfind(|setting| setting.name == name)?;
        if last.value.is_empty() { None } else { Some(&last.value) }
    }

    /// The values of a flag that may be given several times.
    pub(super) fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |setting| setting.name == name);
        named.map(|setting| setting.value.as_str())
    }

    /// Where to reach the TLS port of one of Kubernetes' own components, if it has one.
    pub fn secure_address(&self, component: Component) -> Option<SocketAddr> {
        let default_port = match component {
            Component::Etcd | Component::KubeVip => return None,
            Component::ApiServer => 6443,
            Component::ControllerManager => 10257,
            Component::Scheduler => 10259,
        };
        let port = match self.value("secure-port") {
            Some(port) => port.parse().ok()?,
            None => default_port,
        };
        if port == 0 {
            return None;
        }
        let ip = match self.value("bind-address") {
            Some(ip) => ip.parse().ok()?,
            None => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        };
        Some(dialable(ip, port))
    }

    /// Where to reach the first of the TLS URLs that one of etcd's flags lists.
    pub(super) fn listen_address(&self, flag: &str) -> Option<SocketAddr> {
        let address = self.value(flag)?.split(',').find_map(https_address)?;
        Some(dialable(address.ip(), address.port()))
    }

    fn push(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_lowercase().replace('_', "-");
        self.0.push(Setting { name, value: value.to_owned() });
    }

    /// Go's own flag package, which etcd uses, takes one dash as well as two.
    fn push_flags(&mut self, args: &[String]) {
        let mut words = args.iter().peekable();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                self.push("", word);
                continue;
            }
            let flag = word.trim_start_matches('-');
            if let Some((name, value)) = flag.split_once('=') {
                self.push(name, value);
            } else if let Some(value) = words.next_if(|next| !next.starts_with('-')) {
                self.push(flag, value);
            }
        }
    }

    fn push_yaml(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) => self.push(name, text),
            Value::Array(items) => {
                for item in items {
                    self.push_yaml(name, item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.push_yaml(format!("{name}.{key}").trim_start_matches('.'), field);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

impl Setting {
    /// The words of its value that are absolute paths, as in `a.crt,a.key:example.com`.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        // A URL's path names no file, and its colon would make it look like one.
        let words = self.value.split(|c: char| c.is_whitespace() || ",;=\"'".contains(c));
        let words = words.filter(|word| !word.contains("://")).flat_map(|word| word.split(':'));
        words.filter(|word| word.starts_with('/'))
    }
}

fn https_address(url: &str) -> Option<SocketAddr> {
    url.strip_prefix("https://")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::pod;

    fn of(container: &str) -> Settings {
        Settings::of(&pod("p", container).containers[0])
    }

    #[test]
    fn etcds_flags_outrank_its_environment_and_its_file_outranks_both() {
        let mut settings = of("command: [etcd, -cert-file, /flag.crt, --config-file=/c], env: \
            [{name: ETCD_CERT_FILE, value: /env.crt}, {name: ETCD_KEY_FILE, value: /env.key}]");
        assert_eq!(settings.value("cert-file"), Some("/flag.crt"));
        assert_eq!(settings.value("key-file"), Some("/env.key"));

        let file = Settings::of_file(b"peer-transport-security: {cert-file: /peer.crt}");
        settings.apply_config(Component::Etcd, file);
        assert_eq!(settings.value("peer-cert-file"), Some("/peer.crt"));
        assert_eq!(settings.value("cert-file"), None);
    }

    #[test]
    fn a_server_is_reached_at_its_first_tls_address() {
        let etcd = of("command: [etcd, '--urls=http://[::1]:1,https://0.0.0.0:2379']");
        assert_eq!(etcd.listen_address("urls"), "127.0.0.1:2379".parse().ok());
        let address = |flags| of(flags).secure_address(Component::Scheduler);
        assert_eq!(address("args: [--bind-address=0.0.0.0]"), "127.0.0.1:10259".parse().ok());
        assert_eq!(address("args: [--secure-port=0]"), None);
    }

    #[test]
    fn paths_are_found_in_lists_and_in_plain_text_but_not_in_urls() {
        let file = Settings::of_file(b"bind *:443 ssl crt /a.pem;\n/b.crt,/b.key:x https://h:1/c");
        let paths: Vec<&str> = file.0.iter().flat_map(Setting::paths).collect();
        assert_eq!(paths, ["/a.pem", "/b.crt", "/b.key"]);
    }
}
