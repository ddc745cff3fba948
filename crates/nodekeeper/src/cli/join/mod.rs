//! `join`: performs what core's join machine decides, until this instance has joined once.

mod attempt;
mod control_plane;
mod kubeadm;

use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::turns::TurnWait;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::{
    Action, Credential, Join, JoinRecord, Lifecycle, Now, Observed, Stage,
};
use nodekeeper_core::status::obstacle;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::Imds;

use self::attempt::Author;
use self::kubeadm::Invocation;
use super::enrollment::{self, ANSWER_TIMEOUT, Enrollment, Progress, Steps};
use super::{Globals, Outcome, note, print};
use crate::host::Host;
use crate::node::identity::{aws_options, stored_identity};
use crate::node::join::{SeenJoined, has_kubeconfig, kubelet_has_credentials, useless_kubeconfig};
use crate::node::last_config;
use crate::report::client::Client;
use crate::runtime::{jitter, runtime};

/// How often the configuration is read again, so that a correction needs no restart.
const CONFIG_INTERVAL: Duration = Duration::from_secs(2);
const DAEMON_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// At boot the daemon starts beside this command, which is not worth a message.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

pub struct Options {
    pub again: bool,
    pub kubeadm_timeout: Duration,
}

pub fn join(globals: &Globals, options: Options) -> Result<Outcome> {
    let host = globals.host();
    // The daemon falls back in the same way.
    let config = globals.config().or_else(|problem| last_config::load(&host).ok_or(problem))?;
    if config.kubeadm.join.is_none() {
        print("nothing to do: [kubeadm] join is not set\n");
        return Ok(Outcome::Success);
    }
    if !has_kubeconfig(&host, &config)? {
        config.check_can_join()?;
    }
    let _lock = host.run_dir.lock_join()?;
    let instance = await_instance(&host);
    let record = first_record(&host, &config, &instance, options.again)?;
    let joiner = Joiner {
        globals,
        host: &host,
        config,
        config_read: Instant::now(),
        instance,
        kubeadm_timeout: options.kubeadm_timeout,
        machine: Join::resume(record),
        saved: None,
        author: Author::Unknown,
        no_credentials_at: None,
        enrollment: Enrollment::new(&host, Steps::InDaemon),
        turn_wait: TurnWait::new(Instant::now()),
        lock_failure: None,
    };
    joiner.run()?;
    Ok(Outcome::Success)
}

/// Which instance this is. On a first boot only the daemon can tell.
fn await_instance(host: &Host) -> InstanceId {
    if let Some(identity) = stored_identity(host) {
        return identity.instance_id;
    }
    let started = Instant::now();
    let mut has_printed = false;
    loop {
        let status = Client::status(host, ANSWER_TIMEOUT);
        if let Some(instance) = status.ok().and_then(|status| status.instance_id) {
            return instance;
        }
        if !has_printed && started.elapsed() >= QUIET_PERIOD {
            note("waiting for the daemon to identify this instance");
            has_printed = true;
        }
        std::thread::sleep(if has_printed { QUIET_PERIOD / 10 } else { DAEMON_POLL_INTERVAL });
    }
}

fn first_record(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    again: bool,
) -> Result<JoinRecord> {
    let has_kubeconfig = has_kubeconfig(host, config)?;
    let saved = match host.state.load::<JoinRecord>() {
        Ok(stored) => stored.and_then(|stored| stored.of(instance)),
        Err(_) if again || has_kubeconfig => None,
        // It may have said that the node was reset.
        Err(problem) => {
            let remedy = "if this node is to join, run `nodekeeper join --again`".to_owned();
            return Err(Problem { remedy, ..problem });
        }
    };
    let fresh = JoinRecord::new(Stage::WaitingForCredential, Time::now_utc());
    let record = saved.map_or(fresh.clone(), |record| record.given_kubeconfig(has_kubeconfig));
    if again && record.stage == Stage::Joined {
        note("--again is for a node that was reset; `nodekeeper status` says how this one is");
    }
    if !again || record.stage == Stage::Joined {
        return Ok(record);
    }
    let was_reset =
        record.stage == Stage::Reset || (record.has_tried() && !attempt::is_marked(host)?);
    Ok(JoinRecord { is_asked_again: true, ..if was_reset { fresh } else { record } })
}

struct Joiner<'a> {
    globals: &'a Globals,
    host: &'a Host,
    config: Config,
    config_read: Instant,
    instance: InstanceId,
    kubeadm_timeout: Duration,
    machine: Join,
    saved: Option<JoinRecord>,
    /// Of the files of the record's attempt.
    author: Author,
    /// When kubelet was last found to have no credentials anywhere.
    no_credentials_at: Option<Instant>,
    enrollment: Enrollment<'a>,
    turn_wait: TurnWait,
    /// Why the init lock could last not be closed. Each cause is logged once.
    lock_failure: Option<Reason>,
}

impl Joiner<'_> {
    /// Fails only if the disk does. The unit then starts the command again.
    fn run(mut self) -> Result<()> {
        let mut was_waiting_for_kubeadm = false;
        loop {
            self.refresh_config();
            if self.config.kubeadm.join.is_none() {
                note("stopping: [kubeadm] join has been unset");
                return enrollment::withdraw(self.host);
            }
            let node = self.observe()?;
            if node.other_kubeadm_runs && !was_waiting_for_kubeadm {
                note("waiting: another kubeadm is running");
            }
            was_waiting_for_kubeadm = node.other_kubeadm_runs;
            let action = self.machine.next(node, now());
            if action == Action::Finish {
                return self.finish();
            }
            self.perform(action)?;
        }
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Finish | Action::Save => {}
            Action::Sleep(duration) => {
                std::thread::sleep(duration);
                // Nothing is saved, so a node that proves to have joined is not recorded as waiting.
                return Ok(());
            }
            Action::ReadLifecycle => self.read_lifecycle()?,
            Action::CheckCredential => self.check_credential()?,
            Action::RequestCertificate => self.enrollment.end_pause(&self.config, ANSWER_TIMEOUT),
            Action::ReportKubeconfig => {
                self.machine.obstructed(useless_kubeconfig(&self.config), now())
            }
            Action::RunKubeadm => match self.run_kubeadm() {
                Ok(()) => self.machine.kubeadm_ended_well(now()),
                Err(problem) => self.machine.failed(problem, now()),
            },
            Action::TryControlPlane => self.try_control_plane(),
            Action::LookForNode => {
                let answer = attempt::look_for_node(self.host, &self.config, &self.instance);
                self.machine.node_looked_for(answer, now());
            }
            Action::InspectLeftovers(attempt) => {
                self.author = Author::Unknown;
                let leftovers = attempt::inspect(self.host, &self.config, &self.instance, &attempt);
                self.machine.leftovers_inspected(leftovers, now());
            }
            Action::ClearUp(attempt) => {
                match attempt::clear_up(self.host, &self.config, &attempt, self.author) {
                    Ok(()) => self.machine.cleared_up(now()),
                    Err(problem) => self.machine.failed(problem, now()),
                }
            }
        }
        self.save()
    }

    /// An invalid configuration changes nothing, as in the daemon, which reports it.
    fn refresh_config(&mut self) {
        if self.config_read.elapsed() < CONFIG_INTERVAL {
            return;
        }
        self.config_read = Instant::now();
        if let Ok(config) = self.globals.config() {
            self.config = config;
        }
    }

    /// The files are looked at last: once the node is ready, a kubeconfig from the image has gone,
    /// and once another kubeadm has ended, all that it wrote is there.
    fn observe(&mut self) -> Result<Observed> {
        let is_ready = Client::status(self.host, ANSWER_TIMEOUT).is_ok_and(|status| status.ready);
        let other_kubeadm_runs = self.host.processes.kubeadm().is_some();
        let has_file = self.host.files.exists(&self.config.kubelet.kubeconfig)?;
        let has_credentials = self.has_credentials(has_file)?;
        let has_attempt_mark = attempt::is_marked(self.host)?;
        Ok(Observed {
            is_control_plane: self.config.kubeadm.joins_control_plane(),
            wait_for_service: self.config.kubeadm.wait_for_service,
            is_ready,
            has_kubeconfig: has_file || has_credentials,
            has_credentials,
            was_seen_joined: self.host.state.load_own::<SeenJoined>(&self.instance).is_some(),
            has_attempt_mark,
            other_kubeadm_runs,
            has_passed_preflight: control_plane::has_passed_preflight(
                self.host,
                self.machine.record(),
            )?,
            is_set_up: control_plane::is_set_up(self.host, &self.config, self.machine.record())?,
        })
    }

    /// To look for a kubeconfig elsewhere takes a run of `systemctl`, which is too much for each look.
    fn has_credentials(&mut self, has_file: bool) -> Result<bool> {
        if !has_file && self.no_credentials_at.is_some_and(|at| at.elapsed() < CONFIG_INTERVAL) {
            return Ok(false);
        }
        let has_credentials = kubelet_has_credentials(self.host, &self.config)?;
        self.no_credentials_at = if has_credentials { None } else { Some(Instant::now()) };
        Ok(has_credentials)
    }

    fn read_lifecycle(&mut self) -> Result<()> {
        self.machine.lifecycle_read(target_lifecycle(self.host, &self.config), now());
        if self.machine.record().was_out_of_service {
            enrollment::withdraw(self.host)?;
        }
        Ok(())
    }

    fn check_credential(&mut self) -> Result<()> {
        if let Err(problem) = self.config.check_can_join() {
            self.machine.failed(problem, now());
            return Ok(());
        }
        enrollment::begin(self.host)?;
        let credential = match self.enrollment.look(&self.config) {
            Progress::Enrolled => Credential::Accepted,
            Progress::Waiting(waiting) => {
                self.enrollment.wait(&waiting);
                if waiting.obstacle().is_some_and(needs_new_request) {
                    Credential::Refused
                } else {
                    Credential::Pending
                }
            }
        };
        self.machine.credential_checked(credential, now());
        Ok(())
    }

    fn run_kubeadm(&mut self) -> Result<()> {
        let invocation = Invocation::prepare(self.host, &self.config)?;
        invocation.check_runtime(self.host, &self.config)?;
        let attempt = attempt::begin(self.host, &self.config, &invocation.ca_path)?;
        self.author = Author::OwnKubeadm;
        self.machine.kubeadm_starts(attempt, now());
        self.save()?;
        let root = self.globals.root.as_deref();
        let outcome = invocation.run(root, self.kubeadm_timeout, |pid| {
            if self.host.processes.kubeadm_other_than(pid).is_some() {
                self.machine.other_kubeadm_seen();
            }
        });
        if let Err(failure) = outcome {
            // Of a runtime that has stopped since, kubeadm says only that kubelet does not answer.
            invocation.check_runtime(self.host, &self.config)?;
            return Err(failure);
        }
        attempt::flush(self.host, &self.config, &invocation.ca_path)
    }

    /// Saves the record and says what is new, if it has changed.
    fn save(&mut self) -> Result<()> {
        let record = self.machine.record();
        if self.saved.as_ref() == Some(record) {
            return Ok(());
        }
        self.host.state.save(&self.instance, record)?;
        if record.is_final() {
            attempt::unmark(self.host)?;
        }
        let is_news = self.saved.as_ref().is_none_or(|saved| {
            saved.problem() != record.problem() || saved.failures != record.failures
        });
        if let Some(problem) = record.problem()
            && is_news
            && (record.trouble().is_some() || problem.reason == Reason::WaitingForService)
        {
            note(format_args!("not joined yet: {}", obstacle::to_join(problem).describe()));
        }
        self.saved = Some(record.clone());
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let was_joining = self.saved.is_some();
        if was_joining && self.machine.record().stage == Stage::Reset {
            enrollment::withdraw(self.host)?;
        }
        self.save()?;
        match self.machine.record().problem() {
            Some(problem) => print(format_args!("nothing to do: {problem}\n")),
            None => print("the node has joined\n"),
        }
        Ok(())
    }
}

/// After a denial the daemon soon asks again by itself. After any other refusal it pauses for long.
fn needs_new_request(problem: &Problem) -> bool {
    problem.reason != Reason::CsrDenied && obstacle::ends_enrollment(problem)
}

fn target_lifecycle(host: &Host, config: &Config) -> Result<Lifecycle> {
    runtime()?.block_on(imds(host, config)?.target_lifecycle())
}

fn imds(host: &Host, config: &Config) -> Result<Imds> {
    Imds::new(&aws_options(host, config)?, Counters::default())
}

fn now() -> Now {
    Now { wall: Time::now_utc(), monotonic: Instant::now(), jitter: jitter() }
}
