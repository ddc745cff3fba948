//! The settings that kubelet ends up with: its defaults, its file, its drop-ins, then its flags.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::Args;
use super::fields::{self, Assignment, Field, KeyCase, Kind};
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
    /// By field, then by how its key was spelt. Kubelet merges its drop-ins as JSON, in which
    /// `providerID` and `providerId` are two keys, and only then decodes the result.
    values: BTreeMap<&'static str, BTreeMap<String, Value>>,
    /// The first fault in any of the files.
    unreadable: Option<Problem>,
}

impl Default for Layers {
    /// Kubelet's defaults alone.
    fn default() -> Self {
        let mut layers = Self { values: BTreeMap::new(), unreadable: None };
        for field in fields::ALL {
            layers.set(field, field.key.into(), field.default());
        }
        layers
    }
}

impl Layers {
    /// Adds the file of `--config`. Its keys must be in the right case, and a relative path in it
    /// starts from its directory.
    pub fn add_file(&mut self, path: &Path, bytes: &[u8]) {
        let Some(document) = self.parse(path, bytes) else { return };
        // Kubernetes finds a file's kind with encoding/json, before its own decoder reads the rest.
        self.check_kind(path, &document.value, KeyCase::Any);
        for field in fields::ALL {
            for assignment in self.valid_assignments(path, field, &document.value, KeyCase::Exact) {
                let mut value = field.or_default(assignment.value);
                if let (Kind::Path, Value::String(file)) = (field.kind, &value) {
                    value = absolute(&path.with_file_name(file)).to_string_lossy().into();
                }
                self.set(field, assignment.spelling, value);
            }
        }
    }

    /// Adds a file of `--config-dir`. Kubelet reads it by other code than the main file: it turns
    /// the YAML into JSON strictly, applies that as a merge patch, and decodes the result with
    /// encoding/json. So keys may be in any case but not repeated, null undoes a setting, and a
    /// relative path starts from the working directory.
    pub fn add_drop_in(&mut self, path: &Path, bytes: &[u8]) {
        let Some(document) = self.parse(path, bytes) else { return };
        // Kubelet looks a drop-in's kind up in a plain map, where case matters.
        self.check_kind(path, &document.value, KeyCase::Exact);
        if let Some(line) = document.repeated_key_line {
            self.refuse(path, format!("line {line} repeats a key, which a drop-in must not"));
        }
        for field in fields::ALL {
            for assignment in self.valid_assignments(path, field, &document.value, KeyCase::Any) {
                self.set(field, assignment.spelling, assignment.value);
            }
        }
    }

    /// Notes a file that could not be read. The message must name it. Only the first is kept.
    pub fn add_unreadable(&mut self, message: &str) {
        if self.unreadable.is_some() {
            return;
        }
        self.unreadable = Some(Problem::new(
            Reason::KubeletConfigUnreadable,
            format!("kubelet's settings are unknown: {message}"),
            "correct that file before kubelet next starts",
        ));
    }

    /// Lays kubelet's flags over the files, and returns the outcome.
    pub fn with_args(self, args: &Args) -> Settings {
        let merged = Merged { layers: &self, args };
        Settings {
            rotate_certificates: merged.is_on(&fields::ROTATE_CERTIFICATES),
            provider_id: merged.text(&fields::PROVIDER_ID),
            healthz_port: merged.number(&fields::HEALTHZ_PORT).filter(|port| *port != 0),
            healthz_bind_address: merged.text(&fields::HEALTHZ_BIND_ADDRESS).unwrap_or_default(),
            container_runtime_endpoint: merged.text(&fields::RUNTIME_ENDPOINT).unwrap_or_default(),
            tls_cert_file: merged.path(&fields::TLS_CERT_FILE),
            tls_private_key_file: merged.path(&fields::TLS_PRIVATE_KEY_FILE),
            server_tls_bootstrap: merged.is_on(&fields::SERVER_TLS_BOOTSTRAP),
            client_ca_file: merged.path(&fields::CLIENT_CA_FILE),
            static_pod_path: merged.path(&fields::STATIC_POD_PATH),
            port: merged.number(&fields::PORT).unwrap_or(0),
            address: merged.text(&fields::ADDRESS).unwrap_or_default(),
            node_lease_duration_seconds: merged.number(&fields::NODE_LEASE_DURATION).unwrap_or(0),
            unreadable: self.unreadable,
        }
    }

    /// Sets one spelling of a field. As in a JSON merge patch, null removes it.
    fn set(&mut self, field: &Field, spelling: String, value: Value) {
        let spellings = self.values.entry(field.key).or_default();
        if value.is_null() {
            spellings.remove(&spelling);
        } else {
            spellings.insert(spelling, value);
        }
    }

    /// The value that the files give to a field, or its default.
    fn get(&self, field: &Field) -> Value {
        // Go writes the merged JSON with its keys sorted. encoding/json then decodes every spelling
        // into the same field, so the last in that order stays.
        let last = self.values.get(field.key).and_then(|spellings| spellings.values().next_back());
        field.or_default(last.cloned().unwrap_or(Value::Null))
    }

    /// Notes that kubelet would refuse the file.
    fn refuse(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.add_unreadable(&format!("{}: {why}", path.display()));
    }

    /// Returns the file's first document, or notes why there is none.
    fn parse(&mut self, path: &Path, bytes: &[u8]) -> Option<yaml::Document> {
        match read_json_or_yaml(bytes) {
            Ok(document) => Some(document),
            Err(why) => {
                self.refuse(path, why);
                None
            }
        }
    }

    /// Notes a fault unless the document says that it is a KubeletConfiguration.
    fn check_kind(&mut self, path: &Path, document: &Value, case: KeyCase) {
        let has = |key, wanted: &str| {
            fields::find(document, key, case).iter().any(|found| found.value == wanted)
        };
        if !has("apiVersion", API_VERSION) || !has("kind", KIND) {
            let why =
                format!("its first document lacks `apiVersion: {API_VERSION}` or `kind: {KIND}`");
            self.refuse(path, why);
        }
    }

    /// Returns the values that the document gives to a field. One of the wrong type is noted as a
    /// fault, and left out.
    fn valid_assignments(
        &mut self,
        path: &Path,
        field: &Field,
        document: &Value,
        case: KeyCase,
    ) -> Vec<Assignment> {
        let mut valid = Vec::new();
        for assignment in fields::find(document, field.key, case) {
            if field.kind.admits(&assignment.value) {
                valid.push(assignment);
            } else {
                self.refuse(path, format!("{} must be {}", field.key, field.kind.describe()));
            }
        }
        valid
    }
}

/// Kubelet's files with its flags on top, from which each field is read as its type.
struct Merged<'a> {
    layers: &'a Layers,
    args: &'a Args,
}

impl Merged<'_> {
    fn value(&self, field: &Field) -> Value {
        field.flag_value(self.args).unwrap_or_else(|| self.layers.get(field))
    }

    fn is_on(&self, field: &Field) -> bool {
        self.value(field) == Value::Bool(true)
    }

    /// `None` if the text is empty.
    fn text(&self, field: &Field) -> Option<String> {
        match self.value(field) {
            Value::String(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    fn path(&self, field: &Field) -> Option<PathBuf> {
        Some(absolute(Path::new(&self.text(field)?)))
    }

    /// `None` if a flag gives a number that is out of range.
    fn number<T: TryFrom<u64>>(&self, field: &Field) -> Option<T> {
        T::try_from(self.value(field).as_u64()?).ok()
    }
}

/// To Kubernetes a file that opens with a brace is JSON, and is given no second chance as YAML.
fn read_json_or_yaml(bytes: &[u8]) -> Result<yaml::Document, String> {
    let is_json = bytes.trim_ascii_start().starts_with(b"{");
    if is_json && let Err(error) = serde_json::from_slice::<Value>(bytes) {
        return Err(format!("line {} is not valid JSON", error.line()));
    }
    // JSON is YAML too, and the YAML reader notices a repeated key.
    yaml::read(bytes)
}

/// The path as a kubelet in systemd's default working directory, `/`, sees it. As in Go's
/// `filepath.Clean`, `..` is resolved by the text alone, without a look at links.
pub fn absolute(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir => {
                resolved.pop();
            }
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    resolved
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
