//! Reads the values of one YAML mapping in a kubeconfig, by their types in client-go.
//! No error quotes a value, which may be a key or a token.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use url::Url;

use super::Blob;
use crate::{Problem, Result, Secret, text};

/// The three lists of a kubeconfig. Each is written as `clusters: [{name: …, cluster: {…}}]` is.
#[derive(Clone, Copy)]
pub(super) enum EntryKind {
    Cluster,
    Context,
    User,
}

impl EntryKind {
    /// The key of the list.
    pub fn list_key(self) -> &'static str {
        match self {
            Self::Cluster => "clusters",
            Self::Context => "contexts",
            Self::User => "users",
        }
    }

    /// The key under which an entry of the list has its fields.
    pub fn key(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Context => "context",
            Self::User => "user",
        }
    }
}

/// A cluster, a context or a user.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// Its place in its list.
    pub index: usize,
    pub fields: Mapping<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Mapping<'a> {
    /// The kubeconfig that it is part of.
    path: &'a Path,
    value: &'a Value,
}

impl<'a> Mapping<'a> {
    pub fn new(path: &'a Path, value: &'a Value) -> Self {
        Self { path, value }
    }

    /// A mapping in which no key is set.
    pub fn empty(path: &'a Path) -> Self {
        Self::new(path, &Value::Null)
    }

    pub fn path(self) -> &'a Path {
        self.path
    }

    /// The error for a fault in this kubeconfig.
    pub fn invalid(self, why: impl fmt::Display) -> Problem {
        super::invalid(self.path, why)
    }

    /// The value at `key`. Go's JSON decoder skips a null, so that counts as not set.
    fn get(self, key: &str) -> Option<&'a Value> {
        self.value.get(key).filter(|value| !value.is_null())
    }

    /// The text at `key`. A Go string that is empty cannot be told from one that is not set.
    pub fn text(self, key: &str) -> Result<Option<&'a str>> {
        match self.get(key) {
            None => Ok(None),
            Some(Value::String(text)) if text.is_empty() => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            // Go's JSON decoder puts neither a number nor a boolean in a string.
            Some(_) => Err(self.invalid(format!("{key} must be text; put it in quotes"))),
        }
    }

    /// The boolean at `key`, which is false unless it is set.
    pub fn boolean(self, key: &str) -> Result<bool> {
        match self.get(key) {
            None => Ok(false),
            Some(Value::Bool(value)) => Ok(*value),
            Some(_) => Err(self.invalid(format!("{key} must be true or false, without quotes"))),
        }
    }

    fn list(self, key: &str) -> Result<&'a [Value]> {
        match self.get(key) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(self.invalid(format!("{key} must be a list"))),
        }
    }

    pub fn url(self, key: &str) -> Result<Option<Url>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        match Url::parse(text) {
            Ok(url) if url.has_host() => Ok(Some(url)),
            // Without a scheme client-go speaks plain HTTP, and presents no credentials.
            _ => Err(self.invalid(format!("{key} is not a URL such as https://host:6443"))),
        }
    }

    /// The file that `key` names. A relative path starts from the kubeconfig's directory.
    pub fn file(self, key: &str) -> Result<Option<Blob>> {
        let Some(file) = self.text(key)? else { return Ok(None) };
        let directory = self.path.with_file_name("");
        Ok(Some(Blob::File(directory.join(file))))
    }

    /// The file that `key` names, or the content that `key-data` embeds.
    pub fn blob(self, key: &str) -> Result<Option<Blob>> {
        let data_key = format!("{key}-data");
        let data = self.text(&data_key)?;
        let file = self.file(key)?;
        let Some(data) = data else { return Ok(file) };
        if file.is_some() {
            // client-go's validation refuses the pair, although its message says that one wins.
            return Err(self.invalid(format!("{data_key} and {key} are both set; remove one")));
        }
        // Go's base64 decoder skips line breaks, but not the spaces that YAML folds them into.
        match STANDARD.decode(data.replace(['\r', '\n'], "")) {
            Ok(bytes) => Ok(Some(Blob::Inline(Secret::new(bytes)))),
            Err(_) => Err(self.invalid(format!("{data_key} is not base64 on one line"))),
        }
    }

    /// Each cluster, context or user, with its name.
    pub fn entries(self, kind: EntryKind) -> Result<Vec<(&'a str, Entry<'a>)>> {
        let mut entries = Vec::new();
        for (index, item) in self.list(kind.list_key())?.iter().enumerate() {
            let name = Self::new(self.path, item).text("name")?.unwrap_or_default();
            entries.push((name, Entry { index, fields: Self::new(self.path, &item[kind.key()]) }));
        }
        Ok(entries)
    }

    /// The cluster, context or user called `name`, which must exist. With no `name`, it returns
    /// the entry that has no name, if there is one.
    pub fn entry(self, kind: EntryKind, name: Option<&str>) -> Result<Option<Entry<'a>>> {
        let mut names = BTreeSet::new();
        let mut found = None;
        // client-go turns the whole list into a map, and refuses any name that comes twice.
        for (index, item) in self.list(kind.list_key())?.iter().enumerate() {
            let item_name = Self::new(self.path, item).text("name")?;
            if !names.insert(item_name) {
                let repeated = text::quoted(item_name.unwrap_or_default());
                return Err(self.invalid(format!("two {} are named {repeated}", kind.list_key())));
            }
            if item_name == name {
                found = Some(Entry { index, fields: Self::new(self.path, &item[kind.key()]) });
            }
        }
        if let (None, Some(name)) = (found, name) {
            let why = format!("there is no {} named {}", kind.key(), text::quoted(name));
            return Err(self.invalid(why));
        }
        Ok(found)
    }
}
