//! The rules of the agent's configuration that a value's own type cannot check.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{KeyError, ensure};
use super::{Certificate, Cluster, Config, ControlPlane, Endpoint, Kubelet, MAX_ASSETS, Target};
use crate::control_plane::layout::KUBEADM_DIR;

const SHORTEST_EXPIRATION_SECONDS: u64 = 600;
const LONGEST_BOOT_HOLD_SECONDS: u64 = 3600;

/// Fails with the first rule that `config` breaks.
pub(super) fn check(config: &Config) -> Result<(), KeyError> {
    check_assets(config)?;
    config.cloud_config.check()?;
    if let Some(arn) = &config.aws.assume_role {
        let why = "use a role's ARN: arn:aws:iam::ACCOUNT:role/NAME";
        ensure(arn.kind == "role", &["aws", "assume_role"], why)?;
    }
    check_kubelet(&config.kubelet)?;
    check_cluster(&config.cluster)?;
    config.kubeadm.check(&config.cluster)?;
    check_certificate(&config.certificate, &config.cluster)?;
    check_control_plane(&config.control_plane, &config.cluster)?;
    let is_short_enough = config.boot.hold.as_secs() <= LONGEST_BOOT_HOLD_SECONDS;
    ensure(is_short_enough, &["boot", "hold"], "the most allowed is 1h")
}

/// Checks the number of assets, and that no file has two writers.
fn check_assets(config: &Config) -> Result<(), KeyError> {
    if config.assets.len() > MAX_ASSETS {
        let why = format!("there are more than {MAX_ASSETS} assets; gather files into sets");
        return Err(KeyError::invalid(&["assets"], why));
    }
    let mut writers = BTreeMap::new();
    for (name, asset) in &config.assets {
        let Target::File(path) = &asset.target else { continue };
        let key = ["assets", name.as_str(), "path"];
        if let Some(other) = writers.insert(path, name) {
            return Err(KeyError::invalid(&key, format!("asset {other} writes the same file")));
        }
        if *path == config.cloud_config.path && config.cloud_config.has_content() {
            return Err(KeyError::invalid(&key, "[cloud_config] writes the same file"));
        }
    }
    Ok(())
}

fn check_kubelet(kubelet: &Kubelet) -> Result<(), KeyError> {
    let are_distinct = match kubelet.node_ip[..] {
        [] | [_] => true,
        [first, second] => first != second,
        _ => false,
    };
    ensure(are_distinct, &["kubelet", "node_ip"], "name each family at most once")
}

fn check_cluster(cluster: &Cluster) -> Result<(), KeyError> {
    if let Some(url) = &cluster.server {
        check_api_server_url(url, &["cluster", "server"])?;
    }
    Ok(())
}

fn check_control_plane(control_plane: &ControlPlane, cluster: &Cluster) -> Result<(), KeyError> {
    let Some(dir) = &control_plane.shared_pki else { return Ok(()) };
    let key = ["control_plane", "shared_pki"];
    let why = "it needs `renew = true`, since a new CA must sign kubeadm's certificates again";
    ensure(control_plane.renew, &key, why)?;
    let why = "with [control_plane] shared_pki, kubelet must follow the CA too: remove this line";
    ensure(cluster.sync_ca, &["cluster", "sync_ca"], why)?;
    let why = "kubeadm's copies follow it, so name another directory than kubeadm's own";
    ensure(dir.to_path_buf() != Path::new(KUBEADM_DIR).join("pki"), &key, why)
}

pub(super) fn check_api_server_url(url: &Endpoint, key: &[&str]) -> Result<(), KeyError> {
    ensure(url.scheme() == "https", key, "the API server's URL must start with https://")
}

fn check_certificate(certificate: &Certificate, cluster: &Cluster) -> Result<(), KeyError> {
    const NAME_ONE_FILE: &str = "name one file or object, not a pattern or prefix";
    if let Some(expiration) = &certificate.expiration {
        let is_long_enough = expiration.as_secs() >= SHORTEST_EXPIRATION_SECONDS;
        ensure(is_long_enough, &["certificate", "expiration"], "the CSR API's minimum is 10m")?;
    }
    if let Some(token) = &certificate.bootstrap_token {
        let key = ["certificate", "bootstrap_token", "source"];
        ensure(!token.source.is_set(), &key, NAME_ONE_FILE)?;
    }
    if let Some(ticket) = certificate.fetched_ticket() {
        let key = ["certificate", "instance_identity", "ticket", "source"];
        ensure(!ticket.source.is_set(), &key, NAME_ONE_FILE)?;
    }
    if certificate.instance_identity.is_some() {
        let why = "it needs [cluster] name, the same as the approver's `cluster`";
        ensure(cluster.name.is_some(), &["certificate", "instance_identity"], why)?;
    }
    Ok(())
}
