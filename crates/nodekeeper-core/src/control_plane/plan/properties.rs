//! What must hold of every plan, on a node in any state and with a crash at any point.

use proptest::collection::vec;
use proptest::prelude::*;

use super::node::{DAY, Node, PODS, container};
use super::*;
use crate::cert::clocks::Validity;
use crate::cert::info::BACKDATE;
use crate::control_plane::lifetime::YEAR;
use crate::control_plane::origin::Origin;
use crate::control_plane::samples::{CA_START, day};

const HOUR: Duration = Duration::from_secs(3600);
const LEAVES: [&str; 4] = ["apiserver", "controller-manager.conf", "scheduler.conf", "admin.conf"];
/// Enough for each signing after a crash, and for each restart.
const MOST_ROUNDS: usize = 16;

#[derive(Clone, Debug)]
struct LeafCase {
    is_kubeadms: bool,
    has_key: bool,
    start: Start,
    days_left: i64,
    ca_days_left: i64,
}

#[derive(Clone, Copy, Debug)]
enum Start {
    /// So that it lasts this many days.
    Own(u32),
    /// kubeadm signed it for a year, with its CA's start.
    WithCa,
    /// The same, and the CA has been issued again since.
    WithEarlierCa,
    AfterItsEnd,
}

#[derive(Clone, Debug)]
struct Case {
    leaves: Vec<LeafCase>,
    /// With `renew_ca`, the days that the one CA of all the leaves has left.
    ca: Option<i64>,
    is_running: Vec<bool>,
    /// How far IMDS is ahead of the node, if it answers.
    skew_days: Option<i64>,
    loses_state: bool,
    /// How many changes of the first plan are made before a crash.
    crash_after: usize,
}

fn cases() -> impl Strategy<Value = Case> {
    let start = prop_oneof![
        proptest::sample::select(vec![1, 30, 365, 730]).prop_map(Start::Own),
        Just(Start::WithCa),
        Just(Start::WithEarlierCa),
        Just(Start::AfterItsEnd),
    ];
    let mostly = || proptest::bool::weighted(0.8);
    let leaf = (mostly(), mostly(), start, -400..365i64, prop_oneof![-5..400i64, Just(9000)])
        .prop_map(|(is_kubeadms, has_key, start, days_left, ca_days_left)| LeafCase {
            is_kubeadms,
            has_key,
            start,
            days_left,
            ca_days_left,
        });
    let skew = prop_oneof![3 => Just(Some(0)), 1 => Just(None), 1 => (-600..600i64).prop_map(Some)];
    let ca = proptest::option::of(-400..1500i64);
    (vec(leaf, LEAVES.len()), ca, vec(mostly(), PODS.len()), skew, any::<bool>(), 0..6usize)
        .prop_map(|(leaves, ca, is_running, skew_days, loses_state, crash_after)| Case {
            leaves,
            ca,
            is_running,
            skew_days,
            loses_state,
            crash_after,
        })
}

impl Start {
    /// What whoever signed it meant it to last.
    fn lifetime(self) -> Duration {
        match self {
            Self::Own(days) => days * DAY,
            Self::WithCa | Self::WithEarlierCa | Self::AfterItsEnd => YEAR,
        }
    }
}

fn build(case: &Case) -> Node {
    let mut node = Node::new(200);
    let now = node.clocks.own;
    for (position, (name, leaf)) in (0..).zip(LEAVES.into_iter().zip(&case.leaves)) {
        // No two end together, so that none passes for another's sibling.
        let end = now + time::Duration::days(leaf.days_left) + 2 * HOUR * position + HOUR / 3;
        let start = match leaf.start {
            Start::Own(days) => end - days * DAY - BACKDATE,
            Start::WithCa => CA_START,
            Start::WithEarlierCa => day(3),
            Start::AfterItsEnd => end + DAY,
        };
        node.write(name, start, end);
        node.leaf(name).origin = if leaf.is_kubeadms { Origin::Kubeadm } else { Origin::Other };
        let signer = &mut node.certificate(name).signer;
        signer.as_mut().unwrap().dates.not_after = now + time::Duration::days(leaf.ca_days_left);
        if !leaf.has_key {
            *signer = Err(Problem::new(Reason::ControlPlaneNotRenewable, "", ""));
        }
    }
    if let Some(days_left) = case.ca {
        node.renew_ca_with(days_left);
    }
    for (pod, is_running) in case.is_running.iter().enumerate() {
        if !is_running {
            node.running.processes.insert(container(pod), ProcessMatch::Missing);
        }
    }
    node.running.kubelet_started = Some(now - DAY);
    node.clocks.imds = case.skew_days.map(|days| now + time::Duration::days(days));
    node
}

fn check_signing(signing: &LeafSigning, case: &LeafCase, node: &Node) {
    assert!(case.is_kubeadms && case.has_key, "it is not ours to sign");
    assert!(signing.lifetime <= case.start.lifetime(), "its lifetime grows");
    let Validity { not_before, not_after } = signing.validity;
    assert!(not_before < node.clocks.own && node.clocks.own < not_after, "it is not valid now");
    let certificate = node.inventory.leaves[signing.leaf].certificate.as_ref().unwrap();
    assert!(
        not_after <= certificate.signer.as_ref().unwrap().dates.not_after,
        "it outlasts its CA"
    );
    if node.clocks.agree() {
        assert!(not_after <= node.clocks.own + case.start.lifetime(), "it lasts too long");
    }
}

fn check_reissue(reissue: &CaReissue, node: &Node) {
    let old = &node.inventory.authorities[0].issue.dates;
    let Validity { not_before, not_after } = reissue.validity;
    assert!(
        old.not_after < not_after && reissue.lifetime <= old.life(),
        "it is no better, or its lifetime grows"
    );
    if let Some(imds) = node.clocks.imds {
        assert!(
            not_before < imds && not_after <= imds + reissue.lifetime,
            "a wrong clock has dated it"
        );
    } else {
        assert_eq!(not_before, old.not_before, "it may not be valid yet");
    }
}

/// Makes at most `limit` of the planned changes, checking each. Returns how many there were.
fn checked_round(node: &mut Node, case: &Case, limit: usize) -> usize {
    let mut changes = node.plan();
    changes.retain(|change| !matches!(change, Change::Report(_)));
    for change in changes.iter().take(limit) {
        match change {
            Change::Sign(signing) => check_signing(signing, &case.leaves[signing.leaf], node),
            Change::Restart(restart) => {
                assert_eq!(node.state.restarts, [], "two restart at once");
                let is_safe = node.inventory.pods[restart.pod].is_safe_to_restart();
                assert!(
                    is_safe || (case.ca.is_some() && restart.needs_turn),
                    "it must not restart"
                );
            }
            Change::ReissueCa(reissue) => check_reissue(reissue, node),
            Change::UpdateCopy(_) | Change::Rotate(_) | Change::Report(_) => {}
        }
        node.carry_out(change);
    }
    changes.len()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn every_change_is_allowed_and_the_node_comes_to_rest(case in cases()) {
        let mut node = build(&case);
        if case.loses_state {
            node.state = ControlPlaneState::default();
        }
        checked_round(&mut node, &case, case.crash_after);
        for _ in 0..MOST_ROUNDS {
            // A second plan, before kubelet has acted, must not restart another pod.
            let planned = checked_round(&mut node, &case, usize::MAX) + checked_round(&mut node, &case, usize::MAX);
            let restarting = PODS.iter().position(|(pod, _)| node.state.restart_of(pod).is_some());
            match restarting {
                Some(pod) => node.start_pod(pod),
                None if planned == 0 => return Ok(()),
                None => {}
            }
        }
        prop_assert!(false, "there is still something to do: {:?}", node.plan());
    }
}
