//! Keeps kubelet's client certificate valid: repairs what it can offline, renews early, and
//! recovers after expiry. Kubelet never waits for anything here that needs the API server.

pub mod access;
pub mod checks;
mod memory;
mod repair;
mod request;
mod scene;
mod uptake;
mod verify;

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use nodekeeper_core::condition::{Condition, StepName};
use nodekeeper_core::renewal::{Credential, Next, Situation};
use nodekeeper_core::{Problem, Reason, text};

use self::access::Cluster;
use self::checks::Checks;
use self::memory::Memory;
use self::request::{Attempt, Progress};
use self::scene::Scene;
use self::uptake::Restarter;
use crate::agent::{Cycle, POLL, Report, Step};
use crate::host::credentials::{dates, node_of};

/// Kubelet's own swap unlinks the current pair for a moment.
const SWAP_GRACE: Duration = Duration::from_secs(1);
/// `kubeadm reset` empties kubelet's whole directory before it removes the kubeconfig.
const RESET_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Certificate {
    memory: Option<Memory>,
    keeper: Keeper,
}

#[derive(Default)]
struct Keeper {
    attempt: Attempt,
    checks: Checks,
    restarter: Restarter,
    inputs: Option<Inputs>,
    /// `nodekeeper renew` was run, and its CSR is not out yet.
    asked: bool,
    renewals: u64,
    /// The last report made with a certificate in place, and when that went missing.
    last_sound: Option<(Report, Option<Instant>)>,
}

/// When one of these changes, what failed before is worth trying again at once.
#[derive(PartialEq)]
struct Inputs {
    cluster: Option<Cluster>,
    valid: Option<String>,
    recovery_files: [Option<SystemTime>; 2],
    assets_ready: Option<bool>,
}

impl Step for Certificate {
    fn cycle(&mut self, cx: &Cycle) -> Report {
        self.keeper.asked |= cx.renew;
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Report::waiting_for(StepName::Hostname);
        };
        let memory =
            self.memory.get_or_insert_with(|| Memory::load(cx.host, &identity.instance_id));
        let mut scene = Scene::observe(cx, identity, &pin.name);
        if let Some(report) = self.keeper.wait_out_a_gap(&scene) {
            return report;
        }

        let mut report = Report::new(Condition::waiting_for(StepName::Hostname), true);
        report.condition = match stand_back(&scene) {
            Some(condition) => {
                if condition.detail.reason == Reason::NotJoined {
                    (memory.pending, memory.hold, memory.held) = (None, None, None);
                }
                self.keeper.asked &= condition.detail.reason == Reason::WaitingForStep;
                condition
            }
            None => self.keeper.keep(&mut scene, memory, &mut report),
        };
        report
            .warnings
            .extend(memory.save(cx.host).err().into_iter().chain(memory.unreadable.clone()));
        report.gauges = scene.gauges();
        report.gauges.csr_created = memory.pending.as_ref().map(|pending| pending.created);
        report.gauges.renewals = self.keeper.renewals;
        let config = &cx.config;
        let files = [
            Some(&config.certificate.bootstrap_kubeconfig),
            config.certificate.ca_key.as_ref(),
            config.cluster.ca.as_ref(),
        ];
        report.watch = scene.credentials.watched();
        report.watch.extend(files.into_iter().flatten().map(|file| file.to_path_buf()));
        self.keeper.last_sound = scene.pair().map(|_| (report.clone(), None));
        report
    }
}

/// The condition of a node whose credentials are not ours to touch, for now or for good.
fn stand_back(scene: &Scene) -> Option<Condition> {
    let (cx, credentials) = (scene.cx, &scene.credentials);
    let not_managed = |why: &str| {
        let remedy = "none is needed; only a certificate for system:node:NAME is renewed";
        Condition {
            detail: Problem::new(Reason::CertificateNotManaged, why, remedy),
            ..Condition::ok(Reason::CertificateNotManaged, "")
        }
    };
    match (&credentials.kubeconfig, scene.pair()) {
        (Err(problem), _) => Some(Condition::failed(problem.clone())),
        (Ok(None), _) if !cx.config.cluster.join => Some(Condition::waiting(scene.not_joined())),
        _ if credentials.has_other_auth() => {
            Some(not_managed("kubelet authenticates without a client certificate"))
        }
        (_, Some(pair)) => match node_of(pair) {
            Some(name) => (name != *scene.name).then(|| Condition::waiting_for(StepName::Hostname)),
            None if cx.now < pair.not_after() => {
                Some(not_managed("kubelet's client certificate is not a node's own"))
            }
            None => {
                let remedy = "replace it where it came from; only a certificate for system:node:NAME is renewed";
                Some(Condition::failed(Problem::new(
                    Reason::CertificateExpired,
                    scene.lack().1,
                    remedy,
                )))
            }
        },
        _ if credentials.is_joined() || credentials.certified_name(cx.host).is_some() => None,
        // The certificate, the CA or the token may be among them.
        _ if cx.facts.assets_ready != Some(true) => Some(Condition::waiting_for(StepName::Assets)),
        (Ok(Some(_)), None) if is_bootstrapping(scene) => {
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

fn is_bootstrapping(scene: &Scene) -> bool {
    let host = scene.cx.host;
    host.kubelet().is_some_and(|kubelet| {
        kubelet.args.value("bootstrap-kubeconfig").is_some_and(|file| host.is_file(file.as_ref()))
    })
}

impl Keeper {
    /// Repeats the last report for a moment after the certificate vanishes, since whoever removed
    /// it may not have finished.
    fn wait_out_a_gap(&mut self, scene: &Scene) -> Option<Report> {
        let is_gap = scene.pair().is_none() && scene.credentials.kubeconfig != Ok(None);
        let (report, since) = self.last_sound.as_mut().filter(|_| is_gap)?;
        let has_store = scene.cx.host.metadata(scene.credentials.store.dir()).is_some();
        let grace =
            if has_store || scene.credentials.outside.is_some() { SWAP_GRACE } else { RESET_GRACE };
        let again = grace.checked_sub(since.get_or_insert_with(Instant::now).elapsed())?;
        Some(Report { again, working: true, ..report.clone() })
    }

    fn keep(&mut self, scene: &mut Scene, memory: &mut Memory, report: &mut Report) -> Condition {
        let cx = scene.cx;
        uptake::observe(scene, memory);
        let mut repaired =
            repair::store(scene, memory).and_then(|()| repair::kubeconfig(scene, memory));
        if scene.credentials.kubeconfig().is_none() && scene.valid().is_some() {
            repaired = repaired.and_then(|()| repair::point_at_store(scene));
        }
        self.reconsider(scene, memory);
        let progress = self.renew(scene, memory, report);
        let restarted = self.restarter.tend(scene, memory, report);

        let ca_end = scene.cluster.as_ref().ok().and_then(|cluster| cluster.ca_end(scene.pair()));
        match ca_end.and_then(|end| access::ca_trouble(end, cx.now)) {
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
        let is_lifted = self.asked || cx.reloaded;
        memory.hold.take_if(|hold| {
            let is_outdated = hold.fingerprint != fingerprint || hold.is_ahead_of(cx.now);
            is_outdated || self.asked || (is_lifted && hold.why.is_some())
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
        if is_lifted || inputs != self.inputs {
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
        // The CA key needs no network and no pause, so kubelet may as well start with its work.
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
