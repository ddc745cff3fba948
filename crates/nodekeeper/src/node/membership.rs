//! Gathers what core needs to tell whether the node has yet to join. The daemon and `doctor` both
//! ask through here.

use std::path::{Path, PathBuf};

use nodekeeper_core::Time;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::JoinRecord;
use nodekeeper_core::node::membership::{JoinByUnit, NotJoined, UnfinishedJoin};

use super::credentials::KubeletCredentials;
use super::enrollment::{self, DISCOVERY_FILE};
use super::join;
use crate::host::{Host, Record};

/// `None` if the node has joined, or if the certificate step says all there is to say of its join.
pub fn not_joined(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    credentials: &KubeletCredentials,
    now: Time,
) -> Option<NotJoined> {
    if config.kubeadm.join.is_some() {
        return join_by_unit(host, config, instance, credentials).judge(now);
    }
    // With `[cluster] join`, getting the certificate is the whole join.
    if config.cluster.join || credentials.is_joined() {
        return None;
    }
    unfinished_join(host, credentials)?.judge(host.processes.kubeadm().is_some(), now)
}

/// What to watch, beside kubelet's credentials, for a change to that answer.
pub fn watched(config: &Config) -> Vec<PathBuf> {
    if config.kubeadm.join.is_some() {
        vec![JoinRecord::path()]
    } else {
        vec![DISCOVERY_FILE.into()]
    }
}

fn join_by_unit(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    credentials: &KubeletCredentials,
) -> JoinByUnit {
    let record = join::read(host, config, instance);
    let has_credentials = credentials.is_joined();
    let has_ended = record.as_ref().map_or(has_credentials, JoinRecord::is_final);
    // The process counts, and not its unit, since an operator may run the command by hand. A node
    // that has joined is spared the search.
    let mut is_running = None;
    if !has_ended && host.systemd.is_running() {
        is_running = Some(host.processes.join().is_some());
    }
    JoinByUnit { record, settings: config.check_can_join(), is_running, has_credentials }
}

fn unfinished_join(
    host: &Host,
    credentials: &KubeletCredentials,
) -> Option<UnfinishedJoin<'static>> {
    let has_had_certificate = credentials.certified_name().is_some();
    if credentials.kubeconfig().is_some() {
        if has_had_certificate {
            return None;
        }
        return Some(UnfinishedJoin::WithoutCertificate {
            since: written(host, &credentials.path)?,
        });
    }
    if !has_had_certificate || !enrollment::is_under_way(host) {
        return None;
    }
    let since = written(host, Path::new(DISCOVERY_FILE))?;
    Some(UnfinishedJoin::Enrolled { discovery_file: DISCOVERY_FILE, since })
}

/// `None` also on a mount that hangs, which the certificate step reports.
fn written(host: &Host, path: &Path) -> Option<Time> {
    let Ok(Some(file)) = host.files.target(path) else { return None };
    Some(file.modified().ok()?.into())
}
