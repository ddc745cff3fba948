//! Puts the product on a node.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::command::run;
use super::node::Node;

impl Node {
    /// Installs the agent, on a node that is on or off. That enables it and does not start it.
    pub fn install_agent(&self) {
        let units = Path::new(env!("CARGO_MANIFEST_DIR")).join("../systemd/.");
        run(Command::new("cp").arg("-r").arg(units).arg(self.path("/usr/lib/systemd/system")));
        fs::copy(crate::quick::binary(), self.path("/usr/bin/nodekeeper")).expect("the binary");
        self.write("/etc/cloud/cloud.cfg.d/90-nodekeeper.cfg", "preserve_hostname: true\n");
        self.sh("systemctl --quiet enable nodekeeper");
    }

    pub fn upgrade_agent(&self) {
        self.sh("systemctl try-restart nodekeeper");
    }
}
