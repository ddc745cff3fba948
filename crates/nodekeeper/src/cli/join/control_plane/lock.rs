//! The S3 object that lets one node found the cluster.

use std::collections::BTreeSet;

use nodekeeper_core::config::{Config, S3Object};
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::control_plane::{Lock, MAX_LOCK_BYTES, lock_content, lock_is_changing};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::{Aws, Creation, Imds, Options};

use crate::host::{Host, Record};
use crate::node::identity::{IdentityRecord, aws_options};
use crate::runtime::runtime;
use crate::steps::node::ensure_init_lock;

pub struct InitLock<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub object: &'a S3Object,
    /// This one.
    pub instance: &'a InstanceId,
}

impl InitLock<'_> {
    /// Creates the lock unless it exists, and says whose it is.
    pub fn claim(&self, claim: &str) -> Result<Lock> {
        let S3Object { bucket, key } = self.object;
        let content = lock_content(self.instance, Some(claim));
        let mut lock = match runtime()?.block_on(self.s3()?.create_object(bucket, key, &content))? {
            Creation::Created => Lock::Own,
            Creation::Exists => self.read(claim)?,
            Creation::TryAgain => Lock::Absent,
        };
        match &mut lock {
            Lock::Absent => return Err(lock_is_changing(self.object)),
            // Only with this setting is the node meant to call EC2.
            Lock::Taken(Some(holder)) if self.config.kubeadm.replace_etcd_member => {
                holder.state = self.state_of(&holder.instance).unwrap_or_default();
            }
            Lock::Own | Lock::Taken(_) => {}
        }
        Ok(lock)
    }

    /// Says whose the lock is, and creates none.
    pub fn read(&self, claim: &str) -> Result<Lock> {
        let S3Object { bucket, key } = self.object;
        let found = runtime()?.block_on(self.s3()?.read_object(bucket, key, MAX_LOCK_BYTES))?;
        Ok(found.map_or(Lock::Absent, |found| Lock::read(&found, self.instance, claim)))
    }

    /// For a cluster that was founded without it.
    pub fn ensure(&self) -> Result<()> {
        runtime()?.block_on(ensure_init_lock(&self.s3()?, self.object, self.instance))?;
        Ok(())
    }

    /// `None` if EC2 does not show `holder`.
    fn state_of(&self, holder: &InstanceId) -> Result<Option<String>> {
        // A role for the assets may be another account's.
        let options = Options { assume_role: None, ..aws_options(self.host, self.config)? };
        let ids = BTreeSet::from([holder.clone()]);
        let found = runtime()?.block_on(self.aws(&options)?.instances(&ids))?;
        Ok(found.into_iter().find(|one| one.id == *holder).map(|one| one.state))
    }

    fn s3(&self) -> Result<Aws> {
        self.aws(&aws_options(self.host, self.config)?)
    }

    /// A new client, since connections end with the runtime that made them.
    fn aws(&self, options: &Options) -> Result<Aws> {
        let Some(IdentityRecord { identity, .. }) = self.host.state.load_own(self.instance) else {
            let path = IdentityRecord::path();
            let message = format!("the daemon has yet to write {}", path.display());
            return Err(Problem::new(Reason::NotJoined, message, "see `nodekeeper status`"));
        };
        let imds = Imds::new(options, Counters::default())?;
        Ok(Aws::new(options, imds, identity.region, Counters::default()))
    }
}
