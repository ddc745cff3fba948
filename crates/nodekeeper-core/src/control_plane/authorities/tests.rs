use super::*;
use crate::control_plane::plan::node::{DAY, Node, PODS};
use crate::control_plane::readers;
use crate::status::condition::State;

const NOTHING: [&str; 0] = [];
const COPIES: [&str; 3] =
    ["update controller-manager.conf", "update scheduler.conf", "update admin.conf"];

fn node(ca_days_left: i64, leaves_days_left: i64) -> Node {
    let mut node = Node::new(leaves_days_left);
    node.renew_ca_with(ca_days_left);
    node
}

/// The pods that are restarted from here on, in their order.
fn restarts(node: &mut Node) -> Vec<&'static str> {
    let mut restarted = Vec::new();
    while let [Change::Restart(restart)] = &node.plan()[..] {
        node.step();
        node.start_pod(restart.pod);
        restarted.push(PODS[restart.pod].0);
    }
    restarted
}

/// The days from the true time to the start and the end of the latest issue.
fn days_of_ca(node: &Node, now: Time) -> (i64, i64) {
    let dates = &node.inventory.authorities[0].issue.dates;
    ((dates.not_before - now).whole_days(), (dates.not_after - now).whole_days())
}

#[test]
fn with_a_fifth_left_it_is_issued_again_and_the_servers_restart_last() {
    assert_eq!(node(731, 300).step(), NOTHING);
    let mut node = node(729, 300);
    let now = node.clocks.own;
    assert!(!readers::needs_turn(&node.situation()));
    assert_eq!(node.step(), ["reissue"]);
    assert_eq!(days_of_ca(&node, now), (0, 3650));
    assert_eq!(node.step()[..3], COPIES);
    assert!(readers::needs_turn(&node.situation()));
}

#[test]
fn after_everything_has_expired_the_ca_comes_first_and_the_servers_restart_first() {
    let mut node = node(-30, -30);
    assert_eq!(node.step(), ["reissue"]);
    assert_eq!(node.step(), [&COPIES[..], &["sign apiserver"]].concat());
    assert_eq!(
        node.step()[..3],
        ["sign controller-manager.conf", "sign scheduler.conf", "sign admin.conf"]
    );
    node.start_pod(0);
    assert_eq!(restarts(&mut node), ["kube-vip", "kube-controller-manager", "kube-scheduler"]);
    assert_eq!(node.condition().state, State::Ok);
    assert!(!readers::needs_turn(&node.situation()));
}

#[test]
fn a_server_that_has_time_holds_up_no_other_restart() {
    let mut node = node(729, 300);
    node.step();
    for change in node.plan() {
        if !matches!(change, Change::Restart(_)) {
            node.carry_out(&change);
        }
    }
    assert_eq!(
        restarts(&mut node),
        ["kube-vip", "kube-controller-manager", "kube-scheduler", "kube-apiserver"]
    );
}

#[test]
fn without_the_setting_nothing_is_issued_and_no_server_restarts() {
    let mut node = node(10, 300);
    node.wanted.renew_ca = false;
    assert_eq!(node.step(), NOTHING);
    assert!(node.condition().detail.remedy.contains("renew_ca = true"));
}

#[test]
fn a_clock_that_is_ahead_causes_no_issue_and_lengthens_none() {
    let mut node_in_date = node(2000, 300);
    node_in_date.clocks.own += 5000 * DAY;
    assert_eq!(node_in_date.step(), ["Degraded clock-skew"]);

    let mut expired = node(-1, 300);
    let now = expired.clocks.own;
    expired.clocks.own += 500 * DAY;
    assert_eq!(expired.step()[0], "reissue");
    assert_eq!(days_of_ca(&expired, now), (0, 3650));
}

#[test]
fn with_no_second_clock_only_an_expired_one_is_issued_again_and_it_keeps_its_start_once() {
    let mut due = node(700, 300);
    due.clocks.imds = None;
    assert_eq!(due.step(), ["Degraded control-plane-not-renewable"]);

    let mut expired = node(-1, 300);
    let now = expired.clocks.own;
    expired.clocks.imds = None;
    assert_eq!(expired.step(), ["reissue"]);
    assert_eq!(days_of_ca(&expired, now), (-3651, 3650));
    let authority = &expired.inventory.authorities[0];
    assert_eq!(expired.situation().ca_lifetime(authority), 3650 * DAY);
}

#[test]
fn missing_key_identifiers_are_added_without_waiting() {
    let mut node = node(3000, 300);
    node.inventory.authorities[0].lacks_key_identifier = true;
    assert_eq!(node.step(), ["reissue"]);
    node.certificate("apiserver").lacks_key_identifier = true;
    assert!(node.step().contains(&"sign apiserver".to_owned()));
}

#[test]
fn an_asset_or_a_ca_that_is_not_self_signed_is_reported_and_left() {
    let mut asset = node(10, 300);
    asset
        .wanted
        .off_limits
        .insert("ca.crt".into(), Problem::new(Reason::PathConflict, "an asset", ""));
    let mut intermediate = node(10, 300);
    intermediate.inventory.authorities.clear();
    intermediate.inventory.ca_copies.clear();
    for (mut node, words) in [(asset, "an asset"), (intermediate, "intermediate")] {
        assert_eq!(node.step(), NOTHING);
        assert!(node.condition().detail.remedy.contains(words), "{:?}", node.condition());
    }
}

#[test]
fn one_that_ends_with_the_calendar_gets_its_key_identifier_and_keeps_its_end() {
    let mut node = node(3000, 300);
    let end = time::Date::MAX.with_hms(23, 59, 59).unwrap().assume_utc();
    node.inventory.ca_copies[0].dates.not_after = end;
    node.inventory.authorities[0].issue.dates.not_after = end;
    node.inventory.authorities[0].lacks_key_identifier = true;
    assert_eq!(node.step(), ["reissue"]);
    assert_eq!(node.inventory.authorities[0].issue.dates.not_after.date(), end.date());
}

#[test]
fn a_server_with_little_time_goes_first_unless_it_has_to_wait_and_never_waits_once_expired() {
    let mut node = node(5, 300);
    for _ in 0..3 {
        for change in node.plan() {
            if !matches!(change, Change::Restart(_)) {
                node.carry_out(&change);
            }
        }
    }
    let next = |node: &mut Node| {
        let plan = node.plan();
        let [Change::Restart(restart)] = &plan[..] else { panic!("{plan:?}") };
        (PODS[restart.pod].0, restart.waits_for_turn(node.clocks.own))
    };
    assert_eq!(next(&mut node), ("kube-apiserver", true));
    node.running.is_waiting_for_turn = true;
    assert_eq!(next(&mut node), ("kube-vip", false));
    node.pass(5 * DAY);
    assert_eq!(next(&mut node), ("kube-apiserver", false));
}

#[test]
fn no_manifest_changes_while_kubelet_may_be_restarting_for_the_same_issue() {
    let mut node = node(729, 300);
    node.running.kubelet_started = Some(node.clocks.own - DAY);
    node.step();
    node.step();
    assert_eq!(node.step(), ["Waiting control-plane-restarting"]);
    node.pass(Duration::from_secs(5));
    assert_eq!(node.step(), ["restart kube-vip"]);
}
