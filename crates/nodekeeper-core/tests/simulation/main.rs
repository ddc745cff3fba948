//! A fleet that is born together lives for three years on the real renewal machine.
//! 150 nodes, or 5,000 with `NODEKEEPER_TEST_FULL=1`.

mod cluster;
mod disk;
mod node;
mod properties;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use nodekeeper_core::Time;
use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::cert::loaded::ReloadMode;
use time::Duration;

use crate::cluster::{Cluster, SPAN, START};
use crate::node::{History, Node, Restart};

/// How long a node and its signer must both be up for the node to be able to renew: the
/// longest pause after a denial, and a minute for the request.
const TIME_TO_RENEW: Duration = Duration::minutes(61);

/// The longest stretch of `window` in which the node was on and the signer worked.
fn best_stretch(window: Range<Time>, cluster: &Cluster, node: &History) -> Duration {
    let mut bad: Vec<_> = cluster.outages.iter().map(|(span, _)| span).chain(&node.off).collect();
    bad.sort_by_key(|span| span.start);
    let (mut best, mut from) = (Duration::ZERO, window.start);
    for span in bad {
        best = best.max(span.start.min(window.end) - from);
        from = from.max(span.end);
    }
    best.max(window.end - from)
}

/// Each certificate that ran out on the disk, and when the next one came.
fn expiries(node: &History) -> impl Iterator<Item = (Time, &Dates, Time)> {
    let next = node.certificates.iter().skip(1).map(|next| next.since).chain([START + SPAN]);
    let all = node.certificates.iter().zip(next).map(|(one, next)| (one.since, &one.dates, next));
    all.filter(|(_, dates, next)| dates.not_after < *next)
}

fn judge(cluster: &Cluster, node: &History) -> Result<(), String> {
    let check = |holds: bool, fault: &dyn Fn() -> String| holds.then_some(()).ok_or_else(fault);
    for (issued, dates, healed) in expiries(node) {
        // The window as documented, not as the product works it out.
        let (end, life) = (dates.not_after, dates.not_after - issued);
        let window = (issued + life * 0.6_f64).max(cluster.outlasts_from(end))..end;
        let longest = best_stretch(window, cluster, node);
        check(longest < TIME_TO_RENEW, &|| {
            format!("{dates:?} expired though it had {longest} to renew")
        })?;
        let wasted = best_stretch(end..healed, cluster, node);
        check(!node.has_token || wasted < TIME_TO_RENEW, &|| {
            format!("{dates:?} healed {wasted} late")
        })?;
    }
    for burst in node.csrs.windows(16) {
        let span = burst[15] - burst[0];
        check(span > Duration::HOUR, &|| format!("16 CSRs in {span}, from {}", burst[0]))?;
    }
    for [old, new, next] in node.certificates.array_windows() {
        let gained_nothing = next.dates.not_after <= old.dates.not_after;
        let is_hasty = new.ours && next.ours && next.since - new.since < Duration::minutes(10);
        check(!(gained_nothing && is_hasty), &|| {
            format!("a renewal loop: {old:?}, {new:?}, {next:?}")
        })?;
    }
    let stale = node.longest_stale;
    check(stale <= Duration::seconds(3), &|| format!("kubelet was left expired for {stale}"))?;
    for Restart { time, reload_mode, loaded, has_new_issuer } in &node.restarts {
        let left = loaded.not_after - *time;
        let allowed = match reload_mode {
            ReloadMode::Rereads => Duration::minutes(6),
            _ if *has_new_issuer => left,
            _ => (loaded.not_after - loaded.not_before) / 10,
        };
        check(left <= allowed, &|| {
            format!("{reload_mode:?} restarted at {time}, {left} before need")
        })?;
    }
    Ok(())
}

fn is_full() -> bool {
    env::var_os("NODEKEEPER_TEST_FULL").is_some_and(|value| value == "1")
}

fn seed() -> u64 {
    env::var("NODEKEEPER_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

fn simulate(life: Duration) {
    let mut rng = fastrand::Rng::with_seed(seed());
    let cluster = Cluster::new(life, &mut rng);
    let count = if is_full() { 5000 } else { 150 };
    let fleet: Vec<_> = (0..count).map(|_| Node::new(&cluster, rng.u64(..)).live()).collect();

    for (index, node) in fleet.iter().enumerate() {
        judge(&cluster, node).unwrap_or_else(|fault| panic!("node {index}: {fault}"));
    }

    // First renewals, by hundredth of the certificate's life.
    let mut firsts = BTreeMap::<i64, usize>::new();
    for node in &fleet {
        *firsts.entry(((node.csrs[0] - START) / life * 100.0) as i64).or_default() += 1;
    }
    let in_window: Vec<_> = (50..60).map(|at| firsts.get(&at).copied().unwrap_or(0)).collect();
    assert_eq!(firsts.range(..50).count(), 0, "{firsts:?}");
    assert!(firsts.values().all(|nodes| *nodes < count / 4), "{firsts:?}");
    assert!(in_window.iter().sum::<usize>() > count * 2 / 3, "{firsts:?}");

    let total = |each: fn(&History) -> usize| fleet.iter().map(each).sum::<usize>();
    let healed = total(|node| expiries(node).filter(|_| node.has_token).count());
    let restarts = total(|node| node.restarts.len());
    assert!(healed > 0 && restarts > 0, "the run is too kind to show anything");
    println!(
        "{count} nodes, {life} certificates: {} issued, {} CSRs from agents, {} expiries ({healed} \
         with a token), {restarts} restarts of kubelet; first renewals by hundredth of the life, \
         from 50%: {in_window:?}",
        total(|node| node.certificates.len() - 1),
        total(|node| node.csrs.len()),
        total(|node| expiries(node).count()),
    );
}

#[test]
fn with_yearly_certificates_no_node_that_could_renew_expires_and_renewals_are_spread() {
    simulate(Duration::days(365));
}

#[test]
fn with_monthly_certificates_no_node_that_could_renew_expires_and_renewals_are_spread() {
    simulate(Duration::days(30));
}
