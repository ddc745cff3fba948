//! The clients with which a control-plane node calls its cluster.

use std::net::SocketAddr;

use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::layout::{ADMIN, ETCD_HEALTH_CLIENT, ETCD_SERVER};
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::usage::{KubeadmUse, Usage};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Certificate;
use nodekeeper_net::etcd::Etcd;
use nodekeeper_net::kube::{Auth, Client, Server};
use nodekeeper_net::{Counters, Url};

use super::ControlPlaneFiles;
use crate::host::Host;
use crate::node::kubeconfig::{read_blob, read_certificates, read_kubeconfig};

/// Every API server's certificate has this name, whichever addresses it has.
const API_SERVER_NAME: &str = "kubernetes";

/// The credential in `admin.conf`. It is shown only to servers that this node's cluster CA vouches
/// for, since that file may have been pointed at another cluster.
#[derive(Clone)]
pub struct Administrator {
    endpoint: Server,
    auth: Auth,
    counters: Counters,
    /// Where this node's API server listens.
    pub own_address: Option<SocketAddr>,
}

/// This node's etcd member.
pub struct LocalEtcd {
    pub client: Etcd,
    pub url: Url,
}

impl Administrator {
    pub fn read(host: &Host, files: &ControlPlaneFiles, counters: &Counters) -> Result<Self> {
        let (usage, used_as) = usage_of(files, ADMIN)?;
        let kubeconfig = read_kubeconfig(host, &usage.path)?.ok_or_else(|| missing(ADMIN))?;
        let auth = Auth::of_kubeconfig(&usage.path, &kubeconfig, |blob| read_blob(host, blob))?;
        let endpoint = Server::of_kubeconfig(&usage.path, kubeconfig, ca_pem(host, used_as)?);
        Ok(Self {
            endpoint,
            auth: auth.ok_or_else(|| missing("certificate or token in admin.conf"))?,
            counters: counters.clone(),
            own_address: own_api_server(host, files),
        })
    }

    /// A client for the API server at this address.
    pub fn at(&self, address: SocketAddr) -> Result<Client> {
        api_server_at(address, &self.endpoint, &self.auth, &self.counters)
    }

    /// A client for the server that `admin.conf` names.
    pub fn at_endpoint(&self) -> Result<Client> {
        Client::new(self.endpoint.clone(), self.auth.clone(), self.counters.clone())
    }

    /// Makes `call` at the cluster's endpoint or, if that gives no answer, at this node's API
    /// server. The client that was answered comes back for the calls that follow.
    pub async fn ask<T, F>(&self, call: impl Fn(Client) -> F) -> Result<(Client, T)>
    where
        F: Future<Output = Result<T>>,
    {
        let client = self.at_endpoint()?;
        let why = match call(client.clone()).await {
            Ok(answer) => return Ok((client, answer)),
            Err(why) => why,
        };
        let is_refusal = matches!(why.reason, Reason::ApiUnauthorized | Reason::ApiForbidden);
        let Some(address) = self.own_address.filter(|_| !is_refusal) else { return Err(why) };
        let client = self.at(address)?;
        let answer = call(client.clone()).await?;
        Ok((client, answer))
    }

    /// The other way round. A node that has missed a rotation is known only to its own server.
    pub async fn ask_own_server_first<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if let Some(address) = self.own_address
            && let Ok(answer) = call(self.at(address)?).await
        {
            return Ok(answer);
        }
        call(self.at_endpoint()?).await
    }
}

impl LocalEtcd {
    /// `None` if etcd is external.
    pub fn read(host: &Host, files: &ControlPlaneFiles) -> Result<Option<Self>> {
        if ContainerId::of(Component::Etcd, &files.inventory.pods).is_none() {
            return Ok(None);
        }
        let (_, server) = usage_of(files, ETCD_SERVER)?;
        let address = server.served_at.ok_or_else(|| missing("TLS address for etcd's clients"))?;
        let is_health_client = |used_as: &KubeadmUse| used_as.leaf.name == ETCD_HEALTH_CLIENT;
        let file = files.leaves.iter().find(|file| file.kubeadm_uses.iter().any(is_health_client));
        let file = file.ok_or_else(|| missing(ETCD_HEALTH_CLIENT))?;
        let pair = file.content.as_ref().map_err(Problem::clone)?.with_key(host)?;
        let client = Etcd::new(ca_pem(host, server)?, pair.to_pem());
        Ok(Some(Self { client, url: https(address)? }))
    }
}

/// A client for one node's API server, which the CAs of `endpoint` must vouch for.
pub fn api_server_at(
    address: SocketAddr,
    endpoint: &Server,
    auth: &Auth,
    counters: &Counters,
) -> Result<Client> {
    let server = Server {
        url: https(address)?,
        tls_server_name: Some(API_SERVER_NAME.to_owned()),
        proxy_url: None,
        origin: "the port in this node's manifest, at the address of the node asked".to_owned(),
        ..endpoint.clone()
    };
    Client::direct(server, auth.clone(), counters.clone())
}

pub fn own_api_server(host: &Host, files: &ControlPlaneFiles) -> Option<SocketAddr> {
    // Under `--root`, the manifests' addresses are another system's.
    if !host.is_live() {
        return None;
    }
    files.usages.secure_address(ContainerId::of(Component::ApiServer, &files.inventory.pods)?)
}

/// The use of the certificate that kubeadm calls `name`.
fn usage_of<'a>(files: &'a ControlPlaneFiles, name: &str) -> Result<(&'a Usage, &'a KubeadmUse)> {
    for usage in &files.usages.files {
        if let Some(used_as) = &usage.kubeadm
            && used_as.leaf.name == name
        {
            return Ok((usage, used_as));
        }
    }
    Err(missing(name))
}

fn ca_pem(host: &Host, used_as: &KubeadmUse) -> Result<Vec<u8>> {
    let path = &used_as.ca.path;
    let cas = read_certificates(host, &Blob::File(path.clone()));
    let cas = cas.map_err(|why| why.about(path.display()))?;
    Ok(cas.iter().map(Certificate::to_pem).collect::<String>().into_bytes())
}

fn https(address: SocketAddr) -> Result<Url> {
    Url::parse(&format!("https://{address}")).map_err(|_| missing(&format!("URL for {address}")))
}

fn missing(what: &str) -> Problem {
    Problem::new(
        Reason::ControlPlaneCertificateUnusable,
        format!("this node has no {what}"),
        "make it anew with `kubeadm init phase certs` or `kubeconfig`",
    )
}
