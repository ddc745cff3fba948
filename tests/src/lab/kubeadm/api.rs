//! The test's own access to an API server.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use super::http;
use super::static_pods::Component;
use crate::lab::tools::kubernetes_dir;
use crate::lab::{Node, eventually, run};

/// An administrator who holds a service account's token and does not verify the server, and so
/// still sees the cluster whatever a test does to its certificates and CAs.
#[derive(Clone, Debug)]
pub struct Api {
    address: Ipv4Addr,
    token: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub holder: String,
    pub renewed: OffsetDateTime,
    pub duration: Duration,
}

impl Api {
    pub(super) fn new(address: Ipv4Addr, token: &str) -> Api {
        Api { address, token: token.to_owned() }
    }

    /// Makes the service account, on a node where `kubeadm init` has run.
    pub(super) fn admit(node: &Node, address: Ipv4Addr) -> Api {
        let token = node.sh("exec 3>&1 >/dev/null
             create='kubectl --namespace kube-system create'
             $create serviceaccount lab
             $create clusterrolebinding lab --clusterrole cluster-admin --serviceaccount kube-system:lab
             $create token lab --duration 24h >&3");
        Api { address, token }
    }

    pub(super) fn at(&self, address: Ipv4Addr) -> Api {
        Api { address, token: self.token.clone() }
    }

    /// `words` is split at white space.
    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        run(Command::new(kubernetes_dir().join("kubectl"))
            .args(["--kubeconfig=/dev/null", "--insecure-skip-tls-verify"])
            .args(["--server", &self.url(""), "--token", &self.token])
            .arg("--cache-dir")
            .arg(std::env::temp_dir().join("kubectl"))
            .args(words.split_whitespace()))
    }

    /// The object at a path such as `/api/v1/nodes/NAME`. Far lighter than kubectl, so poll with this.
    pub fn get(&self, path: &str) -> Result<Value, String> {
        let body = self.request(path, None)?;
        serde_json::from_str(&body).map_err(|error| format!("{error}: {body}"))
    }

    /// The server is verified only if a CA file is given.
    pub(super) fn request(&self, path: &str, ca: Option<&Path>) -> Result<String, String> {
        let mut curl = Command::new("curl");
        match ca {
            Some(ca) => curl.arg("--cacert").arg(ca),
            None => curl.arg("--insecure"),
        };
        curl.args(["--oauth2-bearer", &self.token]);
        let reply = http::get(&mut curl, &self.url(path));
        reply.map_err(|failure| failure.replace(&self.token, "TOKEN"))?.success()
    }

    fn url(&self, path: &str) -> String {
        format!("https://{}:6443{path}", self.address)
    }

    /// Who sent each certificate request, oldest first.
    pub fn requesters(&self) -> Vec<String> {
        let sorted = "--sort-by .metadata.creationTimestamp";
        let users = self.kubectl(&format!("get csr {sorted} -o jsonpath={{..spec.username}}"));
        users.split_whitespace().map(str::to_owned).collect()
    }

    /// Waits until the controller manager's or the scheduler's leader renews its Lease, and returns
    /// it: its node's name, `_`, and an ID that is new with each process.
    #[track_caller]
    pub fn await_leader(&self, component: Component) -> String {
        let asked = OffsetDateTime::now_utc();
        eventually(&format!("{} has a leader", component.name()), || {
            let lease = self.lease("kube-system", component.name())?;
            let held = lease.renewed > asked && !lease.holder.is_empty();
            if held { Ok(lease.holder) } else { Err(format!("{lease:?}")) }
        })
    }

    pub(super) fn node_lease(&self, node: &str) -> Result<Lease, String> {
        self.lease("kube-node-lease", node)
    }

    fn lease(&self, namespace: &str, name: &str) -> Result<Lease, String> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let spec = &self.get(&path)?["spec"];
        let renewed = spec["renewTime"].as_str().unwrap_or_default();
        Ok(Lease {
            holder: spec["holderIdentity"].as_str().unwrap_or_default().to_owned(),
            renewed: OffsetDateTime::parse(renewed, &Rfc3339).map_err(|_| spec.to_string())?,
            duration: Duration::seconds(spec["leaseDurationSeconds"].as_i64().unwrap_or_default()),
        })
    }
}
