//! What `nodekeeper join` does next. The caller performs each action, reports its outcome, and
//! saves the record before it asks again.

mod control_plane;

use std::time::{Duration, Instant};

use super::control_plane::Command;
use super::{Attempt, AwaitedNode, JoinRecord, Stage};
use crate::{Problem, Reason, Result, Time, backoff};

const FIRST_FAILURE_PAUSE: Duration = Duration::from_secs(2);
const FIRST_REFUSAL_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Hibernation ends with no boot and no signal, so IMDS has to be polled.
const LIFECYCLE_INTERVAL: Duration = Duration::from_secs(5);
/// The longest time between two looks at the node, where someone may be joining it by hand.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long kubelet is given to register after an attempt, once the API server answers.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long after kubeadm's end a new run of the command may take up the wait for the Node. Any
/// later, the node may have had a Node that nobody saw, and that has been deleted.
const LONGEST_UNWATCHED: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Time,
    pub monotonic: Instant,
    /// In `0..1`.
    pub jitter: f64,
}

/// One look at the node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    pub is_control_plane: bool,
    pub wait_for_service: bool,
    /// The daemon has named the node, and has set aside credentials that came with the image.
    pub is_ready: bool,
    /// Anything is in its place, even a link that leads nowhere.
    pub has_kubeconfig: bool,
    /// The kubeconfig leads to a certificate or another credential.
    pub has_credentials: bool,
    /// This instance's daemon has seen it joined, at any time.
    pub was_seen_joined: bool,
    /// The mark of our attempts is there. `kubeadm reset` removes it.
    pub has_attempt_mark: bool,
    pub other_kubeadm_runs: bool,
    /// The attempt of a control-plane node has begun to set it up.
    pub has_passed_preflight: bool,
    /// Since that attempt began, some kubeadm has come as far as manifests or kubelet's files.
    pub is_set_up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// The record is final.
    Finish,
    Sleep(Duration),
    /// Only the record has changed.
    Save,
    /// Answered by [`Join::lifecycle_read`].
    ReadLifecycle,
    /// Answered by [`Join::credential_checked`].
    CheckCredential,
    /// End the daemon's own pause after a refusal, which can be far longer than a launch may take.
    RequestCertificate,
    /// Kubelet's kubeconfig is of no use, and is not ours to remove. Answered by
    /// [`Join::obstructed`].
    ReportKubeconfig,
    /// Announced by [`Join::kubeadm_starts`], and answered by [`Join::kubeadm_ended_well`] or
    /// [`Join::failed`].
    RunKubeadm,
    /// Answered by [`Join::control_plane_waits`]; or announced by [`Join::control_plane_starts`],
    /// and answered as [`Action::RunKubeadm`] is.
    TryControlPlane,
    /// Answered by [`Join::node_looked_for`].
    LookForNode,
    /// Answered by [`Join::leftovers_inspected`].
    InspectLeftovers(Attempt),
    /// Answered by [`Join::cleared_up`] or [`Join::failed`].
    ClearUp(Attempt),
}

/// The state that the Auto Scaling group wants the instance in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    InService,
    /// Warmed, on standby, detached or being terminated.
    OutOfService,
    /// IMDS has none, as for an instance that is in no group.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    Accepted,
    Pending,
    Refused,
}

/// What an attempt left, when nobody saw how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leftovers {
    /// Kubelet cannot work with the files.
    Incomplete,
    /// Kubelet has credentials, and the cluster does not show that it works.
    NotRegistered,
    Registered,
    /// The disk or the cluster could not be asked, or the files may be someone else's.
    Unknown(Problem),
}

/// The state of the files of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    Whole,
    /// One that kubeadm writes is not there. A kubelet that was set up by hand may not need it.
    Missing,
    /// One is empty or full of zeros, as after a power cut.
    Damaged,
}

/// What the cluster has under the name in kubelet's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnNode {
    Absent,
    NotReady,
    Ready,
}

impl Leftovers {
    pub fn judge(node: Result<OwnNode>, files: Files) -> Self {
        match (node, files) {
            // A Node stays Ready for a while after a power cut, so only time tells.
            (Ok(OwnNode::Ready), Files::Damaged) => Self::Unknown(Problem::new(
                Reason::NodeReady,
                "one of kubelet's files is empty or damaged, but the Node is Ready",
                "wait: the join is tried again once it is not",
            )),
            (_, Files::Damaged) | (Ok(OwnNode::Absent), Files::Missing) => Self::Incomplete,
            (Err(problem), _) => Self::Unknown(problem),
            (Ok(OwnNode::Ready), _) | (Ok(OwnNode::NotReady), Files::Whole) => Self::Registered,
            (Ok(OwnNode::Absent | OwnNode::NotReady), _) => Self::NotRegistered,
        }
    }

    /// The same for files that may be from a join by hand. Its Node may have been deleted since, so
    /// only damage shows that they are of no use.
    pub fn judge_anothers(node: Result<OwnNode>, files: Files) -> Self {
        match Self::judge(node, files) {
            Self::Incomplete | Self::NotRegistered if files != Files::Damaged => {
                Self::Unknown(Problem::new(
                    Reason::NodeNotRegistered,
                    "kubelet has no working Node, and its files stay, since they may be from a join \
                     by hand",
                    "restart kubelet, which registers only at start",
                ))
            }
            leftovers => leftovers,
        }
    }
}

/// What is known of the record's attempt, if it has one.
#[derive(Clone, Copy)]
enum AttemptEnd {
    /// It was interrupted, or another kubeadm ran beside it. The node may be working.
    Unknown {
        unregistered_since: Option<Instant>,
    },
    /// kubeadm ended well, which it does even if the API server refuses kubelet's Node.
    AwaitsNode {
        absent_since: Option<Instant>,
    },
    Failed,
}

const UNKNOWN_END: AttemptEnd = AttemptEnd::Unknown { unregistered_since: None };

pub struct Join {
    record: JoinRecord,
    attempt_end: AttemptEnd,
    paused_until: Option<Instant>,
    /// When IMDS last let the join go on.
    in_service_at: Option<Instant>,
    has_credential: bool,
    refusals: u32,
    /// When to ask again for the certificate that was refused.
    request_due: Option<Instant>,
    /// How often in a row a control-plane node has found that it must wait.
    waits: u32,
}

impl Join {
    /// Goes on from `record` at once: a boot or a restart of the unit ends any pause.
    pub fn resume(record: JoinRecord) -> Self {
        Self {
            record,
            attempt_end: UNKNOWN_END,
            paused_until: None,
            in_service_at: None,
            has_credential: false,
            refusals: 0,
            request_due: None,
            waits: 0,
        }
    }

    pub fn record(&self) -> &JoinRecord {
        &self.record
    }

    pub fn next(&mut self, node: Observed, now: Now) -> Action {
        // It outlasts no wait, during which the certificate may expire.
        let has_credential = std::mem::take(&mut self.has_credential);
        if self.record.is_final() {
            return Action::Finish;
        }
        if node.other_kubeadm_runs {
            self.other_kubeadm_seen();
            return Action::Sleep(LOOK_INTERVAL);
        }
        if self.record.has_tried() && !node.has_attempt_mark {
            // An operator has reset the node, so whatever is there is theirs.
            return self.leave_as_it_is(node, now);
        }
        if self.record.control_plane.command.is_some() {
            return self.finish_control_plane(node, now);
        }
        if let Some(attempt) = self.record.attempt.clone() {
            return self.settle(attempt, now);
        }
        if node.was_seen_joined && !self.record.is_asked_again {
            return self.leave_as_it_is(node, now);
        }
        if node.has_kubeconfig {
            return self.judge_kubeconfig(node, now);
        }
        self.record.last_failure.take_if(|failure| failure.reason == Reason::KubeconfigInvalid);
        if let Some(sleep) = self.pause(now) {
            return sleep;
        }
        if node.wait_for_service && !self.is_known_in_service(now) {
            self.has_credential = has_credential;
            return Action::ReadLifecycle;
        }
        if node.is_control_plane {
            return Action::TryControlPlane;
        }
        if has_credential {
            return Action::RunKubeadm;
        }
        self.await_credential(now)
    }

    fn leave_as_it_is(&mut self, node: Observed, now: Now) -> Action {
        self.finish(if node.has_kubeconfig { Stage::Joined } else { Stage::Reset }, now)
    }

    /// Decides on a kubeconfig that no attempt of ours has made.
    fn judge_kubeconfig(&mut self, node: Observed, now: Now) -> Action {
        if !node.is_ready {
            return Action::Sleep(LOOK_INTERVAL / 10);
        }
        if node.has_credentials {
            return self.finish(Stage::Joined, now);
        }
        self.pause(now).unwrap_or(Action::ReportKubeconfig)
    }

    /// Decides on an attempt that has ended without a known success.
    fn settle(&mut self, attempt: Attempt, now: Now) -> Action {
        if let Some(sleep) = self.pause(now) {
            return sleep;
        }
        if matches!(self.attempt_end, AttemptEnd::Unknown { .. }) {
            self.resume_wait_for_node(now);
        }
        match self.attempt_end {
            AttemptEnd::Unknown { .. } => Action::InspectLeftovers(attempt),
            AttemptEnd::AwaitsNode { .. } => Action::LookForNode,
            AttemptEnd::Failed => Action::ClearUp(attempt),
        }
    }

    fn resume_wait_for_node(&mut self, now: Now) {
        let Some(awaited) = &self.record.awaited_node else { return };
        if (now.wall - awaited.since).unsigned_abs() < LONGEST_UNWATCHED {
            self.attempt_end = AttemptEnd::AwaitsNode { absent_since: None };
        } else {
            self.record.awaited_node = None;
        }
    }

    fn await_credential(&mut self, now: Now) -> Action {
        self.enter(Stage::WaitingForCredential, now);
        if self.request_due.is_some_and(|due| due <= now.monotonic) {
            self.request_due = None;
            return Action::RequestCertificate;
        }
        Action::CheckCredential
    }

    pub fn lifecycle_read(&mut self, answer: Result<Lifecycle>, now: Now) {
        let problem = match answer {
            Ok(Lifecycle::OutOfService) => {
                self.record.was_out_of_service = true;
                None
            }
            // IMDS has been seen to lose the state after a stop and start inside a group.
            Ok(Lifecycle::Absent) if self.record.was_out_of_service => Some(lifecycle_lost()),
            Ok(Lifecycle::InService | Lifecycle::Absent) => {
                self.record.was_out_of_service = false;
                self.in_service_at = Some(now.monotonic);
                if self.record.stage == Stage::WaitingForService {
                    self.record.last_failure = None;
                }
                return;
            }
            Err(problem) => Some(problem.about("cannot tell whether the instance is in service")),
        };
        self.record.last_failure = problem;
        self.record.control_plane.obstacle = None;
        self.enter(Stage::WaitingForService, now);
        self.paused_until = Some(now.monotonic + LIFECYCLE_INTERVAL);
    }

    pub fn credential_checked(&mut self, credential: Credential, now: Now) {
        self.has_credential = credential == Credential::Accepted;
        if credential != Credential::Refused {
            self.request_due = None;
        } else if self.request_due.is_none() {
            let pause =
                backoff::delay(FIRST_REFUSAL_PAUSE, LONGEST_PAUSE, self.refusals, now.jitter);
            self.request_due = Some(now.monotonic + pause);
            self.refusals = self.refusals.saturating_add(1);
        }
    }

    pub fn obstructed(&mut self, problem: Problem, now: Now) {
        self.record.last_failure = Some(problem);
        self.enter(Stage::Failed, now);
        self.paused_until = Some(now.monotonic + LOOK_INTERVAL);
    }

    /// The record must be on disk before kubeadm starts.
    pub fn kubeadm_starts(&mut self, attempt: Attempt, now: Now) {
        self.record.attempt = Some(attempt);
        self.record.has_left_mark = true;
        self.attempt_end = AttemptEnd::Failed;
        self.enter(Stage::KubeadmRunning, now);
    }

    /// The files of the attempt may be that other kubeadm's from here on.
    pub fn other_kubeadm_seen(&mut self) {
        self.attempt_end = UNKNOWN_END;
        self.record.awaited_node = None;
    }

    pub fn kubeadm_ended_well(&mut self, now: Now) {
        self.attempt_end = AttemptEnd::AwaitsNode { absent_since: None };
        self.record.awaited_node = Some(AwaitedNode { since: now.wall, obstacle: None });
    }

    /// Only an unbroken run of answers that there is no Node fails the attempt.
    pub fn node_looked_for(&mut self, answer: Result<OwnNode>, now: Now) {
        let AttemptEnd::AwaitsNode { absent_since } = self.attempt_end else { return };
        let Some(awaited) = &mut self.record.awaited_node else { return };
        match answer {
            Ok(OwnNode::Ready | OwnNode::NotReady) => self.succeeded(now),
            Ok(OwnNode::Absent) => {
                awaited.obstacle = None;
                let since = absent_since.unwrap_or(now.monotonic);
                if now.monotonic - since >= REGISTRATION_TIMEOUT {
                    self.record.awaited_node = None;
                    self.attempt_end = AttemptEnd::Failed;
                    return self.failed(never_registered(self.record.command()), now);
                }
                self.attempt_end = AttemptEnd::AwaitsNode { absent_since: Some(since) };
                self.paused_until = Some(now.monotonic + LOOK_INTERVAL);
            }
            Err(problem) => {
                awaited.obstacle =
                    Some(problem.about("cannot tell whether kubelet has registered"));
                self.attempt_end = AttemptEnd::AwaitsNode { absent_since: None };
                self.paused_until = Some(now.monotonic + LIFECYCLE_INTERVAL);
            }
        }
    }

    fn succeeded(&mut self, now: Now) {
        self.finish(Stage::Joined, now);
    }

    /// A failed kubeadm is cleared up after at once, so that an operator finds a clean node. Any
    /// other failure starts the pause.
    pub fn failed(&mut self, problem: Problem, now: Now) {
        let was_running = self.record.stage == Stage::KubeadmRunning;
        self.record.last_failure = Some(problem);
        self.record.failures = self.record.failures.saturating_add(1);
        self.enter(Stage::Failed, now);
        if let (Some(attempt), AttemptEnd::Failed) = (&mut self.record.attempt, self.attempt_end) {
            attempt.failed_at.get_or_insert(now.wall);
        }
        let is_cleared_up =
            self.record.attempt.is_some() && self.record.control_plane.command.is_none();
        if !was_running || !is_cleared_up {
            self.back_off(now);
        }
    }

    pub fn leftovers_inspected(&mut self, leftovers: Leftovers, now: Now) {
        let AttemptEnd::Unknown { unregistered_since } = self.attempt_end else { return };
        match leftovers {
            Leftovers::Registered => self.succeeded(now),
            Leftovers::Incomplete => self.give_up_attempt(now),
            Leftovers::NotRegistered => {
                let since = unregistered_since.unwrap_or(now.monotonic);
                if now.monotonic - since >= REGISTRATION_TIMEOUT {
                    return self.give_up_attempt(now);
                }
                self.attempt_end = AttemptEnd::Unknown { unregistered_since: Some(since) };
                self.paused_until = Some(now.monotonic + LOOK_INTERVAL);
            }
            Leftovers::Unknown(problem) => {
                let subject = "cannot tell whether an interrupted `kubeadm join` has worked";
                self.record.last_failure = Some(problem.about(subject));
                self.attempt_end = UNKNOWN_END;
                self.paused_until = Some(now.monotonic + LIFECYCLE_INTERVAL);
            }
        }
    }

    fn give_up_attempt(&mut self, now: Now) {
        self.attempt_end = AttemptEnd::Failed;
        if self.record.stage == Stage::KubeadmRunning {
            let message = format!("`kubeadm {}` was interrupted", self.record.command());
            let problem = Problem::new(Reason::KubeadmFailed, message, "wait: it is tried again");
            self.failed(problem, now);
        }
    }

    pub fn cleared_up(&mut self, now: Now) {
        self.record.attempt = None;
        self.back_off(now);
    }

    fn back_off(&mut self, now: Now) {
        let earlier_failures = self.record.failures.saturating_sub(1);
        let pause =
            backoff::delay(FIRST_FAILURE_PAUSE, LONGEST_PAUSE, earlier_failures, now.jitter);
        self.paused_until = Some(now.monotonic + pause);
    }

    fn pause(&self, now: Now) -> Option<Action> {
        let left = self.paused_until?.saturating_duration_since(now.monotonic);
        if left.is_zero() { None } else { Some(Action::Sleep(left.min(LOOK_INTERVAL))) }
    }

    fn is_known_in_service(&self, now: Now) -> bool {
        self.in_service_at.is_some_and(|time| now.monotonic - time < LIFECYCLE_INTERVAL)
    }

    fn enter(&mut self, stage: Stage, now: Now) {
        if self.record.stage != stage {
            self.record.stage = stage;
            self.record.since = now.wall;
        }
    }

    fn finish(&mut self, stage: Stage, now: Now) -> Action {
        self.record = JoinRecord::new(stage, now.wall);
        Action::Finish
    }
}

fn never_registered(command: Command) -> Problem {
    Problem::new(
        Reason::NodeNotRegistered,
        format!(
            "`kubeadm {command}` ended well, but kubelet had registered no Node a minute later"
        ),
        "`journalctl -u kubelet` says why, such as a taint that the API server refuses; mend that, \
         and the join is tried again",
    )
}

fn lifecycle_lost() -> Problem {
    Problem::new(
        Reason::WaitingForService,
        "the instance was out of service, and IMDS has stopped giving its target lifecycle state",
        "if it is in service, set [kubeadm] wait_for_service = false",
    )
}
