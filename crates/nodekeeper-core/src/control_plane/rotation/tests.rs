use std::sync::Arc;

use super::admission::{Admission, ClusterTrust, refused};
use super::node::{keys, member, roles};
use super::{Publication, SignsFrom};
use crate::control_plane::plan::Kubeadm;
use crate::control_plane::plan::node::{DAY, Node};
use crate::fleet::bundles::ClusterBundles;
use crate::fleet::member::Member;
use crate::fleet::samples::{control_plane, key, worker};
use crate::status::condition::State;
use crate::{Problem, Reason};

fn a_worker(trusted: &str, issuer: char) -> Member {
    member(Some(worker(trusted, issuer)))
}

/// It has followed each of the `publications`, in a cluster that was ready for it.
fn after(publications: &[&str]) -> Node {
    let mut node = Node::with_shared_ca();
    for names in publications {
        follow(&mut node, names);
    }
    node.running.cluster = None;
    node
}

fn follow(node: &mut Node, names: &str) -> Vec<String> {
    node.publish(names);
    node.hear_from(vec![a_worker("ab", names.chars().next().unwrap())]);
    let words = node.settle();
    assert_eq!(node.own().roles, roles(names));
    words
}

/// Why the node does not follow `names`, if the cluster has these `members`.
fn objection(node: &mut Node, names: &str, members: Vec<Member>) -> Option<Problem> {
    node.publish(names);
    node.hear_from(members);
    match node.situation().admission() {
        Admission::Wait(why) | Admission::Refuse(why) => {
            assert_eq!(node.step(), [""; 0]);
            Some(why)
        }
        _ => None,
    }
}

fn cut_off(node: &mut Node) {
    let why = Problem::new(Reason::TlsFailed, "no answer", "");
    node.running.cluster = Some(Arc::new(Err(why)));
}

#[test]
fn to_trust_both_the_controller_manager_gets_its_own_file_before_ca_crt_holds_two() {
    let mut node = after(&[]);
    node.publish("ab");
    let expected = [
        "write ca-signing.crt",
        "restart kube-controller-manager",
        "write ca.crt",
        "write controller-manager.conf",
        "write scheduler.conf",
        "write admin.conf",
        "restart kube-vip",
        "restart kube-controller-manager",
        "restart kube-scheduler",
        "restart kube-apiserver",
    ];
    assert_eq!(node.settle(), expected);
}

#[test]
fn to_sign_with_the_new_ca_every_leaf_moves_and_the_api_server_is_not_restarted() {
    let words = follow(&mut after(&["ab"]), "ba");
    assert_eq!(words[..3], ["write ca.key", "write ca-signing.crt", "write ca.crt"]);
    assert_eq!(words.iter().filter(|word| word.starts_with("sign")).count(), 4);
    assert!(!words.contains(&"restart kube-apiserver".to_owned()), "{words:?}");
}

#[test]
fn the_old_ca_leaves_ca_crt_last_and_the_node_ends_as_kubeadm_would_have_it() {
    let mut node = after(&["ab", "ba"]);
    let words = follow(&mut node, "b");
    assert_eq!(
        words[2..5],
        ["write admin.conf", "write ca.crt", "restart kube-controller-manager"]
    );
    let own = node.own();
    assert_eq!(own.signing_file.signs_from, SignsFrom::CaFile { pod: 1 });
    assert_eq!(own.signing_file.certificates, []);
    assert_eq!(own.other_bundles[2].keys, keys("bf"));
}

#[test]
fn a_skipped_stage_is_refused() {
    for (stages, skip) in [(&[][..], "ba"), (&[], "b"), (&["ab"], "b"), (&["ab", "ba"], "a")] {
        let members = vec![a_worker("ab", skip.chars().next().unwrap())];
        let mut node = after(stages);
        let why = objection(&mut node, skip, members).unwrap();
        assert!(why.message.contains("skips a stage"), "{why:?}");
        assert_eq!(node.condition().state, State::Degraded);
    }
}

#[test]
fn nothing_is_signed_or_dropped_before_the_cluster_has_answered() {
    for (stages, next) in [(&["ab"][..], "ba"), (&["ab", "ba"], "b")] {
        let mut node = after(stages);
        node.publish(next);
        assert!(node.situation().question_for_the_cluster().is_some());
        assert_eq!(node.step(), [""; 0]);
        cut_off(&mut node);
        assert_eq!(node.step(), [""; 0]);
        assert!(objection(&mut node, next, Vec::new()).is_some());
    }
}

#[test]
fn a_stage_waits_for_a_node_that_it_would_or_might_cut_off() {
    for (stages, next, behind) in [
        (&["ab"][..], "ba", a_worker("a", 'a')),
        (&["ab"], "ba", member(None)),
        (&["ab", "ba"], "b", a_worker("ab", 'a')),
        (&["ab", "ba"], "b", member(None)),
    ] {
        let mut node = after(stages);
        let why = objection(&mut node, next, vec![a_worker("ab", 'b'), behind]).unwrap();
        assert_eq!(why.reason, Reason::CaRotationWaiting);
        assert!(why.message.contains("on other, "), "{why:?}");
        assert_eq!(node.condition().state, State::Ok);
    }
}

#[test]
fn the_new_ca_signs_only_once_new_pods_are_given_it() {
    let mut node = after(&["ab"]);
    node.publish("ba");
    let bundles = ClusterBundles { root_ca: keys("a"), cluster_info: keys("ab") };
    let members = vec![a_worker("ab", 'a')];
    node.running.cluster = Some(Arc::new(Ok(ClusterTrust { members, bundles })));
    let why = node.situation().rotation_condition().unwrap().detail;
    assert!(why.message.contains("kube-root-ca.crt"), "{why:?}");
}

#[test]
fn the_new_ca_signs_only_once_this_nodes_pods_have_restarted_for_it() {
    let mut node = after(&[]);
    node.wanted.off_limits.insert("kube-scheduler".into(), refused("an asset", ""));
    follow(&mut node, "ab");
    let why = objection(&mut node, "ba", vec![a_worker("ab", 'a')]).unwrap();
    assert!(why.message.contains("kube-scheduler has yet to"), "{why:?}");
}

#[test]
fn a_ca_is_not_dropped_while_a_pod_here_presents_a_certificate_from_it() {
    let mut node = after(&["ab", "ba"]);
    node.certificate("scheduler.conf").cluster_ca = Some(key('a'));
    let why = objection(&mut node, "b", vec![a_worker("ab", 'b')]).unwrap();
    assert!(why.message.contains("scheduler.conf is from"), "{why:?}");
}

#[test]
fn every_stage_can_be_undone() {
    let mut node = after(&["ab", "ba", "b", "ba", "ab", "a"]);
    assert_eq!(node.certificate("apiserver").cluster_ca, Some(key('a')));
    assert_eq!(node.own().other_bundles[2].keys, keys("af"));
}

#[test]
fn an_undo_waits_only_for_a_known_harm() {
    assert_eq!(objection(&mut after(&["ab"]), "a", vec![member(None)]), None);
    assert!(objection(&mut after(&["ab"]), "a", vec![a_worker("ab", 'b')]).is_some());
    assert_eq!(objection(&mut after(&["ab", "ba"]), "ab", vec![member(None)]), None);
    assert!(objection(&mut after(&["ab", "ba"]), "ab", vec![a_worker("b", 'b')]).is_some());
    // The new CA has signed, so to drop it is more than an undo.
    assert!(objection(&mut after(&["ab", "ba", "ab"]), "a", vec![member(None)]).is_some());
}

#[test]
fn to_repeat_a_stage_that_was_undone_is_no_undo() {
    for (stages, again) in [(&["ab", "ba", "ab"][..], "ba"), (&["ab", "ba", "b", "ba"], "b")] {
        assert!(objection(&mut after(stages), again, vec![member(None)]).is_some());
    }
}

#[test]
fn one_node_that_is_behind_does_not_take_the_others_back_to_its_ca() {
    let of = |names| member(Some(control_plane(names, names)));
    let mut node = after(&["ab", "ba", "b"]);
    assert!(objection(&mut node, "a", vec![of("b"), of("b"), of("a")]).is_some());

    assert_eq!(objection(&mut node, "a", vec![of("a"), a_worker("b", 'b')]), None);
    node.settle();
    assert_eq!(node.own().roles, roles("ba"));
}

#[test]
fn a_ca_is_not_dropped_while_a_bundle_that_is_an_asset_holds_it() {
    let mut node = after(&["ab", "ba"]);
    node.wanted.off_limits.insert("admin.conf".into(), refused("an asset", ""));
    let why = objection(&mut node, "b", vec![a_worker("ab", 'b')]).unwrap();
    assert!(why.message.contains("admin.conf holds it"), "{why:?}");
}

#[test]
fn the_controller_manager_is_not_restarted_onto_a_key_that_its_signing_file_does_not_fit() {
    let mut node = after(&["ab"]);
    node.publish("ba");
    node.hear_from(vec![a_worker("ab", 'a')]);
    assert_eq!(node.step(), ["write ca.key"]);
    node.running.unwritable.insert("ca-signing.crt".into());
    for _ in 0..9 {
        for change in &node.plan()[1..] {
            node.carry_out(change);
            assert!(node.state.restart_of("kube-controller-manager").is_none());
        }
        node.finish_restarts();
    }
    assert_eq!(node.certificate("controller-manager.conf").cluster_ca, Some(key('b')));
}

#[test]
fn with_no_answer_from_the_cluster_only_a_change_of_signer_is_undone() {
    for (stages, undo, outcome) in [(&["ab", "ba"][..], "ab", "ab"), (&["ab"], "a", "ab")] {
        let mut node = after(stages);
        node.publish(undo);
        cut_off(&mut node);
        node.settle();
        assert_eq!(node.own().roles, roles(outcome));
    }
}

#[test]
fn a_node_that_was_off_catches_up_with_another_control_plane_node_and_with_no_other() {
    let mut forged = member(Some(control_plane("b", "b")));
    forged.node.has_control_plane_label = false;
    for witness in [forged, member(Some(control_plane("ab", "b")))] {
        assert!(objection(&mut after(&[]), "b", vec![witness]).is_some());
    }

    let mut node = after(&[]);
    assert_eq!(objection(&mut node, "b", vec![member(Some(control_plane("b", "b")))]), None);
    node.settle();
    assert_eq!(node.own().roles, roles("b"));
    assert_eq!(node.certificate("apiserver").cluster_ca, Some(key('b')));
}

#[test]
fn a_file_that_is_an_asset_or_a_running_kubeadm_stops_a_stage() {
    for file in ["ca.crt", "ca.key", "kube-controller-manager"] {
        let mut node = after(&[]);
        node.wanted.off_limits.insert(file.into(), refused("an asset", ""));
        assert!(objection(&mut node, "ab", Vec::new()).is_some());
    }
    let mut node = after(&[]);
    node.publish("ab");
    node.running.kubeadm = Some(Kubeadm { pid: 1, command: "kubeadm", age: DAY / 1440 });
    assert_eq!(node.step(), ["Waiting kubeadm-running"]);
}

#[test]
fn a_refused_publication_or_an_unwritable_file_holds_up_no_renewal() {
    let mut refusing = after(&[]);
    refusing.inventory.shared_ca.as_mut().unwrap().published =
        Publication::Unsound(refused("a wrong key", ""));
    let mut stuck = after(&[]);
    stuck.publish("ab");
    stuck.running.unwritable.insert("ca-signing.crt".into());
    for mut node in [refusing, stuck] {
        node.pass(290 * DAY);
        assert!(node.step().contains(&"sign apiserver".to_owned()));
    }
}

/// Any publication may come at any time, and a crash may cut any plan short or lose the record.
#[test]
fn whatever_is_published_no_file_is_ever_left_in_a_state_that_its_reader_cannot_use() {
    let mut moves = 0;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = after(&[]);
        for _ in 0..80 {
            if random.u8(..8) == 0 {
                let names = random.choice(["a", "ab", "ba", "b"]).unwrap();
                node.publish(names);
                node.hear_from(vec![a_worker("ab", names.chars().next().unwrap())]);
            }
            let plan = node.plan();
            for change in &plan[..random.usize(..=plan.len())] {
                node.carry_out(change);
                assert_usable(&mut node, seed);
            }
            match random.u8(..20) {
                0 => node.state = Default::default(),
                1..10 => node.finish_restarts(),
                _ => {}
            }
        }
        node.settle();
        moves += u32::from(node.own().roles.signer == key('b'));
        assert!(node.own().other_bundles[2].keys.contains(&key('f')), "seed {seed}");
    }
    assert!(moves > 10, "{moves}");
}

fn assert_usable(node: &mut Node, seed: u64) {
    let own = node.own().clone();
    match own.signing_file.signs_from {
        SignsFrom::CaFile { .. } => assert_eq!(own.certificate_count, 1, "seed {seed}"),
        _ => assert_eq!(own.signing_file.certificates.len(), 1, "seed {seed}"),
    }
    for leaf in &node.inventory.leaves {
        let issuer = leaf.certificate.as_ref().unwrap().cluster_ca.as_ref().unwrap();
        assert!(own.bundles().all(|bundle| bundle.keys.contains(issuer)), "seed {seed}");
    }
}
