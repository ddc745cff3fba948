//! `enroll`: asks the certificate step, in the daemon or in this process, for the node's first
//! certificate, and waits for it.

use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::status::obstacle;
use nodekeeper_core::{Problem, Reason, Result, text};

use super::enrollment::{self, ANSWER_TIMEOUT, Enrollment, Progress, Steps};
use super::{Globals, Outcome, note, one_shot, print};
use crate::host::Host;
use crate::node::enrollment::DISCOVERY_FILE;
use crate::report::client::Client;

pub fn enroll(globals: &Globals, timeout: Duration) -> Result<Outcome> {
    let host = globals.host();
    let config = globals.config()?;
    let limit = TimeLimit { started: Instant::now(), timeout };
    check_preconditions(&host, &config)?;
    enrollment::begin(&host)?;
    if has_daemon(&host) {
        let enrollment = Enrollment::new(&host, Steps::InDaemon);
        enrollment.end_pause(&config, ANSWER_TIMEOUT.min(timeout));
        wait(enrollment, &config, &limit)?;
        return Ok(Outcome::Success);
    }
    let agent = one_shot::start(globals, host.clone(), &StepName::ALL)?;
    // The pause after a denial outlasts the process that was denied. A reload ends it.
    agent.shared.reload(config.clone());
    one_shot::wait_for(&agent, ANSWER_TIMEOUT, agent.shared.settled());
    if let Err(problem) =
        wait(Enrollment::new(&host, Steps::InThisProcess(&agent)), &config, &limit)
    {
        note(problem);
        agent.exit(Outcome::Failure.exit_status());
    }
    agent.exit(Outcome::Success.exit_status())
}

fn check_preconditions(host: &Host, config: &Config) -> Result<()> {
    if config.certificate.instance_identity.is_none() {
        return Err(Problem::new(
            Reason::ConfigInvalid,
            "there is no ticket to enroll with",
            "set [certificate.instance_identity] ticket, and [cluster] name",
        ));
    }
    if config.cluster.join {
        return Err(Problem::new(
            Reason::ConfigInvalid,
            "with [cluster] join = true the agent joins by itself, in place of kubeadm",
            "run `nodekeeper wait` in place of `enroll`",
        ));
    }
    let kubeconfig = &config.kubelet.kubeconfig;
    if host.files.exists(kubeconfig)? {
        return Err(Problem::new(
            Reason::AlreadyJoined,
            format!("the node has joined already: {kubeconfig} exists"),
            "to join again, run `kubeadm reset` first",
        ));
    }
    if config.cluster.server.is_none() || config.cluster.ca.is_none() {
        return Err(Problem::new(
            Reason::ConfigInvalid,
            "nothing says where the API server is, or which CA to trust",
            "set [cluster] server and ca",
        ));
    }
    Ok(())
}

/// Whether a daemon is running or starting.
fn has_daemon(host: &Host) -> bool {
    match Client::status(host, ANSWER_TIMEOUT) {
        // A daemon holds the lock a moment before it listens.
        Err(problem) if problem.reason == Reason::AgentNotRunning => {
            host.run_dir.lock().is_err_and(|problem| problem.reason == Reason::AgentRunning)
        }
        _ => true,
    }
}

/// Polls until the node is enrolled, the time runs out, or only an operator can help.
fn wait(mut enrollment: Enrollment, config: &Config, limit: &TimeLimit) -> Result<()> {
    while let Progress::Waiting(waiting) = enrollment.look(config) {
        if let Some(problem) = waiting.obstacle()
            && obstacle::ends_enrollment(problem)
        {
            return Err(problem.clone().about("not enrolled"));
        }
        limit.check(waiting.obstacle())?;
        enrollment.wait(&waiting);
    }
    print(format_args!("enrolled: now run `kubeadm join --discovery-file {DISCOVERY_FILE}`\n"));
    Ok(())
}

struct TimeLimit {
    started: Instant,
    timeout: Duration,
}

impl TimeLimit {
    /// Once the time has run out, fails with what is in the way.
    fn check(&self, obstacle: Option<&Problem>) -> Result<()> {
        if self.started.elapsed() < self.timeout {
            return Ok(());
        }
        let problem = obstacle.cloned().unwrap_or_else(|| {
            let remedy = "run `systemctl reload nodekeeper`";
            Problem::new(Reason::RequestTimedOut, "the daemon has not taken it up", remedy)
        });
        Err(problem.about(format_args!("not enrolled after {}", text::span(self.timeout))))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use nodekeeper_core::instance_identity::proof;

    use super::*;
    use crate::cli::args::{Args, Command};

    /// The token is tried, at the latest, at the first poll after an unanswered proof has expired.
    #[test]
    fn the_default_timeout_leaves_time_to_fall_back_on_a_token() {
        let Command::Enroll { timeout } = Args::parse_from(["nodekeeper", "enroll"]).command else {
            panic!("another command was parsed");
        };
        assert!(timeout >= proof::MAX_AGE + Duration::from_secs(120));
    }
}
