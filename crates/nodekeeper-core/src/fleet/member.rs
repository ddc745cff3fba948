//! One Node of the cluster: whether it is alive, and whether its report is current.

use std::collections::BTreeMap;
use std::time::Duration;

use super::report::NodeReport;
use crate::Time;
use crate::node::lease::Lease;

/// The longest time between two heartbeats of the Node condition, with one failed write.
const LONGEST_SILENCE: Duration = Duration::from_secs(20 * 60);
/// Longer than a reboot, or a restart of kubelet or the API server.
const DOWN_AFTER: Duration = Duration::from_secs(5 * 60);

/// A Node's metadata.
#[derive(Clone, Debug)]
pub struct ListedNode {
    pub name: String,
    pub created: Time,
    pub has_control_plane_label: bool,
    pub annotation: Annotation,
    /// When the agent last sent the report, changed or not.
    pub heartbeat: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Annotation {
    Absent,
    /// It is damaged, or of a later version.
    Unreadable,
    Report(Box<NodeReport>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Kubelet renews its Lease.
    Live,
    /// The Lease has lapsed, but not long ago, or the agent has been heard from since.
    Lapsed,
    Down,
}

/// What a Node's report is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing<'a> {
    Current(&'a NodeReport),
    LeaseLapsed(&'a NodeReport),
    /// Kubelet lives, and the agent has missed its heartbeat.
    AgentSilent(&'a NodeReport),
    Unreadable,
    NoAgent,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: ListedNode,
    pub lease_renewed: Option<Time>,
    pub presence: Presence,
    has_heartbeat: bool,
    /// The agent has reported since the Lease lapsed.
    has_outlived_kubelet: bool,
}

impl Annotation {
    pub fn read(text: Option<&str>) -> Self {
        let Some(text) = text else { return Self::Absent };
        match NodeReport::from_annotation(text) {
            Some(report) => Self::Report(Box::new(report)),
            None => Self::Unreadable,
        }
    }
}

impl Member {
    /// `now` is the API server's time when the Leases were listed.
    pub fn all(nodes: Vec<ListedNode>, leases: &BTreeMap<String, Lease>, now: Time) -> Vec<Self> {
        let with_lease = |node: ListedNode| {
            let lease = leases.get(&node.name).copied();
            Self::new(node, lease, now)
        };
        nodes.into_iter().map(with_lease).collect()
    }

    pub fn new(node: ListedNode, lease: Option<Lease>, now: Time) -> Self {
        let heartbeat = node.heartbeat.filter(|sent| now - *sent <= LONGEST_SILENCE);
        let last_renewal =
            lease.unwrap_or(Lease { renewed: node.created, duration: Duration::ZERO });
        let Lease { renewed, duration } = last_renewal;
        let has_outlived_kubelet = heartbeat.is_some_and(|sent| sent - renewed > duration);
        let presence = if lease.is_some() && now - renewed <= duration {
            Presence::Live
        } else if now - renewed <= DOWN_AFTER || has_outlived_kubelet {
            Presence::Lapsed
        } else {
            Presence::Down
        };
        let lease_renewed = lease.map(|lease| lease.renewed);
        Self {
            node,
            lease_renewed,
            presence,
            has_heartbeat: heartbeat.is_some(),
            has_outlived_kubelet,
        }
    }

    pub fn standing(&self) -> Standing<'_> {
        let report = match &self.node.annotation {
            Annotation::Absent => return Standing::NoAgent,
            Annotation::Unreadable => return Standing::Unreadable,
            Annotation::Report(report) => report,
        };
        if self.presence != Presence::Live {
            return Standing::LeaseLapsed(report);
        }
        if !self.has_heartbeat {
            return Standing::AgentSilent(report);
        }
        Standing::Current(report)
    }

    pub fn current_report(&self) -> Option<&NodeReport> {
        match self.standing() {
            Standing::Current(report) => Some(report),
            _ => None,
        }
    }

    /// Why kubelet is not heard, and when that was said, if the agent has outlived it.
    pub fn reason_since_lapse(&self) -> Option<(&str, Time)> {
        match self.standing() {
            Standing::LeaseLapsed(report) if self.has_outlived_kubelet => {
                report.reason.as_deref().zip(self.node.heartbeat)
            }
            _ => None,
        }
    }

    /// The reason of the fault that the agent is known to have now.
    pub fn fault(&self) -> Option<&str> {
        match self.current_report() {
            Some(report) => report.reason.as_deref(),
            None => self.reason_since_lapse().map(|(reason, _said)| reason),
        }
    }

    pub fn next_expiry(&self) -> Option<Time> {
        Some(self.current_report()?.next_expiry.as_ref()?.not_after)
    }
}

/// Nodes with no current report come last.
pub fn sort_by_expiry(members: &mut [Member]) {
    members.sort_by_cached_key(|member| {
        let expiry = member.next_expiry();
        (expiry.is_none(), expiry, member.node.name.clone())
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::samples::{NOW, worker};

    /// The ages of the Lease and of the heartbeat are in seconds.
    fn member(lease: Option<u64>, heartbeat: Option<u64>) -> Member {
        let ago = |seconds| NOW - Duration::from_secs(seconds);
        let node = ListedNode {
            name: "a".into(),
            created: ago(86400),
            has_control_plane_label: false,
            annotation: Annotation::Report(Box::new(worker("a", 'a'))),
            heartbeat: heartbeat.map(ago),
        };
        let lease = lease.map(|age| Lease { renewed: ago(age), duration: Duration::from_secs(40) });
        Member::new(node, lease, NOW)
    }

    #[test]
    fn a_report_is_current_only_while_both_kubelet_and_the_agent_are_heard() {
        let report = &worker("a", 'a');
        assert_eq!(member(Some(40), Some(1200)).standing(), Standing::Current(report));
        assert_eq!(member(Some(41), Some(0)).standing(), Standing::LeaseLapsed(report));
        assert_eq!(member(None, Some(0)).standing(), Standing::LeaseLapsed(report));
        assert_eq!(member(Some(0), Some(1201)).standing(), Standing::AgentSilent(report));
        assert_eq!(member(Some(0), None).standing(), Standing::AgentSilent(report));
    }

    #[test]
    fn a_node_is_down_after_five_minutes_unless_its_agent_has_been_heard_since() {
        assert_eq!(member(Some(300), Some(900)).presence, Presence::Lapsed);
        assert_eq!(member(Some(301), Some(900)).presence, Presence::Down);
        assert_eq!(member(Some(9000), Some(900)).presence, Presence::Lapsed);
        assert_eq!(member(Some(9000), Some(1201)).presence, Presence::Down);
        assert_eq!(member(None, None).presence, Presence::Down);
    }

    #[test]
    fn a_stale_nodes_reason_counts_only_if_it_was_given_after_the_lease_lapsed() {
        let has_reason = |lease, heartbeat| {
            let mut member = member(Some(lease), Some(heartbeat));
            let report =
                NodeReport { reason: Some("kubelet-not-running".into()), ..worker("a", 'a') };
            member.node.annotation = Annotation::Report(Box::new(report));
            member.reason_since_lapse().is_some()
        };
        assert!(has_reason(200, 60));
        assert!(!has_reason(200, 190) && !has_reason(9000, 1201));
    }

    #[test]
    fn a_node_that_has_just_registered_and_has_no_lease_yet_is_not_down() {
        let node = ListedNode { created: NOW, ..member(None, None).node };
        assert_eq!(Member::new(node, None, NOW).presence, Presence::Lapsed);
    }
}
