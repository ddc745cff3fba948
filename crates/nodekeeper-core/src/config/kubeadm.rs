//! `[kubeadm]`: whether and how `nodekeeper join` runs kubeadm.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::error::{KeyError, ensure};
use super::{AbsPath, Cluster, Config, JoinAs, Kubelet, Source};
use crate::text::text_value;
use crate::{Problem, Reason, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubeadm {
    pub join: Option<JoinAs>,
    /// The operator's own file for kubeadm, with labels, taints and patches.
    pub config: Option<AbsPath>,
    /// Do not join while the Auto Scaling group keeps the instance in its warm pool.
    pub wait_for_service: bool,
    /// The one control-plane node that creates this object runs `kubeadm init`.
    pub init_lock: Option<S3Object>,
    /// Before a control-plane join, remove the etcd member of an instance that is gone.
    pub replace_etcd_member: bool,
}

/// One object in S3, never a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Object {
    pub bucket: String,
    pub key: String,
}

impl std::str::FromStr for S3Object {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match text.parse() {
            Ok(Source::S3 { bucket, key }) if !key.is_empty() && !key.ends_with('/') => {
                Ok(Self { bucket, key })
            }
            _ => Err("name one object, as in s3://BUCKET/KEY"),
        }
    }
}

impl std::fmt::Display for S3Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

text_value!(S3Object);

impl Kubeadm {
    /// An unused table is not written out, so that an earlier release can read the saved copy.
    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check(&self, cluster: &Cluster) -> Result<(), KeyError> {
        let Some(join) = self.join else { return Ok(()) };
        let why = "[cluster] join = true joins in place of kubeadm; set only one of them";
        ensure(!cluster.join, &["kubeadm", "join"], why)?;
        if join == JoinAs::Worker {
            let why = "it is only for `join = \"control-plane\"`";
            ensure(self.init_lock.is_none(), &["kubeadm", "init_lock"], why)?;
            ensure(!self.replace_etcd_member, &["kubeadm", "replace_etcd_member"], why)?;
        }
        Ok(())
    }

    pub fn joins_control_plane(&self) -> bool {
        self.join == Some(JoinAs::ControlPlane)
    }
}

impl Config {
    /// What `[kubeadm] join` needs of the other tables. The daemon runs without it, since an image
    /// may set `join` and leave the rest to user-data.
    pub fn check_can_join(&self) -> Result<()> {
        if self.kubeadm.joins_control_plane() {
            self.check_control_plane_can_join()?;
        } else {
            self.check_worker_can_join()?;
        }
        let kubeconfig: &Path = &self.kubelet.kubeconfig;
        if *kubeconfig != *Kubelet::default().kubeconfig {
            return Err(lacks("kubeadm's path for the kubeconfig", "unset [kubelet] kubeconfig"));
        }
        Ok(())
    }

    fn check_worker_can_join(&self) -> Result<()> {
        let certificate = &self.certificate;
        if certificate.instance_identity.is_none() && certificate.bootstrap_token.is_none() {
            let remedy =
                "set [certificate.instance_identity] ticket, or [certificate] bootstrap_token";
            return Err(lacks("a credential", remedy));
        }
        if self.cluster.server.is_none() || self.cluster.ca.is_none() {
            return Err(lacks("the API server's address and CA", "set [cluster] server and ca"));
        }
        Ok(())
    }

    fn check_control_plane_can_join(&self) -> Result<()> {
        if self.control_plane.shared_pki.is_none() {
            return Err(lacks(
                "the control plane's shared files",
                "set [control_plane] shared_pki",
            ));
        }
        if self.cluster.server.is_none() {
            return Err(lacks("the load balancer's address", "set [cluster] server"));
        }
        Ok(())
    }
}

fn lacks(what: &str, remedy: &str) -> Problem {
    Problem::new(Reason::ConfigInvalid, format!("[kubeadm] join needs {what}"), remedy)
}
