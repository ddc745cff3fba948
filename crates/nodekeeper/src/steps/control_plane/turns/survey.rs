//! Asks for the Lease, and then how each etcd member and API server is, all on new connections.

use std::net::SocketAddr;

use futures_util::future::join_all;
use nodekeeper_core::Result;
use nodekeeper_core::control_plane::turns::{EtcdSurvey, Health, Peer, Survey};
use nodekeeper_core::member_replacement::Member;
use nodekeeper_net::etcd::{Etcd, Membership, https_url};
use nodekeeper_net::kube::{Client, ControlPlaneNode};

use crate::node::control_plane::ControlPlaneFiles;
use crate::node::control_plane::clients::{Administrator, LocalEtcd};
use crate::runtime::Context;

/// Also gives the client that read the Lease. `node` is this node's name.
pub fn survey(cx: &Context, files: &ControlPlaneFiles, node: &str) -> (Survey, Result<Client>) {
    let administrator = Administrator::read(cx.host, files, cx.counters);
    let local_etcd = LocalEtcd::read(cx.host, files);
    let answer = cx.block_on(async {
        let administrator = administrator.as_ref().map_err(Clone::clone)?;
        administrator.ask(|client| async move { client.turn_lease().await }).await
    });
    let (client, lease) = match answer {
        Ok((client, lease)) => (Ok(client), Ok(lease)),
        Err(why) => (Err(why.clone()), Err(why)),
    };
    let (etcd, own_api_server, other_api_servers) = cx.block_on(async {
        tokio::join!(
            etcd(local_etcd),
            own_api_server(&administrator),
            other_api_servers(administrator.clone(), client.clone(), node)
        )
    });
    (Survey { lease, etcd, own_api_server, other_api_servers }, client)
}

/// `None` if etcd is external.
async fn etcd(local: Result<Option<LocalEtcd>>) -> Option<EtcdSurvey> {
    let LocalEtcd { client, url } = match local {
        Ok(local) => local?,
        Err(why) => {
            let own = Health::Unchecked(why.message.clone());
            return Some(EtcdSurvey { own, others: Err(why) });
        }
    };
    let others = async {
        let Membership { mut members, sender, .. } = client.membership(&url).await?;
        members.retain(|member| member.id != sender);
        Ok(join_all(members.into_iter().map(|member| etcd_member(&client, member))).await)
    };
    let (own, others) = tokio::join!(client.health(&url), others);
    Some(EtcdSurvey { own, others })
}

async fn etcd_member(client: &Etcd, member: Member) -> Peer {
    let urls: Vec<_> = member.client_urls.iter().filter_map(|url| https_url(url)).collect();
    let answers = join_all(urls.iter().map(|url| client.health(url))).await;
    // A member that has never started has no name.
    Peer { name: member.name.unwrap_or_else(|| member.id.to_string()), health: best(answers) }
}

async fn own_api_server(administrator: &Result<Administrator>) -> Health {
    let administrator = match administrator {
        Ok(administrator) => administrator,
        Err(why) => return Health::Unchecked(why.message.clone()),
    };
    match administrator.own_address {
        Some(address) => readiness(administrator, address).await,
        None => Health::Unchecked("this node has no API server".into()),
    }
}

async fn other_api_servers(
    administrator: Result<Administrator>,
    client: Result<Client>,
    own_name: &str,
) -> Result<Vec<Peer>> {
    let administrator = administrator?;
    let mut nodes = client?.control_plane_nodes().await?;
    nodes.retain(|node| node.name != own_name);
    Ok(join_all(nodes.into_iter().map(|node| api_server(&administrator, node))).await)
}

/// The other nodes are taken to use the port that this one does.
async fn api_server(administrator: &Administrator, node: ControlPlaneNode) -> Peer {
    let port = administrator.own_address.map_or(6443, |own| own.port());
    let addresses = node.addresses.iter().map(|ip| SocketAddr::new(*ip, port));
    let answers = join_all(addresses.map(|address| readiness(administrator, address))).await;
    Peer { name: node.name, health: best(answers) }
}

async fn readiness(administrator: &Administrator, address: SocketAddr) -> Health {
    match administrator.at(address) {
        Ok(client) => client.readiness().await,
        Err(why) => Health::Unchecked(why.message),
    }
}

/// A server that has several addresses may listen on only one of them.
fn best(answers: Vec<Health>) -> Health {
    if answers.contains(&Health::Well) {
        return Health::Well;
    }
    answers.into_iter().next().unwrap_or_else(|| Health::Unchecked("it has no address".into()))
}
