//! The operator's `JoinConfiguration`, with our discovery file put into it. kubeadm refuses
//! `--config` together with `--discovery-file`.

mod control_plane;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

pub use self::control_plane::{ClusterSettings, ControlPlaneConfiguration};
use crate::name::NodeName;
use crate::node::yaml;
use crate::{Problem, Reason, Result, Secret, text};

pub const MAX_BYTES: usize = 1 << 20;
const KIND: &str = "JoinConfiguration";

pub struct JoinConfiguration(Map<String, Value>);

/// What nodekeeper tells kubeadm, with or without a file of the operator's.
pub struct Settings<'a> {
    pub discovery_file: &'a str,
    /// The name in the certificate, with which no other could register.
    pub node_name: &'a NodeName,
    pub ignored_check: Option<String>,
}

impl Settings<'_> {
    pub fn as_flags(&self) -> Vec<String> {
        let mut flags = vec!["--discovery-file".to_owned(), self.discovery_file.to_owned()];
        flags.push(format!("--node-name={}", self.node_name));
        if let Some(check) = &self.ignored_check {
            flags.push(format!("--ignore-preflight-errors={check}"));
        }
        flags
    }
}

/// The name of the preflight check that fails if `file` exists.
pub fn file_available_check(file: &Path) -> String {
    format!("FileAvailable-{}", file.to_string_lossy().replace('/', "-"))
}

impl JoinConfiguration {
    /// Takes it from among the documents of the file at `path`. `kubeadm join` ignores the others.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::find(bytes).map_err(|why| invalid(path, &why))
    }

    fn find(bytes: &[u8]) -> Result<Self, String> {
        let fields = only(&objects(bytes)?, KIND)?.ok_or(format!("it has no {KIND}"))?;
        if fields.get("controlPlane").is_some_and(|value| !value.is_null()) {
            return Err("it has `controlPlane`, and this node is to join as a worker".into());
        }
        check_mapping(&fields, "nodeRegistration")?;
        Ok(Self(fields))
    }

    /// Where kubeadm is to write the cluster's CA, if not in its usual place.
    pub fn ca_cert_path(&self) -> Option<PathBuf> {
        let path = Path::new(self.0.get("caCertPath")?.as_str()?);
        if path.is_absolute() { Some(path.to_owned()) } else { None }
    }

    pub fn cri_socket(&self) -> Option<String> {
        let socket = self.0.get("nodeRegistration")?.get("criSocket")?.as_str()?;
        if socket.is_empty() { None } else { Some(socket.to_owned()) }
    }

    /// The file for `--config`. It is JSON, in which no label can be taken for a number.
    pub fn render(self, settings: &Settings) -> Secret {
        let mut config = Value::Object(self.0);
        let mut discovery = json!({ "file": { "kubeConfigPath": settings.discovery_file } });
        // Only v1beta3 has its timeout here.
        if let Some(timeout) = config.pointer("/discovery/timeout") {
            discovery["timeout"] = timeout.clone();
        }
        config["discovery"] = discovery;
        let registration = &mut config["nodeRegistration"];
        registration["name"] = settings.node_name.as_str().into();
        if let Some(check) = &settings.ignored_check {
            ignore(&mut registration["ignorePreflightErrors"], check);
        }
        Secret::new(format!("{config:#}\n"))
    }
}

fn invalid(path: &Path, why: &str) -> Problem {
    let message = format!("[kubeadm] config {}: {why}", path.display());
    let remedy = "correct that file; `kubeadm config validate` checks its fields";
    Problem::new(Reason::ConfigInvalid, message, remedy)
}

/// Those of a file's documents that are mappings.
fn objects(bytes: &[u8]) -> Result<Vec<Map<String, Value>>, String> {
    let mut found = Vec::new();
    for document in documents(&text::decode(bytes)?) {
        if let Value::Object(fields) = yaml::read(document.as_bytes())?.value {
            found.push(fields);
        }
    }
    Ok(found)
}

fn only(objects: &[Map<String, Value>], kind: &str) -> Result<Option<Map<String, Value>>, String> {
    let mut found =
        objects.iter().filter(|fields| fields.get("kind").is_some_and(|own| own == kind));
    let first = found.next();
    if found.next().is_some() {
        return Err(format!("it has more than one {kind}"));
    }
    Ok(first.cloned())
}

fn check_mapping(fields: &Map<String, Value>, key: &str) -> Result<(), String> {
    if fields.get(key).is_some_and(|value| !value.is_object() && !value.is_null()) {
        return Err(format!("`{key}` is not a mapping"));
    }
    Ok(())
}

/// kubeadm refuses a list that has `all` beside another check.
fn ignore(checks: &mut Value, check: &str) {
    let is_all = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("all"));
    match checks {
        Value::Null => *checks = json!([check]),
        Value::Array(names) if !names.iter().any(is_all) => names.push(check.into()),
        _ => {}
    }
}

/// Splits at `---` as kubeadm does. Blank lines stand for what precedes each document, so that an
/// error gives the line in the whole file.
fn documents(text: &str) -> Vec<String> {
    let mut documents = Vec::new();
    let mut current = String::new();
    for (index, line) in text.lines().enumerate() {
        if line.starts_with("---") {
            documents.push(std::mem::replace(&mut current, "\n".repeat(index + 1)));
        } else {
            current.push_str(line);
            current.push('\n');
        }
        documents.pop_if(|document| document.trim().is_empty());
    }
    documents.push(current);
    documents.pop_if(|document| document.trim().is_empty());
    documents
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";

    fn rendered(text: &str, ignored_check: Option<&str>) -> Result<Value> {
        let config = JoinConfiguration::parse(Path::new("/k.yaml"), text.as_bytes())?;
        let settings = Settings {
            discovery_file: "/run/d.conf",
            node_name: &"a".parse().unwrap(),
            ignored_check: ignored_check.map(str::to_owned),
        };
        Ok(serde_json::from_slice(config.render(&settings).expose()).unwrap())
    }

    #[test]
    fn the_operators_fields_stay_and_the_discovery_and_the_name_are_ours() {
        let text = format!(
            "# Ours.\n---\nkind: ClusterConfiguration\n---\n{HEAD}patches: {{directory: /p}}\n\
             nodeRegistration: {{name: b, taints: []}}\n\
             discovery: {{timeout: 1m, tlsBootstrapToken: t, bootstrapToken: {{token: t}}}}\n---\n"
        );
        let expected = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": KIND,
            "patches": {"directory": "/p"},
            "nodeRegistration": {"name": "a", "taints": []},
            "discovery": {"timeout": "1m", "file": {"kubeConfigPath": "/run/d.conf"}},
        });
        assert_eq!(rendered(&text, None), Ok(expected));
    }

    #[test]
    fn a_check_is_added_to_those_ignored_unless_all_are() {
        for (given, expected) in
            [("~", json!(["X"])), ("[Swap]", json!(["Swap", "X"])), ("[all]", json!(["all"]))]
        {
            let text = format!("{HEAD}nodeRegistration: {{ignorePreflightErrors: {given}}}");
            let config = rendered(&text, Some("X")).unwrap();
            assert_eq!(config["nodeRegistration"]["ignorePreflightErrors"], expected);
        }
    }

    #[test]
    fn a_file_that_cannot_join_a_worker_is_refused_with_the_cause() {
        for (text, cause) in [
            (String::new(), "no JoinConfiguration"),
            (format!("{HEAD}---\n{HEAD}"), "more than one"),
            (format!("{HEAD}controlPlane: {{}}"), "`controlPlane`"),
            (format!("{HEAD}nodeRegistration: 3"), "not a mapping"),
            (format!("{HEAD}---\na: b\nc: d: e\n"), "line 5"),
        ] {
            let problem = rendered(&text, None).unwrap_err();
            assert!(problem.message.contains(cause), "{problem}");
        }
    }
}
