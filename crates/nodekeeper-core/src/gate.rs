//! Whether kubelet may start. It is decided from the disk alone, so that it needs no daemon,
//! network or valid configuration.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::kubelet::NodeFlags;
use crate::{Problem, Reason};

/// What the agent leaves behind for the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub flags: NodeFlags,
    pub product_uuid: Option<String>,
    pub kubeconfig: PathBuf,
    pub cert_dir: PathBuf,
    pub assets_written: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Seen<'a> {
    pub pass: Option<&'a Pass>,
    /// The pass was written since the last boot.
    pub is_fresh: bool,
    pub product_uuid: Option<&'a str>,
    /// The agent has found another instance's credentials, and has yet to set them aside.
    pub foreign_credentials: bool,
    pub joined: bool,
    /// Kubelet's certificate bears the name that kubelet would use.
    pub name_is_certified: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    /// The node looks joined, and so would a copy of its disk. An agent that is just starting
    /// can tell which it is; with no such agent, kubelet goes.
    Unproven,
    /// The same, but even the name is in doubt, so kubelet waits for as long as the agent starts.
    Doubtful(Problem),
    Hold(Problem),
}

pub fn judge(seen: &Seen) -> Verdict {
    let problem = |reason, message: &str| {
        let remedy = "see `nodekeeper status`, or `nodekeeper doctor` if the agent is not running";
        Problem::new(reason, message, remedy)
    };
    let recorded = seen.pass.and_then(|pass| pass.product_uuid.as_deref());
    let same_machine = recorded.zip(seen.product_uuid).map(|(recorded, own)| recorded == own);
    if seen.foreign_credentials || same_machine == Some(false) {
        let message = "this disk was set up for another instance, and is not yet fit for this one";
        return Verdict::Hold(problem(Reason::ForeignCredentials, message));
    }
    let unnamed = || problem(Reason::HostnameNotSet, "the node's name is not set yet");
    match seen.pass.filter(|_| seen.is_fresh || same_machine == Some(true)) {
        Some(pass) if seen.joined || pass.assets_written => Verdict::Go,
        Some(_) => Verdict::Hold(problem(Reason::Fetching, "an asset has not been written yet")),
        None if seen.joined && seen.name_is_certified => Verdict::Unproven,
        None if seen.joined => Verdict::Doubtful(unnamed()),
        None => Verdict::Hold(unnamed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(assets_written: bool) -> Pass {
        Pass {
            flags: NodeFlags { name: "a".parse().unwrap(), provider_id: None, node_ip: vec![] },
            product_uuid: Some("one".into()),
            kubeconfig: PathBuf::new(),
            cert_dir: PathBuf::new(),
            assets_written,
        }
    }

    #[test]
    fn only_a_node_that_has_not_joined_waits_for_its_assets() {
        let pass = pass(false);
        let seen = Seen { pass: Some(&pass), product_uuid: Some("one"), ..Seen::default() };
        assert!(matches!(judge(&seen), Verdict::Hold(why) if why.reason == Reason::Fetching));
        assert_eq!(judge(&Seen { joined: true, ..seen }), Verdict::Go);
    }

    #[test]
    fn a_copied_disk_is_held_although_it_looks_joined() {
        let pass = pass(true);
        let seen =
            Seen { pass: Some(&pass), joined: true, name_is_certified: true, ..Seen::default() };
        assert!(matches!(judge(&Seen { product_uuid: Some("two"), ..seen }), Verdict::Hold(_)));
        assert_eq!(judge(&seen), Verdict::Unproven);
    }

    #[test]
    fn a_node_that_the_agent_never_saw_is_held_outright_only_if_it_has_not_joined() {
        assert!(matches!(judge(&Seen::default()), Verdict::Hold(_)));
        assert!(matches!(judge(&Seen { joined: true, ..Seen::default() }), Verdict::Doubtful(_)));
    }
}
