//! Learns which instance this is, and makes the AWS clients for the other steps.

use std::time::{Duration, Instant};

use nodekeeper_core::identity::Identity;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::{Aws, Imds, Options};

use crate::node::identity::{IdentityRecord, options, stored};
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
    /// IMDS itself has said who we are.
    confirmed: bool,
    failures: u32,
    problem: Option<Problem>,
    unsaved: Option<Problem>,
    no_role: Option<Problem>,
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
    fn identify(&mut self, cx: &Context) -> Result<Report> {
        let (options, imds) = match self.clients.take().filter(|_| !cx.reloaded) {
            Some(clients) => clients,
            None => {
                let options = options(cx.host, &cx.config)?;
                (self.document, self.role) = Default::default();
                (options.clone(), Imds::new(&options, cx.counters.clone())?)
            }
        };
        self.clients = Some((options.clone(), imds.clone()));
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();

        let fresh = self.collect();
        let gave_up = self.problem.is_some() || waited >= GRACE;
        let known = fresh
            .clone()
            .or(cx.facts.identity.clone())
            .or_else(|| gave_up.then(|| stored(cx.host))?);
        let mut aws = cx.facts.aws.clone();
        if let Some(identity) = known.as_ref().filter(|_| cx.reloaded || known != cx.facts.identity)
        {
            aws = Some(Aws::new(
                &options,
                imds.clone(),
                identity.region.clone(),
                cx.counters.clone(),
            ));
            cx.publish(|facts| {
                if facts
                    .identity
                    .as_ref()
                    .is_some_and(|old| old.instance_id != identity.instance_id)
                {
                    (facts.name, facts.assets_ready) = (None, None);
                }
                (facts.identity, facts.aws) = (Some(identity.clone()), aws.clone());
            });
            cx.announce_ready();
        }
        if let Some(identity) = fresh {
            let id = identity.instance_id.clone();
            self.unsaved = cx
                .host
                .save(&id, &IdentityRecord { identity, product_uuid: cx.host.product_uuid() })
                .err();
        }

        let mut report = Report::new(self.condition(known.as_ref()), known.is_some());
        let client = imds.clone();
        self.document.start_if_due(cx, || async move { client.identity().await });
        report.again = self.document.wait().min(GRACE.checked_sub(waited).unwrap_or(Duration::MAX));
        // Nothing here may need the role, but the cloud provider on this node will.
        if self.confirmed && aws.is_some_and(|aws| !aws.has_static_credentials()) {
            self.role.start_if_due(cx, || async move { imds.role().await });
            report.again = report.again.min(self.role.wait());
        }
        report.working = self.document.is_out() || self.role.is_out();
        report.warnings.extend(self.no_role.iter().chain(&self.unsaved).cloned());
        Ok(report)
    }

    fn collect(&mut self) -> Option<Identity> {
        if let Some(answer) = self.role.collect(REFRESH) {
            self.no_role =
                answer.err().filter(|problem| problem.reason == Reason::NoInstanceProfile);
        }
        let answer = self.document.collect(REFRESH)?;
        self.failures = if answer.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.confirmed |= answer.is_ok();
        let is_alarm = !self.confirmed || self.failures > FAILURES_BORNE;
        self.problem = answer.as_ref().err().filter(|_| is_alarm).cloned();
        answer.ok()
    }

    fn condition(&self, known: Option<&Identity>) -> Condition {
        match (known, self.problem.clone()) {
            (Some(_), Some(problem)) => {
                Condition::degraded(problem.about("using the stored identity"))
            }
            (None, Some(problem)) => Condition::failed(problem),
            (Some(identity), None) if self.confirmed => Condition::ok(
                Reason::Identified,
                format!("{} in {}", identity.instance_id, identity.zone),
            ),
            _ => Condition::waiting(Problem::new(Reason::Fetching, "asking IMDS", "")),
        }
    }
}
