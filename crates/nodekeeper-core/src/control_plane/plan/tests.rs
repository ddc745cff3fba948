use super::node::{DAY, Node, PODS, container};
use super::*;
use crate::cert::info::BACKDATE;
use crate::control_plane::origin::Origin;
use crate::control_plane::samples::day;
use crate::status::condition::State;

const CONTROLLER_MANAGER: usize = 1;
const SCHEDULER: usize = 2;
const KUBE_VIP: usize = 3;
const NOTHING: [&str; 0] = [];

impl Node {
    fn renew_by_hand(&mut self, name: &str) {
        self.write(name, self.clocks.own - BACKDATE, self.clocks.own + 365 * DAY);
    }

    fn pods_that_are_named(&self) -> Vec<String> {
        readers::outdated(&self.situation()).into_iter().map(|one| one.pod).collect()
    }
}

#[test]
fn a_renewal_is_followed_by_one_restart_at_a_time_and_the_other_readers_are_named() {
    assert_eq!(Node::new(200).step(), NOTHING);
    let mut node = Node::new(100);
    assert_eq!(
        node.step(),
        [
            "sign apiserver",
            "sign controller-manager.conf",
            "sign scheduler.conf",
            "sign admin.conf"
        ]
    );
    for pod in [KUBE_VIP, CONTROLLER_MANAGER, SCHEDULER] {
        assert_eq!(node.step(), [format!("restart {}", PODS[pod].0)]);
        assert_eq!(node.step(), NOTHING);
        node.start_pod(pod);
    }
    assert_eq!(node.step(), NOTHING);
    assert_eq!(node.pods_that_are_named(), ["kube-apiserver", "exporter"]);
}

#[test]
fn a_failed_restart_holds_up_the_next_only_while_that_has_time() {
    for (days_left, next) in [(100, &NOTHING[..]), (10, &["restart kube-controller-manager"])] {
        let mut node = Node::new(days_left);
        node.step();
        assert_eq!(node.step(), ["restart kube-vip"]);
        assert_eq!(node.step(), NOTHING);
        node.running.failed_restarts.insert("kube-vip".into());
        assert_eq!(node.step(), next);
        assert_eq!(node.step(), NOTHING);
    }
}

#[test]
fn a_restart_that_was_saved_and_never_reached_the_manifest_is_asked_for_again() {
    let mut node = Node::new(100);
    node.step();
    node.step();
    node.inventory.pods[KUBE_VIP].restarted_for = None;
    assert_eq!(node.step(), ["restart kube-vip"]);
}

#[test]
fn without_its_record_the_step_knows_by_their_age_which_processes_are_outdated() {
    let mut node = Node::new(100);
    node.step();
    node.start_pod(KUBE_VIP);
    node.state = ControlPlaneState::default();
    assert_eq!(node.step(), ["restart kube-controller-manager"]);
    assert_eq!(node.step(), NOTHING);
}

#[test]
fn after_a_renewal_by_hand_the_restart_is_the_operators_until_the_end_is_near() {
    let mut node = Node::new(200);
    node.pass(100 * DAY);
    for (_, leaf) in PODS {
        node.renew_by_hand(leaf);
    }
    assert_eq!(node.step(), NOTHING);
    assert_eq!(node.pods_that_are_named(), PODS.map(|(pod, _)| pod));
    node.pass(86 * DAY);
    assert_eq!(node.step(), ["restart kube-vip"]);
}

#[test]
fn a_pod_is_not_restarted_for_a_certificate_that_its_server_refuses_or_if_its_manifest_is_an_asset()
{
    let why = Problem::new(Reason::PathConflict, "", "");
    let mut node = Node::new(100);
    node.step();
    node.leaf("admin.conf").distrust = Some(why.clone());
    node.wanted.off_limits.insert("kube-controller-manager".into(), why);
    assert_eq!(node.step(), ["restart kube-scheduler"]);
}

#[test]
fn a_pod_that_is_down_is_restarted_only_under_a_kubelet_that_may_have_given_up_on_it() {
    for (kubelet_age, expected) in [(20, &NOTHING[..]), (600, &["restart kube-vip"])] {
        let mut node = Node::new(-1);
        node.running.kubelet_started = Some(node.clocks.own - Duration::from_secs(kubelet_age));
        for pod in 0..PODS.len() {
            node.running.processes.insert(container(pod), ProcessMatch::Missing);
        }
        node.step();
        assert_eq!(node.step(), expected);
    }
}

#[test]
fn no_manifest_changes_while_kubelet_starts() {
    let mut node = Node::new(100);
    node.step();
    node.running.kubelet_started = Some(node.clocks.own);
    assert_eq!(node.step(), ["Waiting control-plane-restarting"]);
    node.pass(KUBELET_STARTS_WITHIN);
    assert_eq!(node.step(), ["restart kube-vip"]);
}

#[test]
fn a_running_kubeadm_is_waited_for_and_named_and_a_forgotten_one_is_an_alarm() {
    let mut node = Node::new(-1);
    let command = Kubeadm::command_among(&["--token=secret".into(), "reset".into()]);
    node.running.kubeadm = Some(Kubeadm { pid: 77, command, age: Duration::ZERO });
    assert_eq!(node.step(), ["Waiting kubeadm-running"]);
    let remedy = node.condition().detail.remedy;
    assert!(remedy.starts_with("`kubeadm reset` is running as process 77"), "{remedy}");
    node.running.kubeadm = Some(Kubeadm { pid: 77, command, age: DAY });
    assert_eq!(node.step(), ["Degraded kubeadm-running"]);
}

#[test]
fn one_that_may_be_a_guests_is_signed_only_if_made_with_the_others() {
    let sign = "sign admin.conf".to_owned();
    let mut node = Node::new(-1);
    node.leaf("admin.conf").origin = Origin::Doubtful;
    assert!(node.step().contains(&sign));
    node.write("admin.conf", day(990), day(997));
    assert!(!node.step().contains(&sign));
}

#[test]
fn a_clock_past_the_cas_end_is_blamed_and_nothing_is_signed() {
    let mut node = Node::new(200);
    node.clocks.own += 20_000 * DAY;
    assert!(node.situation().depends_on_the_clock());
    assert_eq!(node.step(), ["Degraded clock-skew"]);
    let condition = node.condition();
    assert_eq!((condition.state, condition.detail.reason), (State::Failed, Reason::ClockSkew));
}

#[test]
fn one_that_had_to_suit_a_wrong_clock_is_signed_again_once_the_clocks_agree() {
    let mut node = Node::new(200);
    assert!(!node.situation().depends_on_the_clock());
    node.clocks.own += 500 * DAY;
    node.step();
    assert!(node.certificate("apiserver").own_dates.life() > 800 * DAY);
    node.clocks.own -= 500 * DAY;
    node.step();
    assert_eq!(node.certificate("apiserver").own_dates.life(), 365 * DAY);
}

#[test]
fn one_whose_intermediate_ends_first_is_reported_by_that_end_and_left_alone() {
    let mut node = Node::new(200);
    node.certificate("apiserver").info.dates.not_after = day(1005);
    assert_eq!(node.step(), NOTHING);
    assert_eq!(node.condition().detail.reason, Reason::ControlPlaneCertificateExpiring);
}

#[test]
fn a_pod_without_a_process_is_named_unless_kubelet_has_just_started() {
    let mut node = Node::new(200);
    node.running.processes.insert(container(SCHEDULER), ProcessMatch::Missing);
    let unmatched = readers::unmatched(&node.situation());
    let [one] = &unmatched[..] else { panic!("{unmatched:?}") };
    assert!(one.description.contains("kube-scheduler"), "{one:?}");
    assert!(one.warn_after > crate::node::liveness::GRACE, "the node step says why it is down");
    node.running.kubelet_started = Some(node.clocks.own);
    assert_eq!(readers::unmatched(&node.situation()), []);
}

#[test]
fn a_manifest_that_cannot_be_written_holds_up_no_other_restart() {
    let mut node = Node::new(100);
    node.step();
    node.running.unwritable.insert("kube-vip".into());
    assert_eq!(node.step(), ["restart kube-controller-manager"]);
}

#[test]
fn a_ca_that_cannot_be_written_holds_up_no_leaf_and_no_restart() {
    let mut node = Node::new(100);
    node.renew_ca_with(700);
    node.running.unwritable.insert("ca.crt".into());
    for change in node.plan().iter().filter(|change| matches!(change, Change::Sign(_))) {
        node.carry_out(change);
    }
    assert!(matches!(node.plan()[..], [Change::ReissueCa(_), Change::Restart(_)]));
}

#[test]
fn a_certificate_that_starts_on_the_calendars_last_day_is_replaced() {
    let mut node = Node::new(200);
    let last_second = time::Date::MAX.with_hms(23, 59, 59).unwrap().assume_utc();
    node.write("apiserver", last_second, day(1200));
    assert_eq!(node.step(), ["sign apiserver"]);
}
