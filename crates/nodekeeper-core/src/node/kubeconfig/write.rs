//! Writes kubeconfigs: a new one, or an existing one with one thing changed.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};
use url::Url;

use super::mapping::EntryKind;
use super::{Kubeconfig, invalid, read_document};
use crate::node::yaml;
use crate::{Result, Secret};

/// The same kubeconfig, with its current user's certificate and key read from `pair`.
pub fn repoint(path: &Path, bytes: &[u8], pair: &Path) -> Result<Secret> {
    let mut document = read_document(path, bytes)?;
    let user = current_user(path, &mut document)?;
    for key in ["client-certificate", "client-key"] {
        user.remove(&format!("{key}-data"));
        user.insert(key.into(), pair.to_string_lossy().into());
    }
    to_yaml(path, &document)
}

/// The same kubeconfig, with `ca_pem` embedded as all that its current cluster trusts.
pub fn with_ca(path: &Path, bytes: &[u8], ca_pem: &[u8]) -> Result<Secret> {
    let mut document = read_document(path, bytes)?;
    let cluster = current_cluster(path, &mut document)?;
    // client-go refuses a CA beside it.
    cluster.remove("insecure-skip-tls-verify");
    let old_data = embed(cluster, "certificate-authority", ca_pem);
    with_layout_kept(path, bytes, &document, old_data, ca_pem)
}

/// The same kubeconfig, with `certificate_pem` embedded for the user at `user_index`. The key stays.
pub fn with_certificate(
    path: &Path,
    bytes: &[u8],
    user_index: usize,
    certificate_pem: &[u8],
) -> Result<Secret> {
    let mut document = read_document(path, bytes)?;
    let user = entry_fields(&mut document, EntryKind::User, user_index)
        .ok_or_else(|| invalid(path, "it has no such user"))?;
    let old_data = embed(user, "client-certificate", certificate_pem);
    with_layout_kept(path, bytes, &document, old_data, certificate_pem)
}

/// The text of `document`, which is that in `bytes` but for `pem` in the place of `old_data`.
fn with_layout_kept(
    path: &Path,
    bytes: &[u8],
    document: &Value,
    old_data: Option<Value>,
    pem: &[u8],
) -> Result<Secret> {
    let rewritten = to_yaml(path, document)?;
    // Replacing the one value in the text keeps the file's comments and layout. That is done only
    // if the result reads the same: the value may be folded, or be another entry's too.
    if let (Ok(text), Some(Value::String(old_data))) = (str::from_utf8(bytes), old_data) {
        let edited = Secret::new(text.replace(&old_data, &STANDARD.encode(pem)));
        if read_document(path, edited.expose()).is_ok_and(|read| read == *document) {
            return Ok(edited);
        }
    }
    Ok(rewritten)
}

/// A kubeconfig for a node that has none. Its user's certificate and key are read from `pair`.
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
    let document = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "default", "cluster": cluster }],
        "users": [{ "name": "kubelet", "user": { "client-certificate": pair, "client-key": pair } }],
        "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "kubelet" } }],
        "current-context": "default",
    });
    to_yaml(path, &document)
}

type Fields = Map<String, Value>;

fn current_cluster<'a>(path: &Path, document: &'a mut Value) -> Result<&'a mut Fields> {
    let index = Kubeconfig::from_document(path, document)?.cluster_index;
    let cluster = entry_fields(document, EntryKind::Cluster, index);
    cluster.ok_or_else(|| invalid(path, "its current context has no cluster"))
}

fn current_user<'a>(path: &Path, document: &'a mut Value) -> Result<&'a mut Fields> {
    let index = Kubeconfig::from_document(path, document)?.user_index;
    let user = index.and_then(|index| entry_fields(document, EntryKind::User, index));
    user.ok_or_else(|| invalid(path, "its current context has no user"))
}

fn entry_fields(document: &mut Value, kind: EntryKind, index: usize) -> Option<&mut Fields> {
    let entry = document.get_mut(kind.list_key())?.get_mut(index)?;
    entry.get_mut(kind.key())?.as_object_mut()
}

/// Sets `key-data` to `pem`, and removes `key`, which client-go refuses beside it. Returns the old data.
fn embed(fields: &mut Fields, key: &str, pem: &[u8]) -> Option<Value> {
    fields.remove(key);
    fields.insert(format!("{key}-data"), STANDARD.encode(pem).into())
}

/// The text of `document`, which must still be a valid kubeconfig.
fn to_yaml(path: &Path, document: &Value) -> Result<Secret> {
    Kubeconfig::from_document(path, document)?;
    yaml::write(document)
        .ok_or_else(|| invalid(path, "it holds something that cannot be written back unchanged"))
}
