//! Upgrades under a running kubelet. `release-VERSION/` holds a configuration for that release, and the
//! records that it then wrote on this very node. Never edit those files.

mod from_0_1_0;
mod from_0_2_0;

use std::process::Command;

use nodekeeper_tests::lab::run;
use nodekeeper_tests::quick::CURRENT_PAIR;

use crate::rig::Rig;

/// What an upgrade must leave as it is.
#[derive(Debug, PartialEq, Eq)]
struct Observed {
    kubelet: String,
    files: String,
    requests: usize,
}

fn observe(rig: &Rig, assets: &str) -> Observed {
    let files = rig.node.sh(&format!(
        "stat -Lc '%n %i %y %a' {CURRENT_PAIR} /etc/hostname /etc/hosts {assets} \
         /etc/kubernetes/kubelet.conf /etc/kubernetes/pki/ca.crt /etc/kubernetes/cloud-config \
         /run/nodekeeper/kubelet.env"
    ));
    Observed { kubelet: rig.kubelet_pid(), files, requests: rig.cluster.list("csr").len() }
}

/// Stops the agent, and gives the node the records of that release in place of its own.
fn install_records(rig: &Rig, version: &str) {
    let released = format!("{}/all/node/release-{version}", env!("CARGO_MANIFEST_DIR"));
    rig.node.sh("systemctl stop nodekeeper.path nodekeeper");
    run(Command::new("cp").args(["-r", &released]).arg(rig.node.path("/root/old")));
    rig.node.sh("rm -r /var/lib/nodekeeper/* /run/nodekeeper/*.json
         install -m 600 /root/old/state/* /var/lib/nodekeeper
         install -m 644 /root/old/run/* /run/nodekeeper");
}
