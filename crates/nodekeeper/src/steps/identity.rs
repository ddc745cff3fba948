//! Learns which instance this is, and makes the AWS clients for the other steps.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::config::{Config, IpFamily};
use nodekeeper_core::identity::{Identity, InstanceId};
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::{Aws, Imds, Options};

use crate::node::identity::{IdentityRecord, options, stored};
use crate::node::last_config::ConfigRecord;
use crate::runtime::{Context, PeriodicTask, Report, Step};

const REFRESH: Duration = Duration::from_secs(300);
/// How long IMDS is waited for before the stored identity will do.
const GRACE: Duration = Duration::from_millis(500);
/// Once IMDS has answered, one lost reply is no alarm.
const FAILURES_BORNE: u32 = 2;

#[derive(Default)]
pub struct Identify {
    clients: Option<(Options, Imds)>,
    started: Option<Instant>,
    document: PeriodicTask<Identity>,
    role: PeriodicTask<String>,
    addresses: PeriodicTask<Vec<Ipv4Addr>>,
    has_addresses: bool,
    /// IMDS itself has said who we are.
    confirmed: bool,
    failures: u32,
    problem: Option<Problem>,
    unsaved: Option<Problem>,
    no_role: Option<Problem>,
    no_addresses: Option<Problem>,
    /// The configuration is recorded, for `run --fall-back`.
    keeps_config: bool,
    kept: Option<(InstanceId, Arc<Config>)>,
}

impl Step for Identify {
    fn reconcile(&mut self, cx: &Context) -> Report {
        self.identify(cx).unwrap_or_else(|problem| {
            let works = cx.facts.identity.is_some();
            Report::new(Condition::troubled(problem, works), works)
        })
    }
}

impl Identify {
    /// For the daemon. A command that runs once may have been given a file just to try it.
    pub fn keeping_config() -> Self {
        Self { keeps_config: true, ..Self::default() }
    }

    fn identify(&mut self, cx: &Context) -> Result<Report> {
        let (options, imds) = match self.clients.take().filter(|_| !cx.reloaded) {
            Some(clients) => clients,
            None => {
                let options = options(cx.host, &cx.config)?;
                (self.document, self.role, self.addresses) = Default::default();
                (options.clone(), Imds::new(&options, cx.counters.clone())?)
            }
        };
        self.clients = Some((options.clone(), imds.clone()));
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();

        let has_addresses =
            cx.facts.identity.as_ref().is_some_and(|known| known.addresses.is_some());
        if std::mem::take(&mut self.has_addresses) && !has_addresses {
            // Another step has withdrawn them, to have them read again.
            self.addresses = PeriodicTask::default();
        }
        let fresh = self.collect(cx);
        let gave_up = self.problem.is_some() || waited >= GRACE;
        let known = fresh.clone().or(cx.facts.identity.clone());
        let mut known = known.or_else(|| gave_up.then(|| stored(cx.host))?);
        if let (Some(identity), Some(answer)) = (&mut known, self.addresses.collect(REFRESH)) {
            self.no_addresses =
                answer.as_ref().err().filter(|_| identity.addresses.is_none()).cloned();
            identity.addresses = answer.ok().or(identity.addresses.take());
        }
        known.iter_mut().for_each(|known| known.unknown.addresses.clone_from(&self.no_addresses));
        self.has_addresses = known.as_ref().is_some_and(|known| known.addresses.is_some());
        let aws = known.as_ref().map(|identity| publish(cx, identity, &options, &imds));
        if let Some(identity) = fresh {
            let (id, product_uuid) = (identity.instance_id.clone(), cx.host.product_uuid());
            self.unsaved = cx.host.save(&id, &IdentityRecord { identity, product_uuid }).err();
        }
        if let Some(identity) = known.as_ref().filter(|_| self.keeps_config) {
            self.keep_config(cx, identity);
        }

        let mut report = Report::new(self.condition(cx, known.as_ref()), known.is_some());
        let client = imds.clone();
        self.document.start_if_due(cx, || async move { client.primary_identity().await });
        report.again = self.document.wait().min(GRACE.checked_sub(waited).unwrap_or(Duration::MAX));
        if self.confirmed {
            let client = imds.clone();
            self.addresses.start_if_due(cx, || async move { client.addresses().await });
            report.again = report.again.min(self.addresses.wait());
        }
        // Nothing here may need the role, but the cloud provider on this node will.
        if self.confirmed && aws.is_some_and(|aws| !aws.has_static_credentials()) {
            self.role.start_if_due(cx, || async move { imds.role().await });
            report.again = report.again.min(self.role.wait());
        }
        report.working = self.document.is_out() || self.role.is_out() || self.addresses.is_out();
        report.warnings.extend(self.no_role.iter().chain(&self.unsaved).cloned());
        report.warnings.extend(options.unused_variables());
        Ok(report)
    }

    fn keep_config(&mut self, cx: &Context, identity: &Identity) {
        let current = Some((identity.instance_id.clone(), Arc::clone(&cx.config)));
        let is_kept =
            |(id, config): &(_, _)| *id == identity.instance_id && Arc::ptr_eq(config, &cx.config);
        // A disk that cannot be written is reported by the steps that depend on it.
        if !self.kept.as_ref().is_some_and(is_kept)
            && cx.host.save(&identity.instance_id, &ConfigRecord::of(&cx.config)).is_ok()
        {
            self.kept = current;
        }
    }

    fn collect(&mut self, cx: &Context) -> Option<Identity> {
        if let Some(answer) = self.role.collect(REFRESH) {
            self.no_role =
                answer.err().filter(|problem| problem.reason == Reason::NoInstanceProfile);
        }
        let whole = |identity: Identity| {
            let is_whole = identity.unknown == Default::default();
            let earlier =
                cx.facts.identity.clone().or_else(|| (!is_whole).then(|| stored(cx.host))?);
            identity.or_earlier(earlier.as_ref())
        };
        let answer = self
            .document
            .collect_unless(REFRESH, |read| lack(cx, &whole(read.clone())))?
            .map(whole);
        self.failures = if answer.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.confirmed |= answer.is_ok();
        let is_alarm = !self.confirmed || self.failures > FAILURES_BORNE;
        self.problem = answer.as_ref().err().filter(|_| is_alarm).cloned();
        answer.ok()
    }

    fn condition(&self, cx: &Context, known: Option<&Identity>) -> Condition {
        match (known, self.problem.clone()) {
            (Some(_), Some(problem)) => {
                Condition::degraded(problem.about("using the stored identity"))
            }
            (None, Some(problem)) => Condition::failed(problem),
            (Some(identity), None) if self.confirmed => {
                let found = format!("{} in {}", identity.instance_id, identity.zone);
                lack(cx, identity)
                    .map_or(Condition::ok(Reason::Identified, found), Condition::degraded)
            }
            _ => Condition::waiting(Problem::new(Reason::Fetching, "asking IMDS", "")),
        }
    }
}

/// Why a value that this node has a use for is not known.
fn lack(cx: &Context, identity: &Identity) -> Option<Problem> {
    let needs_hostname = cx.facts.name.is_none() && cx.config.node.name.needs_imds_hostname();
    let needs_ipv6 = identity.ipv4.is_none() || cx.config.kubelet.node_ip.contains(&IpFamily::V6);
    let unknown = identity.unknown.clone();
    unknown.hostname.filter(|_| needs_hostname).or(unknown.ipv6.filter(|_| needs_ipv6))
}

/// Tells the other steps, if this is news to them. Returns the clients that they use.
fn publish(cx: &Context, identity: &Identity, options: &Options, imds: &Imds) -> Aws {
    let before = cx.facts.identity.as_ref();
    let is_same = before.is_some_and(|before| before.instance_id == identity.instance_id);
    let aws = cx.facts.aws.clone().filter(|_| is_same && !cx.reloaded);
    let aws = aws.unwrap_or_else(|| {
        Aws::new(options, imds.clone(), identity.region.clone(), cx.counters.clone())
    });
    if cx.reloaded || before != Some(identity) {
        cx.publish(|facts| {
            if before.is_some() && !is_same {
                (facts.name, facts.assets_ready) = (None, None);
            }
            (facts.identity, facts.aws) = (Some(identity.clone()), Some(aws.clone()));
        });
        cx.announce_ready();
    }
    aws
}
