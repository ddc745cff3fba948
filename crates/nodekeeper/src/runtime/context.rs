//! What a step is given for one run, and how it talks to the other steps.

use std::sync::Arc;
use std::time::Instant;

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::status::Status;
use nodekeeper_core::status::cluster::{EventKind, NodeEvent};
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Fingerprint, Time};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::Aws;
use tokio::runtime::Handle;

use super::{Facts, Gauges, SharedState};
use crate::host::Host;
use crate::host::files::watch::Changes;

/// What one step asks of another. It is delivered once, in that step's next run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// To the identity step: ask IMDS for the instance's addresses again.
    ReadAddresses { asked_at: Instant },
    /// To the certificate step: the API server has refused this client certificate.
    CheckRefusedCertificate(Fingerprint),
}

impl Request {
    pub(super) fn recipient(&self) -> StepName {
        match self {
            Self::ReadAddresses { .. } => StepName::Identity,
            Self::CheckRefusedCertificate(_) => StepName::Certificate,
        }
    }
}

/// Everything one run may use.
pub struct Context<'a> {
    pub host: &'a Host,
    pub config: Arc<Config>,
    /// As they were when the run began.
    pub facts: Facts,
    pub now: Time,
    /// SIGHUP: forget backoffs and look at every source again.
    pub reloaded: bool,
    /// `nodekeeper renew`.
    pub renew: bool,
    /// From other steps, oldest first.
    pub requests: &'a [Request],
    /// Which of the files in the step's last [`Report::watch`](super::Report::watch) have changed.
    pub changes: &'a Changes,
    /// For requests to servers that should go on after the run has ended.
    pub runtime: &'a Handle,
    pub counters: &'a Counters,
    pub(super) shared: &'a Arc<SharedState>,
    pub(super) step: StepName,
}

impl Context<'_> {
    pub fn with_config(&self, config: Config) -> Self {
        Self { config: Arc::new(config), facts: self.facts.clone(), ..*self }
    }

    /// Waits for a request to a server, which must have a time limit.
    pub fn block_on<T>(&self, request: impl Future<Output = T>) -> T {
        self.shared.heartbeat(self.step);
        self.runtime.block_on(request)
    }

    /// A function that has this step run again, for use on any thread.
    pub fn waker(&self) -> impl Fn() + Clone + Send + Sync + 'static {
        let shared = Arc::clone(self.shared);
        let step = self.step;
        move || shared.wake(step)
    }

    /// Says that kubelet need not wait for the rest of this run.
    pub fn announce_ready(&self) {
        self.shared.mark_ready(self.step);
    }

    pub fn has_step(&self, step: StepName) -> bool {
        self.shared.has_step(step)
    }

    /// As the routes would give it.
    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// Those of that step's last report.
    pub fn gauges(&self, step: StepName) -> Gauges {
        self.shared.gauges(step)
    }

    /// Adds to the count of client certificates obtained by CSR, which no step can lower.
    pub fn count_renewals(&self, count: u64) {
        self.shared.count_renewals(count);
    }

    /// Notes something for `kubectl describe node`.
    pub fn add_event(&self, kind: EventKind, message: String) {
        self.shared.add_event(NodeEvent { kind, message, time: Time::now_utc() });
    }

    /// The oldest event that the cluster has yet to be told of.
    pub fn take_event(&self) -> Option<NodeEvent> {
        self.shared.take_event()
    }

    pub fn send(&self, request: Request) {
        self.shared.send(request);
    }

    /// For the identity step. If this is another instance, what was known of the last is dropped.
    pub fn publish_identity(
        &self,
        identity: Identity,
        aws: Aws,
        addresses_read_after: Option<Instant>,
    ) {
        self.shared.publish(self.step, |facts| {
            if facts.instance_id().is_some_and(|known| *known != identity.instance_id) {
                *facts = Facts::default();
            }
            facts.identity = Some(identity);
            facts.aws = Some(aws);
            facts.addresses_read_after = addresses_read_after;
        });
    }

    /// For the hostname step. `None` withdraws the name.
    pub fn publish_name(&self, name: Option<PinnedName>) {
        if self.facts.name != name {
            self.shared.publish(self.step, |facts| facts.name = name);
        }
    }

    /// For the assets step.
    pub fn publish_assets_ready(&self, is_ready: bool) {
        if self.facts.assets_ready != Some(is_ready) {
            self.shared.publish(self.step, |facts| facts.assets_ready = Some(is_ready));
        }
    }
}
