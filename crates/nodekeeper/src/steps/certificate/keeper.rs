//! Looks after a certificate that is ours to keep: repair, renewal, restart, and the condition that
//! sums them up.

use std::path::Path;
use std::time::{Duration, SystemTime};

use nodekeeper_core::condition::Condition;
use nodekeeper_core::renewal::{Credential, Next, Situation};
use nodekeeper_core::{Problem, Reason, text};

use super::access::{self, Cluster};
use super::checks::Checks;
use super::memory::Memory;
use super::progress::Progress;
use super::request::Attempt;
use super::uptake::{self, Restarter};
use super::{Scene, repair};
use crate::agent::{POLL, Report};
use crate::host::credentials::dates;

#[derive(Default)]
pub struct Keeper {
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

impl Keeper {
    pub fn keep(
        &mut self,
        scene: &mut Scene,
        memory: &mut Memory,
        report: &mut Report,
    ) -> Condition {
        let cx = scene.cx;
        uptake::observe(scene, memory);
        let repaired = repair::all(scene, memory);
        self.reconsider(scene, memory);
        let progress = self.renew(scene, memory, report);
        let restarted = self.restarter.tend(scene, memory, report);

        match scene.ca_end().and_then(|end| access::ca_trouble(end, cx.now)) {
            Some(problem) if problem.reason == Reason::CaExpired => {
                return Condition::failed(problem);
            }
            warning => report.warnings.extend(warning),
        }
        report.working |= matches!(progress, Some(Progress::Waiting(_)));
        let Some(pair) = scene.valid() else {
            return match progress {
                Some(Progress::Waiting(problem)) if scene.pair().is_none() => {
                    Condition::waiting(problem)
                }
                Some(Progress::Waiting(problem) | Progress::Stuck(problem)) => {
                    Condition::failed(problem.about(scene.lack().1))
                }
                None => Condition::ok(Reason::WouldChange, scene.lack().1),
            };
        };
        report.warnings.extend(match (&scene.cluster, &cx.config.certificate.ca_key) {
            _ if scene.recovery.is_empty() => Some(access::no_recovery()),
            (Ok(cluster), Some(path)) => cluster.signer(cx.host, path).err(),
            _ => None,
        });
        let finding = match (&progress, &scene.cluster) {
            (Some(Progress::Waiting(problem)), _) => return Condition::waiting(problem.clone()),
            (Some(Progress::Stuck(problem)), _) | (None, Err(problem)) => Some(problem.clone()),
            (None, Ok(cluster)) => {
                self.checks.tend(cx, cluster, pair, (scene.name, scene.identity), report)
            }
        };
        let ok =
            format!("the client certificate is valid until {}", text::timestamp(pair.not_after()));
        let trouble = restarted.err().or(finding).or(repaired.err());
        trouble.map_or(Condition::ok(Reason::CertificateValid, ok), Condition::degraded)
    }

    /// Forgets a CSR, a pause or a backoff that events have overtaken.
    fn reconsider(&mut self, scene: &Scene, memory: &mut Memory) {
        let (cx, current) = (scene.cx, scene.pair().map(dates));
        let fingerprint = current.as_ref().map(|dates| dates.fingerprint.clone());
        let is_fresh =
            |current| !scene.policy.is_due(current, cx.now) && memory.stopgap != fingerprint;
        let is_renewed = scene.valid().is_some() && current.as_ref().is_some_and(is_fresh);
        memory.pending.take_if(|pending| {
            let is_installed = scene.pair().is_some_and(|pair| pending.key.matches(pair.leaf()));
            is_installed
                || pending.node != *scene.name
                || (is_renewed && pending.replaces != fingerprint)
        });
        let before = self.inputs.as_ref().and_then(|inputs| inputs.cluster.as_ref());
        let clusters = before.zip(scene.cluster.as_ref().ok());
        let has_new_ca = clusters.is_some_and(|(before, cluster)| before.roots != cluster.roots);
        memory.hold.take_if(|hold| {
            let is_outdated = hold.fingerprint != fingerprint || hold.is_ahead_of(cx.now);
            let may_be_cured = hold.why.is_some() && (cx.reloaded || has_new_ca);
            is_outdated || may_be_cured || self.asked
        });

        let modified = |path: &Path| cx.host.metadata(&cx.host.follow(path))?.modified().ok();
        let config = &cx.config.certificate;
        let inputs = Some(Inputs {
            cluster: scene.cluster.clone().ok(),
            valid: scene.valid().and(fingerprint),
            recovery_files: [
                modified(&config.bootstrap_kubeconfig),
                config.ca_key.as_deref().and_then(modified),
            ],
            assets_ready: cx.facts.assets_ready.filter(|_| scene.valid().is_none()),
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
        scene: &mut Scene,
        memory: &mut Memory,
        report: &mut Report,
    ) -> Option<Progress> {
        let (cx, current) = (scene.cx, scene.valid().map(dates));
        let is_stopgap = current
            .as_ref()
            .is_some_and(|current| memory.stopgap.as_ref() == Some(&current.fingerprint));
        let urgent = std::mem::take(&mut self.asked) || is_stopgap || memory.pending.is_some();
        // Signing with the CA key takes no network and no time, so readiness waits for it.
        let is_offline = self.attempt.credential(scene) == Some(Credential::CaKey);
        if !is_offline {
            cx.announce_ready();
        }
        let hold = memory.hold.as_ref().filter(|_| !is_offline);
        let why = |memory: &Memory| memory.hold.as_ref()?.why.clone().map(Progress::Stuck);
        if let Next::Rest(until) =
            scene.policy.next(&Situation { current: current.as_ref(), urgent, hold }, cx.now)
        {
            report.again = Duration::try_from(until - cx.now).unwrap_or(POLL);
            self.attempt = Attempt::default();
            return why(memory).or(current.is_none().then(|| Progress::Stuck(clock_ahead())));
        }
        if let Some(plan) = cx.host.plan() {
            if self.attempt.credential(scene).is_none() {
                return Some(Progress::Stuck(scene.unrecoverable()));
            }
            plan.note(format!("get a new client certificate for {}", scene.name));
            return None;
        }

        let issued = self.attempt.advance(scene, memory);
        self.renewals += u64::from(issued);
        report.again = self.attempt.wait();
        match self.attempt.progress.clone() {
            None if !issued && why(memory).is_none() => Some(Progress::Waiting(Problem::new(
                Reason::CsrPending,
                "about to replace the CA key's stopgap by CSR",
                "",
            ))),
            progress => progress.or(why(memory)),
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
