//! Where a node finds other issues of the CAs that it trusts. None of these places is trusted: an
//! issue counts only if a key that the node trusts already has signed it.

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::ca_issue::NewerIssues;
use nodekeeper_core::config::Config;
use nodekeeper_core::node::kubeconfig::Kubeconfig;
use nodekeeper_core::{Result, Time};
use nodekeeper_crypto::pki::{self, Certificate};
use nodekeeper_net::Counters;
use nodekeeper_net::kube::{Auth, Client};
use serde::{Deserialize, Serialize};

use super::kubeconfig::{certificates_in, read_certificates};
use super::static_pods;
use super::trust::{Cluster, KUBEADM_CA};
use crate::host::{Host, Record};

/// The issues that the cluster has published. One that came with the image is as good as any.
#[derive(Serialize, Deserialize)]
pub struct SavedIssues {
    pem: String,
}

impl Record for SavedIssues {
    const FILE: &'static str = "ca-issues.json";
    const VERSION: u32 = 1;
}

impl SavedIssues {
    pub fn of(issues: &[Certificate]) -> Self {
        Self { pem: issues.iter().map(Certificate::to_pem).collect() }
    }
}

pub fn policy(host: &Host, config: &Config) -> NewerIssues {
    if config.cluster.sync_ca || (config.control_plane.renew_ca && is_control_plane(host)) {
        NewerIssues::Taken
    } else {
        NewerIssues::Reported
    }
}

pub fn is_control_plane(host: &Host) -> bool {
    has_ca_key(host) || static_pods::has_api_server(host) == Ok(true)
}

/// Whether this node signs its own issue. To take another node's first would restart kubelet twice.
pub fn signs_its_own(host: &Host, config: &Config) -> bool {
    config.control_plane.renew_ca && has_ca_key(host)
}

fn has_ca_key(host: &Host) -> bool {
    host.files.is_file(&Path::new(KUBEADM_CA).with_extension("key")) == Ok(true)
}

/// The files in which a control plane keeps its CA.
pub fn local_files(config: &Config) -> Vec<PathBuf> {
    let mut files = vec![PathBuf::from(KUBEADM_CA)];
    if let Some(key) = &config.certificate.ca_key {
        files.push(key.with_extension("crt"));
    }
    files
}

/// Every CA certificate on the disk that may be a newer issue. What cannot be read is left out,
/// since the node's trust does not depend on it.
pub fn on_disk(host: &Host, config: &Config, kubeconfig: Option<&Kubeconfig>) -> Vec<Certificate> {
    let mut found = Vec::new();
    // Of issues that are equally good the first is taken, so kubelet's own comes first.
    if let Some(ca) = kubeconfig.and_then(|kubeconfig| kubeconfig.ca.as_ref()) {
        found.extend(read_certificates(host, ca).unwrap_or_default());
    }
    for file in local_files(config) {
        found.extend(certificates_in(host, &file).unwrap_or_default());
    }
    if let Some(saved) = host.state.load_readable::<SavedIssues>() {
        found.extend(pki::certificates(saved.data.pem.as_bytes()).unwrap_or_default());
    }
    found
}

/// The CAs of `cluster` in their newest issues, if it publishes one that this node does not know.
/// No credential is sent. The server is verified by the CA's key, whatever the dates of our issue.
pub async fn fetch(cluster: &Cluster, counters: &Counters) -> Result<Option<Vec<Certificate>>> {
    let published = cluster.client(Auth::Anonymous, counters)?.published_cas().await?;
    let now = Time::now_utc();
    let Some(newer) = pki::with_newer_issues(&cluster.newest_roots(now), &published, now) else {
        return Ok(None);
    };
    // An issue that does not verify the server would cut the node off, from a better one too.
    let server = cluster.trusting(newer.clone()).server;
    Client::as_strict_as_kubelet(server, counters.clone())?.probe().await?;
    Ok(Some(newer))
}
