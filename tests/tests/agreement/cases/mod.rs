//! The faults. Each is injected into a node in good order, before its daemon starts.

mod aws;
mod client_cert;
mod files;
mod join;
mod kubernetes;

use nodekeeper_sim::{Login, Validity};
use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG};
use time::Duration;

use crate::{Case, Verdict};

pub fn all() -> Vec<Case> {
    let groups = [
        aws::identity(),
        kubernetes::name(),
        aws::aws_services(),
        files::assets(),
        files::cloud_config(),
        client_cert::certificate(),
        client_cert::renewal(),
        client_cert::recovery(),
        join::joining(),
        join::joining_by_unit(),
        join::joining_by_user_data(),
        kubernetes::kubelet(),
        kubernetes::node(),
        kubernetes::control_plane(),
    ];
    groups.into_iter().flatten().collect()
}

fn fault<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Fault, reason, name, inject)
}

fn warning<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Warning, reason, name, inject)
}

fn wait<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Wait, reason, name, inject)
}

fn year_with_days_left(days: i64) -> Validity {
    Validity::between(Duration::days(days - 365), Duration::days(days))
}

fn name_the_store(node: &Patient) {
    node.write_kubeconfig(
        KUBECONFIG,
        Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR },
    );
}
