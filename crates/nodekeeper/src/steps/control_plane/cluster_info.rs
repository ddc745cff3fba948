//! Puts this node's issue of the cluster's CA in `kube-public/cluster-info`, if that has an older one.

use std::time::{Duration, Instant};

use nodekeeper_core::control_plane::cluster_info::{Issue, is_outdated};
use nodekeeper_core::control_plane::layout::API_SERVER;
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::node::cluster_info::{embedded_cas, with_embedded_ca};
use nodekeeper_core::{Fingerprint, Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair};
use nodekeeper_net::kube::{ClusterInfo, Written};

use crate::node::control_plane::ControlPlaneFiles;
use crate::node::control_plane::clients::Administrator;
use crate::pki::control_plane::Observed;
use crate::runtime::{Context, POLL, PeriodicTask, Report};

/// The API server may be starting, or restarting for the very issue that is to be published.
const WARN_AFTER: Duration = Duration::from_secs(5 * 60);
const BY_HAND: &str = "embed the present ca.crt with `kubectl -n kube-public edit cm cluster-info`";

/// It has no check once the state says that the present issue has had one.
#[derive(Default)]
pub struct ClusterInfoUpdate(Option<Check>);

struct Check {
    issue: Fingerprint,
    began: Instant,
    task: PeriodicTask<()>,
    failure: Option<Problem>,
}

impl ClusterInfoUpdate {
    pub fn run(&mut self, cx: &Context, observed: &Observed, state: &mut ControlPlaneState) {
        let files = &observed.files;
        let earlier = self.0.take();
        let Some(ca) = issue_to_publish(cx, files) else { return };
        // `kubeadm init` may have yet to make the ConfigMap, or to give admin.conf its rights.
        if state.cluster_info_checked.as_ref() == Some(ca.fingerprint())
            || observed.running.kubeadm.is_some()
        {
            return;
        }
        let earlier = earlier.filter(|check| check.issue == *ca.fingerprint());
        let mut check = earlier.unwrap_or_else(|| Check::of(ca));
        match check.task.collect(POLL) {
            Some(Ok(())) => {
                state.cluster_info_checked = Some(check.issue);
                return;
            }
            Some(Err(why)) => check.failure = Some(why),
            None => {}
        }
        check.task.start_if_due(cx, || {
            let (administrator, ca) =
                (Administrator::read(cx.host, files, cx.counters), ca.clone());
            async move { update(administrator?, ca).await }
        });
        self.0 = Some(check);
    }

    pub fn add_to(&self, report: &mut Report) {
        let Some(check) = &self.0 else { return };
        report.again = report.again.min(check.task.wait());
        let Some(why) = &check.failure else {
            // `apply` waits for the first attempt only.
            report.working = true;
            return;
        };
        if check.began.elapsed() >= WARN_AFTER {
            let why = Problem { reason: Reason::ClusterInfoNotUpdated, ..why.clone() };
            report.warnings.push(why.about("cluster-info may have an old issue of the CA"));
        }
    }
}

impl Check {
    fn of(ca: &Certificate) -> Self {
        let issue = ca.fingerprint().clone();
        Self { issue, began: Instant::now(), task: PeriodicTask::default(), failure: None }
    }
}

/// The latest issue of the CA behind the API server's certificate, if this node can issue it again.
fn issue_to_publish<'a>(cx: &Context, files: &'a ControlPlaneFiles) -> Option<&'a Certificate> {
    if !cx.config.control_plane.renew_ca {
        return None;
    }
    let api_server = files.inventory.leaves.iter().position(|leaf| leaf.name == API_SERVER)?;
    let key = files.signers[api_server].as_ref().ok()?.leaf().key_fingerprint();
    let ca = files.authorities.iter().map(Pair::leaf).find(|ca| ca.key_fingerprint() == key)?;
    if ca.info().dates.is_in_date(Time::now_utc()) { Some(ca) } else { None }
}

async fn update(administrator: Administrator, ca: Certificate) -> Result<()> {
    let (client, published) =
        administrator.ask(|client| async move { client.cluster_info_to_update().await }).await?;
    let Some(published) = published else { return Ok(()) };
    let Some(kubeconfig) = with_issue(&published.kubeconfig, &ca)? else { return Ok(()) };
    match client.update_cluster_info(&ClusterInfo { kubeconfig, ..published }).await? {
        Written::Done => {
            tracing::info!("put the CA's present issue in kube-public/cluster-info");
            Ok(())
        }
        Written::Conflict => Err(not_updated("another program keeps changing it")),
    }
}

/// `None` if the kubeconfig has no issue that `ca` should replace.
fn with_issue(kubeconfig: &str, ca: &Certificate) -> Result<Option<String>> {
    // kubeadm accepts only one cluster there.
    let [pem] = &embedded_cas(kubeconfig)[..] else { return Ok(None) };
    let unreadable = |why: Problem| not_updated(&why.about("its CA").message);
    let mut published = pki::certificates(pem).map_err(unreadable)?;
    published.retain(|certificate| certificate.is_an_issue_of(ca));
    let published: Vec<Issue> = published.iter().map(describe).collect();
    if !is_outdated(&published, &describe(ca), Time::now_utc()) {
        return Ok(None);
    }
    let pem = pki::with_issue(pem, ca).map_err(unreadable)?;
    let edited = with_embedded_ca(kubeconfig, pem.expose());
    Ok(Some(edited.ok_or_else(|| not_updated("its kubeconfig cannot be edited in place"))?))
}

fn describe(ca: &Certificate) -> Issue {
    Issue { dates: ca.info().dates.clone(), lacks_key_identifier: ca.lacks_key_identifier() }
}

fn not_updated(message: &str) -> Problem {
    Problem::new(Reason::ClusterInfoNotUpdated, message, BY_HAND)
}
