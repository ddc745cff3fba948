//! Reads a kubeconfig as client-go does: what it refuses, kubelet cannot start with.

mod mapping;
mod users;
mod write;

use std::path::{Path, PathBuf};

use serde_json::Value;
use url::Url;

use self::mapping::{Entry, EntryKind, Mapping};
pub use self::users::{NamedUser, is_kubeconfig, users};
pub use self::write::{fresh, repoint, with_ca, with_certificate};
use super::yaml;
use crate::{Problem, Reason, Result, Secret};

pub const MAX_BYTES: usize = 1 << 20;

/// Content that a kubeconfig embeds or names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blob {
    Inline(Secret),
    File(PathBuf),
}

/// How a kubeconfig's user authenticates.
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
    /// The cluster sets `insecure-skip-tls-verify`.
    insecure: bool,
    /// The cluster's place in `clusters`, for an edit to find it by.
    cluster_index: usize,
    /// The user's place in `users`, if the context has a user.
    user_index: Option<usize>,
}

impl Kubeconfig {
    /// Reads the content of the kubeconfig at `path`. As in client-go, a relative path in it
    /// starts from the kubeconfig's directory.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::from_document(path, &read_document(path, bytes)?)
    }

    /// If the kubeconfig turns verification off, says why it is of no use without a CA from
    /// elsewhere.
    pub fn insecure_problem(&self) -> Option<Problem> {
        if !self.insecure {
            return None;
        }
        Some(Problem::new(
            Reason::TlsFailed,
            "the kubeconfig sets insecure-skip-tls-verify, which is not honoured: whoever \
             answers at that address would get this node's token and choose its certificate",
            "give the kubeconfig a certificate-authority instead",
        ))
    }

    fn from_document(path: &Path, document: &Value) -> Result<Self> {
        if !document.is_object() {
            return Err(invalid(path, "its first YAML document is not a kubeconfig"));
        }
        let root = Mapping::new(path, document);
        check_kind(root)?;
        let context = Context::current(root)?;

        let cluster = context.cluster.fields;
        let ca = cluster.blob("certificate-authority")?;
        let insecure = cluster.boolean("insecure-skip-tls-verify")?;
        if insecure && ca.is_some() {
            // client-go does not choose between the two: it refuses to build a transport.
            return Err(root.invalid("it has both insecure-skip-tls-verify and a CA; keep the CA"));
        }

        let user = context.user.map_or(Mapping::empty(path), |user| user.fields);
        let tokens = Tokens::read(user)?;
        let Some(server) = cluster.url("server")? else {
            return Err(root.invalid("its cluster has no server"));
        };
        Ok(Self {
            server,
            ca,
            tls_server_name: cluster.text("tls-server-name")?.map(str::to_owned),
            proxy_url: cluster.url("proxy-url")?,
            user: read_user(user, tokens.preferred)?,
            fallback_token: tokens.fallback,
            insecure,
            cluster_index: context.cluster.index,
            user_index: context.user.map(|user| user.index),
        })
    }
}

/// The entries of `clusters` and `users` that a context names.
struct Context<'a> {
    cluster: Entry<'a>,
    user: Option<Entry<'a>>,
}

impl<'a> Context<'a> {
    /// Follows `current-context`. A name that is set must be found. To client-go a name that is
    /// not set is the empty name, which finds an entry that has no name either.
    fn current(root: Mapping<'a>) -> Result<Self> {
        let context_name = root.text("current-context")?;
        let context = root.entry(EntryKind::Context, context_name)?;
        let context = context.map_or(Mapping::empty(root.path()), |context| context.fields);
        let cluster_name = context.text("cluster")?;
        let user_name = context.text("user")?;

        let Some(cluster) = root.entry(EntryKind::Cluster, cluster_name)? else {
            let unset_key = match context_name {
                Some(_) => "the context's cluster",
                None => "current-context",
            };
            let why = format!("it does not say which cluster to use; set {unset_key}");
            return Err(root.invalid(why));
        };
        let user = root.entry(EntryKind::User, user_name)?;
        Ok(Self { cluster, user })
    }
}

/// A user's bearer tokens, in the order in which client-go tries them.
struct Tokens {
    preferred: Option<Blob>,
    fallback: Option<Secret>,
}

impl Tokens {
    fn read(user: Mapping) -> Result<Self> {
        let inline = user.text("token")?.map(Secret::new);
        Ok(match user.file("tokenFile")? {
            Some(file) => Self { preferred: Some(file), fallback: inline },
            None => Self { preferred: inline.map(Blob::Inline), fallback: None },
        })
    }
}

/// Returns the user's certificate if it has one, and otherwise its `token`.
fn read_user(user: Mapping, token: Option<Blob>) -> Result<User> {
    let certificate = user.blob("client-certificate")?;
    let key = user.blob("client-key")?;
    // client-go refuses a certificate without a key, and ignores a key without a certificate.
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(User::Certificate { certificate, key }),
        (Some(_), None) => Err(user.invalid("client-certificate has no client-key")),
        (None, _) => Ok(token.map_or(User::Other, User::Token)),
    }
}

/// client-go fills in an `apiVersion` or a `kind` that is left out, and refuses a wrong one.
fn check_kind(root: Mapping) -> Result<()> {
    for (key, wanted) in [("apiVersion", "v1"), ("kind", "Config")] {
        if root.text(key)?.is_some_and(|given| given != wanted) {
            return Err(root.invalid(format!("{key} must be {wanted}")));
        }
    }
    Ok(())
}

fn read_document(path: &Path, bytes: &[u8]) -> Result<Value> {
    match yaml::read(bytes) {
        Ok(document) => Ok(document.value),
        Err(why) => Err(invalid(path, why)),
    }
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Problem {
    let remedy = "correct the file; `kubectl config view --kubeconfig FILE` shows how it is read";
    Problem::new(Reason::KubeconfigInvalid, format!("{}: {why}", path.display()), remedy)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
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
        assert_eq!(read_document(Path::new(PATH), text.expose()).unwrap(), expected);
    }

    #[test]
    fn a_new_ca_or_certificate_is_embedded_and_all_else_stays() {
        let (path, inline) = (Path::new(PATH), |text| Blob::Inline(Secret::new(text)));
        let user_of = |text: &str| parse(text).unwrap().user_index.unwrap();
        let long = "a CA, and a long one".repeat(60);
        let text = with_ca(path, TWO_CONTEXTS.as_bytes(), long.as_bytes()).unwrap();
        let text = with_certificate(path, text.expose(), user_of(TWO_CONTEXTS), b"next").unwrap();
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
        let problem = with_certificate(path, token_user.as_bytes(), user_of(&token_user), b"next")
            .unwrap_err();
        assert!(problem.message.contains("no client-key"), "{problem}");
    }

    #[test]
    fn text_that_looks_like_something_else_is_written_back_as_text() {
        for word in ["y", "off", "0777", "1_000", "1e3", "0o7", "~", "0B1", "a: b", "two\\nlines"] {
            let before = format!("{TWO_CONTEXTS}    username: \"{word}\"\n");
            let after = repoint(Path::new(PATH), before.as_bytes(), Path::new("/pair.pem"));
            let name = |bytes: &[u8]| {
                read_document(Path::new(PATH), bytes).unwrap()["users"][1]["user"]["username"]
                    .take()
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
