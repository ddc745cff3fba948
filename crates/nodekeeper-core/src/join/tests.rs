//! The join machine, with the clock passed in.

use std::time::{Duration, Instant};

use super::control_plane::Command;
use super::*;
use crate::{Problem, Reason, Time};

const BLANK: Observed = Observed {
    is_control_plane: false,
    has_passed_preflight: false,
    is_set_up: false,
    wait_for_service: false,
    is_ready: true,
    has_kubeconfig: false,
    has_credentials: false,
    was_seen_joined: false,
    has_attempt_mark: false,
    other_kubeadm_runs: false,
};
const WARM: Observed = Observed { wait_for_service: true, ..BLANK };
const MARKED: Observed = Observed { has_attempt_mark: true, ..BLANK };
const HALF_JOINED: Observed = Observed { has_kubeconfig: true, has_credentials: true, ..MARKED };

fn attempt() -> Attempt {
    Attempt { new_files: vec!["/etc/kubernetes/kubelet.conf".into()], failed_at: None }
}

fn failed_attempt() -> Attempt {
    Attempt { failed_at: Some(Time::UNIX_EPOCH), ..attempt() }
}

fn problem() -> Problem {
    Problem::new(Reason::KubeadmFailed, "no", "")
}

struct Run {
    join: Join,
    now: Now,
}

impl Run {
    fn new() -> Self {
        let now = Now { wall: Time::UNIX_EPOCH, monotonic: Instant::now(), jitter: 1.0 };
        Self { join: Join::resume(JoinRecord::new(Stage::WaitingForCredential, now.wall)), now }
    }

    fn in_kubeadm() -> Self {
        let mut run = Self::new();
        run.start_kubeadm();
        run
    }

    fn start_kubeadm(&mut self) {
        self.join.credential_checked(Credential::Accepted, self.now);
        assert_eq!(self.next(MARKED), Action::RunKubeadm);
        self.join.kubeadm_starts(attempt(), self.now);
    }

    fn rebooted(self) -> Self {
        let json = serde_json::to_string(self.join.record()).unwrap();
        Self { join: Join::resume(serde_json::from_str(&json).unwrap()), ..self }
    }

    fn next(&mut self, node: Observed) -> Action {
        self.join.next(node, self.now)
    }

    /// The next action that is no sleep, and the seconds slept before it.
    fn after_sleep(&mut self, node: Observed) -> (Action, u64) {
        let started = self.now.monotonic;
        loop {
            match self.next(node) {
                Action::Sleep(duration) => self.now.monotonic += duration,
                action => return (action, (self.now.monotonic - started).as_secs()),
            }
        }
    }

    fn stage(&self) -> Stage {
        self.join.record().stage
    }
}

#[test]
fn failures_are_cleared_up_at_once_and_back_off_across_reboots() {
    let mut run = Run::new();
    let mut pauses = Vec::new();
    for _ in 0..10 {
        run.start_kubeadm();
        run.join.failed(problem(), run.now);
        assert_eq!(run.next(HALF_JOINED), Action::ClearUp(failed_attempt()));
        run.join.cleared_up(run.now);
        pauses.push(run.after_sleep(MARKED).1);
        run = run.rebooted();
    }
    assert_eq!(pauses, [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    run.start_kubeadm();
    assert_eq!(run.join.record().problem(), Some(problem()));
    run.join.kubeadm_ended_well(run.now);
    run.join.node_looked_for(Ok(OwnNode::NotReady), run.now);
    assert_eq!((run.next(HALF_JOINED), run.join.record().problem()), (Action::Finish, None));
}

#[test]
fn a_failure_to_clear_up_is_tried_again_after_a_pause() {
    let mut run = Run::in_kubeadm();
    run.join.failed(problem(), run.now);
    run.join.failed(problem(), run.now);
    assert_eq!(run.after_sleep(HALF_JOINED), (Action::ClearUp(failed_attempt()), 4));
}

#[test]
fn a_refused_certificate_is_asked_for_ever_more_slowly_and_watched_for_meanwhile() {
    let mut run = Run::new();
    let mut requests = Vec::new();
    for second in 0..100 {
        if run.next(BLANK) == Action::RequestCertificate {
            requests.push(second);
        }
        run.join.credential_checked(Credential::Refused, run.now);
        run.now.monotonic += Duration::from_secs(1);
    }
    assert_eq!(requests, [10, 30, 70]);
    run.start_kubeadm();
}

#[test]
fn a_kubeconfig_counts_only_once_the_daemon_has_judged_it_and_is_never_held() {
    let mut run = Run::new();
    let joined = Observed { has_kubeconfig: true, has_credentials: true, ..WARM };
    assert!(matches!(run.next(Observed { is_ready: false, ..joined }), Action::Sleep(_)));
    assert_eq!((run.next(joined), run.stage()), (Action::Finish, Stage::Joined));
    assert_eq!(run.rebooted().next(BLANK), Action::Finish);
}

#[test]
fn nothing_is_run_or_removed_while_another_kubeadm_runs() {
    let mut run = Run::new();
    run.join.credential_checked(Credential::Accepted, run.now);
    assert!(matches!(run.next(Observed { other_kubeadm_runs: true, ..BLANK }), Action::Sleep(_)));
    assert_eq!(run.next(BLANK), Action::CheckCredential);

    run.start_kubeadm();
    run.join.failed(problem(), run.now);
    let contested = Observed { other_kubeadm_runs: true, ..HALF_JOINED };
    assert!(matches!(run.next(contested), Action::Sleep(_)));
    assert_eq!(run.next(HALF_JOINED), Action::InspectLeftovers(failed_attempt()));
}

#[test]
fn an_attempt_that_an_operator_has_reset_is_theirs() {
    for (has_kubeconfig, stage) in [(false, Stage::Reset), (true, Stage::Joined)] {
        let mut run = Run::in_kubeadm().rebooted();
        assert_eq!(run.next(Observed { has_kubeconfig, ..BLANK }), Action::Finish);
        assert_eq!(run.stage(), stage);
    }
}

#[test]
fn an_interrupted_attempt_is_kept_if_it_registered_and_cleared_up_if_it_cannot() {
    for (leftovers, action) in [
        (Leftovers::Registered, Action::Finish),
        (Leftovers::Incomplete, Action::ClearUp(failed_attempt())),
    ] {
        let mut run = Run::in_kubeadm().rebooted();
        assert_eq!(run.next(HALF_JOINED), Action::InspectLeftovers(attempt()));
        run.join.leftovers_inspected(leftovers, run.now);
        assert_eq!(run.next(HALF_JOINED), action);
    }
}

#[test]
fn kubelet_gets_a_minute_to_register_from_when_the_cluster_answers() {
    let mut run = Run::in_kubeadm().rebooted();
    run.join.leftovers_inspected(Leftovers::NotRegistered, run.now);
    for _ in 0..100 {
        assert_eq!(run.after_sleep(HALF_JOINED).0, Action::InspectLeftovers(attempt()));
        run.join.leftovers_inspected(Leftovers::Unknown(problem()), run.now);
    }
    run.after_sleep(HALF_JOINED);
    let answered = run.now.monotonic;
    while run.after_sleep(HALF_JOINED).0 != Action::ClearUp(failed_attempt()) {
        run.join.leftovers_inspected(Leftovers::NotRegistered, run.now);
    }
    assert_eq!(run.now.monotonic - answered, Duration::from_secs(60));
}

#[test]
fn a_warm_instance_goes_on_only_when_imds_says_in_service() {
    let mut run = Run::new();
    for answer in [Err(problem()), Ok(Lifecycle::OutOfService), Ok(Lifecycle::Absent)] {
        run = run.rebooted();
        assert_eq!(run.next(WARM), Action::ReadLifecycle);
        run.join.lifecycle_read(answer, run.now);
        assert_eq!(run.after_sleep(WARM), (Action::ReadLifecycle, 5));
        assert_eq!(run.stage(), Stage::WaitingForService);
    }
    run.join.lifecycle_read(Ok(Lifecycle::InService), run.now);
    assert_eq!(run.next(WARM), Action::CheckCredential);
    assert_eq!(run.join.record().last_failure, None);
}

#[test]
fn the_state_is_read_again_before_kubeadm_if_the_certificate_took_long() {
    for (state, action) in [
        (Lifecycle::InService, Action::RunKubeadm),
        (Lifecycle::OutOfService, Action::ReadLifecycle),
    ] {
        let mut run = Run::new();
        run.join.lifecycle_read(Ok(Lifecycle::Absent), run.now);
        assert_eq!(run.next(WARM), Action::CheckCredential);
        run.now.monotonic += Duration::from_secs(6);
        run.join.credential_checked(Credential::Accepted, run.now);
        assert_eq!(run.next(WARM), Action::ReadLifecycle);
        run.join.lifecycle_read(Ok(state), run.now);
        assert_eq!(run.after_sleep(WARM).0, action);
    }
}

#[test]
fn the_node_is_asked_for_before_the_files_are_judged() {
    let judge = |node, files| Leftovers::judge(Ok(node), files);
    assert_eq!(judge(OwnNode::Ready, Files::Missing), Leftovers::Registered);
    assert_eq!(judge(OwnNode::NotReady, Files::Missing), Leftovers::NotRegistered);
    assert_eq!(judge(OwnNode::Absent, Files::Missing), Leftovers::Incomplete);
    assert!(matches!(judge(OwnNode::Ready, Files::Damaged), Leftovers::Unknown(_)));
    assert_eq!(judge(OwnNode::NotReady, Files::Damaged), Leftovers::Incomplete);
    assert_eq!(Leftovers::judge(Err(problem()), Files::Missing), Leftovers::Unknown(problem()));
}

#[test]
fn a_kubeadm_that_ran_to_its_end_is_the_attempts_own_only_if_that_alone_was_seen_to_fail_since() {
    let (before, after) = (Time::UNIX_EPOCH, Time::UNIX_EPOCH + Duration::from_secs(1));
    for is_alone in [true, false] {
        let mut run = Run::in_kubeadm();
        if !is_alone {
            run.join.other_kubeadm_seen();
        }
        run.join.failed(problem(), run.now);
        let attempt = run.rebooted().join.record().attempt.clone().unwrap();
        assert_eq!(attempt.accounts_for(before, false), is_alone);
        assert!(!attempt.accounts_for(after, false));
        assert!(attempt.accounts_for(after, true));
    }
}

#[test]
fn what_may_be_a_join_by_hand_is_cleared_up_only_if_it_is_damaged() {
    let judge = |node, files| Leftovers::judge_anothers(Ok(node), files);
    assert!(matches!(judge(OwnNode::Absent, Files::Whole), Leftovers::Unknown(_)));
    assert!(matches!(judge(OwnNode::Absent, Files::Missing), Leftovers::Unknown(_)));
    assert!(matches!(judge(OwnNode::NotReady, Files::Missing), Leftovers::Unknown(_)));
    assert_eq!(judge(OwnNode::NotReady, Files::Whole), Leftovers::Registered);
    assert_eq!(judge(OwnNode::Absent, Files::Damaged), Leftovers::Incomplete);
}

#[test]
fn a_kubeadm_that_ends_well_has_failed_after_a_minute_of_answers_that_there_is_no_node() {
    let mut run = Run::in_kubeadm();
    run.join.kubeadm_ended_well(run.now);
    run.join.node_looked_for(Ok(OwnNode::Absent), run.now);
    for _ in 0..100 {
        assert_eq!(run.after_sleep(HALF_JOINED).0, Action::LookForNode);
        run.join.node_looked_for(Err(problem()), run.now);
    }
    assert_eq!((run.join.record().failures, &run.join.record().last_failure), (0, &None));
    run.after_sleep(HALF_JOINED);
    let answered = run.now.monotonic;
    while run.after_sleep(HALF_JOINED).0 == Action::LookForNode {
        run.join.node_looked_for(Ok(OwnNode::Absent), run.now);
    }
    assert_eq!(run.now.monotonic - answered, Duration::from_secs(60));
    assert_eq!(run.next(HALF_JOINED), Action::ClearUp(failed_attempt()));
    assert!(run.join.record().problem().unwrap().remedy.contains("journalctl -u kubelet"));
    run.join.cleared_up(run.now);
    assert_eq!(run.after_sleep(MARKED).0, Action::CheckCredential);
}

#[test]
fn the_wait_for_the_node_outlasts_a_reboot_but_not_a_long_absence_or_another_kubeadm() {
    let inspect = Action::InspectLeftovers(attempt());
    for (seconds, other_kubeadm_runs, action) in
        [(299, false, Action::LookForNode), (300, false, inspect.clone()), (0, true, inspect)]
    {
        let mut run = Run::in_kubeadm();
        run.join.kubeadm_ended_well(run.now);
        run = run.rebooted();
        run.now.wall += Duration::from_secs(seconds);
        run.next(Observed { other_kubeadm_runs, ..HALF_JOINED });
        assert_eq!(run.next(HALF_JOINED), action);
    }
}

const NEW_CONTROL_PLANE: Observed = Observed { is_control_plane: true, ..BLANK };
const HALF_MADE_CONTROL_PLANE: Observed =
    Observed { is_control_plane: true, has_passed_preflight: true, ..HALF_JOINED };

fn in_init() -> Run {
    let mut run = Run::new();
    assert_eq!(run.next(NEW_CONTROL_PLANE), Action::TryControlPlane);
    run.join.control_plane_starts(Command::Init, attempt(), run.now);
    run
}

#[test]
fn a_control_plane_that_is_half_made_is_neither_cleared_up_nor_taken_for_joined() {
    let mut failed = in_init();
    failed.join.failed(problem(), failed.now);
    for mut run in [failed, in_init().rebooted()] {
        let node = Observed { was_seen_joined: true, ..HALF_MADE_CONTROL_PLANE };
        assert_eq!(run.after_sleep(node), (Action::TryControlPlane, 2));
        assert_eq!(run.join.record().problem().unwrap().reason, Reason::KubeadmFailed);
    }
}

#[test]
fn a_join_by_hand_after_a_failed_preflight_is_left_alone() {
    let mut run = in_init();
    run.join.failed(problem(), run.now);
    assert_eq!(run.next(Observed { is_control_plane: true, ..MARKED }), Action::Save);
    assert_eq!(run.next(Observed { is_control_plane: true, ..HALF_JOINED }), Action::Finish);
}

#[test]
fn an_init_that_ended_well_is_not_run_again_however_long_the_node_was_off() {
    let mut run = in_init();
    run.join.kubeadm_ended_well(run.now);
    let mut run = run.rebooted();
    run.now.wall += Duration::from_secs(86400);
    assert_eq!(run.next(HALF_MADE_CONTROL_PLANE), Action::LookForNode);
}

#[test]
fn the_claim_outlasts_a_reboot() {
    let mut run = Run::new();
    assert_eq!(run.join.claim_or("first".into()), "first");
    assert_eq!(run.rebooted().join.claim_or("second".into()), "first");
}

#[test]
fn a_control_plane_is_the_attempts_only_if_its_kubeadm_was_seen_to_begin_it() {
    let set_up = Observed { is_set_up: true, ..HALF_MADE_CONTROL_PLANE };
    let mut stopped_in_preflight = in_init().rebooted();
    assert_eq!(stopped_in_preflight.next(set_up), Action::Save);
    assert_eq!(stopped_in_preflight.next(set_up), Action::Finish);

    let mut stopped_later = in_init();
    stopped_later.join.own_files_seen();
    assert_eq!(stopped_later.rebooted().after_sleep(set_up).0, Action::TryControlPlane);
}
