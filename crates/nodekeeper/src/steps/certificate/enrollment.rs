//! Follows `nodekeeper enroll`, and clears up once kubeadm has given kubelet its kubeconfig.

use std::time::Instant;

use nodekeeper_core::config::Config;
use nodekeeper_core::join::cluster_start::ClusterStart;
use nodekeeper_core::join::{JoinRecord, Stage};
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Problem, Reason};

use crate::host::{Host, Record};
use crate::node::enrollment::{self, DISCOVERY_FILE, ENROLL_MARK};
use crate::node::join;
use crate::runtime::{Context, Report};

/// The configuration to work by while the node is enrolling; `None` at any other time.
pub fn follow(cx: &Context) -> Option<Config> {
    if !enrollment::is_under_way(cx.host) {
        return None;
    }
    match cx.host.files.exists(&cx.config.kubelet.kubeconfig) {
        Ok(false) => {}
        Ok(true) => {
            finish(cx.host);
            return None;
        }
        // The step goes on to read the kubeconfig, and reports this error then.
        Err(_) => return None,
    }
    if enrollment::is_outdated(cx.host, &cx.config) {
        // A failure needs no report here: `enroll` does not succeed while the outdated file is there.
        let _ = cx.host.files.remove(DISCOVERY_FILE.as_ref());
    }
    enrollment::as_join(&cx.config)
}

/// With `[kubeadm] join`, a node without a certificate is not for the operator to join by hand, and
/// in a warm pool it may stay so for any time. The node step reports on the join itself.
pub fn defer_to_join(cx: &Context, report: &mut Report) {
    let detail = &mut report.condition.detail;
    if cx.config.kubeadm.join.is_none() || detail.reason != Reason::NotJoined {
        return;
    }
    report.watch.push(JoinRecord::path());
    detail.remedy =
        "nodekeeper-join.service joins it: `nodekeeper doctor` says how that stands".into();
    if let Some(instance) = cx.facts.instance_id()
        && let Some(record) = join::read(cx.host, &cx.config, instance)
        && record.stage == Stage::WaitingForService
    {
        let message = "a certificate is asked for when the instance goes into service";
        *detail = Problem::new(Reason::WaitingForService, message, "");
    }
}

/// Only the daemon waits, and only for `[kubeadm] join`. Whoever runs a command wants its answer.
pub fn wait_for_cluster(cx: &Context, cluster_start: &mut ClusterStart, report: &mut Report) {
    if cx.config.kubeadm.join.is_some() && cx.has_step(StepName::Node) {
        report.condition = cluster_start.judge(report.condition.clone(), Instant::now());
    }
}

/// The mark is removed last, so that after a failure the next run tries again. Both files go with
/// the next boot in any case.
fn finish(host: &Host) {
    if host.files.remove(DISCOVERY_FILE.as_ref()).is_ok() {
        let _ = host.files.remove(ENROLL_MARK.as_ref());
    }
}
