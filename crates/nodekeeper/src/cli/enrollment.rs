//! Follows the certificate step as it gets the node's first certificate, for `enroll` and `join`.

use std::path::Path;
use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::status::condition::{Condition, State};
use nodekeeper_core::status::{Status, obstacle};
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::Pair;
use nodekeeper_net::Counters;
use nodekeeper_net::kube::Auth;

use super::{note, one_shot};
use crate::host::{FileSpec, Host};
use crate::node::credentials::{KubeletCredentials, filled};
use crate::node::enrollment::{DISCOVERY_FILE, ENROLL_MARK, is_outdated};
use crate::node::trust::Cluster;
use crate::report::client::Client;
use crate::runtime::{Agent, runtime};

/// How long the agent is given to answer one request.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The longer pause after a failed request to the API server.
const API_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Has the certificate step get a certificate, though kubelet has no kubeconfig.
pub fn begin(host: &Host) -> Result<()> {
    host.files.write_own(Path::new(ENROLL_MARK), b"", &FileSpec::PUBLIC)
}

/// Undoes [`begin`]. A certificate that has been issued stays in kubelet's store.
pub fn withdraw(host: &Host) -> Result<()> {
    host.files.remove(Path::new(ENROLL_MARK))?;
    host.files.remove(Path::new(DISCOVERY_FILE))
}

/// Where the steps run.
#[derive(Clone, Copy)]
pub enum Steps<'a> {
    InDaemon,
    InThisProcess(&'a Agent),
}

/// What one look at the enrollment shows.
pub enum Progress {
    /// The node is ready, and the API server accepts the certificate that the discovery file names.
    Enrolled,
    Waiting(Waiting),
}

pub struct Waiting {
    obstacle: Option<Condition>,
    /// How long to wait before the next look.
    pub pause: Duration,
}

impl Waiting {
    pub fn obstacle(&self) -> Option<&Problem> {
        Some(&self.obstacle.as_ref()?.detail)
    }
}

pub struct Enrollment<'a> {
    host: &'a Host,
    steps: Steps<'a>,
    started: Instant,
    has_replaced_refused: bool,
    last_printed: Option<(State, Reason)>,
}

impl<'a> Enrollment<'a> {
    pub fn new(host: &'a Host, steps: Steps<'a>) -> Self {
        let started = Instant::now();
        Self { host, steps, started, has_replaced_refused: false, last_printed: None }
    }

    pub fn look(&mut self, config: &Config) -> Progress {
        let status = self.status();
        // A boot is kept waiting for moments, and a long wait costs little.
        let pause = (self.started.elapsed() / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let obstacle = obstacle_in(&status, self.started.elapsed());
        // kubeadm takes the node's name from the hostname, so the node must be ready as well.
        if !status.is_ok_and(|status| status.ready) || is_outdated(self.host, config) {
            return Progress::Waiting(Waiting { obstacle, pause });
        }
        let confirmed = match self.certificate(config) {
            Ok(Some(pair)) => self.present_to_api_server(config, &pair),
            Ok(None) => return Progress::Waiting(Waiting { obstacle, pause }),
            Err(problem) => Err(problem),
        };
        let Err(problem) = confirmed else { return Progress::Enrolled };
        // The store may hold a certificate of an earlier cluster.
        if problem.reason == Reason::ApiUnauthorized && !self.has_replaced_refused {
            self.has_replaced_refused = true;
            self.request_renewal(ANSWER_TIMEOUT);
        }
        let obstacle = obstacle.or(Some(Condition::failed(problem)));
        Progress::Waiting(Waiting { obstacle, pause: API_RETRY_PAUSE })
    }

    /// Says what is in the way, if that is news, and sleeps until the next look is due.
    pub fn wait(&mut self, waiting: &Waiting) {
        if let Some(obstacle) = &waiting.obstacle
            && self.last_printed != Some((obstacle.state, obstacle.detail.reason))
        {
            note(format_args!("waiting: {}", obstacle.describe()));
            self.last_printed = Some((obstacle.state, obstacle.detail.reason));
        }
        std::thread::sleep(waiting.pause);
    }

    /// After a denial the step pauses for long. A request for a renewal ends the pause.
    pub fn end_pause(&self, config: &Config, timeout: Duration) {
        if !matches!(self.certificate(config), Ok(Some(_))) {
            self.request_renewal(timeout);
        }
    }

    fn status(&self) -> Result<Status> {
        match self.steps {
            Steps::InDaemon => Client::status(self.host, ANSWER_TIMEOUT),
            Steps::InThisProcess(agent) => Ok(agent.shared.status()),
        }
    }

    /// The outcome is not needed here, since it shows in the status.
    fn request_renewal(&self, timeout: Duration) {
        match self.steps {
            Steps::InDaemon => {
                let _ = Client::renew(self.host, timeout);
            }
            Steps::InThisProcess(agent) => {
                one_shot::wait_for(agent, timeout, agent.shared.renew());
            }
        }
    }

    /// The certificate that the discovery file names, unless it has expired.
    fn certificate(&self, config: &Config) -> Result<Option<Pair>> {
        let cert_dir = &config.kubelet.cert_dir;
        let credentials = KubeletCredentials::at(self.host, Path::new(DISCOVERY_FILE), cert_dir)?;
        if credentials.kubeconfig().is_none() {
            return Ok(None);
        }
        match filled(credentials.named()) {
            Some(pair) if Time::now_utc() < pair.not_after() => Ok(Some(pair.clone())),
            _ => Ok(None),
        }
    }

    /// Makes a request that changes nothing. Any answer shows that the certificate is accepted.
    fn present_to_api_server(&self, config: &Config, pair: &Pair) -> Result<()> {
        let cluster = Cluster::find(self.host, config, None)?;
        let client = cluster.client(Auth::Certificate(pair.to_pem()), &Counters::default())?;
        runtime()?.block_on(client.may(Right::SEND_CSR))?;
        Ok(())
    }
}

/// The condition of the step that is in the way, or the reason that there is no status.
fn obstacle_in(status: &Result<Status>, waited: Duration) -> Option<Condition> {
    match status {
        Ok(status) => Some(obstacle::to_enrollment(status)?.condition.clone()),
        Err(problem) => Some(obstacle::without_status(problem.clone(), waited)),
    }
}
