//! Asks this node's own etcd member and API server how they are. The daemon and `doctor` both do.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::manifest::{ContainerId, StaticPod};
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::member_replacement::{Member, Probed, Response, peer_urls_in};
use nodekeeper_core::node::own_servers::{
    ClusterIdentity, ListedCluster, MemberList, OwnEtcd, OwnServers, Pods, SeenWell,
    missing_component, static_pod_missing,
};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Counters;
use nodekeeper_net::kube::Auth;
use tokio::time::{Instant, timeout_at};

use super::clients::{Administrator, LocalEtcd, api_server_at, own_api_server};
use super::{ControlPlaneFiles, etcd_members};
use crate::host::{Host, Record};
use crate::node::trust::Cluster;

/// Enough for a load balancer that takes its targets in turn to pass those of one cluster.
const SAMPLES: usize = 4;

impl Record for SeenWell {
    const FILE: &'static str = "own-servers.json";
    const VERSION: u32 = 1;
}

pub struct ServerProbe<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub cluster: &'a Cluster,
    /// Kubelet's credential.
    pub auth: &'a Auth,
    /// What the daemon has saved on this instance.
    pub seen_well: Option<&'a SeenWell>,
    pub counters: &'a Counters,
    /// A server that has not answered by then is down.
    pub deadline: Instant,
}

impl ServerProbe<'_> {
    /// `None` on a node that runs no API server, and is not meant to.
    pub async fn look(&self) -> Result<Option<OwnServers>> {
        let files = ControlPlaneFiles::read(self.host, self.config)?;
        let components = files.inventory.pods.iter().flat_map(StaticPod::components);
        let components: BTreeSet<_> =
            components.filter(|one| one.makes_a_control_plane()).collect();
        // `kubeadm reset` removes the certificates too, and the node may be a worker since.
        let seen_well =
            if files.leaves.is_empty() && components.is_empty() { None } else { self.seen_well };
        let missing =
            missing_component(&components, seen_well, self.config.kubeadm.joins_control_plane());
        if let Some(server @ (Component::Etcd | Component::ApiServer)) = missing {
            return Err(static_pod_missing(server));
        }
        let Some(address) = own_api_server(self.host, &files) else { return Ok(None) };
        let own = api_server_at(address, &self.cluster.server, self.auth, self.counters)?;
        let (api_server, etcd, own_cluster, shared_clusters) = tokio::join!(
            self.health(own.readiness()),
            self.etcd(&files),
            self.in_time(own.cluster_identity()),
            self.shared_clusters(),
        );
        Ok(Some(OwnServers {
            components,
            missing,
            pods: self.pods(&files.inventory.pods),
            api_server,
            etcd,
            own_cluster: own_cluster.ok(),
            shared_clusters,
        }))
    }

    fn pods(&self, pods: &[StaticPod]) -> Pods {
        if !self.host.is_live() {
            return Pods::Running;
        }
        Pods::of(pods, |component| self.host.processes.uptime_of_static_pod(component.name()))
    }

    /// Each is asked on a connection of its own. Without `[cluster] server` the agent calls
    /// kubelet's server, which is usually this node's.
    async fn shared_clusters(&self) -> Vec<ClusterIdentity> {
        if self.config.cluster.server.is_none() {
            return Vec::new();
        }
        let ask = async || {
            self.cluster.client(self.auth.clone(), self.counters)?.cluster_identity().await
        };
        let answers = join_all((0..SAMPLES).map(|_| self.in_time(ask()))).await;
        answers.into_iter().flatten().collect()
    }

    async fn etcd(&self, files: &ControlPlaneFiles) -> Option<OwnEtcd> {
        if !self.config.control_plane.may_call_etcd() {
            return None;
        }
        let container = ContainerId::of(Component::Etcd, &files.inventory.pods)?;
        let (health, list) = match LocalEtcd::read(self.host, files).transpose()? {
            Ok(local) => tokio::join!(
                self.health(local.client.health(&local.url)),
                self.members(&local, files)
            ),
            Err(why) => (Health::Unchecked(why.message.clone()), Err(why)),
        };
        Some(OwnEtcd {
            health,
            name: files.usages.settings(container).value("name").map(str::to_owned),
            peer_urls: peer_urls_in(&files.inventory.pods[container.pod]),
            list,
        })
    }

    async fn members(&self, local: &LocalEtcd, files: &ControlPlaneFiles) -> Result<MemberList> {
        let (cluster, members) = self.in_time(self.list(local, files)).await?;
        let probe = async |member: Member| {
            let response = timeout_at(self.deadline, local.client.probe(&member)).await;
            Probed { response: response.unwrap_or(Response::Silent), member }
        };
        Ok(MemberList { cluster, members: join_all(members.into_iter().map(probe)).await })
    }

    /// If this node's member cannot list them, the others are found as a joining node finds them.
    async fn list(
        &self,
        local: &LocalEtcd,
        files: &ControlPlaneFiles,
    ) -> Result<(ListedCluster, Vec<Member>)> {
        if let Ok(membership) = local.client.membership(&local.url).await {
            return Ok((ListedCluster::Own, membership.members));
        }
        // One client keeps one connection, so a load balancer gives both calls to one server.
        let admin = Administrator::read(self.host, files, self.counters)?.at_endpoint()?;
        let cluster = ListedCluster::of(&admin.cluster_identity().await?, self.seen_well);
        Ok((cluster, etcd_members::list(&local.client, &admin).await?.members))
    }

    async fn health(&self, request: impl Future<Output = Health>) -> Health {
        let answer = timeout_at(self.deadline, request).await;
        answer.unwrap_or_else(|_| Health::Down("it takes connections, and gives no answer".into()))
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout_at(self.deadline, request).await;
        answer
            .unwrap_or_else(|_| Err(Problem::new(Reason::RequestTimedOut, "no answer in time", "")))
    }
}
