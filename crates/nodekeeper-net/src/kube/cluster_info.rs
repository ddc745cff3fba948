//! Reads the CAs that the cluster publishes to pods, and to those who have no credential.

use std::collections::BTreeSet;

use http::Method;
use nodekeeper_core::fleet::bundles::{ClusterBundles, ConfigMap};
use nodekeeper_core::node::cluster_info::embedded_cas;
use nodekeeper_core::{KeyFingerprint, Reason, Result};
use nodekeeper_crypto::pki::{self, Certificate};
use serde::Deserialize;
use serde_json::Value;

use super::{Client, replies};

pub(super) const PATH: &str = "api/v1/namespaces/kube-public/configmaps/cluster-info";
const ROOT_CA: &str = "api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";

#[derive(Deserialize)]
struct ClusterInfo {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    kubeconfig: String,
}

impl Client {
    /// The certificates in `kube-public/cluster-info`, unchecked; none if the cluster has no such
    /// ConfigMap. kubeadm lets only an anonymous client read it.
    pub async fn published_cas(&self) -> Result<Vec<Certificate>> {
        self.call(self.request(Method::GET, self.url(PATH)), |reply| {
            if replies::is_absent(reply) {
                return Ok(Vec::new());
            }
            if !reply.status.is_success() {
                return Err(replies::refused(reply, "read kube-public/cluster-info"));
            }
            let invalid = || replies::invalid(reply, "cluster-info");
            let map: ClusterInfo = serde_json::from_slice(&reply.body).map_err(|_| invalid())?;
            let mut cas = Vec::new();
            for pem in embedded_cas(&map.data.kubeconfig) {
                cas.extend(pki::certificates(&pem).map_err(|_| invalid())?);
            }
            Ok(cas)
        })
        .await
    }

    /// The CAs in kube-system's `kube-root-ca.crt` and in `cluster-info`, read as an operator.
    pub async fn cluster_bundles(&self) -> Result<ClusterBundles> {
        Ok(ClusterBundles {
            root_ca: self.keys_in(ConfigMap::RootCa).await?,
            cluster_info: self.keys_in(ConfigMap::ClusterInfo).await?,
        })
    }

    async fn keys_in(&self, map: ConfigMap) -> Result<BTreeSet<KeyFingerprint>> {
        let path = match map {
            ConfigMap::RootCa => ROOT_CA,
            ConfigMap::ClusterInfo => PATH,
        };
        self.call(self.request(Method::GET, self.url(path)), |reply| {
            if replies::is_absent(reply) {
                return Ok(BTreeSet::new());
            }
            if !reply.status.is_success() {
                let mut problem = replies::refused(reply, &format!("read {map}"));
                if problem.reason == Reason::ApiForbidden {
                    problem.remedy = "use a credential that may get that ConfigMap".into();
                }
                return Err(problem);
            }
            keys_of(map, &reply.body).ok_or_else(|| replies::invalid(reply, &map.to_string()))
        })
        .await
    }
}

fn keys_of(map: ConfigMap, json: &[u8]) -> Option<BTreeSet<KeyFingerprint>> {
    let object: Value = serde_json::from_slice(json).ok()?;
    if object["kind"] != "ConfigMap" {
        return None;
    }
    let text = |key: &str| object["data"][key].as_str().unwrap_or_default();
    let pems = match map {
        ConfigMap::RootCa => vec![text("ca.crt").into()],
        ConfigMap::ClusterInfo => embedded_cas(text("kubeconfig")),
    };
    let mut keys = BTreeSet::new();
    for pem in pems.iter().filter(|pem| !pem.is_empty()) {
        keys.extend(pki::certificates(pem).ok()?.iter().map(|ca| ca.key_fingerprint().clone()));
    }
    Some(keys)
}
