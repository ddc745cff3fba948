//! Whether a control-plane node runs `kubeadm init`, joins, or waits.
//!
//! Only the lock allows an init. Silence from the API server never does: it is also how an outage
//! looks.

#[cfg(test)]
mod tests;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::S3Object;
use crate::identity::InstanceId;
use crate::{Problem, Reason, Result, text};

pub const MAX_LOCK_BYTES: usize = 4096;
const BRING_BACK: &str =
    "start the stopped control-plane nodes, with `aws ec2 start-instances --instance-ids ID`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    Init,
    Join,
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Init => "init",
            Self::Join => "join",
        })
    }
}

/// What a control-plane node has done and seen so far. It is part of the join's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The random word in this node's lock, saved before that is sent. An instance's ID would not
    /// do: it outlasts `kubeadm reset` and a replaced disk, and so the cluster that it founded.
    pub claim: Option<String>,
    /// That of the record's attempt.
    pub command: Option<Command>,
    /// The attempt's kubeadm was seen to write its first files, with no other kubeadm beside it.
    pub has_made_files: bool,
    /// A server has shown a certificate from the shared CA, whether or not it worked.
    pub has_seen_server: bool,
    /// It could be joined, too.
    pub has_seen_cluster: bool,
    /// The lock that the join has made sure of since. If it is deleted before the node has joined, an
    /// operator means it.
    pub closed_lock: Option<String>,
    /// This node's `kubeadm init` has come as far as an etcd with data.
    pub has_had_etcd_data: bool,
    /// What keeps kubeadm from being run.
    pub obstacle: Option<Problem>,
}

impl Progress {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A cluster that was founded by hand has no lock, so another could be founded in an outage.
    pub fn must_close(&self, lock: &S3Object) -> bool {
        self.has_seen_server && self.closed_lock != Some(lock.to_string())
    }
}

/// What is found at `[cluster] server`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Api {
    /// Nothing shows a certificate there.
    Silent(Problem),
    /// A server shows a certificate that is not known to be from the shared CA.
    Unverified(Problem),
    /// A server has the shared CA, but no node could join it yet.
    NotUsable(Problem),
    /// It accepts the shared CA, and has all that kubeadm needs to join a node.
    Serving,
}

impl Api {
    /// For a server that gives its version, and then fails to give an object.
    pub fn unreadable(mut why: Problem) -> Self {
        if matches!(why.reason, Reason::ServiceUnavailable | Reason::RequestTimedOut) {
            why.remedy = format!("if this lasts, etcd may have no quorum: {BRING_BACK}");
        }
        Self::NotUsable(why)
    }
}

/// Whose the object at `[kubeadm] init_lock` is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lock {
    Own,
    Absent,
    /// With the instance that it names, if any.
    Taken(Option<Holder>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub instance: InstanceId,
    /// What EC2 says of it, if that is known. It is only reported: a cluster outlives its founder.
    pub state: Option<String>,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.state {
            Some(state) => write!(f, "{}, which is {},", self.instance, text::one_line(state, 40)),
            None => self.instance.fmt(f),
        }
    }
}

/// The content of that object.
#[derive(Serialize, Deserialize)]
struct LockContent {
    instance: InstanceId,
    /// `None` from a node that found the cluster there already.
    claim: Option<String>,
}

pub fn lock_content(instance: &InstanceId, claim: Option<&str>) -> Vec<u8> {
    let content = LockContent { instance: instance.clone(), claim: claim.map(str::to_owned) };
    serde_json::to_vec(&content).unwrap_or_default()
}

impl Lock {
    /// An object that cannot be understood is a lock all the same, as one that an operator made.
    pub fn read(content: &[u8], instance: &InstanceId, claim: &str) -> Self {
        let Ok(content) = serde_json::from_slice::<LockContent>(content) else {
            return Self::Taken(None);
        };
        if content.instance == *instance && content.claim.as_deref() == Some(claim) {
            return Self::Own;
        }
        Self::Taken(Some(Holder { instance: content.instance, state: None }))
    }
}

pub struct Situation<'a> {
    pub progress: &'a Progress,
    pub api: &'a Api,
    pub init_lock: Option<&'a S3Object>,
    pub has_etcd_data: bool,
    /// Manifests and etcd data that are there with no attempt on record.
    pub files_in_the_way: &'a [PathBuf],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Join,
    /// Create or read the lock, and ask [`Situation::decide_by_lock`].
    ClaimLock(S3Object),
    /// The same, but a lock that is missing is not created.
    ReadLock(S3Object),
    Wait(Problem),
}

/// What the lock's holder runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    Whole,
    /// The cluster exists, and others may have joined it. Only what follows its founding is run.
    LastPhases,
}

impl Situation<'_> {
    pub fn decide(&self) -> Decision {
        if !self.files_in_the_way.is_empty() {
            return Decision::Wait(in_the_way(self.files_in_the_way));
        }
        if self.has_begun_init() {
            return self.decide_after_own_init();
        }
        let Progress { has_seen_server, has_seen_cluster, command, .. } = *self.progress;
        let knows_of_cluster = has_seen_server || has_seen_cluster || command.is_some();
        match (self.api, self.init_lock) {
            (Api::Serving, _) => Decision::Join,
            (Api::NotUsable(why) | Api::Unverified(why), _) => Decision::Wait(why.clone()),
            (Api::Silent(why), _) if knows_of_cluster => Decision::Wait(cluster_is_down(why)),
            (Api::Silent(why), None) => Decision::Wait(no_cluster(why)),
            (Api::Silent(_), Some(object)) => Decision::ClaimLock(object.clone()),
        }
    }

    fn decide_after_own_init(&self) -> Decision {
        if self.progress.has_had_etcd_data && !self.has_etcd_data {
            return Decision::Wait(cannot_finish_init("etcd's data has gone from this node"));
        }
        let Some(object) = self.init_lock else {
            let message = "this node has begun `kubeadm init`, and [kubeadm] init_lock is unset";
            return Decision::Wait(Problem::new(Reason::ConfigInvalid, message, "set it again"));
        };
        match self.api {
            Api::Silent(why) | Api::NotUsable(why) | Api::Unverified(why)
                if self.progress.has_seen_cluster =>
            {
                Decision::Wait(cluster_is_down(why))
            }
            // Only a lock that has stayed this node's shows that the server was its own.
            _ if self.progress.has_seen_server => Decision::ReadLock(object.clone()),
            _ => Decision::ClaimLock(object.clone()),
        }
    }

    /// Follows [`Decision::ClaimLock`] or [`Decision::ReadLock`]. The error says what the node
    /// waits for.
    pub fn decide_by_lock(&self, object: &S3Object, lock: &Lock) -> Result<Init> {
        match lock {
            Lock::Own if *self.api == Api::Serving => Ok(Init::LastPhases),
            Lock::Own => Ok(Init::Whole),
            Lock::Absent => Err(cannot_finish_init(&format!("{object} has been deleted"))),
            Lock::Taken(_) if self.has_begun_init() => {
                Err(cannot_finish_init(&format!("{object} has become another node's")))
            }
            Lock::Taken(holder) => Err(self.lock_is_taken(object, holder.as_ref())),
        }
    }

    fn has_begun_init(&self) -> bool {
        self.progress.command == Some(Command::Init) || self.progress.has_had_etcd_data
    }

    fn lock_is_taken(&self, object: &S3Object, holder: Option<&Holder>) -> Problem {
        let mut message = match holder {
            Some(holder) => format!("{holder} has taken {object}"),
            None => format!("{object} exists"),
        };
        message += ", so this node founds no cluster, and waits for the API server";
        if let Api::Silent(why) = self.api {
            message += &format!(": {}", text::one_line(&why.message, 400));
        }
        Problem::new(Reason::InitLockTaken, message, taken_lock_remedy(object, holder))
    }
}

/// A cluster outlives its founder, so even a holder that is terminated proves nothing.
fn taken_lock_remedy(object: &S3Object, holder: Option<&Holder>) -> String {
    let first = match holder.map(|holder| (&holder.instance, holder.state.as_deref())) {
        Some((id, Some("pending" | "running"))) => {
            return format!("see `nodekeeper status` on {id}");
        }
        Some((id, Some("stopping" | "stopped"))) => {
            return format!("run `aws ec2 start-instances --instance-ids {id}`");
        }
        Some((id, None)) => format!("see `nodekeeper status` on {id}"),
        _ => "start any stopped control-plane node".to_owned(),
    };
    format!(
        "{first}; only if no control-plane node can return, found an empty cluster with `aws s3 rm {object}`"
    )
}

pub fn lock_is_changing(object: &S3Object) -> Problem {
    let message = format!("{object} is being written or deleted");
    Problem::new(Reason::WaitingForCluster, message, "wait: it is tried again")
}

fn no_cluster(why: &Problem) -> Problem {
    Problem::new(
        Reason::WaitingForCluster,
        format!("this node waits for the API server: {}", why.message),
        "if there is no cluster yet, set [kubeadm] init_lock, so that one node founds it",
    )
}

fn cluster_is_down(why: &Problem) -> Problem {
    let message = format!(
        "this node has seen the cluster, so it founds no other, and waits for its API server: {}",
        why.message
    );
    Problem::new(Reason::WaitingForCluster, message, BRING_BACK)
}

fn in_the_way(files: &[PathBuf]) -> Problem {
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    Problem::new(
        Reason::FilesInTheWay,
        format!("kubeadm is not run over what this join has not made: {}", files.join(", ")),
        "replace this instance, from an image that has none of them",
    )
}

fn cannot_finish_init(why: &str) -> Problem {
    Problem::new(
        Reason::InitAbandoned,
        format!("this node's `kubeadm init` is not run again, since {why}"),
        "terminate this instance",
    )
}
