//! The cluster at `[cluster] server`, as a node with the CA's key sees it before it has joined.

use std::path::Path;

use nodekeeper_core::cert::clocks::{self, Clocks};
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::Config;
use nodekeeper_core::join::control_plane::Api;
use nodekeeper_core::join::kubeadm_config::ClusterSettings;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubeconfig;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, Server};
use nodekeeper_net::{Counters, Url, served_certificate};

use super::shared_pki::SharedCa;
use crate::host::{FileSpec, Host};
use crate::node::trust::bundle_pem;
use crate::runtime::runtime;

const DISCOVERY_FILE: &str = "/run/nodekeeper/control-plane-discovery.conf";
const DISCOVERY_PAIR: &str = "/run/nodekeeper/control-plane-discovery.pem";

pub struct Endpoint {
    url: Url,
    pub ca: SharedCa,
    clocks: Clocks,
    /// It lasts an hour, and is never written down.
    administrator: Pair,
}

impl Endpoint {
    pub fn new(config: &Config, ca: SharedCa, clocks: Clocks) -> Result<Self> {
        let Some(url) = config.cluster.server.as_deref() else {
            return Err(Problem::new(
                Reason::ConfigInvalid,
                "[cluster] server is not set",
                "set it",
            ));
        };
        let administrator = sign(&ca.signer, &CertProfile::joining_administrator(), clocks)?;
        Ok(Self { url: url.clone(), ca, clocks, administrator })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// A new client, since connections end with the runtime that made them.
    pub fn administrator(&self) -> Result<Client> {
        self.client(&self.ca.bundle, Auth::Certificate(self.administrator.to_pem()))
    }

    fn client(&self, trusted: &[Certificate], auth: Auth) -> Result<Client> {
        let server = Server {
            url: self.url.clone(),
            ca_pem: bundle_pem(trusted),
            tls_server_name: None,
            proxy_url: None,
            origin: "[cluster] server".to_owned(),
            local_remedy: None,
        };
        Client::new(server, auth, Counters::default())
    }

    /// The settings of a cluster that can be joined, or else what there is.
    pub fn survey(&self) -> Result<ClusterSettings, Api> {
        if let Err(why) = self.probe(self.ca.signer.chain()) {
            return Err(self.explain(why));
        }
        self.settings().map_err(Api::unreadable)
    }

    fn probe(&self, trusted: &[Certificate]) -> Result<()> {
        runtime()?.block_on(self.client(trusted, Auth::Anonymous)?.probe())?;
        Ok(())
    }

    /// A load balancer with no target may take a connection, but it has no certificate to show.
    fn explain(&self, why: Problem) -> Api {
        if matches!(why.reason, Reason::DnsFailed | Reason::ConnectFailed) {
            return Api::Silent(why);
        }
        if self.ca.bundle.len() > 1
            && self.probe(&self.ca.bundle).is_ok()
            && self.probe(self.ca.signer.chain()).is_err()
        {
            return Api::NotUsable(publication_not_taken());
        }
        let addresses = self.url.socket_addrs(|| None).unwrap_or_default();
        let served = addresses.into_iter().find_map(|address| served_certificate(address, None));
        if let Some(served) = served {
            // It is this cluster's even if it never answers, or its certificate has expired.
            if pki::issuer_in(&[served], &self.ca.bundle).is_some() {
                return Api::unreadable(why);
            }
            let remedy = "check that [cluster] server is this cluster's, and that \
                          [control_plane] shared_pki holds its CA";
            return Api::Unverified(Problem { remedy: remedy.to_owned(), ..why });
        }
        Api::Silent(why)
    }

    /// `cluster-info` is the last thing of `kubeadm init` that a join needs.
    fn settings(&self) -> Result<ClusterSettings> {
        let admin = self.administrator()?;
        let runtime = runtime()?;
        if runtime.block_on(admin.cluster_info_to_update())?.is_none() {
            return Err(init_unfinished());
        }
        let text = runtime.block_on(admin.cluster_configuration())?;
        ClusterSettings::parse(&text).map_err(|why| {
            let message = format!("the ConfigMap kube-system/kubeadm-config: {why}");
            Problem::new(Reason::BadReply, message, "correct it")
        })
    }

    /// With a certificate of this node's that lasts an hour, by which kubelet asks for its own.
    pub fn write_discovery_file<'a>(
        &self,
        host: &'a Host,
        name: &NodeName,
    ) -> Result<DiscoveryFile<'a>> {
        let pair = sign(&self.ca.signer, &CertProfile::kubelet_client(name, None), self.clocks)?;
        let path = Path::new(DISCOVERY_FILE);
        let pair_path = Path::new(DISCOVERY_PAIR);
        let trusted = bundle_pem(&self.ca.bundle);
        let content = kubeconfig::fresh(path, &self.url, None, &trusted, pair_path)?;
        let file = DiscoveryFile(host);
        host.files.write_own(pair_path, pair.to_pem().expose(), &FileSpec::PRIVATE)?;
        host.files.write_own(path, content.expose(), &FileSpec::PRIVATE)?;
        Ok(file)
    }
}

/// It is removed when dropped.
pub struct DiscoveryFile<'a>(&'a Host);

impl DiscoveryFile<'_> {
    pub fn path(&self) -> &'static str {
        DISCOVERY_FILE
    }
}

impl Drop for DiscoveryFile<'_> {
    fn drop(&mut self) {
        // Both go with the next boot in any case.
        let _ = self.0.files.remove(Path::new(DISCOVERY_FILE));
        let _ = self.0.files.remove(Path::new(DISCOVERY_PAIR));
    }
}

pub fn sign(ca: &Pair, profile: &CertProfile, clocks: Clocks) -> Result<Pair> {
    let dates = clocks::temporary(None, &ca.leaf().info().dates, clocks)?;
    let key = PrivateKey::generate();
    let leaf = pki::sign(ca, &key, profile, dates.not_before, dates.not_after)?;
    Pair::new(pki::complete(vec![leaf], ca.chain(), clocks.own), key)
}

fn publication_not_taken() -> Problem {
    Problem::new(
        Reason::WaitingForCluster,
        "the API server's certificate is not from the first CA in the shared ca.crt, so the \
         cluster has yet to take up that publication",
        "wait; `nodekeeper nodes` shows where the rotation stands",
    )
}

fn init_unfinished() -> Problem {
    Problem::new(
        Reason::WaitingForCluster,
        "the API server answers, but `kubeadm init` has yet to make kube-public/cluster-info",
        "if this lasts, see `nodekeeper status` on the first control-plane node",
    )
}
