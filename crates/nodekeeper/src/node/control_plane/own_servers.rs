//! Asks this node's own etcd member and API server how they are. The daemon and `doctor` both do.

use std::net::SocketAddr;

use nodekeeper_core::Result;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::member_replacement::{Probed, peer_urls_in};
use nodekeeper_core::node::own_servers::{OwnEtcd, OwnServers, no_api_server};
use nodekeeper_net::Counters;
use nodekeeper_net::kube::{Auth, Client};
use tokio::time::{Instant, timeout_at};

use super::clients::{Administrator, LocalEtcd, api_server_at, own_api_server};
use super::{ControlPlaneFiles, etcd_members};
use crate::host::Host;
use crate::node::trust::Cluster;

pub struct ServerProbe<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub cluster: &'a Cluster,
    /// Kubelet's credential.
    pub auth: &'a Auth,
    pub counters: &'a Counters,
    /// A server that has not answered by then is down.
    pub deadline: Instant,
}

impl ServerProbe<'_> {
    /// `None` on a node that runs no API server, and is not meant to.
    pub async fn look(&self) -> Result<Option<OwnServers>> {
        let files = ControlPlaneFiles::read(self.host, self.config)?;
        let Some(address) = own_api_server(self.host, &files) else {
            let has_pod = ContainerId::of(Component::ApiServer, &files.inventory.pods).is_some();
            if self.config.kubeadm.joins_control_plane() && !has_pod {
                return Err(no_api_server());
            }
            return Ok(None);
        };
        let own = self.own_client(address)?;
        let shared = self.cluster.client(self.auth.clone(), self.counters)?;
        let (api_server, etcd, own_cluster, shared_cluster) = tokio::join!(
            self.health(own.readiness()),
            self.etcd(&files),
            self.in_time(own.cluster_id()),
            self.in_time(shared.cluster_id()),
        );
        Ok(Some(OwnServers { api_server, etcd, own_cluster, shared_cluster }))
    }

    fn own_client(&self, address: SocketAddr) -> Result<Client> {
        api_server_at(address, &self.cluster.server, self.auth, self.counters)
    }

    async fn etcd(&self, files: &ControlPlaneFiles) -> Option<OwnEtcd> {
        if !self.config.control_plane.may_call_etcd() {
            return None;
        }
        let container = ContainerId::of(Component::Etcd, &files.inventory.pods)?;
        let (health, members) = match LocalEtcd::read(self.host, files).transpose()? {
            Ok(local) => tokio::join!(
                self.health(local.client.health(&local.url)),
                self.in_time(self.members(&local, files))
            ),
            Err(why) => (Health::Unchecked(why.message), None),
        };
        Some(OwnEtcd {
            health,
            name: files.usages.settings(container).value("name").map(str::to_owned),
            peer_urls: peer_urls_in(&files.inventory.pods[container.pod]),
            members: members.unwrap_or_default(),
        })
    }

    /// If this node's member cannot list them, the others are found as a joining node finds them.
    async fn members(&self, local: &LocalEtcd, files: &ControlPlaneFiles) -> Result<Vec<Probed>> {
        if let Ok(membership) = local.client.membership(&local.url).await {
            return Ok(etcd_members::probe(&local.client, membership.members).await);
        }
        let administrator = Administrator::read(self.host, files, self.counters)?;
        etcd_members::find(&local.client, &administrator.at_endpoint()?).await
    }

    async fn health(&self, request: impl Future<Output = Health>) -> Health {
        let answer = timeout_at(self.deadline, request).await;
        answer.unwrap_or_else(|_| Health::Down("it takes connections, and gives no answer".into()))
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Option<T> {
        timeout_at(self.deadline, request).await.ok()?.ok()
    }
}
