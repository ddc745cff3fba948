//! Reads a kubeconfig as client-go does: what it refuses, kubelet cannot start with.

mod write;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use url::Url;

pub use self::write::{fresh, repoint, with_ca, with_certificate};
use super::yaml;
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
    /// A `token` beside a `tokenFile`. client-go sends it only if the file cannot be read.
    pub fallback_token: Option<Secret>,
    insecure: bool,
    cluster_index: usize,
    user_index: Option<usize>,
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Problem {
    let remedy = "correct the file; `kubectl config view --kubeconfig FILE` shows how it is read";
    Problem::new(Reason::KubeconfigInvalid, format!("{}: {why}", path.display()), remedy)
}

fn document(path: &Path, bytes: &[u8]) -> Result<Value> {
    yaml::read(bytes).map(|document| document.value).map_err(|why| invalid(path, why))
}

impl Kubeconfig {
    /// Relative paths in the file are taken from the directory of `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::from_document(path, &document(path, bytes)?)
    }

    /// Why a kubeconfig that turns verification off is of no use without a CA from elsewhere.
    pub fn insecure_problem(&self) -> Option<Problem> {
        self.insecure.then(|| {
            Problem::new(
                Reason::TlsFailed,
                "the kubeconfig sets insecure-skip-tls-verify, which is not honoured: whoever \
                 answers at that address would get this node's token and choose its certificate",
                "give the kubeconfig a certificate-authority instead, or set [cluster] ca",
            )
        })
    }

    fn from_document(path: &Path, document: &Value) -> Result<Self> {
        let file = Fields { path, value: document };
        if !document.is_object() {
            return Err(invalid(path, "its first YAML document is not a kubeconfig"));
        }
        for (key, wanted) in [("apiVersion", "v1"), ("kind", "Config")] {
            if file.text(key)?.is_some_and(|given| given != wanted) {
                return Err(invalid(path, format!("{key} must be {wanted}")));
            }
        }
        let missing = |kind: &str, name: Option<&str>, key: &str| match name {
            Some(name) => invalid(path, format!("there is no {kind} named {}", text::quoted(name))),
            None => invalid(path, format!("it does not say which {kind} to use; set {key}")),
        };

        let context_name = file.text("current-context")?;
        let context = match file.entry("context", context_name)? {
            Some((_, context)) => context,
            None if context_name.is_none() => Fields { path, value: &Value::Null },
            None => return Err(missing("context", context_name, "current-context")),
        };
        let (cluster_name, user_name) = (context.text("cluster")?, context.text("user")?);
        let key = if context_name.is_some() { "the context's cluster" } else { "current-context" };
        let (cluster_index, cluster) = file
            .entry("cluster", cluster_name)?
            .ok_or_else(|| missing("cluster", cluster_name, key))?;
        let (user_index, user) = file.entry("user", user_name)?.unzip();
        if user.is_none() && user_name.is_some() {
            return Err(missing("user", user_name, "the context's user"));
        }
        let user = user.unwrap_or(Fields { path, value: &Value::Null });

        let (ca, insecure) =
            (cluster.blob("certificate-authority")?, cluster.switch("insecure-skip-tls-verify")?);
        if insecure && ca.is_some() {
            return Err(invalid(
                path,
                "it has both insecure-skip-tls-verify and a CA; keep the CA",
            ));
        }
        let (token, token_file) = (user.text("token")?.map(Secret::new), user.file("tokenFile")?);
        Ok(Self {
            server: cluster
                .url("server")?
                .ok_or_else(|| invalid(path, "its cluster has no server"))?,
            ca,
            tls_server_name: cluster.text("tls-server-name")?.map(str::to_owned),
            proxy_url: cluster.url("proxy-url")?,
            fallback_token: token.clone().filter(|_| token_file.is_some()),
            user: match (user.blob("client-certificate")?, user.blob("client-key")?) {
                (Some(certificate), Some(key)) => User::Certificate { certificate, key },
                (Some(_), None) => {
                    return Err(invalid(path, "client-certificate has no client-key"));
                }
                (None, _) => {
                    token_file.or(token.map(Blob::Inline)).map_or(User::Other, User::Token)
                }
            },
            insecure,
            cluster_index,
            user_index,
        })
    }
}

/// One mapping of a kubeconfig. No error quotes a value, which may be a key or a token.
#[derive(Clone, Copy)]
struct Fields<'a> {
    path: &'a Path,
    value: &'a Value,
}

impl<'a> Fields<'a> {
    fn typed<T>(
        self,
        key: &str,
        kind: &str,
        read: fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || invalid(self.path, format!("{key} must be {kind}"));
        let value = self.value.get(key).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    fn text(self, key: &str) -> Result<Option<&'a str>> {
        let text = self.typed(key, "text; put it in quotes", Value::as_str)?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn switch(self, key: &str) -> Result<bool> {
        Ok(self.typed(key, "true or false, without quotes", Value::as_bool)?.unwrap_or(false))
    }

    fn url(self, key: &str) -> Result<Option<Url>> {
        let parse = |text: &str| {
            // Without a scheme client-go speaks plain HTTP, and presents no credentials.
            let url = Url::parse(text).ok().filter(|url| url.has_host());
            url.ok_or_else(|| {
                invalid(self.path, format!("{key} is not a URL such as https://host:6443"))
            })
        };
        self.text(key)?.map(parse).transpose()
    }

    fn file(self, key: &str) -> Result<Option<Blob>> {
        Ok(self.text(key)?.map(|file| Blob::File(self.path.with_file_name("").join(file))))
    }

    /// What `key` names, or `key-data` holds.
    fn blob(self, key: &str) -> Result<Option<Blob>> {
        let refuse = |why| Err(invalid(self.path, format!("{key}-data {why}")));
        match (self.text(&format!("{key}-data"))?, self.file(key)?) {
            (None, file) => Ok(file),
            (Some(_), Some(_)) => refuse(format!("and {key} are both set; remove one")),
            (Some(data), None) => match STANDARD.decode(data.replace(['\r', '\n'], "")) {
                Ok(bytes) => Ok(Some(Blob::Inline(Secret::new(bytes)))),
                Err(_) => refuse("is not base64 on one line".into()),
            },
        }
    }

    /// The cluster, context or user of that name, and its place in its list. To client-go, no name
    /// is a name like any other.
    fn entry(self, kind: &str, name: Option<&str>) -> Result<Option<(usize, Self)>> {
        let list = self.typed(&format!("{kind}s"), "a list", Value::as_array)?;
        let (mut names, mut found) = (BTreeSet::new(), None);
        for (index, value) in list.into_iter().flatten().enumerate() {
            let own_name = Self { value, ..self }.text("name")?;
            if !names.insert(own_name) {
                let name = text::quoted(own_name.unwrap_or_default());
                return Err(invalid(self.path, format!("two {kind}s are named {name}")));
            }
            if own_name == name {
                found = Some((index, Self { value: &value[kind], ..self }));
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
        assert_eq!(document(Path::new(PATH), text.expose()).unwrap(), expected);
    }

    #[test]
    fn a_new_ca_or_certificate_is_embedded_and_all_else_stays() {
        let (path, inline) = (Path::new(PATH), |text| Blob::Inline(Secret::new(text)));
        let long = "a CA, and a long one".repeat(60);
        let text = with_ca(path, TWO_CONTEXTS.as_bytes(), long.as_bytes()).unwrap();
        let text = with_certificate(path, text.expose(), b"next").unwrap();
        let expected = Kubeconfig {
            ca: Some(inline(&*long)),
            user: User::Certificate { certificate: inline("next"), key: inline("key") },
            ..parse(TWO_CONTEXTS).unwrap()
        };
        let text = str::from_utf8(text.expose()).unwrap();
        assert_eq!(parse(text).unwrap(), expected);
        assert!(text.contains("hunter2") && text.contains("other.example"));
        assert!(
            text.contains(&format!("certificate-authority-data: {}\n", STANDARD.encode(&long)))
        );

        let token_user = TWO_CONTEXTS.replace("context: node", "context: admin");
        let problem = with_certificate(path, token_user.as_bytes(), b"next").unwrap_err();
        assert!(problem.message.contains("no client-key"), "{problem}");
    }

    #[test]
    fn text_that_looks_like_something_else_is_written_back_as_text() {
        for word in ["y", "off", "0777", "1_000", "1e3", "0o7", "~", "0B1", "a: b", "two\\nlines"] {
            let before = format!("{TWO_CONTEXTS}    username: \"{word}\"\n");
            let after = repoint(Path::new(PATH), before.as_bytes(), Path::new("/pair.pem"));
            let name = |bytes: &[u8]| {
                document(Path::new(PATH), bytes).unwrap()["users"][1]["user"]["username"].take()
            };
            assert_eq!(name(after.expect(word).expose()), name(before.as_bytes()));
        }
    }

    #[test]
    fn a_token_file_outranks_a_token() {
        let text = TWO_CONTEXTS.replace("context: node", "context: admin");
        let read = parse(&text.replace("hunter2", "hunter2, tokenFile: t")).unwrap();
        assert_eq!(read.user, User::Token(Blob::File("/etc/kubernetes/t".into())));
        assert_eq!(read.fallback_token, Some(Secret::new("hunter2")));
    }

    #[test]
    fn turning_verification_off_is_noticed() {
        let text = TWO_CONTEXTS
            .replace("certificate-authority: pki/ca.crt", "insecure-skip-tls-verify: yes");
        assert!(parse(&text).unwrap().insecure_problem().unwrap().message.contains("not honoured"));
        assert_eq!(parse(TWO_CONTEXTS).unwrap().insecure_problem(), None);
    }

    #[test]
    fn errors_name_the_cause_and_never_quote_the_file() {
        for (text, why) in [
            (String::new(), "empty"),
            (TWO_CONTEXTS.replace("{token: hunter2}}", "{token: hunter2"), "line "),
            (TWO_CONTEXTS.replace("current-context: node", ""), "set current-context"),
            (TWO_CONTEXTS.replace("context: node", "context: gone"), "no context named \"gone\""),
            (TWO_CONTEXTS.replace("name: other", "name: main"), "two clusters are named \"main\""),
            (TWO_CONTEXTS.replace("a2V5", "12"), "client-key-data must be text"),
            (TWO_CONTEXTS.replace("a2V5", "a2V5\n    client-key: k"), "both set"),
            (TWO_CONTEXTS.replace("a2V5", "hunter2!"), "client-key-data is not base64"),
        ] {
            let message = parse(&text).unwrap_err().message;
            assert!(message.contains(why) && !message.contains("hunter2"), "{message}");
        }
    }
}
