//! Learns which instance this is, and makes the AWS clients for the other steps.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::config::{Config, IpFamily};
use nodekeeper_core::identity::{Identity, InstanceId};
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::{Aws, Imds, Options};

use crate::node::identity::{IdentityRecord, aws_options, stored_identity};
use crate::node::last_config::ConfigRecord;
use crate::runtime::{Context, PeriodicTask, Report, Request, Step};

/// How often IMDS is asked again.
const REFRESH: Duration = Duration::from_secs(300);
/// How long IMDS is waited for at the start, before the stored identity is used.
const WAIT_FOR_IMDS: Duration = Duration::from_millis(500);
/// Once IMDS has answered, this many failures in a row are not reported.
const TOLERATED_FAILURES: u32 = 2;

#[derive(Default)]
pub struct Identify {
    clients: Option<Clients>,
    started: Option<Instant>,
    document: DocumentReader,
    addresses: AddressReader,
    role: PeriodicTask<String>,
    /// Set while IMDS says that the instance has no instance profile.
    no_role: Option<Problem>,
    /// Why the identity could not be saved.
    save_failure: Option<Problem>,
    /// Whether to record the configuration, for `run --fall-back`.
    records_config: bool,
    recorded_config: Option<(InstanceId, Arc<Config>)>,
}

#[derive(Clone)]
struct Clients {
    options: Options,
    imds: Imds,
}

impl Step for Identify {
    fn reconcile(&mut self, cx: &Context) -> Report {
        for request in cx.requests {
            if let Request::ReadAddresses { asked_at } = request {
                self.addresses.read_again(*asked_at);
            }
        }
        match self.clients(cx) {
            Ok(clients) => self.identify(cx, &clients),
            Err(problem) => {
                let is_known = cx.facts.identity.is_some();
                Report::new(Condition::troubled(problem, is_known), is_known)
            }
        }
    }
}

impl Identify {
    /// For the daemon. A command that runs once may have been given a file just to try it.
    pub fn recording_config() -> Self {
        Self { records_config: true, ..Self::default() }
    }

    /// Made at the first run, and again after a reload. New clients ask everything again.
    fn clients(&mut self, cx: &Context) -> Result<Clients> {
        if cx.reloaded {
            self.clients = None;
        }
        if let Some(clients) = &self.clients {
            return Ok(clients.clone());
        }
        let options = aws_options(cx.host, &cx.config)?;
        let imds = Imds::new(&options, cx.counters.clone())?;
        self.document.task = PeriodicTask::default();
        self.addresses.task = PeriodicTask::default();
        self.role = PeriodicTask::default();
        Ok(self.clients.insert(Clients { options, imds }).clone())
    }

    fn identify(&mut self, cx: &Context, clients: &Clients) -> Report {
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();
        self.collect_role();
        let fresh = self.document.collect(cx);

        let mut known = fresh.clone().or(cx.facts.identity.clone());
        if known.is_none() && (self.document.problem.is_some() || waited >= WAIT_FOR_IMDS) {
            known = stored_identity(cx.host);
        }
        let mut needs_role = false;
        if let Some(identity) = &mut known {
            if cx.facts.instance_id().is_some_and(|last| *last != identity.instance_id) {
                // The last reading of the addresses went with the other instance's identity.
                self.addresses = AddressReader::default();
            }
            self.addresses.collect_into(identity);
            let aws = self.publish(cx, identity, clients);
            // Even if no asset needs the role, the cloud provider on this node will.
            needs_role = !aws.has_static_credentials();
        }
        // The disk is written only now, so that the other steps need not wait for it.
        if let Some(identity) = fresh {
            self.save_failure = save_identity(cx, identity).err();
        }
        if let Some(identity) = &known {
            self.record_config(cx, &identity.instance_id);
        }

        let mut report = Report::new(self.document.condition(cx, known.as_ref()), known.is_some());
        report.again = self.start_requests(cx, &clients.imds, needs_role);
        if let Some(rest_of_wait) = WAIT_FOR_IMDS.checked_sub(waited) {
            report.again = report.again.min(rest_of_wait);
        }
        report.working =
            self.document.task.is_out() || self.role.is_out() || self.addresses.task.is_out();
        report.warnings.extend(self.no_role.clone());
        report.warnings.extend(self.save_failure.clone());
        report.warnings.extend(clients.options.unused_variables());
        // There may be one for each asset, and `config check` lists them all.
        report.warnings.extend(cx.config.warnings().into_iter().next());
        report
    }

    /// Starts the requests that are due, and returns how long it is until the next one.
    fn start_requests(&mut self, cx: &Context, imds: &Imds, needs_role: bool) -> Duration {
        let client = imds.clone();
        self.document.task.start_if_due(cx, || async move { client.primary_identity().await });
        let mut wait = self.document.task.wait();
        if !self.document.has_answered {
            return wait;
        }

        let client = imds.clone();
        self.addresses.task.start_if_due(cx, || async move { client.addresses().await });
        wait = wait.min(self.addresses.task.wait());
        if needs_role {
            let client = imds.clone();
            self.role.start_if_due(cx, || async move { client.role().await });
            wait = wait.min(self.role.wait());
        }
        wait
    }

    fn collect_role(&mut self) {
        let Some(answer) = self.role.collect(REFRESH) else { return };
        self.no_role = match answer {
            Err(problem) if problem.reason == Reason::NoInstanceProfile => Some(problem),
            // Any other failure of IMDS is reported with the identity document.
            _ => None,
        };
    }

    /// Tells the other steps, if this is news to them. Returns the AWS clients that they use.
    fn publish(&self, cx: &Context, identity: &Identity, clients: &Clients) -> Aws {
        let is_same_instance = cx.facts.instance_id() == Some(&identity.instance_id);
        let aws = match &cx.facts.aws {
            Some(aws) if is_same_instance && !cx.reloaded => aws.clone(),
            _ => Aws::new(
                &clients.options,
                clients.imds.clone(),
                identity.region.clone(),
                cx.counters.clone(),
            ),
        };
        let is_news = cx.reloaded
            || cx.facts.identity.as_ref() != Some(identity)
            || cx.facts.addresses_read_after != self.addresses.read_after;
        if is_news {
            cx.publish_identity(identity.clone(), aws.clone(), self.addresses.read_after);
            cx.announce_ready();
        }
        aws
    }

    fn record_config(&mut self, cx: &Context, instance: &InstanceId) {
        if !self.records_config {
            return;
        }
        if let Some((recorded_for, config)) = &self.recorded_config
            && recorded_for == instance
            && Arc::ptr_eq(config, &cx.config)
        {
            return;
        }
        // A disk that cannot be written is reported by the steps that depend on it.
        if cx.host.state.save(instance, &ConfigRecord::of(&cx.config)).is_ok() {
            self.recorded_config = Some((instance.clone(), Arc::clone(&cx.config)));
        }
    }
}

fn save_identity(cx: &Context, identity: Identity) -> Result<()> {
    let instance = identity.instance_id.clone();
    let record = IdentityRecord { identity, product_uuid: cx.host.os.product_uuid() };
    cx.host.state.save(&instance, &record)
}

/// Asks IMDS for the instance's ID, zone, hostname and primary addresses.
#[derive(Default)]
struct DocumentReader {
    task: PeriodicTask<Identity>,
    /// IMDS has answered since this process started.
    has_answered: bool,
    failures_in_a_row: u32,
    /// The last failure, if it is worth reporting.
    problem: Option<Problem>,
}

impl DocumentReader {
    /// The identity, if IMDS has given one since the last run.
    fn collect(&mut self, cx: &Context) -> Option<Identity> {
        match self.task.take_answer()? {
            Ok(answer) => {
                let identity = fill_gaps(cx, answer);
                // A value that is still missing is asked for again as soon as after a failure.
                self.task.schedule_next(REFRESH, missing_value(cx, &identity).as_ref());
                self.has_answered = true;
                self.failures_in_a_row = 0;
                self.problem = None;
                Some(identity)
            }
            Err(problem) => {
                self.task.schedule_next(REFRESH, Some(&problem));
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                if !self.has_answered || self.failures_in_a_row > TOLERATED_FAILURES {
                    self.problem = Some(problem);
                }
                None
            }
        }
    }

    fn condition(&self, cx: &Context, known: Option<&Identity>) -> Condition {
        match (known, self.problem.clone()) {
            (Some(_), Some(problem)) => {
                Condition::degraded(problem.about("using the stored identity"))
            }
            (None, Some(problem)) => Condition::failed(problem),
            (Some(identity), None) if self.has_answered => match missing_value(cx, identity) {
                Some(problem) => Condition::degraded(problem),
                None => {
                    let message = format!("{} in {}", identity.instance_id, identity.zone);
                    Condition::ok(Reason::Identified, message)
                }
            },
            _ => Condition::waiting(Problem::new(Reason::Fetching, "asking IMDS", "")),
        }
    }
}

/// Takes the values that IMDS failed to give this time from what it gave earlier.
fn fill_gaps(cx: &Context, answer: Identity) -> Identity {
    let has_gaps = answer.unknown != Default::default();
    let mut earlier = cx.facts.identity.clone();
    if earlier.is_none() && has_gaps {
        earlier = stored_identity(cx.host);
    }
    answer.or_earlier(earlier.as_ref())
}

/// Why a value that this node has a use for is not known.
fn missing_value(cx: &Context, identity: &Identity) -> Option<Problem> {
    let needs_hostname = cx.facts.name.is_none() && cx.config.node.name.needs_imds_hostname();
    if needs_hostname && identity.unknown.hostname.is_some() {
        return identity.unknown.hostname.clone();
    }
    let needs_ipv6 = identity.ipv4.is_none() || cx.config.kubelet.node_ip.contains(&IpFamily::V6);
    if needs_ipv6 {
        return identity.unknown.ipv6.clone();
    }
    None
}

/// Asks IMDS for the addresses of all the instance's interfaces.
#[derive(Default)]
struct AddressReader {
    task: PeriodicTask<Vec<Ipv4Addr>>,
    /// When another step asked for a new reading, until there is one.
    open_request: Option<Instant>,
    /// The time of the last such request that has been answered.
    read_after: Option<Instant>,
    /// The last failure, while a step may be waiting for the addresses.
    problem: Option<Problem>,
}

impl AddressReader {
    /// Discards a request to IMDS that is already out, since its answer may be too old.
    fn read_again(&mut self, asked_at: Instant) {
        self.task = PeriodicTask::default();
        self.open_request = Some(asked_at);
    }

    /// Puts the answer into `identity`, if one has come. After a failure the old addresses stay.
    fn collect_into(&mut self, identity: &mut Identity) {
        match self.task.collect(REFRESH) {
            Some(Ok(addresses)) => {
                identity.addresses = Some(addresses);
                self.problem = None;
                if let Some(asked_at) = self.open_request.take() {
                    self.read_after = Some(asked_at);
                }
            }
            Some(Err(problem)) if identity.addresses.is_none() || self.open_request.is_some() => {
                self.problem = Some(problem);
            }
            Some(Err(_)) | None => {}
        }
        identity.unknown.addresses = self.problem.clone();
    }
}
