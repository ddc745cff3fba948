//! Whether kubelet may start. It needs no daemon, network or valid configuration.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::name::NodeName;
use crate::node::kubelet::NodeFlags;
use crate::{Problem, Reason};

/// How long the gate waits for an agent that is starting. Kubelet's drop-in gives up on the gate
/// after 20 s, and lets kubelet start.
const AGENT_START_TIMEOUT: Duration = Duration::from_secs(12);

/// What the agent leaves behind for the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateRecord {
    pub flags: NodeFlags,
    pub product_uuid: Option<String>,
    pub kubeconfig: PathBuf,
    pub cert_dir: PathBuf,
    pub assets_written: bool,
}

impl GateRecord {
    /// The flags that the gate adds. `None` if the node has joined under another name, as it may
    /// have while the agent was not running.
    pub fn flags_for(&self, certified: Option<&NodeName>) -> Option<&NodeFlags> {
        match certified {
            Some(name) if *name != self.flags.name => None,
            _ => Some(&self.flags),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct GateInput<'a> {
    pub record: Option<&'a GateRecord>,
    /// The record was written since the last boot.
    pub is_fresh: bool,
    /// Whether it was written on this machine, if that can be told.
    pub same_machine: Option<bool>,
    /// The agent has found another instance's credentials, and has yet to set them aside.
    pub foreign_credentials: bool,
    /// A mount does not answer, so it cannot be told whether the node has joined.
    pub mount_hangs: bool,
    pub joined: bool,
    /// Kubelet's certificate bears the name that kubelet would use.
    pub name_is_certified: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateDecision {
    Go,
    /// The node looks joined, and so would a copy of its disk. An agent that is just starting
    /// can tell which it is; with no such agent, kubelet goes.
    Unproven,
    /// The same, but even the name is in doubt, so kubelet waits for as long as the agent starts.
    Doubtful(Problem),
    Block(Problem),
}

/// What `prestart` does next.
#[derive(Debug, PartialEq, Eq)]
pub enum GateAction {
    StartKubelet,
    /// The agent may be about to settle the question.
    CheckAgain,
    HoldKubelet(Problem),
}

impl GateDecision {
    /// The action for a gate that has `waited` for this long already.
    pub fn action(self, agent_is_starting: bool, waited: Duration) -> GateAction {
        match self {
            Self::Go => GateAction::StartKubelet,
            _ if agent_is_starting && waited < AGENT_START_TIMEOUT => GateAction::CheckAgain,
            Self::Doubtful(problem) if agent_is_starting => GateAction::HoldKubelet(problem),
            Self::Unproven | Self::Doubtful(_) => GateAction::StartKubelet,
            Self::Block(problem) => GateAction::HoldKubelet(problem),
        }
    }
}

pub fn judge(input: &GateInput) -> GateDecision {
    let problem = |reason, message: &str| {
        let remedy = "`nodekeeper doctor` says why";
        Problem::new(reason, message, remedy)
    };
    let same_machine = if input.is_fresh { Some(true) } else { input.same_machine };
    if input.foreign_credentials || same_machine == Some(false) {
        let message = "this disk was set up for another instance, and is not yet fit for this one";
        return GateDecision::Block(problem(Reason::ForeignCredentials, message));
    }
    // The node may have joined, and then its kubelet must not be held.
    if input.mount_hangs {
        return GateDecision::Go;
    }
    let unnamed = || problem(Reason::HostnameNotSet, "the node's name is not set yet");
    // A record counts only if it is known to be this machine's.
    let record = if same_machine == Some(true) { input.record } else { None };
    match record {
        Some(record) if input.joined || record.assets_written => GateDecision::Go,
        Some(_) => {
            GateDecision::Block(problem(Reason::Fetching, "an asset has not been written yet"))
        }
        None if input.joined && input.name_is_certified => GateDecision::Unproven,
        None if input.joined => GateDecision::Doubtful(unnamed()),
        None => GateDecision::Block(unnamed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(assets_written: bool) -> GateRecord {
        GateRecord {
            flags: NodeFlags {
                name: "a".parse().unwrap(),
                provider_id: None,
                node_ip: vec![],
                cloud_provider: None,
            },
            product_uuid: Some("one".into()),
            kubeconfig: PathBuf::new(),
            cert_dir: PathBuf::new(),
            assets_written,
        }
    }

    #[test]
    fn only_a_node_that_has_not_joined_waits_for_its_assets() {
        let record = record(false);
        let input =
            GateInput { record: Some(&record), same_machine: Some(true), ..GateInput::default() };
        assert!(
            matches!(judge(&input), GateDecision::Block(why) if why.reason == Reason::Fetching)
        );
        assert_eq!(judge(&GateInput { joined: true, ..input }), GateDecision::Go);
    }

    #[test]
    fn an_agent_that_is_starting_is_waited_for_and_only_a_doubtful_name_outlasts_the_wait() {
        use GateAction::*;
        use GateDecision::*;
        let why = || Problem::new(Reason::HostnameNotSet, "", "");
        let almost = AGENT_START_TIMEOUT - Duration::from_secs(1);
        assert_eq!(Go.action(true, Duration::ZERO), StartKubelet);
        for decision in [Unproven, Doubtful(why()), Block(why())] {
            assert_eq!(decision.action(true, almost), CheckAgain);
        }
        assert_eq!(Unproven.action(true, AGENT_START_TIMEOUT), StartKubelet);
        assert_eq!(Doubtful(why()).action(true, AGENT_START_TIMEOUT), HoldKubelet(why()));
        assert_eq!(Doubtful(why()).action(false, Duration::ZERO), StartKubelet);
        assert_eq!(Block(why()).action(false, Duration::ZERO), HoldKubelet(why()));
    }

    #[test]
    fn while_a_mount_hangs_only_a_disk_that_is_known_to_be_a_copy_is_held() {
        let record = record(false);
        let input = GateInput { mount_hangs: true, ..GateInput::default() };
        assert_eq!(judge(&input), GateDecision::Go);
        let without_assets = GateInput { record: Some(&record), is_fresh: true, ..input };
        assert_eq!(judge(&without_assets), GateDecision::Go);
        let copy = GateInput { record: Some(&record), same_machine: Some(false), ..input };
        assert!(matches!(judge(&copy), GateDecision::Block(_)));
    }

    #[test]
    fn a_copied_disk_is_held_although_it_looks_joined() {
        let record = record(true);
        let input = GateInput {
            record: Some(&record),
            joined: true,
            name_is_certified: true,
            ..GateInput::default()
        };
        assert!(matches!(
            judge(&GateInput { same_machine: Some(false), ..input }),
            GateDecision::Block(_)
        ));
        assert_eq!(judge(&input), GateDecision::Unproven);
    }

    #[test]
    fn a_node_that_the_agent_never_saw_is_held_outright_only_if_it_has_not_joined() {
        assert!(matches!(judge(&GateInput::default()), GateDecision::Block(_)));
        assert!(matches!(
            judge(&GateInput { joined: true, ..GateInput::default() }),
            GateDecision::Doubtful(_)
        ));
    }
}
