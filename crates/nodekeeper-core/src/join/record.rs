//! What `nodekeeper join` saves: for its own next run, and for the daemon and doctor to report.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::control_plane::{Command, Progress};
use crate::{Problem, Reason, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The Auto Scaling group keeps the instance in its warm pool.
    WaitingForService,
    WaitingForCredential,
    /// A control-plane node waits for its files, for the cluster or for its turn.
    WaitingForCluster,
    /// Kubelet may have its kubeconfig already.
    KubeadmRunning,
    /// Another attempt follows after a pause.
    Failed,
    Joined,
    /// Kubelet's kubeconfig was removed after the join, or `kubeadm reset` was run during it.
    Reset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinRecord {
    pub stage: Stage,
    /// When the stage began.
    #[serde(with = "time::serde::rfc3339")]
    pub since: Time,
    pub failures: u32,
    /// It stays during later attempts, until the node has joined.
    pub last_failure: Option<Problem>,
    /// Saved before kubeadm starts, and kept until it has succeeded or been cleared up after.
    pub attempt: Option<Attempt>,
    /// The last lifecycle state that IMDS gave was not `InService`.
    #[serde(default)]
    pub was_out_of_service: bool,
    /// An attempt has left its mark, which only `kubeadm reset` removes before the record is final.
    #[serde(default)]
    pub has_left_mark: bool,
    /// The operator has run `join --again`, so an earlier join does not count.
    #[serde(default)]
    pub is_asked_again: bool,
    /// The attempt's kubeadm has ended well, and the cluster has yet to show the Node.
    #[serde(default)]
    pub awaited_node: Option<AwaitedNode>,
    #[serde(default, skip_serializing_if = "Progress::is_empty")]
    pub control_plane: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedNode {
    #[serde(with = "time::serde::rfc3339")]
    pub since: Time,
    /// Why the last look told nothing. That is no failure of the attempt.
    pub obstacle: Option<Problem>,
}

/// One run of kubeadm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Those of a join's files that did not exist before it. No other file is ever removed.
    pub new_files: Vec<PathBuf>,
    /// When it was found to have failed, with no other kubeadm beside it.
    #[serde(default, with = "time::serde::rfc3339::option")]
    pub failed_at: Option<Time>,
}

impl Attempt {
    /// Whether a kubeconfig that was `written` then can be put down to this attempt. kubeadm refuses
    /// to start beside a bootstrap kubeconfig, and removes its own when it ends. So without that
    /// file a kubeadm has run to its end, and it may have been an operator's.
    pub fn accounts_for(&self, written: Time, has_bootstrap_kubeconfig: bool) -> bool {
        has_bootstrap_kubeconfig || self.failed_at.is_some_and(|failed| written <= failed)
    }
}

impl JoinRecord {
    pub fn new(stage: Stage, now: Time) -> Self {
        Self {
            stage,
            since: now,
            failures: 0,
            last_failure: None,
            attempt: None,
            was_out_of_service: false,
            has_left_mark: false,
            is_asked_again: false,
            awaited_node: None,
            control_plane: Progress::default(),
        }
    }

    /// Whether this instance has joined once, whatever became of it afterwards.
    pub fn is_final(&self) -> bool {
        matches!(self.stage, Stage::Joined | Stage::Reset)
    }

    /// Whether kubelet's files may be those of an attempt that has not succeeded.
    pub fn has_tried(&self) -> bool {
        self.has_left_mark || self.attempt.is_some()
    }

    /// Follows an operator's `kubeadm reset`, and a join by hand after it.
    pub fn given_kubeconfig(mut self, exists: bool) -> Self {
        if self.is_final() {
            self.stage = if exists { Stage::Joined } else { Stage::Reset };
        }
        self
    }

    /// What is wrong, as opposed to what is only waited for.
    pub fn trouble(&self) -> Option<&Problem> {
        let obstacle = self.awaited_node.as_ref().and_then(|node| node.obstacle.as_ref());
        obstacle.or(self.control_plane.obstacle.as_ref()).or(self.last_failure.as_ref())
    }

    /// That of the attempt.
    pub fn command(&self) -> Command {
        self.control_plane.command.unwrap_or(Command::Join)
    }

    /// Why the node is not in the cluster. `None` if it is.
    pub fn problem(&self) -> Option<Problem> {
        if let Some(trouble) = self.trouble() {
            return Some(trouble.clone());
        }
        let see_kubelet = "if this lasts, see `journalctl -u nodekeeper-join -u kubelet`";
        let see_journal = "if this lasts, see `journalctl -u nodekeeper-join`";
        let problem = match self.stage {
            Stage::Joined => return None,
            Stage::WaitingForService => Problem::new(
                Reason::WaitingForService,
                "the node joins when its Auto Scaling group puts it into service",
                "",
            ),
            Stage::WaitingForCredential | Stage::Failed => {
                Problem::new(Reason::NotJoined, "the join waits for a certificate", see_journal)
            }
            Stage::WaitingForCluster => Problem::new(
                Reason::WaitingForCluster,
                "the join waits for the cluster",
                see_journal,
            ),
            Stage::KubeadmRunning if self.awaited_node.is_some() => {
                let message = "the join waits for kubelet to register the Node";
                Problem::new(Reason::NotJoined, message, see_kubelet)
            }
            Stage::KubeadmRunning => {
                let message = format!("`kubeadm {}` is running", self.command());
                Problem::new(Reason::KubeadmRunning, message, see_kubelet)
            }
            Stage::Reset => Problem::new(
                Reason::NodeReset,
                "the node has been reset, and is left so",
                "to join again, run `nodekeeper join --again`",
            ),
        };
        Some(problem)
    }
}
