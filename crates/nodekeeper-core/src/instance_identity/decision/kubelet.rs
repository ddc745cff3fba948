//! Whether a Node's kubelet is alive, going by its Lease. A live kubelet has a certificate, so a
//! request for another comes from something else on its instance.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::node::Claim;
use super::{Answer, Decision, Evidence, Lookup, NextStep, Timing, hold};
use crate::node::lease::Lease;
use crate::{Problem, Reason, Time, text};

/// Covers kubelet's jitter and the time that its request takes.
const RENEWAL_MARGIN: Duration = Duration::from_secs(2);
/// For how long after the API server's return a Lease from before it is judged by that return.
const JUST_AFTER_OUTAGE: Duration = Duration::from_secs(60);
/// A node writes its own Lease, with any duration.
const LONGEST_LEASE: Duration = Duration::from_secs(600);
const REMEDY: &str = "if this lasts, find what else on that instance reaches IMDS";

/// Since when the approver has seen a Lease as it is. Kubelet dates a Lease by the node's clock,
/// and this does not depend on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseSighting {
    renewed: Time,
    since: Time,
    /// It was seen with another date before.
    is_renewal: bool,
}

impl LeaseSighting {
    /// The sighting after `lease` has been read at `now`.
    pub(super) fn after(earlier: Option<Self>, lease: Lease, now: Time) -> Self {
        match earlier {
            Some(earlier) if earlier.renewed == lease.renewed => earlier,
            _ => Self { renewed: lease.renewed, since: now, is_renewal: earlier.is_some() },
        }
    }

    fn last_heard(self) -> Time {
        if self.is_renewal { self.since } else { self.renewed.min(self.since) }
    }
}

/// Holds the request while kubelet may be alive. With no Lease, or no right to read it, the Ready
/// condition is all there is to go by.
pub(super) fn check_not_alive(
    claim: Claim,
    evidence: &Evidence,
    timing: Timing,
) -> ControlFlow<NextStep> {
    let has_no_lease = match &evidence.lease {
        Answer::Known(lease) => lease.is_none(),
        Answer::Failed(why) => why.reason == Reason::ApiForbidden,
        Answer::NotAsked => false,
    };
    if !has_no_lease {
        return check_lease_has_lapsed(claim, evidence, timing);
    }
    if claim.node.is_ready {
        let message = format!("the Node {} is Ready, so its kubelet has a certificate", claim.name);
        return hold(Reason::NodeReady, message, REMEDY);
    }
    Continue(())
}

/// Holds the request while the Node has a Lease that kubelet may yet renew. The hold's
/// `retry_after` says when that ends.
pub(super) fn check_lease_has_lapsed(
    Claim { name, node, .. }: Claim,
    evidence: &Evidence,
    timing: Timing,
) -> ControlFlow<NextStep> {
    let Some(lease) = *evidence.lease.or_look_up(Lookup::Lease(name.clone()))? else {
        return Continue(());
    };
    let sighting = LeaseSighting::after(evidence.lease_sighting, lease, timing.now);
    let lapses = lapse_time(sighting, lease.duration.min(LONGEST_LEASE), node.is_ready, timing);
    if timing.now >= lapses {
        return Continue(());
    }
    let state = if node.is_ready { "is Ready, and " } else { "" };
    let message = format!(
        "the Node {name} {state}may have a live kubelet: its Lease was renewed at {}",
        text::timestamp(lease.renewed)
    );
    let mut why = Problem::new(Reason::NodeReady, message, REMEDY);
    why.retry_after = Some((lapses - timing.now).unsigned_abs());
    Break(NextStep::Decide(Decision::Hold, why))
}

/// When kubelet counts as gone, unless it renews first.
fn lapse_time(sighting: LeaseSighting, duration: Duration, is_ready: bool, timing: Timing) -> Time {
    let heard = sighting.last_heard();
    // Kubelet renews four times in a Lease's duration, and tries again sooner after a failure.
    let one_renewal = duration / 4 + RENEWAL_MARGIN;
    if let Some(back) = timing.api_server_back
        && heard < back
        && timing.now < back + JUST_AFTER_OUTAGE
    {
        return (back + one_renewal).max(heard + duration / 2);
    }
    if is_ready {
        // The controller manager still hears it, or has yet to notice. Its clock may be slow.
        return (heard + duration).max(sighting.since + one_renewal);
    }
    heard + duration
}
