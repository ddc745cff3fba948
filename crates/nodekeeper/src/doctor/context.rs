//! What all of the checks share: the node as it is now, and one deadline for their requests.

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::gate::GateRecord;
use nodekeeper_core::node::kubelet::{Args, Settings};
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use tokio::time::{Instant, timeout_at};

use super::TIMEOUT;
use crate::host::Host;
use crate::host::processes::Process;
use crate::node::credentials::KubeletCredentials;
use crate::node::kubelet::EffectiveKubelet;

pub struct CheckContext<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub now: Time,
    pub deadline: Instant,
    /// The running kubelet.
    pub process: Option<Process>,
    /// These two are of the running kubelet, or else of its next start.
    pub args: Args,
    pub settings: Settings,
    /// Read from where kubelet looks, which may not be where the configuration says.
    pub credentials: KubeletCredentials,
}

/// This instance and its name. There is one only if kubelet's credentials are known not to be
/// another instance's, so without it they are never presented.
#[derive(Clone, Copy)]
pub struct NamedNode<'a> {
    pub identity: &'a Identity,
    pub pin: &'a PinnedName,
}

impl<'a> NamedNode<'a> {
    pub fn name(self) -> &'a NodeName {
        &self.pin.name
    }
}

impl<'a> CheckContext<'a> {
    pub fn observe(host: &'a Host, config: &'a Config, deadline: Instant) -> Self {
        let EffectiveKubelet { process, args, settings } =
            EffectiveKubelet::read(host, &config.kubelet);
        let kubeconfig = path_in_flag(&args, "kubeconfig").unwrap_or(&config.kubelet.kubeconfig);
        let cert_dir = path_in_flag(&args, "cert-dir").unwrap_or(&config.kubelet.cert_dir);
        let credentials = match KubeletCredentials::at(host, kubeconfig, cert_dir) {
            Ok(credentials) => credentials,
            // The kubeconfig check then names the mount that hangs, and those that need it are skipped.
            Err(problem) => KubeletCredentials::unreadable(kubeconfig, cert_dir, problem),
        };
        Self { host, config, now: Time::now_utc(), deadline, process, args, settings, credentials }
    }

    /// The flags that the agent has recorded for kubelet's next start, if it has run on this instance.
    pub fn gate_record(&self, identity: &Identity) -> Option<GateRecord> {
        self.host.state.load_own(&identity.instance_id)
    }

    /// Waits for `request` until the deadline. `peer` names who is being waited for.
    pub async fn ask<T>(&self, peer: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
        match timeout_at(self.deadline, request).await {
            Ok(outcome) => outcome,
            Err(_) => Err(timed_out(peer)),
        }
    }
}

/// `None` also for a path that holds a variable, which only systemd can expand.
fn path_in_flag<'a>(args: &'a Args, flag: &str) -> Option<&'a Path> {
    let value = args.value(flag)?;
    if value.starts_with('/') && !value.contains('$') { Some(Path::new(value)) } else { None }
}

pub fn timed_out(peer: &str) -> Problem {
    Problem::new(
        Reason::RequestTimedOut,
        format!("{peer} had not answered when the {} were up", text::span(TIMEOUT)),
        "check that service, and any proxy or load balancer on the way",
    )
}
