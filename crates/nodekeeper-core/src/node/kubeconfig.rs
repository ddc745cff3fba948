//! Reads a kubeconfig as client-go does, and writes the two kinds that we need.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::{Problem, Reason, Result, Secret, text};

pub const MAX_BYTES: usize = 1 << 20;

/// Content that a kubeconfig embeds or names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blob {
    Inline(Secret),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum User {
    Certificate {
        certificate: Blob,
        key: Blob,
    },
    Token(Blob),
    /// An exec plugin, or nothing.
    Other,
}

/// The current context of a kubeconfig.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubeconfig {
    pub server: Url,
    pub ca: Option<Blob>,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<Url>,
    pub user: User,
    user_index: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    clusters: Option<Vec<Named>>,
    contexts: Option<Vec<Named>>,
    users: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
    #[serde(alias = "cluster", alias = "context", alias = "user")]
    entry: Option<Entry>,
}

/// The fields of a cluster, a context and a user together.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    cluster: Option<String>,
    user: Option<String>,
    server: Option<String>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    tls_server_name: Option<String>,
    proxy_url: Option<String>,
    client_certificate: Option<String>,
    client_certificate_data: Option<String>,
    client_key: Option<String>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<String>,
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Problem {
    let remedy = "correct the file; `kubectl config view --kubeconfig FILE` shows how it is read";
    Problem::new(Reason::KubeconfigInvalid, format!("{}: {why}", path.display()), remedy)
}

/// The parser's own message quotes the text around the error, and that may be a key.
fn document<T: serde::de::DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let text = text::decode(bytes).map_err(|why| invalid(path, why))?;
    if text.trim().is_empty() {
        return Err(invalid(path, "the file is empty"));
    }
    serde_json::from_str(&text).or_else(|_| serde_saphyr::from_str(&text)).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        invalid(path, format!("line {line} is not valid kubeconfig YAML or JSON"))
    })
}

fn given(value: Option<String>) -> Option<String> {
    value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The entry of that name, or with no name given, the only one.
fn pick(list: Option<Vec<Named>>, name: Option<&str>) -> Option<(usize, Entry)> {
    let list = list.unwrap_or_default();
    let only = list.len() == 1;
    let wanted = |named: &Named| name.map_or(only, |name| named.name.as_deref() == Some(name));
    let (index, named) = list.into_iter().enumerate().find(|(_, named)| wanted(named))?;
    Some((index, named.entry.unwrap_or_default()))
}

impl Kubeconfig {
    /// Relative paths in the file are taken from the directory of `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file: File = document(path, bytes)?;
        let missing = |kind: &str, name: Option<&str>| match name {
            Some(name) => invalid(path, format!("there is no {kind} named {}", text::quoted(name))),
            None => {
                invalid(path, format!("it does not say which {kind} to use; set current-context"))
            }
        };
        let current = given(file.current_context);
        let no_contexts = current.is_none() && file.contexts.as_ref().is_none_or(Vec::is_empty);
        let context = match pick(file.contexts, current.as_deref()) {
            Some((_, context)) => context,
            None if no_contexts => Entry::default(),
            None => return Err(missing("context", current.as_deref())),
        };
        let (cluster_name, user_name) = (given(context.cluster), given(context.user));
        let (_, cluster) = pick(file.clusters, cluster_name.as_deref())
            .ok_or_else(|| missing("cluster", cluster_name.as_deref()))?;
        let (user_index, user) = pick(file.users, user_name.as_deref()).unzip();
        if user.is_none() && user_name.is_some() {
            return Err(missing("user", user_name.as_deref()));
        }
        let user = user.unwrap_or_default();

        let named = |file| given(file).map(|file| Blob::File(path.with_file_name("").join(file)));
        let blob = |key: &str, data, file| match given(data) {
            Some(data) => STANDARD
                .decode(data.split_whitespace().collect::<String>())
                .map(|bytes| Some(Blob::Inline(Secret::new(bytes))))
                .map_err(|_| invalid(path, format!("{key}-data is not base64"))),
            None => Ok(named(file)),
        };
        let url = |key: &str, text: String| {
            let text = if text.contains("://") { text } else { format!("https://{text}") };
            Url::parse(&text).map_err(|_| invalid(path, format!("{key} is not a URL")))
        };
        let certificate =
            blob("client-certificate", user.client_certificate_data, user.client_certificate)?;
        let key = blob("client-key", user.client_key_data, user.client_key)?;
        let token = given(user.token).map(|token| Blob::Inline(Secret::new(token)));
        Ok(Self {
            server: url("server", given(cluster.server).unwrap_or_default())?,
            ca: blob(
                "certificate-authority",
                cluster.certificate_authority_data,
                cluster.certificate_authority,
            )?,
            tls_server_name: given(cluster.tls_server_name),
            proxy_url: given(cluster.proxy_url).map(|text| url("proxy-url", text)).transpose()?,
            user: match (certificate, key) {
                (Some(certificate), Some(key)) => User::Certificate { certificate, key },
                (Some(_), None) => {
                    return Err(invalid(path, "client-certificate has no client-key"));
                }
                (None, _) => token.or(named(user.token_file)).map_or(User::Other, User::Token),
            },
            user_index,
        })
    }
}

/// The same kubeconfig, with its current user's certificate and key read from `pair`.
pub fn repoint(path: &Path, bytes: &[u8], pair: &Path) -> Result<Secret> {
    let index = Kubeconfig::parse(path, bytes)?.user_index;
    let mut whole: Value = document(path, bytes)?;
    let user =
        index.and_then(|index| whole.pointer_mut(&format!("/users/{index}/user"))?.as_object_mut());
    let user = user.ok_or_else(|| invalid(path, "its current context has no user"))?;
    for key in ["client-certificate", "client-key"] {
        user.remove(&format!("{key}-data"));
        user.insert(key.into(), pair.to_string_lossy().into());
    }
    yaml(path, &whole)
}

/// A kubeconfig for a node that has none.
pub fn fresh(
    path: &Path,
    server: &Url,
    tls_server_name: Option<&str>,
    ca_pem: &[u8],
    pair: &Path,
) -> Result<Secret> {
    let mut cluster = json!({
        "server": server.as_str().trim_end_matches('/'),
        "certificate-authority-data": STANDARD.encode(ca_pem),
    });
    if let Some(name) = tls_server_name {
        cluster["tls-server-name"] = name.into();
    }
    let pair = pair.to_string_lossy();
    let whole = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "default", "cluster": cluster }],
        "users": [{ "name": "kubelet", "user": { "client-certificate": pair, "client-key": pair } }],
        "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "kubelet" } }],
        "current-context": "default",
    });
    yaml(path, &whole)
}

/// Read back before it is trusted: this text replaces a file that kubelet cannot start without.
fn yaml(path: &Path, whole: &Value) -> Result<Secret> {
    let text = serde_saphyr::to_string(whole).map(Secret::new).unwrap_or_default();
    match document::<Value>(path, text.expose()) {
        Ok(read_back) if read_back == *whole => Ok(text),
        _ => Err(invalid(path, "it holds something that cannot be written back unchanged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: &str = "/etc/kubernetes/kubelet.conf";
    const TWO_CONTEXTS: &str = "\
apiVersion: v1
preferences: {}
current-context: node
clusters:
- {name: other, cluster: {server: 'https://other.example'}}
- name: main
  cluster:
    server: https://api.example:6443
    certificate-authority: pki/ca.crt
contexts:
- {name: admin, context: {cluster: other, user: admin}}
- {name: node, context: {cluster: main, user: 'system:node:a'}}
users:
- {name: admin, user: {token: hunter2}}
- name: system:node:a
  user:
    client-certificate-data: Y2VydA==
    client-key-data: a2V5
";

    fn parse(text: &str) -> Result<Kubeconfig> {
        Kubeconfig::parse(Path::new(PATH), text.as_bytes())
    }

    #[test]
    fn the_current_context_is_read_however_the_file_was_saved() {
        let clean = parse(TWO_CONTEXTS).unwrap();
        assert_eq!(clean.server.as_str(), "https://api.example:6443/");
        assert_eq!(clean.ca, Some(Blob::File("/etc/kubernetes/pki/ca.crt".into())));
        let inline = |text: &str| Blob::Inline(Secret::new(text));
        assert_eq!(
            clean.user,
            User::Certificate { certificate: inline("cert"), key: inline("key") }
        );

        let as_json: Value = serde_saphyr::from_str(TWO_CONTEXTS).unwrap();
        let windows = format!("\u{feff}{}", TWO_CONTEXTS.trim_end().replace('\n', "\r\n"));
        for text in [as_json.to_string(), windows, format!("---\n# note\n{TWO_CONTEXTS}")] {
            assert_eq!(parse(&text).unwrap(), clean);
        }
    }

    #[test]
    fn repointing_changes_the_current_user_and_nothing_else() {
        let text =
            repoint(Path::new(PATH), TWO_CONTEXTS.as_bytes(), Path::new("/pair.pem")).unwrap();
        let mut expected: Value = serde_saphyr::from_str(TWO_CONTEXTS).unwrap();
        expected["users"][1]["user"] =
            json!({"client-certificate": "/pair.pem", "client-key": "/pair.pem"});
        assert_eq!(document::<Value>(Path::new(PATH), text.expose()).unwrap(), expected);
    }

    #[test]
    fn errors_name_the_cause_and_never_quote_the_file() {
        for (text, why) in [
            (String::new(), "empty"),
            (TWO_CONTEXTS.replace("{token: hunter2}}", "{token: hunter2"), "line "),
            (TWO_CONTEXTS.replace("current-context: node", ""), "set current-context"),
            (TWO_CONTEXTS.replace("context: node", "context: gone"), "no context named \"gone\""),
            (TWO_CONTEXTS.replace("a2V5", "hunter2!"), "client-key-data is not base64"),
        ] {
            let message = parse(&text).unwrap_err().message;
            assert!(message.contains(why) && !message.contains("hunter2"), "{message}");
        }
    }
}
