//! Reads the CAs that the cluster publishes to those who have no credential.

use http::Method;
use nodekeeper_core::Result;
use nodekeeper_core::node::cluster_info::embedded_cas;
use nodekeeper_crypto::pki::{self, Certificate};
use serde::Deserialize;

use super::{Client, replies};

pub(super) const PATH: &str = "api/v1/namespaces/kube-public/configmaps/cluster-info";

#[derive(Deserialize)]
struct ConfigMap {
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
            let map: ConfigMap = serde_json::from_slice(&reply.body).map_err(|_| invalid())?;
            let mut cas = Vec::new();
            for pem in embedded_cas(&map.data.kubeconfig) {
                cas.extend(pki::certificates(&pem).map_err(|_| invalid())?);
            }
            Ok(cas)
        })
        .await
    }
}
