//! Watches whether the node has joined and does its part in the cluster, and tells the cluster how
//! the agent is doing. It changes nothing on the node, never holds kubelet up, and runs only in the
//! daemon.

mod annotation;
mod init_lock;
mod lease;
mod login;
mod own_servers;
mod recovery;
mod reporting;
mod saved_alarm;

use std::time::Instant;

use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::cause::CauseCache;
use nodekeeper_core::node::liveness::{Liveness, Observation};
use nodekeeper_core::node::membership::NotJoined;
use nodekeeper_core::node::own_servers::ServerWatch;
use nodekeeper_core::node::serving_request::{ServingRequest, ServingRequestCache};
use nodekeeper_core::status::condition::{Condition, State, StepName};
use nodekeeper_core::status::reporter::Reporter;
use nodekeeper_core::{Problem, Reason, Result};

use self::init_lock::InitLockKeeper;
pub use self::init_lock::ensure_init_lock;
use self::lease::LeaseReader;
use self::login::{Login, lacks_certificate};
use self::recovery::DailyTrial;
use crate::node::cause::CauseFinder;
use crate::node::credentials::KubeletCredentials;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::liveness::{
    check_health_port, check_runtime, has_kubelet, lost_kubeconfig, not_running,
};
use crate::node::serving::ServingCert;
use crate::node::{join, membership};
use crate::runtime::{Context, Report, Step, jitter};

#[derive(Default)]
pub struct Node {
    has_run: bool,
    is_join_recorded: bool,
    has_been_well: bool,
    liveness: Liveness,
    causes: CauseCache,
    own_servers: ServerWatch,
    lease: LeaseReader,
    init_lock: InitLockKeeper,
    reporter: Reporter,
    recovery_trial: DailyTrial,
    serving_request: ServingRequestCache,
}

impl Step for Node {
    fn reconcile(&mut self, cx: &Context) -> Report {
        cx.announce_ready();
        if !self.has_run
            && let Some(alarm) = saved_alarm::load(cx.host)
        {
            self.own_servers = ServerWatch::resuming(&alarm, Instant::now());
            self.liveness = Liveness::resuming(alarm, Instant::now());
        }
        self.has_run = true;
        if cx.reloaded {
            self.own_servers.start_over();
            self.causes = CauseCache::default();
            self.init_lock = InitLockKeeper::default();
        }
        let report = self.watch_if_joined(cx);
        saved_alarm::update(cx.host, &report.condition);
        report
    }
}

/// The node has no name until credentials that came with the image have been set aside.
fn are_own(cx: &Context, credentials: &KubeletCredentials) -> bool {
    let Some(pin) = &cx.facts.name else { return false };
    credentials.are_usable() && credentials.current_name().is_none_or(|name| name == pin.name)
}

impl Node {
    fn watch_if_joined(&mut self, cx: &Context) -> Report {
        let config = &cx.config.kubelet;
        // The hostname step reads the credentials too, and reports it if their mount hangs.
        let credentials = KubeletCredentials::read(cx.host, config);
        let mut watch = membership::watched(&cx.config);
        if let (Some(instance), Ok(credentials)) = (cx.facts.instance_id(), &credentials) {
            watch.extend(credentials.watched());
            if !self.is_join_recorded && are_own(cx, credentials) {
                self.is_join_recorded = join::note_joined(cx.host, instance);
            }
            if let Some(verdict) =
                membership::not_joined(cx.host, &cx.config, instance, credentials, cx.now)
            {
                own_servers::forget(cx);
                let withholds_health = verdict.withholds_health(&cx.config);
                return Report { watch, withholds_health, ..self.await_join(verdict) };
            }
        }
        if !has_kubelet(cx.host, config) {
            let why = format!("there is no {} to watch", config.unit);
            return Report { watch, ..self.stop_watching(not_watched(&why)) };
        }
        let (Some(pin), Ok(credentials)) = (&cx.facts.name, credentials) else {
            return Report::new(Condition::waiting_for(StepName::Hostname), true);
        };
        if let Some(problem) = lost_kubeconfig(cx.host, &credentials) {
            return self.judge(failed_now(problem));
        }
        if !credentials.is_joined() {
            let why = "kubelet is watched once the node has joined";
            return Report { watch, ..self.stop_watching(not_watched(why)) };
        }
        self.watch(cx, &pin.name, &credentials)
    }

    fn await_join(&mut self, verdict: NotJoined) -> Report {
        match verdict {
            NotJoined::Waiting(why) => self.stop_watching(Condition::waiting(why)),
            NotJoined::Trouble(why) => self.judge(failed_now(why)),
            NotJoined::Stuck(why) => self.stop_watching(Condition::degraded(why)),
        }
    }

    fn stop_watching(&mut self, condition: Condition) -> Report {
        self.has_been_well = false;
        self.liveness = Liveness::default();
        self.own_servers = ServerWatch::default();
        self.lease.start_over();
        self.init_lock = InitLockKeeper::default();
        self.reporter = Reporter::default();
        self.recovery_trial = DailyTrial::default();
        self.serving_request = ServingRequestCache::default();
        Report::new(condition, true)
    }

    fn watch(&mut self, cx: &Context, name: &NodeName, credentials: &KubeletCredentials) -> Report {
        let kubelet = EffectiveKubelet::read(cx.host, &cx.config.kubelet);
        let login = match Login::find(cx, credentials, &kubelet.settings) {
            Ok(login) => login,
            Err(problem) => return self.judge(failed_now(problem)),
        };
        let mut observation = self.observe(cx, name, &kubelet, login.as_ref());
        if observation == Observation::RunsWithoutCredential
            && lacks_certificate(cx, credentials, &kubelet.settings)
        {
            observation = Observation::LacksCertificate;
        }
        let has_failed = matches!(observation, Observation::Failed { .. });
        let mut report = self.judge(observation);
        if has_failed {
            self.add_cause(cx, name, &mut report.condition);
        } else {
            self.causes = CauseCache::default();
            self.has_been_well |= report.condition.state == State::Ok;
        }
        let Some(login) = login else { return report };

        if self.lease.take_is_of_new_node() {
            reporting::forget(&mut self.reporter, cx);
        }
        if cx.config.cluster.report {
            reporting::run(&mut self.reporter, cx, name, &login, &mut report);
        }
        self.run_background_tasks(cx, &login, report.condition.state == State::Ok);
        report.warnings.extend(self.own_servers.warnings(Instant::now()));
        report.warnings.extend(self.init_lock.warning());
        report.warnings.extend(self.recovery_trial.warnings());
        report
    }

    /// While a node is starting, the errors that kubelet and its pods log are no cause of anything.
    fn add_cause(&mut self, cx: &Context, name: &NodeName, failure: &mut Condition) {
        if !self.has_been_well && !failure.state.is_alarm() {
            return;
        }
        let finder = CauseFinder::new(cx.host, &cx.config.kubelet, name);
        let search = |fault: &Problem| finder.explain(fault);
        failure.detail = self.causes.explain(failure.detail.clone(), Instant::now(), search);
    }

    /// They start only while the cluster is seen to work. One that is starting refuses good
    /// credentials too.
    fn run_background_tasks(&mut self, cx: &Context, login: &Login, cluster_works: bool) {
        self.init_lock.collect();
        self.recovery_trial.collect(cx);
        if !cluster_works {
            return;
        }
        self.init_lock.start_if_due(cx);
        // A kubelet with a token has no certificate to recover.
        if login.certificate.is_some()
            && let Ok(cluster) = &login.cluster
        {
            self.recovery_trial.start_if_due(cx, cluster);
        }
    }

    fn judge(&mut self, observation: Observation) -> Report {
        let mut report = Report::new(self.liveness.judge(observation), true);
        if let Some(wait) = self.lease.wait(Instant::now()) {
            report.again = report.again.min(wait);
        }
        report
    }

    /// Makes the checks in order, from the container runtime outwards, up to the first that fails.
    fn observe(
        &mut self,
        cx: &Context,
        name: &NodeName,
        kubelet: &EffectiveKubelet,
        login: Option<&Login>,
    ) -> Observation {
        if let Err(problem) = self.check_process(cx, kubelet) {
            self.lease.forget_reading();
            return failed_now(problem);
        }
        let observation = match login {
            Some(login) => self.observe_servers_and_lease(cx, name, login),
            None => Observation::RunsWithoutCredential,
        };
        if !matches!(observation, Observation::RenewsLease | Observation::RunsWithoutCredential) {
            return observation;
        }
        match self.check_serving_certificate(cx, name, kubelet, login) {
            Ok(()) => observation,
            Err(problem) => failed_now(problem),
        }
    }

    /// A control-plane node's own servers come first. The Lease is read regardless, since that also
    /// shows whether kubelet's certificate is refused.
    fn observe_servers_and_lease(
        &mut self,
        cx: &Context,
        name: &NodeName,
        login: &Login,
    ) -> Observation {
        let was_down = self.own_servers.fault().is_some();
        own_servers::look_if_due(&mut self.own_servers, cx, login);
        let fault = self.own_servers.fault().cloned();
        if was_down && fault.is_none() {
            self.lease.server_came_back();
        }
        let lease = self.lease.observe(cx, name, login);
        fault.map_or(lease, failed_now)
    }

    /// Fails while kubelet waits for the cluster to issue its serving certificate.
    fn check_serving_certificate(
        &mut self,
        cx: &Context,
        name: &NodeName,
        kubelet: &EffectiveKubelet,
        login: Option<&Login>,
    ) -> Result<()> {
        let serving =
            ServingCert::read(cx.host, &cx.config.kubelet, &kubelet.args, &kubelet.settings)?;
        if !serving.is_pending(cx.now) {
            self.serving_request = ServingRequestCache::default();
            return Ok(());
        }
        let look_up = || match login.map(|login| login.client(cx)) {
            Some(Ok(client)) => {
                cx.block_on(client.serving_request(name.as_str())).unwrap_or_default()
            }
            _ => ServingRequest::Unknown,
        };
        Err(self.serving_request.get(Instant::now(), jitter(), look_up).problem())
    }

    /// The checks that need nothing outside this node.
    fn check_process(&mut self, cx: &Context, kubelet: &EffectiveKubelet) -> Result<()> {
        let unit = &cx.config.kubelet.unit;
        let runtime = cx.block_on(check_runtime(&kubelet.settings))?;
        self.lease.runtime_said(&runtime);
        let process = kubelet.process.as_ref().ok_or_else(|| not_running(unit))?;
        self.liveness.check_uptime(&process.id, unit, Instant::now())?;
        cx.block_on(check_health_port(&kubelet.settings, unit))
    }
}

fn not_watched(why: &str) -> Condition {
    Condition::ok(Reason::KubeletNotWatched, why)
}

fn failed_now(problem: Problem) -> Observation {
    Observation::Failed { problem, seen: Instant::now() }
}
