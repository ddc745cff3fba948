//! One node of a whole cluster.

use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::*;
use nodekeeper_sim::{CertInfo, Imds};
use serde_json::Value;
use time::OffsetDateTime;

use super::api::Api;
use super::http::{self, Reply};
use crate::lab::{Node, eventually};

/// It dereferences to its [`Node`], for power, files, commands, journals and the agent's status.
pub struct Member {
    node: Node,
    /// Its hostname once user-data has run, and until then the one that it should get.
    pub name: String,
    pub imds: Imds,
    /// Its own API server or, for a worker, the first one.
    pub api: Api,
    /// The first control-plane node's `/etc/kubernetes/pki`, seen from the test.
    pub(super) pki: PathBuf,
}

impl Member {
    /// It is read last, so it overrides what user-data wrote.
    pub(super) const EXTRA_CONFIG: &str = "/etc/nodekeeper/config.d/90-test.toml";

    pub(super) fn new(node: Node, name: String, imds: Imds, api: Api, pki: PathBuf) -> Member {
        Member { node, name, imds, api, pki }
    }

    pub fn address(&self) -> Ipv4Addr {
        self.imds.instance().ipv4.expect("an IPv4 address")
    }

    /// Replaces the test's part of the agent's configuration, for its next start or reload.
    pub fn configure(&self, config: &str) {
        self.write(Self::EXTRA_CONFIG, config);
    }

    /// One of the agent's routes, such as `/healthz` or `/metrics`, once the agent listens.
    #[track_caller]
    pub fn get(&self, route: &str) -> Reply {
        eventually("the agent answers", || self.fetch(&format!("http://127.0.0.1:10280{route}")))
    }

    /// A GET from the node's side of the network, with no check of the server's certificate.
    pub(super) fn fetch(&self, url: &str) -> Result<Reply, String> {
        let namespace = self.network().expect("a member has a network of its own");
        let enter = format!("--net={}", namespace.display());
        http::get(Command::new("nsenter").args([&enter, "curl", "--insecure"]), url)
    }

    /// The first certificate in a PEM file on the node.
    #[track_caller]
    pub fn certificate(&self, path: &str) -> CertInfo {
        // Kubelet's links are absent for a moment whenever it swaps them.
        let pem = eventually(path, || self.try_sh(&format!("cat {path}")));
        CertInfo::from_pem(pem).expect("a certificate")
    }

    /// The certificate that a new connection to this port of the node's address is served.
    #[track_caller]
    pub fn served_certificate(&self, port: u16) -> CertInfo {
        let address = self.address();
        // etcd ends the handshake for want of a client certificate, but has sent its own by then.
        let script = format!("openssl s_client -connect {address}:{port} </dev/null 2>&1 || true");
        eventually("a TLS handshake", || {
            let said = self.try_sh(&script)?;
            CertInfo::from_pem(&said).ok_or(said)
        })
    }

    /// Makes a kubeconfig trust these CAs and no others. Nothing is restarted.
    pub fn embed_ca(&self, kubeconfig: &str, bundle: &str) {
        let text = self.read(kubeconfig);
        let old = text.lines().find_map(|l| l.trim().strip_prefix("certificate-authority-data: "));
        let old = old.expect("an embedded CA");
        self.replace(kubeconfig, text.replace(old, &BASE64_STANDARD.encode(bundle)));
    }

    /// Waits until kubelet renews its Lease, which takes a certificate that the cluster accepts.
    #[track_caller]
    pub fn await_heartbeat(&self) {
        self.await_heartbeat_since(OffsetDateTime::now_utc());
    }

    #[track_caller]
    pub fn await_heartbeat_since(&self, asked: OffsetDateTime) {
        eventually("kubelet renews its Lease", || {
            let renewed = self.api.node_lease(&self.name)?.renewed;
            if renewed > asked { Ok(()) } else { Err(format!("last at {renewed}")) }
        });
    }

    /// Waits until its Node is Ready, and returns that.
    #[track_caller]
    pub fn await_ready(&self) -> Value {
        eventually("the Node is Ready", || {
            let node = self.api.get(&format!("/api/v1/nodes/{}", self.name))?;
            let conditions = node["status"]["conditions"].as_array().cloned().unwrap_or_default();
            let ready = conditions.into_iter().find(|one| one["type"] == "Ready");
            let ready = ready.unwrap_or_default();
            if ready["status"] == "True" { Ok(node) } else { Err(ready.to_string()) }
        })
    }

    /// Waits until `doctor` fails, with this reason as the first cause.
    #[track_caller]
    pub fn await_first_cause(&self, reason: &str) {
        eventually(&format!("doctor finds {reason}"), || {
            let said = self.try_sh("! nodekeeper doctor")?;
            if said.contains(&format!("FIRST CAUSE: {reason}")) { Ok(()) } else { Err(said) }
        });
    }

    /// What the agent has logged during this boot at the priority of a warning or above.
    pub fn logged_warnings(&self) -> Vec<String> {
        let query = "journalctl --boot --quiet --output cat --priority warning --unit nodekeeper";
        self.sh(query).lines().map(str::to_owned).collect()
    }
}

impl Deref for Member {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Member {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}
