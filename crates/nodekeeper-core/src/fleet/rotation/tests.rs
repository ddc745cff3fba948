//! A rotation from CA `a` to CA `b`, stage by stage.

use std::time::Duration;

use super::Stage::*;
use super::WaitReason::*;
use super::*;
use crate::fleet::member::{Annotation, ListedNode};
use crate::fleet::report::{ControlPlaneCas, KubeletCas};
use crate::fleet::samples::{NOW, cas, control_plane, key, worker};
use crate::node::lease::Lease;

fn listed(annotation: Annotation) -> ListedNode {
    let created = NOW - Duration::from_secs(86400);
    let heartbeat = Some(NOW - Duration::from_secs(1000));
    ListedNode { name: "n".into(), created, has_control_plane_label: false, annotation, heartbeat }
}

fn reporting(report: NodeReport) -> ListedNode {
    listed(Annotation::Report(Box::new(report)))
}

fn with_lease_of_age(seconds: u64, node: ListedNode) -> Member {
    let renewed = NOW - Duration::from_secs(seconds);
    Member::new(node, Some(Lease { renewed, duration: Duration::from_secs(40) }), NOW)
}

fn live(report: NodeReport) -> Member {
    with_lease_of_age(0, reporting(report))
}

fn verdict(members: &[Member]) -> (Stage, Vec<WaitReason>) {
    let NextStage { stage, readiness, .. } = next_stage(members);
    assert_eq!(readiness.may_begin, readiness.waits_for.is_empty());
    (stage, readiness.waits_for.iter().map(|wait| wait.reason).collect())
}

#[test]
fn each_stage_may_begin_once_every_node_has_finished_the_one_before() {
    for (first, second, stage, waits) in [
        (control_plane("a", "a"), worker("a", 'a'), TrustBoth, vec![]),
        (control_plane("ab", "a"), worker("a", 'a'), SignWithNew, vec![KubeletLacksCa]),
        (control_plane("a", "a"), worker("ab", 'a'), SignWithNew, vec![KubeletLacksCa]),
        (control_plane("ab", "a"), worker("ab", 'a'), SignWithNew, vec![]),
        (control_plane("ab", "ab"), worker("ab", 'b'), DropOld, vec![OldControlPlaneCertificate]),
        (control_plane("ab", "b"), worker("ab", 'a'), DropOld, vec![OldClientCertificate]),
        (control_plane("ab", "b"), worker("ab", 'b'), DropOld, vec![]),
        (control_plane("b", "b"), worker("b", 'b'), TrustBoth, vec![]),
        // The second stage was undone.
        (control_plane("ab", "a"), worker("ab", 'b'), SignWithNew, vec![]),
        // The control plane is not among the Nodes.
        (worker("ab", 'b'), worker("ab", 'a'), DropOld, vec![OldClientCertificate]),
    ] {
        assert_eq!(verdict(&[live(first), live(second)]), (stage, waits));
    }
}

#[test]
fn the_new_ca_may_sign_only_when_every_file_of_the_clusters_cas_has_it() {
    let waits = |report| verdict(&[live(control_plane("ab", "a")), live(report)]).1;
    let with_client_cas = |names| NodeReport {
        kubelet_cas: Some(KubeletCas { server: cas("ab"), clients: cas(names) }),
        ..worker("ab", 'a')
    };
    assert_eq!(waits(with_client_cas("a")), [KubeletLacksCa]);
    assert_eq!(waits(with_client_cas("f")), []);
    assert_eq!(waits(with_client_cas("")), []);

    let with_api_server = |names| NodeReport {
        control_plane: Some(ControlPlaneCas {
            clients: cas(names),
            issuers: BTreeSet::new(),
            pods_restarting: false,
        }),
        ..worker("ab", 'a')
    };
    assert_eq!(waits(with_api_server("a")), [ApiServerLacksCa]);
    assert_eq!(waits(with_api_server("")), [TrustUnknown]);

    let mut restarting = control_plane("ab", "a");
    restarting.control_plane.as_mut().unwrap().pods_restarting = true;
    assert_eq!(waits(restarting), [WaitReason::PodsRestarting]);
}

#[test]
fn the_old_ca_stays_while_a_serving_certificate_is_or_may_be_from_it() {
    let waits = |serving_issuer| {
        let report = NodeReport { serving_issuer, ..worker("ab", 'b') };
        verdict(&[live(control_plane("ab", "b")), live(report)]).1
    };
    assert_eq!(waits(Issuer::Key(key('a'))), [OldServingCertificate]);
    assert_eq!(waits(Issuer::Unknown), [IssuerUnknown]);
    assert_eq!(waits(Issuer::None), []);
}

#[test]
fn a_live_node_of_which_nothing_is_known_is_waited_for_at_every_stage() {
    let ready = || reporting(worker("ab", 'b'));
    for (node, lease_age, reason) in [
        (listed(Annotation::Absent), 0, NoAgent),
        (listed(Annotation::Unreadable), 0, ReportUnreadable),
        (reporting(NodeReport::default()), 0, TrustUnknown),
        (ListedNode { heartbeat: None, ..ready() }, 0, AgentSilent),
        (ready(), 200, LeaseLapsed),
    ] {
        for first in [control_plane("a", "a"), control_plane("ab", "a"), control_plane("ab", "b")] {
            let members = [live(first), with_lease_of_age(lease_age, node.clone())];
            assert_eq!(verdict(&members).1, [reason]);
        }
    }
    let labelled = ListedNode { has_control_plane_label: true, ..ready() };
    assert_eq!(verdict(&[with_lease_of_age(0, labelled)]).1, [TrustUnknown]);
}

#[test]
fn nodes_that_are_down_are_named_and_passed_over_unless_most_are() {
    let down = || with_lease_of_age(600, reporting(worker("a", 'a')));
    let up = || live(control_plane("ab", "a"));
    let readiness = next_stage(&[up(), down()]).readiness;
    assert_eq!((readiness.may_begin, readiness.down), (true, vec!["n".to_owned()]));
    assert_eq!(verdict(&[up(), down(), down()]).1, [LeaseLapsed; 2]);
    assert_eq!(verdict(&[down()]).1, [LeaseLapsed]);
    assert!(!next_stage(&[]).readiness.may_begin);
}

#[test]
fn a_publication_that_skips_a_stage_would_cut_nodes_off() {
    let swap = CaChange { signer: Some(key('b')), dropped: [key('a')].into() };
    let reason = |report| readiness(&swap, &[live(report)]).waits_for[0].reason;
    assert_eq!(reason(worker("a", 'a')), KubeletLacksCa);
    assert_eq!(reason(worker("ab", 'a')), OldClientCertificate);
}

fn having_seen_last(name: char, report: NodeReport) -> NodeReport {
    NodeReport { latest_ca: Some(key(name)), ..report }
}

#[test]
fn the_new_ca_is_the_one_that_came_last_though_the_old_one_has_the_later_dates() {
    for (signer, stage) in [("b", SignWithNew), ("a", DropOld)] {
        let next = next_stage(&[live(having_seen_last('a', control_plane("ab", signer)))]);
        assert_eq!((next.stage, next.change.signer), (stage, Some(key('a'))));
        assert_eq!((next.cas, next.is_new_ca_assumed), (cas("ba"), false));
    }
    assert!(next_stage(&[live(control_plane("ab", "a"))]).is_new_ca_assumed);
    assert!(!next_stage(&[live(control_plane("a", "a"))]).is_new_ca_assumed);
}

#[test]
fn a_ca_that_only_the_api_server_has_is_not_taken_for_one_to_drop() {
    let report =
        NodeReport { kubelet_cas: worker("b", 'b').kubelet_cas, ..control_plane("ab", "b") };
    assert_eq!(verdict(&[live(report)]), (SignWithNew, vec![KubeletLacksCa]));
}

#[test]
fn where_nodes_disagree_on_the_new_ca_the_control_plane_is_believed_and_then_the_oldest() {
    let saw = |name| reporting(having_seen_last(name, control_plane("ab", "b")));
    let signer = |nodes: [ListedNode; 2]| {
        next_stage(&nodes.map(|node| with_lease_of_age(0, node))).change.signer.unwrap()
    };
    let young = ListedNode { created: NOW, ..saw('b') };
    assert_eq!(signer([young.clone(), saw('a')]), key('a'));
    assert_eq!(signer([ListedNode { has_control_plane_label: true, ..young }, saw('a')]), key('b'));
    assert_eq!(signer([saw('c'), saw('a')]), key('a'));
}
