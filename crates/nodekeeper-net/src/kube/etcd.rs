//! Where etcd is, found as kubeadm finds it.

use http::Method;
use nodekeeper_core::Result;
use serde_json::Value;
use url::Url;

use super::control_plane::{items, object_in};
use super::{Client, replies};
use crate::etcd::https_url;

const KUBEADM_CONFIG: &str = "api/v1/namespaces/kube-system/configmaps/kubeadm-config";
const PODS: &str = "api/v1/namespaces/kube-system/pods";
const CLIENT_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

impl Client {
    /// The text of kubeadm's `ClusterConfiguration`.
    pub async fn cluster_configuration(&self) -> Result<String> {
        self.call(self.request(Method::GET, self.cached(KUBEADM_CONFIG)), |reply| {
            let map = object_in(reply, "read kubeadm-config", "ConfigMap")?;
            match map["data"]["ClusterConfiguration"].as_str() {
                Some(text) => Ok(text.to_owned()),
                None => Err(replies::invalid(reply, "kubeadm-config")),
            }
        })
        .await
    }

    /// The client URLs on etcd's mirror pods. A dead node's pod stays for as long as its Node.
    pub async fn etcd_endpoints(&self) -> Result<Vec<Url>> {
        let mut url = self.cached(PODS);
        url.query_pairs_mut().append_pair("labelSelector", "component=etcd,tier=control-plane");
        self.call(self.request(Method::GET, url), |reply| {
            let list = object_in(reply, "list etcd's pods", "PodList")?;
            Ok(items(&list["items"]).flat_map(client_urls).collect())
        })
        .await
    }

    /// The API server can answer from its cache while etcd has no quorum.
    pub(super) fn cached(&self, path: &str) -> Url {
        let mut url = self.url(path);
        url.query_pairs_mut().append_pair("resourceVersion", "0");
        url
    }
}

fn client_urls(pod: &Value) -> Vec<Url> {
    let annotation = pod["metadata"]["annotations"][CLIENT_URLS].as_str().unwrap_or_default();
    annotation.split(',').filter_map(https_url).collect()
}
