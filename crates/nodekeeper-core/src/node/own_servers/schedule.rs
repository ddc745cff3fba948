//! When the daemon looks at its own servers, and what it keeps from one look to the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::OwnServers;
use super::pods::PodWatch;
use crate::{Problem, Reason, Result};

const WHILE_WELL: Duration = Duration::from_secs(30);
const WHILE_FAILING: Duration = Duration::from_secs(10);
const ON_A_WORKER: Duration = Duration::from_secs(2 * 60);
/// Longer than the replacement of a node or a stage of a rotation takes.
const WARN_AFTER: Duration = Duration::from_secs(10 * 60);
/// A load balancer may pick the same cluster many times in a row.
const TWO_CLUSTERS_STAND_FOR: Duration = Duration::from_secs(10 * 60);

/// A new one is due at once.
#[derive(Default)]
pub struct ServerWatch {
    next: Option<Instant>,
    fault: Option<Problem>,
    pods: PodWatch,
    /// When another cluster last answered.
    two_clusters_seen: Option<Instant>,
    /// Those of the last look, each with the time since which its reason has been given.
    warnings: BTreeMap<Reason, (Problem, Instant)>,
}

impl ServerWatch {
    /// `alarm` is from before a restart of the agent, which must not excuse a pod all over again.
    pub fn resuming(alarm: &Problem, now: Instant) -> Self {
        if alarm.reason != Reason::StaticPodDown {
            return Self::default();
        }
        Self { pods: PodWatch::resuming(alarm.clone(), now), ..Self::default() }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.next.is_none_or(|next| next <= now)
    }

    /// For a reload: the next look is due at once, and decides alone.
    pub fn start_over(&mut self) {
        self.next = None;
        self.two_clusters_seen = None;
    }

    /// `look` is `None` on a node that has no such servers.
    pub fn record(&mut self, look: Result<Option<OwnServers>>, now: Instant) {
        let (outcome, warnings) = match look {
            Ok(None) => {
                *self = Self { next: Some(now + ON_A_WORKER), ..Self::default() };
                return;
            }
            Ok(Some(servers)) => (self.check(&servers, now), servers.warnings()),
            Err(problem) => (Err(problem), Vec::new()),
        };
        self.record_outcome(outcome, now);
        self.record_warnings(warnings, now);
        self.next = Some(now + if self.fault.is_some() { WHILE_FAILING } else { WHILE_WELL });
    }

    fn check(&mut self, servers: &OwnServers, now: Instant) -> Result<()> {
        if let Err(fault) = servers.check_servers() {
            self.pods = PodWatch::default();
            return Err(fault);
        }
        self.pods.see(servers.pods, now)
    }

    fn record_outcome(&mut self, outcome: Result<()>, now: Instant) {
        let two_clusters_stand =
            self.two_clusters_seen.is_some_and(|at| now < at + TWO_CLUSTERS_STAND_FOR);
        if outcome.is_ok() && two_clusters_stand {
            return;
        }
        self.fault = outcome.err();
        let is_two_clusters = self.fault().is_some_and(|fault| fault.reason == Reason::TwoClusters);
        self.two_clusters_seen = if is_two_clusters { Some(now) } else { None };
    }

    fn record_warnings(&mut self, warnings: Vec<Problem>, now: Instant) {
        let earlier = std::mem::take(&mut self.warnings);
        for warning in warnings {
            let since = earlier.get(&warning.reason).map_or(now, |(_, since)| *since);
            self.warnings.insert(warning.reason, (warning, since));
        }
    }

    pub fn fault(&self) -> Option<&Problem> {
        self.fault.as_ref()
    }

    /// Those that have lasted.
    pub fn warnings(&self, now: Instant) -> Vec<Problem> {
        let lasting = self.warnings.values().filter(|(_, since)| now >= *since + WARN_AFTER);
        lasting.map(|(warning, _)| warning.clone()).collect()
    }
}
