//! A lone control-plane node, from power-on until the cluster hears its kubelet. Needs root.

use std::time::{Duration, Instant};

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{Certificates, Launch, Member, with_vpc};

use crate::measure::{Samples, Table};

const ROUNDS: usize = 3;

pub fn against_a_reboot(table: &mut Table) {
    with_vpc(|vpc| compare(table, &mut vpc.init(Launch::control_plane())));
}

fn compare(table: &mut Table, node: &mut Member) {
    let round = |_| {
        (
            time_boot(node, &[]),
            time_boot(
                node,
                &[
                    Certificates::ControlPlane,
                    Certificates::KubeletClient,
                    Certificates::KubeletServing,
                ],
            ),
        )
    };
    let (ordinary, expired): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let [ordinary, expired] = [ordinary, expired].map(Samples::from_iter);
    table.note("Power-on to kubelet's Lease, an ordinary reboot", ordinary.to_string());
    let ratio = expired.median() / ordinary.median();
    table.check(
        "The same, every certificate expired",
        format!("{expired}, {ratio:.2} times"),
        "1.5 times",
        ratio <= 1.5,
    );
}

fn time_boot(node: &mut Member, expired: &[Certificates]) -> Duration {
    node.wait_all_ok();
    node.power_off();
    expired.iter().for_each(|certificates| node.age(*certificates, -time::Duration::days(30)));
    let (start, since) = (Instant::now(), time::OffsetDateTime::now_utc());
    node.power_on();
    node.await_heartbeat_since(since);
    start.elapsed()
}
