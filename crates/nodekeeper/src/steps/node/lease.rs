//! Reads the node's Lease about once a minute, to see whether kubelet renews it. While the runtime
//! has no pod network it reads the Node too, to see whether that was once Ready.

use std::time::{Duration, Instant};

use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::lease::{LeaseSchedule, check_lease};
use nodekeeper_core::node::liveness::Observation;
use nodekeeper_core::node::readiness::Unreadiness;
use nodekeeper_core::node::trust::CaSet;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_net::kube::OwnLease;

use super::login::Login;
use crate::node::kubelet_trust::fingerprints;
use crate::node::liveness::{RuntimeStatus, check_kubelets_server};
use crate::runtime::{Context, Request, jitter};

#[derive(Default)]
pub struct LeaseReader {
    schedule: LeaseSchedule,
    last_reading: Option<Observation>,
    /// Kept for as long as the Lease stays stale, so that the server is asked only once.
    trust_check: Option<TrustCheck>,
    uid: Option<String>,
    is_of_new_node: bool,
    lacks_pod_network: bool,
}

/// Whether kubelet's CAs verify the API server, and the CAs that this was found with.
struct TrustCheck {
    kubelet_cas: CaSet,
    cluster_cas: CaSet,
    outcome: Result<()>,
}

impl LeaseReader {
    /// What the last reading showed, after making a new one if that is due.
    pub fn observe(&mut self, cx: &Context, name: &NodeName, login: &Login) -> Observation {
        let now = Instant::now();
        let has_failed = matches!(self.last_reading, Some(Observation::Failed { .. }));
        if self.schedule.is_due(now) || (cx.reloaded && has_failed) {
            self.last_reading = Some(match self.check(cx, name, login, now) {
                Ok(()) => Observation::RenewsLease,
                Err(problem)
                    if problem.reason == Reason::NodeNotRegistered
                        && self.schedule.await_first_lease(now) =>
                {
                    Observation::NoLeaseYet { seen: now }
                }
                Err(problem) => Observation::Failed { problem, seen: now },
            });
        }
        self.last_reading.clone().unwrap_or(Observation::LeaseNotYetRead)
    }

    /// The Node is read only after a good Lease, so a pod network that is back ends that fault.
    pub fn runtime_said(&mut self, runtime: &RuntimeStatus) {
        self.lacks_pod_network = runtime.lacks_pod_network;
        if let Some(Observation::Failed { problem, .. }) = &self.last_reading
            && problem.reason == Reason::NodeNotReady
            && !runtime.lacks_pod_network
        {
            self.last_reading = Some(Observation::RenewsLease);
        }
    }

    /// For when kubelet has stopped, after which the last reading says nothing. The schedule stays,
    /// so that a kubelet that keeps restarting causes no further requests.
    pub fn forget_reading(&mut self) {
        self.last_reading = None;
    }

    /// A reading that failed while this node's own server was down, or that is made before kubelet
    /// has noticed its return, would stand for a minute.
    pub fn server_came_back(&mut self) {
        let now = Instant::now();
        if self.last_reading != Some(Observation::RenewsLease) || self.schedule.is_due(now) {
            self.forget_reading();
            self.schedule.server_came_back(now);
        }
    }

    /// For a node that is not in the cluster, and will have a first Lease again when it joins.
    pub fn start_over(&mut self) {
        self.forget_reading();
        self.schedule = LeaseSchedule::default();
    }

    /// Whether the Lease has shown, since the last call, that the Node was deleted and made anew.
    pub fn take_is_of_new_node(&mut self) -> bool {
        std::mem::take(&mut self.is_of_new_node)
    }

    /// How long it is until the next reading, if one is planned.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.schedule.wait(now)
    }

    fn check(&mut self, cx: &Context, name: &NodeName, login: &Login, now: Instant) -> Result<()> {
        let last_trust_check = self.trust_check.take();
        let lease = fetch(cx, name, login);
        self.schedule.was_read(lease.as_ref().err(), now, jitter());

        let own = lease.map_err(|why| explain(cx, login, why))?;
        if let Some(own) = &own {
            self.schedule.lease_was_found();
            self.is_of_new_node |= self.uid.is_some() && self.uid != own.uid;
            self.uid.clone_from(&own.uid);
        }
        let lease = own.map(|own| own.lease);
        let outcome = check_lease(lease, name, &cx.config.kubelet.unit, Time::now_utc());
        if outcome.as_ref().is_err_and(|problem| problem.reason == Reason::LeaseStale) {
            self.check_trust(cx, login, last_trust_check)?;
            if let (Ok(cluster), Some(url)) = (&login.cluster, &login.kubelets_server) {
                cx.block_on(check_kubelets_server(cx.host, cluster, url, cx.counters))?;
            }
        }
        outcome?;
        if self.lacks_pod_network {
            check_is_still_ready(cx, name, login)?;
        }
        Ok(())
    }

    /// One cause of a stale Lease is that the API server has moved to a CA which kubelet's
    /// kubeconfig lacks. This fails if that is so.
    fn check_trust(&mut self, cx: &Context, login: &Login, last: Option<TrustCheck>) -> Result<()> {
        let (Ok(cluster), Some(files)) = (&login.cluster, &login.kubelet_trust) else {
            return Ok(());
        };
        let kubelet_cas = files.trust.by_certificate.server.clone();
        let cluster_cas = fingerprints(&cluster.roots);
        let outcome = match last {
            Some(last) if last.kubelet_cas == kubelet_cas && last.cluster_cas == cluster_cas => {
                last.outcome
            }
            _ => cx.block_on(files.check_verifies_server(cluster, cx.counters)),
        };
        self.trust_check = Some(TrustCheck { kubelet_cas, cluster_cas, outcome: outcome.clone() });
        outcome
    }
}

fn check_is_still_ready(cx: &Context, name: &NodeName, login: &Login) -> Result<()> {
    let Some(node) = cx.block_on(login.client(cx)?.node(name.as_str()))? else { return Ok(()) };
    match node.not_ready.map(|not_ready| not_ready.judge(node.created)) {
        Some(Unreadiness::NoLongerReady(problem)) => Err(problem),
        _ => Ok(()),
    }
}

/// One cause of a failed handshake is a `[cluster] ca` that is not this cluster's.
fn explain(cx: &Context, login: &Login, failure: Problem) -> Problem {
    if failure.reason == Reason::TlsFailed
        && let (Ok(cluster), Some(files), Some(bundle)) =
            (&login.cluster, &login.kubelet_trust, &cx.config.cluster.ca)
        && let Err(cause) =
            cx.block_on(files.check_bundle_verifies_server(cluster, bundle, cx.counters))
    {
        return cause;
    }
    failure
}

/// Asks for the Lease. If the server refuses kubelet's certificate, the certificate step is told.
fn fetch(cx: &Context, name: &NodeName, login: &Login) -> Result<Option<OwnLease>> {
    let lease = cx.block_on(login.client(cx)?.own_lease(name.as_str()));
    if let Err(problem) = &lease
        && problem.reason == Reason::ApiUnauthorized
        && let Some(fingerprint) = &login.certificate
    {
        cx.send(Request::CheckRefusedCertificate(fingerprint.clone()));
    }
    lease
}
