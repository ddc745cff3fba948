//! Asks the cluster which CAs its nodes, its pods and its newcomers trust.

use std::time::Duration;

use nodekeeper_core::control_plane::rotation::admission::ClusterTrust;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_net::kube::Client;

use super::clients::Administrator;

/// For all pages together. It is well within the time after which a silent step counts as stuck.
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub async fn ask(administrator: Result<Administrator>) -> Result<ClusterTrust> {
    let administrator = administrator?;
    let asked = tokio::time::timeout(TIME_LIMIT, administrator.ask_own_server_first(read)).await;
    asked.unwrap_or_else(|_| {
        let message = format!("listing the Nodes took over {}", text::span(TIME_LIMIT));
        Err(Problem::new(Reason::RequestTimedOut, message, "check the API server and etcd"))
    })
}

async fn read(client: Client) -> Result<ClusterTrust> {
    let bundles = client.cluster_bundles().await?;
    Ok(ClusterTrust { members: client.fleet().await?.members, bundles })
}
