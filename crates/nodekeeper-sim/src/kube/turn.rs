//! The Lease by which control-plane nodes take turns.

use serde_json::{Value, json};

use super::Refusal;

#[derive(Default)]
pub(super) struct Turn {
    /// `None` until it is created.
    lease: Option<Value>,
    version: u64,
}

impl Turn {
    pub fn get(&self) -> Result<Value, Refusal> {
        self.lease.clone().ok_or_else(|| Refusal::not_found("leases", "turn"))
    }

    pub fn holder(&self) -> Option<String> {
        Some(self.lease.as_ref()?["spec"]["holderIdentity"].as_str()?.to_owned())
    }

    pub fn write(&mut self, spec: &Value) {
        self.version += 1;
        let metadata = json!({ "resourceVersion": self.version.to_string() });
        self.lease = Some(json!({ "kind": "Lease", "metadata": metadata, "spec": spec }));
    }

    /// A creation names no version.
    pub fn write_if_unchanged(&mut self, new: &Value) -> Result<Value, Refusal> {
        let old = self.lease.clone().unwrap_or_default();
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"] {
            return Err(Refusal(409, "Conflict", "the object has been modified".into()));
        }
        self.write(&new["spec"]);
        self.get()
    }
}
