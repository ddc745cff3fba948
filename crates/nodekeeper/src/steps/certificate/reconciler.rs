//! Looks after a certificate that is ours to keep: repair, renewal, restart, and the condition that
//! sums them up.

use std::path::Path;
use std::time::{Duration, SystemTime};

use nodekeeper_core::cert::renewal::{IssuerKind, Next, Situation};
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, text};

use super::checks::Checks;
use super::progress::Progress;
use super::request::Attempt;
use super::restart::{self, Restarter};
use super::state::StateFile;
use super::{Observed, repair};
use crate::node::credentials::dates;
use crate::node::recovery;
use crate::node::trust::{self, Cluster};
use crate::runtime::{POLL, Report};

#[derive(Default)]
pub struct CertificateReconciler {
    attempt: Attempt,
    checks: Checks,
    restarter: Restarter,
    inputs: Option<Inputs>,
    /// `nodekeeper renew` was run, and its CSR is not out yet.
    pub asked: bool,
    pub renewals: u64,
}

/// When one of these changes, what failed before is worth trying again at once.
#[derive(PartialEq)]
struct Inputs {
    cluster: Option<Cluster>,
    valid: Option<String>,
    recovery_files: [Option<SystemTime>; 2],
    assets_ready: Option<bool>,
}

impl CertificateReconciler {
    pub fn keep(
        &mut self,
        observed: &mut Observed,
        state: &mut StateFile,
        report: &mut Report,
    ) -> Condition {
        let cx = observed.cx;
        restart::observe(observed, state);
        let repaired = repair::all(observed, state);
        self.reconsider(observed, state);
        let progress = self.renew(observed, state, report);
        let restarted = self.restarter.start_if_due(observed, state, report);

        match observed.ca_end().and_then(|end| trust::ca_trouble(end, cx.now)) {
            Some(problem) if problem.reason == Reason::CaExpired => {
                return Condition::failed(problem);
            }
            warning => report.warnings.extend(warning),
        }
        report.working |= matches!(progress, Some(Progress::Waiting(_)));
        let Some(pair) = observed.valid() else {
            return match progress {
                Some(Progress::Waiting(problem)) if observed.pair().is_none() => {
                    Condition::waiting(problem)
                }
                Some(Progress::Waiting(problem) | Progress::Stuck(problem)) => {
                    Condition::failed(problem.about(observed.lack().1))
                }
                None => Condition::ok(Reason::WouldChange, observed.lack().1),
            };
        };
        report.warnings.extend(match (&observed.cluster, &cx.config.certificate.ca_key) {
            _ if observed.recovery.is_empty() => Some(recovery::no_recovery()),
            (Ok(cluster), Some(path)) => cluster.signer(cx.host, path).err(),
            _ => None,
        });
        let finding = match (&progress, &observed.cluster) {
            (Some(Progress::Waiting(problem)), _) => return Condition::waiting(problem.clone()),
            (Some(Progress::Stuck(problem)), _) | (None, Err(problem)) => Some(problem.clone()),
            (None, Ok(cluster)) => self.checks.start_if_due(
                cx,
                cluster,
                pair,
                (observed.name, observed.identity),
                report,
            ),
        };
        let ok =
            format!("the client certificate is valid until {}", text::timestamp(pair.not_after()));
        let trouble = restarted.err().or(finding).or(repaired.err());
        trouble.map_or(Condition::ok(Reason::CertificateValid, ok), Condition::degraded)
    }

    /// Forgets a CSR, a pause or a backoff that events have overtaken.
    fn reconsider(&mut self, observed: &Observed, state: &mut StateFile) {
        let (cx, current) = (observed.cx, observed.pair().map(dates));
        let fingerprint = current.as_ref().map(|dates| dates.fingerprint.clone());
        let is_fresh =
            |current| !observed.policy.is_due(current, cx.now) && state.stopgap != fingerprint;
        let is_renewed = observed.valid().is_some() && current.as_ref().is_some_and(is_fresh);
        state.pending.take_if(|pending| {
            let is_installed = observed.pair().is_some_and(|pair| pending.key.matches(pair.leaf()));
            is_installed
                || pending.node != *observed.name
                || (is_renewed && pending.replaces != fingerprint)
        });
        let before = self.inputs.as_ref().and_then(|inputs| inputs.cluster.as_ref());
        let clusters = before.zip(observed.cluster.as_ref().ok());
        let has_new_ca = clusters.is_some_and(|(before, cluster)| before.roots != cluster.roots);
        state.cooldown.take_if(|cooldown| {
            let is_outdated = cooldown.fingerprint != fingerprint || cooldown.is_ahead_of(cx.now);
            let may_be_cured = cooldown.why.is_some() && (cx.reloaded || has_new_ca);
            is_outdated || may_be_cured || self.asked
        });

        let modified = |path: &Path| cx.host.metadata(&cx.host.follow(path))?.modified().ok();
        let config = &cx.config.certificate;
        let inputs = Some(Inputs {
            cluster: observed.cluster.clone().ok(),
            valid: observed.valid().and(fingerprint),
            recovery_files: [
                modified(&config.bootstrap_kubeconfig),
                config.ca_key.as_deref().and_then(modified),
            ],
            assets_ready: cx.facts.assets_ready.filter(|_| observed.valid().is_none()),
        });
        if cx.reloaded {
            self.checks = Checks::default();
        }
        if self.asked || cx.reloaded || inputs != self.inputs {
            (self.attempt, self.inputs) = (Attempt::default(), inputs);
            self.checks.reconsider();
        }
    }

    /// Returns `None` if no certificate is needed.
    fn renew(
        &mut self,
        observed: &mut Observed,
        state: &mut StateFile,
        report: &mut Report,
    ) -> Option<Progress> {
        let (cx, current) = (observed.cx, observed.valid().map(dates));
        let is_stopgap = current
            .as_ref()
            .is_some_and(|current| state.stopgap.as_ref() == Some(&current.fingerprint));
        let urgent = std::mem::take(&mut self.asked) || is_stopgap || state.pending.is_some();
        // Signing with the CA key takes no network and no time, so readiness waits for it.
        let is_offline = self.attempt.credential(observed) == Some(IssuerKind::CaKey);
        if !is_offline {
            cx.announce_ready();
        }
        let cooldown = state.cooldown.as_ref().filter(|_| !is_offline);
        let why = |state: &StateFile| state.cooldown.as_ref()?.why.clone().map(Progress::Stuck);
        if let Next::Rest(until) =
            observed.policy.next(&Situation { current: current.as_ref(), urgent, cooldown }, cx.now)
        {
            report.again = Duration::try_from(until - cx.now).unwrap_or(POLL);
            self.attempt = Attempt::default();
            return why(state).or(current.is_none().then(|| Progress::Stuck(clock_ahead())));
        }
        if let Some(plan) = cx.host.plan() {
            if self.attempt.credential(observed).is_none() {
                return Some(Progress::Stuck(observed.unrecoverable()));
            }
            plan.note(format!("get a new client certificate for {}", observed.name));
            return None;
        }

        let issued = self.attempt.advance(observed, state);
        self.renewals += u64::from(issued);
        report.again = self.attempt.wait();
        match self.attempt.progress.clone() {
            None if !issued && why(state).is_none() => Some(Progress::Waiting(Problem::new(
                Reason::CsrPending,
                "about to replace the CA key's stopgap by CSR",
                "",
            ))),
            progress => progress.or(why(state)),
        }
    }
}

fn clock_ahead() -> Problem {
    Problem::new(
        Reason::ClockSkew,
        "it was issued only moments ago",
        "set the node's clock; see `chronyc tracking`",
    )
}
