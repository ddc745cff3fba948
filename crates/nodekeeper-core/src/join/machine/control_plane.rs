//! Where a control-plane node differs: an attempt that has begun to set it up is never cleared up
//! after, and is run again until it has ended well.

use std::time::Duration;

use super::{Action, AttemptEnd, Join, Now, Observed};
use crate::config::S3Object;
use crate::join::control_plane::{Api, Command};
use crate::join::{Attempt, Stage};
use crate::{Problem, backoff};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Join {
    /// A Node is no proof of the join here: kubelet registers before etcd has its new member.
    pub(super) fn finish_control_plane(&mut self, node: Observed, now: Now) -> Action {
        let has_ended_well = self.record.awaited_node.is_some();
        if matches!(self.attempt_end, AttemptEnd::Unknown { .. }) {
            if has_ended_well {
                self.attempt_end = AttemptEnd::AwaitsNode { absent_since: None };
            } else {
                self.give_up_attempt(now);
            }
        }
        // kubeadm writes its kubeconfigs first, so ours is seen at work before it comes this far.
        let is_anothers = node.is_set_up && !self.record.control_plane.has_made_files;
        if !has_ended_well && (is_anothers || !node.has_passed_preflight) {
            // Whatever appears on the node from here on is someone else's.
            self.record.attempt = None;
            self.record.control_plane.command = None;
            self.record.control_plane.has_made_files = false;
            return Action::Save;
        }
        if let Some(sleep) = self.pause(now) {
            return sleep;
        }
        if has_ended_well { Action::LookForNode } else { Action::TryControlPlane }
    }

    pub fn control_plane_waits(&mut self, obstacle: Problem, now: Now) {
        // A request's ID would make each look differ from the last, and so be saved and logged.
        self.record.control_plane.obstacle = Some(Problem { request_id: None, ..obstacle });
        self.enter(Stage::WaitingForCluster, now);
        let pause = backoff::delay(FIRST_WAIT, LONGEST_WAIT, self.waits, now.jitter);
        self.paused_until = Some(now.monotonic + pause);
        self.waits = self.waits.saturating_add(1);
    }

    /// The record must be on disk before kubeadm starts. An earlier attempt goes on as it is.
    pub fn control_plane_starts(&mut self, command: Command, attempt: Attempt, now: Now) {
        self.waits = 0;
        self.record.control_plane.obstacle = None;
        self.record.control_plane.command = Some(command);
        let attempt = self.record.attempt.take().unwrap_or(attempt);
        self.kubeadm_starts(attempt, now);
    }

    /// The word for this node's lock: `fresh`, unless it has one.
    pub fn claim_or(&mut self, fresh: String) -> String {
        self.record.control_plane.claim.get_or_insert(fresh).clone()
    }

    pub fn api_seen(&mut self, api: &Api) {
        if matches!(api, Api::NotUsable(_) | Api::Serving) {
            self.record.control_plane.has_seen_server = true;
        }
        if *api == Api::Serving {
            self.record.control_plane.has_seen_cluster = true;
        }
    }

    pub fn lock_closed(&mut self, lock: &S3Object) {
        self.record.control_plane.closed_lock = Some(lock.to_string());
    }

    pub fn own_files_seen(&mut self) {
        self.record.control_plane.has_made_files = true;
    }

    pub fn etcd_data_seen(&mut self) {
        if self.record.control_plane.command == Some(Command::Init) {
            self.record.control_plane.has_had_etcd_data = true;
        }
    }
}
