//! Brings the CAs in `kube-public/cluster-info` along with a new issue, or with a rotation.

use std::time::Duration;

use nodekeeper_core::control_plane::cluster_info::{Issue, is_outdated};
use nodekeeper_core::control_plane::layout::API_SERVER;
use nodekeeper_core::control_plane::rotation::Keys;
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::node::cluster_info::{embedded_cas, with_embedded_ca};
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair};
use nodekeeper_net::kube::{ClusterInfo, Written};

use super::attempts::Attempts;
use crate::node::control_plane::ControlPlaneFiles;
use crate::node::control_plane::clients::Administrator;
use crate::node::control_plane::shared_ca::keys_of;
use crate::pki::control_plane::Observed;
use crate::runtime::{Context, POLL, Report};

/// The API server may be starting, or restarting for the very issue that is to be published.
const WARN_AFTER: Duration = Duration::from_secs(5 * 60);
const BY_HAND: &str = "embed the present ca.crt with `kubectl -n kube-public edit cm cluster-info`";

/// It has no check once the state says that the present CAs have had one.
#[derive(Default)]
pub struct ClusterInfoUpdate(Option<Check>);

struct Check {
    wanted: Wanted,
    attempts: Attempts<()>,
}

/// What `cluster-info` should hold. Any other CA in it stays.
#[derive(Clone, PartialEq)]
struct Wanted {
    /// It replaces older issues of its CA.
    issue: Option<Certificate>,
    /// With `shared_pki`, the CAs that are both in `ca.crt` and published. A node that is behind
    /// thus brings no dropped CA back.
    cas: Vec<Certificate>,
    dropped: Keys,
}

impl ClusterInfoUpdate {
    pub fn run(&mut self, cx: &Context, observed: &Observed, state: &mut ControlPlaneState) {
        let files = &observed.files;
        let earlier = self.0.take();
        let wanted = Wanted::of(cx, files, state);
        // `kubeadm init` may have yet to make the ConfigMap, or to give admin.conf its rights.
        if wanted.was_checked(state) || observed.running.kubeadm.is_some() {
            return;
        }
        let earlier = earlier.filter(|check| check.wanted == wanted);
        let mut check = earlier.unwrap_or_else(|| Check::of(wanted));
        if check.attempts.collect(POLL).is_some() {
            return check.wanted.note_checked(state);
        }
        check.attempts.start_if_due(cx, || {
            let administrator = Administrator::read(cx.host, files, cx.counters);
            let wanted = check.wanted.clone();
            async move { update(administrator?, wanted).await }
        });
        self.0 = Some(check);
    }

    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    pub fn add_to(&self, report: &mut Report) {
        if let Some(check) = &self.0 {
            check.attempts.add_to(report, WARN_AFTER, may_lack_the_ca);
        }
    }
}

impl Check {
    fn of(wanted: Wanted) -> Self {
        Self { wanted, attempts: Attempts::begin() }
    }
}

impl Wanted {
    fn of(cx: &Context, files: &ControlPlaneFiles, state: &ControlPlaneState) -> Self {
        let (mut cas, mut dropped) = (Vec::new(), Keys::new());
        if let Some(shared) = &files.shared_ca
            && let Ok(own) = &shared.own
        {
            let published = keys_of(&shared.published.cas);
            cas.clone_from(&own.cas);
            cas.retain(|ca| published.contains(ca.key_fingerprint()));
            dropped = &state.dropped_cas - &keys_of(&own.cas);
        }
        Self { issue: issue_to_publish(cx, files).cloned(), cas, dropped }
    }

    fn was_checked(&self, state: &ControlPlaneState) -> bool {
        let checked_issue = state.cluster_info_checked.as_ref();
        self.issue.as_ref().is_none_or(|issue| checked_issue == Some(issue.fingerprint()))
            && (self.cas.is_empty() || state.cluster_info_cas == Some(keys_of(&self.cas)))
    }

    fn note_checked(&self, state: &mut ControlPlaneState) {
        if let Some(issue) = &self.issue {
            state.cluster_info_checked = Some(issue.fingerprint().clone());
        }
        if !self.cas.is_empty() {
            state.cluster_info_cas = Some(keys_of(&self.cas));
        }
    }

    /// The PEM text that should replace the `published` one. `None` if that is as it should be.
    fn edit(&self, published: &[u8]) -> Result<Option<Secret>> {
        let certificates = pki::certificates(published)?;
        let keys = keys_of(&certificates);
        let mut edited = None;
        if !keys.is_superset(&keys_of(&self.cas)) || !keys.is_disjoint(&self.dropped) {
            edited = Some(pki::with_cas(published, &self.cas, &self.dropped)?);
        }
        let Some(own) = &self.issue else { return Ok(edited) };
        let issues = certificates.iter().filter(|one| one.is_an_issue_of(own)).map(describe);
        if is_outdated(&issues.collect::<Vec<_>>(), &describe(own), Time::now_utc()) {
            edited = Some(pki::with_issue(edited.as_ref().map_or(published, Secret::expose), own)?);
        }
        Ok(edited)
    }
}

/// The latest issue of the CA behind the API server's certificate, if the agent keeps that CA.
fn issue_to_publish<'a>(cx: &Context, files: &'a ControlPlaneFiles) -> Option<&'a Certificate> {
    if !cx.config.control_plane.renew_ca && files.shared_ca.is_none() {
        return None;
    }
    let api_server = files.inventory.leaves.iter().position(|leaf| leaf.name == API_SERVER)?;
    let key = files.signers[api_server].as_ref().ok()?.leaf().key_fingerprint();
    let ca = files.authorities.iter().map(Pair::leaf).find(|ca| ca.key_fingerprint() == key)?;
    if ca.info().dates.is_in_date(Time::now_utc()) { Some(ca) } else { None }
}

async fn update(administrator: Administrator, wanted: Wanted) -> Result<()> {
    let (client, published) =
        administrator.ask(|client| async move { client.cluster_info_to_update().await }).await?;
    let Some(published) = published else { return Ok(()) };
    let Some(kubeconfig) = edited(&published.kubeconfig, &wanted)? else { return Ok(()) };
    match client.update_cluster_info(&ClusterInfo { kubeconfig, ..published }).await? {
        Written::Done => {
            tracing::info!("put the cluster's present CA in kube-public/cluster-info");
            Ok(())
        }
        Written::Conflict => Err(not_updated("another program keeps changing it")),
    }
}

/// `None` if the kubeconfig needs no change.
fn edited(kubeconfig: &str, wanted: &Wanted) -> Result<Option<String>> {
    // kubeadm accepts only one cluster there.
    let [pem] = &embedded_cas(kubeconfig)[..] else { return Ok(None) };
    let pem = wanted.edit(pem).map_err(|why| not_updated(&why.about("its CA").message))?;
    let Some(pem) = pem else { return Ok(None) };
    let edited = with_embedded_ca(kubeconfig, pem.expose());
    Ok(Some(edited.ok_or_else(|| not_updated("its kubeconfig cannot be edited in place"))?))
}

fn describe(ca: &Certificate) -> Issue {
    Issue { dates: ca.info().dates.clone(), lacks_key_identifier: ca.lacks_key_identifier() }
}

fn may_lack_the_ca(why: Problem) -> Problem {
    let why = Problem { reason: Reason::ClusterInfoNotUpdated, ..why };
    why.about("cluster-info may lack the present CA")
}

fn not_updated(message: &str) -> Problem {
    Problem::new(Reason::ClusterInfoNotUpdated, message, BY_HAND)
}
