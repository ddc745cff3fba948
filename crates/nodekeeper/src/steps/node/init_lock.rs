//! Creates the init lock again if it has gone. Without it, a node that is launched during an outage
//! would found a second cluster.

use std::time::Duration;

use nodekeeper_core::config::S3Object;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::control_plane::{lock_content, lock_is_changing};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::{Aws, Creation};

use crate::runtime::{Context, PeriodicTask};

const INTERVAL: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct InitLockKeeper {
    task: PeriodicTask<()>,
    /// Why the last request failed.
    failure: Option<Problem>,
}

impl InitLockKeeper {
    /// Takes in the outcome of a request that has ended.
    pub fn collect(&mut self) {
        if let Some(outcome) = self.task.collect(INTERVAL) {
            self.failure = outcome.err();
        }
    }

    /// Call it only while the cluster is seen to work. An operator who gives up a cluster that does
    /// not, deletes the lock on purpose.
    pub fn start_if_due(&mut self, cx: &Context) {
        let (Some(object), Some(aws), Some(instance)) =
            (&cx.config.kubeadm.init_lock, &cx.facts.aws, cx.facts.instance_id())
        else {
            return;
        };
        self.task.start_if_due(cx, || keep(aws.clone(), object.clone(), instance.clone()));
    }

    pub fn warning(&self) -> Option<Problem> {
        let failure = self.failure.clone()?;
        Some(Problem { reason: Reason::InitLockUnchecked, ..failure })
    }
}

async fn keep(aws: Aws, object: S3Object, instance: InstanceId) -> Result<()> {
    if ensure_init_lock(&aws, &object, &instance).await? == Creation::Created {
        tracing::warn!("the init lock {object} was missing, and has been created again");
    }
    Ok(())
}

/// Creates the lock of a cluster that exists, unless it is there.
pub async fn ensure_init_lock(
    aws: &Aws,
    object: &S3Object,
    instance: &InstanceId,
) -> Result<Creation> {
    let content = lock_content(instance, None);
    let outcome = match aws.create_object(&object.bucket, &object.key, &content).await {
        Ok(Creation::TryAgain) => Err(lock_is_changing(object)),
        outcome => outcome,
    };
    outcome.map_err(|why| why.about("cannot make sure that the init lock exists"))
}
