//! What it means that kubelet calls its own Node NotReady.

use std::time::Duration;

use super::cause::quote;
use crate::{Problem, Reason, Time};

/// The reason that a runtime gives, and kubelet repeats, while there is no pod network.
pub const NO_POD_NETWORK: &str = "NetworkPluginNotReady";
/// Kubelet says this for some seconds after each start.
const JUST_STARTED: &str = "may not have completed yet";
/// A condition that is dated within this time of the Node's creation came with it.
const AT_REGISTRATION: Duration = Duration::from_secs(10);

/// A Node's condition `Ready`, while it is `False`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotReady {
    pub since: Option<Time>,
    pub message: String,
}

#[derive(Debug, PartialEq)]
pub enum Unreadiness {
    KubeletStarting(Problem),
    /// As in every new cluster, until someone applies a pod network.
    NeverReady(Problem),
    NoLongerReady(Problem),
}

impl NotReady {
    /// The Node was `created` then.
    pub fn judge(&self, created: Option<Time>) -> Unreadiness {
        let problem = |remedy| {
            let message = format!("the Node is NotReady: {}", quote(&self.message));
            Problem::new(Reason::NodeNotReady, message, remedy)
        };
        if self.message.contains(JUST_STARTED) {
            return Unreadiness::KubeletStarting(problem(""));
        }
        let has_changed = match (created, self.since) {
            (Some(created), Some(since)) => since - created > AT_REGISTRATION,
            _ => false,
        };
        let problem = if self.message.contains(NO_POD_NETWORK) {
            problem("apply a pod network, and see that its pod runs on this node")
        } else {
            problem("correct that; kubelet's journal says more")
        };
        if has_changed {
            Unreadiness::NoLongerReady(problem)
        } else {
            Unreadiness::NeverReady(problem)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(seconds_after_creation: u64, message: &str) -> Unreadiness {
        let since = Some(Time::UNIX_EPOCH + Duration::from_secs(seconds_after_creation));
        NotReady { since, message: message.into() }.judge(Some(Time::UNIX_EPOCH))
    }

    #[test]
    fn only_a_node_that_was_once_ready_has_a_fault_and_not_while_kubelet_starts() {
        assert!(matches!(judge(1, NO_POD_NETWORK), Unreadiness::NeverReady(_)));
        let Unreadiness::NoLongerReady(fault) = judge(11, "PLEG is not healthy") else { panic!() };
        assert_eq!(fault.message, "the Node is NotReady: PLEG is not healthy");
        let starting = judge(11, "container runtime status check may not have completed yet");
        assert!(matches!(starting, Unreadiness::KubeletStarting(_)));
    }

    #[test]
    fn a_missing_pod_network_is_still_known_from_the_problem() {
        let message = "container runtime network not ready: NetworkReady=false \
                       reason:NetworkPluginNotReady message:Network plugin returns error";
        let Unreadiness::NoLongerReady(fault) = judge(11, message) else { panic!() };
        assert!(fault.message.contains(NO_POD_NETWORK) && fault.remedy.contains("pod network"));
    }
}
