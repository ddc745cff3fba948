//! Where the API server is, and which CAs this node trusts for it.

use std::net::IpAddr;
use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::node::kubeconfig::{Blob, Kubeconfig};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, Server};
use nodekeeper_net::{Counters, Url};

use super::credentials::MAX_PEM_BYTES;
use super::static_pods;
use crate::host::Host;

pub const KUBEADM_CA: &str = "/etc/kubernetes/pki/ca.crt";

#[derive(Clone, PartialEq)]
pub struct Cluster {
    pub server: Server,
    pub roots: Vec<Certificate>,
}

impl Cluster {
    /// From `[cluster]`, else kubelet's kubeconfig, else the bootstrap kubeconfig.
    pub fn find(host: &Host, config: &Config, kubeconfig: Option<&Kubeconfig>) -> Result<Self> {
        let host = &host.with_deadlines();
        let is_first_join = kubeconfig.is_none();
        let bootstrap =
            is_first_join.then(|| host.kubeconfig(&config.certificate.bootstrap_kubeconfig));
        let bootstrap = bootstrap.transpose()?.flatten();
        let kubeconfig = kubeconfig.or(bootstrap.as_ref());
        let url =
            config.cluster.server.as_deref().or(kubeconfig.map(|kubeconfig| &kubeconfig.server));
        let url = url.ok_or_else(|| {
            let message = "[cluster] join is set, but nothing says where the API server is";
            Problem::new(
                Reason::ConfigInvalid,
                message,
                "set [cluster] server and ca, or supply a bootstrap kubeconfig",
            )
        })?;
        let ca = (config.cluster.ca.as_ref().map(|path| Blob::File(path.to_path_buf())))
            .or(kubeconfig.and_then(|kubeconfig| kubeconfig.ca.clone()))
            .or(is_first_join.then(|| Blob::File(KUBEADM_CA.into())));
        if let Some(problem) =
            kubeconfig.and_then(Kubeconfig::insecure_problem).filter(|_| ca.is_none())
        {
            return Err(problem);
        }
        let read = |ca: &Blob| pki::certificates(host.blob(ca)?.expose());
        let roots = ca
            .as_ref()
            .map(read)
            .transpose()
            .map_err(|problem| problem.about("the cluster's CA"))?;
        let roots = roots.unwrap_or_default();
        let origin = match (&config.cluster.server, is_first_join) {
            (Some(_), _) => "[cluster] server".into(),
            (None, true) => config.certificate.bootstrap_kubeconfig.to_string(),
            (None, false) => "kubelet's kubeconfig".into(),
        };
        let server = Server {
            origin,
            local_remedy: local_remedy(host, url),
            url: url.clone(),
            ca_pem: bundle_pem(&roots),
            tls_server_name: kubeconfig.and_then(|kubeconfig| kubeconfig.tls_server_name.clone()),
            proxy_url: kubeconfig.and_then(|kubeconfig| kubeconfig.proxy_url.clone()),
        };
        Ok(Self { server, roots })
    }

    /// The same server, as one who trusts `roots` reaches it.
    pub fn trusting(&self, roots: Vec<Certificate>) -> Self {
        Self { server: Server { ca_pem: bundle_pem(&roots), ..self.server.clone() }, roots }
    }

    pub fn client(&self, auth: Auth, counters: &Counters) -> Result<Client> {
        Client::new(self.server.clone(), auth, counters.clone())
    }

    /// The CA key with its certificate, which is one of the roots or lies beside the key.
    pub fn signer(&self, host: &Host, path: &Path) -> Result<Pair> {
        let host = host.with_deadlines();
        let read = || {
            let key = PrivateKey::from_pem(host.read_required(path, MAX_PEM_BYTES)?.expose())?;
            let beside = host.read(&path.with_extension("crt"), MAX_PEM_BYTES).ok().flatten();
            let beside =
                beside.and_then(|pem| pki::certificates(pem.expose()).ok()).unwrap_or_default();
            let own = self.roots.iter().chain(&beside).filter(|root| key.matches(root));
            let own = own.max_by_key(|root| root.not_after()).ok_or_else(|| {
                Problem::new(Reason::KeyMismatch, "it is not the key of the cluster's CA", "")
            })?;
            Pair::new(vec![own.clone()], key)
        };
        read().map_err(|problem: Problem| {
            if problem.reason == Reason::DiskUnresponsive {
                return problem.about("[certificate] ca_key");
            }
            let message = format!("[certificate] ca_key {}: {}", path.display(), problem.message);
            Problem::new(
                Reason::RecoveryCredentialInvalid,
                message,
                "name the CA's unencrypted private key",
            )
        })
    }
}

fn bundle_pem(roots: &[Certificate]) -> Vec<u8> {
    roots.iter().flat_map(|root| root.to_pem().into_bytes()).collect()
}

/// What should be listening at `url`, if that is on this node.
fn local_remedy(host: &Host, url: &Url) -> Option<String> {
    let name = url.host_str()?.trim_matches(['[', ']']);
    let is_loopback = name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let look = "`crictl ps -a` and `crictl logs`";
    if static_pods::has_api_server(host) {
        let rest = if is_loopback { "" } else { ", then any load balancer at that address" };
        return Some(format!(
            "check the static pods kube-apiserver and etcd on this node, with {look}{rest}"
        ));
    }
    let manifests = static_pods::manifests(host);
    let names: Vec<_> = manifests.iter().filter_map(|path| path.file_stem()?.to_str()).collect();
    is_loopback.then(|| match names.is_empty() {
        true => "that address is on this node: start the kube-apiserver or local proxy that should listen there".into(),
        false => format!("that address is on this node: check its static pods ({}) with {look}", text::one_line(&names.join(", "), 200)),
    })
}

/// The CAs of a cluster that may not be known.
pub fn roots(cluster: &Result<Cluster>) -> &[Certificate] {
    cluster.as_ref().map_or(&[], |cluster| &cluster.roots)
}
