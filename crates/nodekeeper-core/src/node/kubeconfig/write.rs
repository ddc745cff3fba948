//! Writes kubeconfigs: a new one, or an existing one with one thing changed.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};
use url::Url;

use super::{Kubeconfig, document, invalid};
use crate::{Result, Secret};

/// The same kubeconfig, with its current user's certificate and key read from `pair`.
pub fn repoint(path: &Path, bytes: &[u8], pair: &Path) -> Result<Secret> {
    edit(path, bytes, Entry::User, |user| {
        for key in ["client-certificate", "client-key"] {
            user.remove(&format!("{key}-data"));
            user.insert(key.into(), pair.to_string_lossy().into());
        }
    })
}

/// The same kubeconfig, with `ca_pem` embedded as all that its current cluster trusts.
pub fn with_ca(path: &Path, bytes: &[u8], ca_pem: &[u8]) -> Result<Secret> {
    edit(path, bytes, Entry::Cluster, |cluster| {
        // client-go refuses a CA beside it.
        cluster.remove("insecure-skip-tls-verify");
        embed(cluster, "certificate-authority", ca_pem);
    })
}

/// The same kubeconfig, with `certificate_pem` embedded for its current user. The key stays.
pub fn with_certificate(path: &Path, bytes: &[u8], certificate_pem: &[u8]) -> Result<Secret> {
    let mut old = None;
    let rewritten = edit(path, bytes, Entry::User, |user| {
        old = user.get("client-certificate-data").and_then(Value::as_str).map(str::to_owned);
        embed(user, "client-certificate", certificate_pem)
    })?;
    // Where it comes to the same, the one value is replaced in the text, which keeps its comments.
    let text = std::str::from_utf8(bytes).ok().zip(old);
    let edited =
        text.map(|(text, old)| Secret::new(text.replace(&old, &STANDARD.encode(certificate_pem))));
    let is_same =
        |edited: &Secret| document(path, edited.expose()) == document(path, rewritten.expose());
    Ok(edited.filter(is_same).unwrap_or(rewritten))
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

enum Entry {
    Cluster,
    User,
}

fn edit(
    path: &Path,
    bytes: &[u8],
    entry: Entry,
    change: impl FnOnce(&mut Map<String, Value>),
) -> Result<Secret> {
    let mut whole = document(path, bytes)?;
    let current = Kubeconfig::from_document(path, &whole)?;
    let (kind, index) = match entry {
        Entry::Cluster => ("cluster", Some(current.cluster_index)),
        Entry::User => ("user", current.user_index),
    };
    let pointer = index.map(|index| format!("/{kind}s/{index}/{kind}"));
    let fields = pointer.and_then(|pointer| whole.pointer_mut(&pointer)?.as_object_mut());
    change(fields.ok_or_else(|| invalid(path, format!("its current context has no {kind}")))?);
    yaml(path, &whole)
}

fn embed(fields: &mut Map<String, Value>, key: &str, pem: &[u8]) {
    fields.remove(key);
    fields.insert(format!("{key}-data"), STANDARD.encode(pem).into());
}

fn yaml(path: &Path, whole: &Value) -> Result<Secret> {
    Kubeconfig::from_document(path, whole)?;
    crate::node::yaml::write(whole)
        .ok_or_else(|| invalid(path, "it holds something that cannot be written back unchanged"))
}
