//! The lists that an administrator reads, in pages.

use serde_json::{Value, json};

use crate::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collection {
    Nodes,
    Leases,
    Csrs,
}

impl Collection {
    pub(super) fn at(path: &str) -> Option<Self> {
        match path {
            super::NODES => Some(Self::Nodes),
            super::LEASES => Some(Self::Leases),
            super::CSRS => Some(Self::Csrs),
            _ => None,
        }
    }
}

/// The page of `objects` that `request` asks for: whole, only their metadata, or as a table of
/// Ready Nodes.
pub(super) fn page(objects: &[Value], request: &Request) -> Value {
    let number = |name| request.query(name).and_then(|text| text.parse::<usize>().ok());
    let start = number("continue").unwrap_or(0);
    let end = objects.len().min(start + number("limit").unwrap_or(objects.len()));
    let token = if end < objects.len() { end.to_string() } else { String::new() };
    if request.header("accept").is_some_and(|accept| accept.contains("as=Table")) {
        let row = |one: &Value| json!({"cells": [one["metadata"]["name"], "Ready"]});
        let rows: Value = objects[start..end].iter().map(row).collect();
        return json!({"metadata": {"continue": token}, "rows": rows});
    }
    let mut items = json!(objects[start..end]);
    if request.header("accept").is_some_and(|accept| accept.contains("PartialObjectMetadataList")) {
        let metadata = objects[start..end].iter().map(|one| json!({"metadata": one["metadata"]}));
        items = if objects.is_empty() { Value::Null } else { metadata.collect() };
    }
    json!({"metadata": {"continue": token}, "items": items})
}
