//! The files by which the agent tells kubelet's gate what it knows.

use nodekeeper_core::node::gate::GateRecord;

use crate::host::Record;

/// While this file is there, the gate keeps kubelet from starting again.
pub const FOREIGN_MARK: &str = "/run/nodekeeper/foreign-credentials";
pub const ENV_FILE: &str = "/run/nodekeeper/kubelet.env";
/// The same record as in the state directory. Being in `/run` shows that it is from this boot.
pub const FRESH_GATE_RECORD: &str = "/run/nodekeeper/pass.json";

impl Record for GateRecord {
    const FILE: &'static str = "kubelet.json";
    const VERSION: u32 = 1;
}
