//! The S3 object that lets one node found the cluster.

use std::collections::BTreeSet;

use nodekeeper_core::config::{Config, S3Object};
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::control_plane::{Lock, MAX_LOCK_BYTES, lock_content};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::{Aws, Creation, Imds};

use crate::host::{Host, Record};
use crate::node::identity::{IdentityRecord, aws_options};
use crate::runtime::runtime;

/// Creates the lock unless it exists, and says whose it is.
pub fn claim(
    host: &Host,
    config: &Config,
    object: &S3Object,
    instance: &InstanceId,
    claim: &str,
) -> Result<Lock> {
    let aws = aws(host, config, instance)?;
    let runtime = runtime()?;
    let S3Object { bucket, key } = object;
    let content = lock_content(instance, Some(claim));
    let found = match runtime.block_on(aws.create_object(bucket, key, &content))? {
        Creation::Created => return Ok(Lock::Own),
        Creation::Exists => runtime.block_on(aws.read_object(bucket, key, MAX_LOCK_BYTES))?,
        Creation::TryAgain => None,
    };
    let Some(found) = found else { return Err(is_changing(object)) };
    let mut lock = Lock::read(&found, instance, claim);
    // Only with this setting is the node meant to call EC2.
    if let Lock::Taken(Some(holder)) = &mut lock
        && config.kubeadm.replace_etcd_member
    {
        holder.state = state_of(host, config, instance, &holder.instance).unwrap_or_default();
    }
    Ok(lock)
}

/// Says whose the lock is, and creates none.
pub fn read(
    host: &Host,
    config: &Config,
    object: &S3Object,
    instance: &InstanceId,
    claim: &str,
) -> Result<Lock> {
    let aws = aws(host, config, instance)?;
    let found =
        runtime()?.block_on(aws.read_object(&object.bucket, &object.key, MAX_LOCK_BYTES))?;
    Ok(found.map_or(Lock::Absent, |found| Lock::read(&found, instance, claim)))
}

fn is_changing(object: &S3Object) -> Problem {
    let message = format!("{object} is being written or deleted");
    Problem::new(Reason::WaitingForCluster, message, "wait: it is tried again")
}

/// `None` if EC2 does not show `holder`.
fn state_of(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    holder: &InstanceId,
) -> Result<Option<String>> {
    // A role for the assets may be another account's.
    let mut config = config.clone();
    config.aws.assume_role = None;
    let ids = BTreeSet::from([holder.clone()]);
    let found = runtime()?.block_on(aws(host, &config, instance)?.instances(&ids))?;
    Ok(found.into_iter().find(|one| one.id == *holder).map(|one| one.state))
}

/// Creates the lock of a cluster that was founded without it, so that no node founds another during
/// an outage.
pub fn close(host: &Host, config: &Config, object: &S3Object, instance: &InstanceId) -> Result<()> {
    let aws = aws(host, config, instance)?;
    let content = lock_content(instance, None);
    match runtime()?.block_on(aws.create_object(&object.bucket, &object.key, &content))? {
        Creation::Created | Creation::Exists => Ok(()),
        Creation::TryAgain => Err(is_changing(object)),
    }
}

fn aws(host: &Host, config: &Config, instance: &InstanceId) -> Result<Aws> {
    let Some(IdentityRecord { identity, .. }) = host.state.load_own(instance) else {
        let message = format!("the daemon has yet to write {}", IdentityRecord::path().display());
        return Err(Problem::new(Reason::NotJoined, message, "see `nodekeeper status`"));
    };
    let options = aws_options(host, config)?;
    let imds = Imds::new(&options, Counters::default())?;
    Ok(Aws::new(&options, imds, identity.region, Counters::default()))
}
