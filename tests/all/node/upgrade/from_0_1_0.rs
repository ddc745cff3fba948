//! An upgrade from 0.1.0.

use nodekeeper_sim::{Listen, S3};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, Release};
use nodekeeper_tests::quick::NAME;

use super::{install_records, observe};
use crate::rig::{Rig, SHORT_NAME, with_rig};

const CONFIG: &str = include_str!("../release-0.1.0/config.toml");
const ASSETS: &str = "/etc/kubernetes/secret";

fn join(rig: &mut Rig) -> S3 {
    let s3 = S3::start(Listen::default(), &rig.imds.instance().region);
    s3.put("assets", "secret", "the content");
    rig.boot_and_join(SHORT_NAME, &format!("s3 = \"{}\"\n{CONFIG}", s3.url()));
    rig.node.wait_all_ok();
    rig.await_heartbeat(NAME);
    s3
}

/// With AWS out of reach at first, so that only the old state can make the node ready.
fn assert_upgrades(rig: &Rig, s3: &S3) {
    let before = observe(rig, ASSETS);
    rig.imds.stop();
    s3.stop();
    rig.node.install(Release::Next);
    rig.node.sh("systemctl start nodekeeper");
    assert_eq!(rig.node.wait_ready().node_name(), Some(NAME));

    rig.imds.restart();
    s3.restart();
    rig.node.sh("systemctl reload nodekeeper");
    rig.node.wait_all_ok();
    rig.assert_one_name(NAME);
    assert_eq!(observe(rig, ASSETS), before);
    assert!(!rig.node.journal("nodekeeper").contains("state-unreadable"));

    rig.node.sh("systemctl restart kubelet");
    rig.await_heartbeat(NAME);
}

#[test]
fn the_state_and_configuration_of_0_1_0_carry_on_and_kubelet_notices_nothing() {
    with_rig(&[Need::Package(Release::Next)], |rig| {
        rig.node.install_agent();
        let s3 = join(rig);
        install_records(rig, "0.1.0");
        assert_upgrades(rig, &s3);
    });
}
