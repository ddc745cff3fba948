//! The settings that kubelet ends up with: its defaults, its file, its drop-ins, then its flags.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::Args;
use super::fields::{self, Field, Kind};
use crate::node::yaml;
use crate::{Problem, Reason, Result};

const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
const KIND: &str = "KubeletConfiguration";

/// The fields of a KubeletConfiguration that matter here. Paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub rotate_certificates: bool,
    pub provider_id: Option<String>,
    /// `None` if the endpoint is turned off.
    pub healthz_port: Option<u16>,
    pub healthz_bind_address: String,
    pub container_runtime_endpoint: String,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_private_key_file: Option<PathBuf>,
    pub server_tls_bootstrap: bool,
    pub client_ca_file: Option<PathBuf>,
    pub static_pod_path: Option<PathBuf>,
    pub port: u16,
    pub address: String,
    pub node_lease_duration_seconds: u32,
    /// Set if a file could not be read, or kubelet would refuse it. The rest is then a guess.
    pub unreadable: Option<Problem>,
}

impl Default for Settings {
    fn default() -> Self {
        Layers::default().with_args(&Args::default())
    }
}

impl Settings {
    pub fn rotates(&self) -> bool {
        self.rotate_certificates
    }

    /// Whether `--provider-id` can be added without overriding one that the operator chose.
    pub fn surely_lacks_provider_id(&self) -> bool {
        self.provider_id.is_none() && self.unreadable.is_none()
    }
}

/// Kubelet's files, laid over each other in the order that they are added.
pub struct Layers {
    /// By field, then by how its key was spelt.
    values: BTreeMap<&'static str, BTreeMap<String, Value>>,
    unreadable: Option<Problem>,
}

impl Default for Layers {
    fn default() -> Self {
        let mut layers = Self { values: BTreeMap::new(), unreadable: None };
        fields::ALL.iter().for_each(|field| layers.set(field, field.key.into(), field.default()));
        layers
    }
}

impl Layers {
    /// The file of `--config`. Its keys must be in the right case, and its paths start from it.
    pub fn add_file(&mut self, path: &Path, bytes: &[u8]) {
        let Some(document) = self.document(path, bytes) else { return };
        self.check_kind(path, &document.value, str::eq_ignore_ascii_case);
        for field in fields::ALL {
            for (key, value) in self.checked(path, field, &document.value, str::eq) {
                let value = match (field.kind, field.or_default(value)) {
                    (Kind::Path, Value::String(file)) => {
                        absolute(&path.with_file_name(file)).to_string_lossy().into()
                    }
                    (_, value) => value,
                };
                self.set(field, key, value);
            }
        }
    }

    /// A file of `--config-dir`. Kubelet reads it by other code: keys may be in any case but not
    /// repeated, null undoes a setting, and paths start from the working directory.
    pub fn add_drop_in(&mut self, path: &Path, bytes: &[u8]) {
        let Some(document) = self.document(path, bytes) else { return };
        self.check_kind(path, &document.value, str::eq);
        if let Some(line) = document.repeated_key_line {
            self.refuse(path, format!("line {line} repeats a key, which a drop-in must not"));
        }
        for field in fields::ALL {
            for (key, value) in
                self.checked(path, field, &document.value, str::eq_ignore_ascii_case)
            {
                self.set(field, key, value);
            }
        }
    }

    /// Notes a file that could not be had. The message must name it.
    pub fn add_unreadable(&mut self, message: &str) {
        self.unreadable.get_or_insert_with(|| {
            Problem::new(
                Reason::KubeletConfigUnreadable,
                format!("kubelet's settings are unknown: {message}"),
                "correct that file before kubelet next starts; if kubelet refuses it too, \
                 `journalctl -u kubelet` says why",
            )
        });
    }

    pub fn with_args(self, args: &Args) -> Settings {
        let value = |field: &Field| {
            // Kubelet sorts the spellings of a key, and the last one stays.
            let from_files =
                self.values.get(field.key).and_then(|spellings| spellings.values().next_back());
            let from_files = || field.or_default(from_files.cloned().unwrap_or_default());
            field.flag_value(args).unwrap_or_else(from_files)
        };
        let text = |field| value(field).as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let path = |field| text(field).map(|path| absolute(path.as_ref()));
        let port = |field| value(field).as_u64().and_then(|port| u16::try_from(port).ok());
        let lease =
            value(&fields::NODE_LEASE_DURATION).as_u64().and_then(|s| u32::try_from(s).ok());
        Settings {
            rotate_certificates: value(&fields::ROTATE_CERTIFICATES) == true,
            provider_id: text(&fields::PROVIDER_ID),
            healthz_port: port(&fields::HEALTHZ_PORT).filter(|port| *port != 0),
            healthz_bind_address: text(&fields::HEALTHZ_BIND_ADDRESS).unwrap_or_default(),
            container_runtime_endpoint: text(&fields::RUNTIME_ENDPOINT).unwrap_or_default(),
            tls_cert_file: path(&fields::TLS_CERT_FILE),
            tls_private_key_file: path(&fields::TLS_PRIVATE_KEY_FILE),
            server_tls_bootstrap: value(&fields::SERVER_TLS_BOOTSTRAP) == true,
            client_ca_file: path(&fields::CLIENT_CA_FILE),
            static_pod_path: path(&fields::STATIC_POD_PATH),
            port: port(&fields::PORT).unwrap_or_default(),
            address: text(&fields::ADDRESS).unwrap_or_default(),
            node_lease_duration_seconds: lease.unwrap_or_default(),
            unreadable: self.unreadable,
        }
    }

    fn set(&mut self, field: &Field, spelling: String, value: Value) {
        let spellings = self.values.entry(field.key).or_default();
        match value {
            Value::Null => spellings.remove(&spelling),
            value => spellings.insert(spelling, value),
        };
    }

    fn refuse(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.add_unreadable(&format!("{}: {why}", path.display()));
    }

    fn document(&mut self, path: &Path, bytes: &[u8]) -> Option<yaml::Document> {
        check_json(bytes)
            .and_then(|()| yaml::read(bytes))
            .map_err(|why| self.refuse(path, why))
            .ok()
    }

    fn check_kind(&mut self, path: &Path, document: &Value, same: fields::SameKey) {
        let has = |key, wanted: &str| {
            fields::find(document, key, same).iter().any(|(_, value)| value == wanted)
        };
        if !has("apiVersion", API_VERSION) || !has("kind", KIND) {
            let why =
                format!("its first document lacks `apiVersion: {API_VERSION}` or `kind: {KIND}`");
            self.refuse(path, why);
        }
    }

    /// The field's entries in the document, less those of the wrong type.
    fn checked(
        &mut self,
        path: &Path,
        field: &Field,
        document: &Value,
        same: fields::SameKey,
    ) -> Vec<(String, Value)> {
        let mut entries = fields::find(document, field.key, same);
        if entries.extract_if(.., |(_, value)| !field.kind.admits(value)).count() > 0 {
            self.refuse(path, format!("{} must be {}", field.key, field.kind.describe()));
        }
        entries
    }
}

/// What opens with a brace is JSON to kubelet, and is given no second chance as YAML.
fn check_json(bytes: &[u8]) -> Result<(), String> {
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Ok(());
    }
    let parsed = serde_json::from_slice::<Value>(bytes);
    parsed.map(drop).map_err(|error| format!("line {} is not valid JSON", error.line()))
}

/// The path as a kubelet in systemd's default working directory, `/`, sees it.
pub fn absolute(path: &Path) -> PathBuf {
    let mut whole = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => whole.push(name),
            Component::ParentDir => drop(whole.pop()),
            _ => {}
        }
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_kind(text: &str) -> String {
        format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{text}")
    }

    fn settings(file: &str, drop_ins: &[&str], flags: &str) -> Settings {
        let mut layers = Layers::default();
        layers.add_file("/etc/kubelet/config.yaml".as_ref(), with_kind(file).as_bytes());
        for text in drop_ins {
            layers.add_drop_in("/etc/kubelet/d/a.conf".as_ref(), with_kind(text).as_bytes());
        }
        layers.with_args(&Args::split(flags))
    }

    #[test]
    fn zero_means_the_default_except_for_the_health_port() {
        let zeros =
            settings("port: 0\naddress: ''\nnodeLeaseDurationSeconds: 0\nhealthzPort: 0", &[], "");
        assert_eq!(
            (zeros.port, &*zeros.address, zeros.node_lease_duration_seconds),
            (10250, "0.0.0.0", 40)
        );
        assert_eq!((zeros.healthz_port, Settings::default().healthz_port), (None, Some(10248)));
    }

    #[test]
    fn drop_ins_outrank_the_file_and_flags_outrank_both() {
        let file = "providerID: file\nport: 1\nhealthzPort: 2\nrotateCertificates: true";
        let read = settings(
            file,
            &["port: 3\nproviderID: one", "port: 4\nhealthzPort:"],
            "--provider-id=",
        );
        assert_eq!((read.port, read.healthz_port, read.rotates()), (4, Some(10248), true));
        assert!(read.surely_lacks_provider_id());
        assert!(!settings(file, &[], "--rotate-certificates=False").rotates());
        assert!(settings("", &[], "--rotate-certificates false").rotates());
    }

    #[test]
    fn only_the_main_files_paths_start_from_its_directory() {
        let read = settings(
            "staticPodPath: ../pods/\nauthentication: {x509: {clientCAFile: ca.crt}}",
            &["tlsCertFile: a.crt\nauthentication: {anonymous: {enabled: false}}"],
            "--tls-private-key-file a.key",
        );
        let paths = [
            read.static_pod_path,
            read.client_ca_file,
            read.tls_cert_file,
            read.tls_private_key_file,
        ];
        assert_eq!(
            paths,
            ["/etc/pods", "/etc/kubelet/ca.crt", "/a.crt", "/a.key"].map(|path| Some(path.into()))
        );
    }

    #[test]
    fn the_case_of_a_key_matters_only_in_the_main_file() {
        assert_eq!(settings("providerId: a", &[], "").provider_id, None);
        assert_eq!(settings("providerID: a", &["providerId: b"], "").provider_id.unwrap(), "b");
        assert_eq!(settings("providerID: a", &["ProviderID: b"], "").provider_id.unwrap(), "a");
    }

    #[test]
    fn what_kubelet_refuses_is_never_a_silent_default() {
        for (read, why) in [
            (settings("a: [", &[], ""), "config.yaml: line "),
            (settings("kind: Other", &[], ""), "kind: KubeletConfiguration"),
            (settings("rotateCertificates: 'true'", &[], ""), "rotateCertificates must be true or"),
            (settings("port: 70000", &[], ""), "port must be a port"),
            (settings("", &["a: 1\na: 2"], ""), "a.conf: line 4 repeats a key"),
        ] {
            assert!(!read.surely_lacks_provider_id());
            let problem = read.unreadable.unwrap();
            assert!(problem.message.contains(why), "{problem}");
        }
    }
}
