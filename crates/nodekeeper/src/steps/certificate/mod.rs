//! Keeps kubelet's client certificate valid: repairs what it can offline, renews early, and
//! recovers after expiry. Kubelet never waits for anything here that needs the API server.

mod checks;
mod install;
mod observed;
mod progress;
mod reconciler;
mod repair;
mod request;
mod restart;
mod state;
mod verify;

use std::time::{Duration, Instant};

use nodekeeper_core::status::condition::{Condition, State, StepName};
use nodekeeper_core::{Problem, Reason};

use self::observed::Observed;
use self::reconciler::CertificateReconciler;
use self::state::StateFile;
use crate::node::credentials::node_of;
use crate::runtime::{Context, Report, Step};

/// Kubelet's own swap unlinks the current pair for a moment.
const SWAP_GRACE: Duration = Duration::from_secs(1);
/// `kubeadm reset` empties kubelet's whole directory before it removes the kubeconfig.
const RESET_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Certificate {
    state: Option<StateFile>,
    reconciler: CertificateReconciler,
    gap: Gap,
}

impl Step for Certificate {
    fn reconcile(&mut self, cx: &Context) -> Report {
        self.reconciler.asked |= cx.renew;
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Report::waiting_for(StepName::Hostname);
        };
        let state =
            self.state.get_or_insert_with(|| StateFile::load(cx.host, &identity.instance_id));
        let mut observed = Observed::observe(cx, identity, &pin.name);
        if let Some(report) = self.gap.wait_out(&observed) {
            return report;
        }

        let mut report = Report::new(Condition::waiting_for(StepName::Hostname), true);
        report.condition = match stand_back(&observed) {
            Some(condition) => {
                if condition.detail.reason == Reason::NotJoined {
                    (state.pending, state.cooldown, state.loaded) = (None, None, None);
                }
                self.reconciler.asked &= condition.detail.reason == Reason::WaitingForStep;
                condition
            }
            None => self.reconciler.keep(&mut observed, state, &mut report),
        };
        report
            .warnings
            .extend(state.save(cx.host).err().into_iter().chain(state.unreadable.clone()));
        report.gauges = observed.gauges();
        report.gauges.csr_created = state.pending.as_ref().map(|pending| pending.created);
        report.gauges.renewals = self.reconciler.renewals;
        let config = &cx.config;
        let files = [
            Some(&config.certificate.bootstrap_kubeconfig),
            config.certificate.ca_key.as_ref(),
            config.cluster.ca.as_ref(),
        ];
        report.watch = observed.credentials.watched();
        report.watch.extend(files.into_iter().flatten().map(|file| file.to_path_buf()));
        self.gap.last_sound = observed.pair().map(|_| (report.clone(), None));
        report
    }
}

/// The condition of a node whose credentials are not ours to touch, for now or for good.
fn stand_back(observed: &Observed) -> Option<Condition> {
    let (cx, credentials) = (observed.cx, &observed.credentials);
    let not_managed = |why: &str| {
        let remedy = "none is needed; only a certificate for system:node:NAME is renewed";
        Condition {
            state: State::Ok,
            detail: Problem::new(Reason::CertificateNotManaged, why, remedy),
        }
    };
    match (&credentials.kubeconfig, observed.pair()) {
        (Err(problem), _) => Some(Condition::failed(problem.clone())),
        (Ok(None), _) if !cx.config.cluster.join => Some(Condition::waiting(observed.not_joined())),
        _ if credentials.has_other_auth() => {
            Some(not_managed("kubelet authenticates without a client certificate"))
        }
        (_, Some(pair)) => match node_of(pair) {
            Some(name) => {
                (name != *observed.name).then(|| Condition::waiting_for(StepName::Hostname))
            }
            None if cx.now < pair.not_after() => {
                Some(not_managed("kubelet's client certificate is not a node's own"))
            }
            None => {
                let remedy = "replace it where it came from; only a certificate for system:node:NAME is renewed";
                Some(Condition::failed(Problem::new(
                    Reason::CertificateExpired,
                    observed.lack().1,
                    remedy,
                )))
            }
        },
        _ if credentials.is_joined() || credentials.certified_name(cx.host).is_some() => None,
        // The certificate, the CA or the token may be among them.
        _ if cx.facts.assets_ready != Some(true) => Some(Condition::waiting_for(StepName::Assets)),
        (Ok(Some(_)), None) if is_bootstrapping(observed) => {
            let remedy = "if this lasts, see `journalctl -u kubelet` and `kubectl get csr`";
            Some(Condition::waiting(Problem::new(
                Reason::NotJoined,
                "kubelet is getting its first certificate",
                remedy,
            )))
        }
        _ => None,
    }
}

/// Kubelet writes its kubeconfig before it has a certificate.
fn is_bootstrapping(observed: &Observed) -> bool {
    let (host, config) = (observed.cx.host, &observed.cx.config);
    if let Some(kubelet) = host.kubelet() {
        return host.can_bootstrap(&kubelet.args);
    }
    // It may be between two starts, and a certificate in our name would lock it out for good.
    let next_name =
        || host.kubelet_next_args(&config.kubelet.unit).node_name(observed.name.as_str());
    host.is_file(&config.certificate.bootstrap_kubeconfig)
        && next_name().is_some_and(|name| name != *observed.name)
}

/// Bridges the time in which another program has removed the certificate and is not yet done.
#[derive(Default)]
struct Gap {
    /// The last report made with a certificate in place, and when that went missing.
    last_sound: Option<(Report, Option<Instant>)>,
}

impl Gap {
    /// The report to repeat, while the gap is young.
    fn wait_out(&mut self, observed: &Observed) -> Option<Report> {
        let is_gap = observed.pair().is_none() && observed.credentials.kubeconfig != Ok(None);
        let (report, since) = self.last_sound.as_mut().filter(|_| is_gap)?;
        let has_store = observed.cx.host.metadata(observed.credentials.store.dir()).is_some();
        let grace = if has_store || observed.credentials.outside.is_some() {
            SWAP_GRACE
        } else {
            RESET_GRACE
        };
        let again = grace.checked_sub(since.get_or_insert_with(Instant::now).elapsed())?;
        Some(Report { again, working: true, ..report.clone() })
    }
}
