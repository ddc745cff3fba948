//! The checks of AWS: DNS, TCP and TLS at each endpoint that the configuration leads to, made
//! together with those of the credentials and the assets.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use nodekeeper_core::config::Store;
use nodekeeper_core::identity::Region;
use nodekeeper_core::requirements::Fetch;
use nodekeeper_core::{Reason, Result};
use nodekeeper_net::{Probe, Service};

use super::instance::{self, Instance};
use super::{Check, CheckContext, CheckState, Examination, Finding, assets};

const DUALSTACK_REMEDY: &str = "turn off aws.dualstack and AWS_USE_DUALSTACK_ENDPOINT: a VPC \
    endpoint may not cover dual-stack names";

/// One host at AWS that the agent calls.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Endpoint<'a> {
    Bucket(&'a str),
    Store(Store, Region),
    Kms(Region),
}

impl<'a> Endpoint<'a> {
    /// Each endpoint once. `home` is the instance's own region.
    fn all(cx: &CheckContext<'a>, home: &Region) -> BTreeSet<Self> {
        let mut endpoints = BTreeSet::new();
        for fetch in Fetch::all(cx.config) {
            if let Some(bucket) = fetch.bucket() {
                endpoints.insert(Self::Bucket(bucket));
            }
            if let Some((store, region)) = fetch.store() {
                endpoints.insert(Self::Store(store, region.unwrap_or(home).clone()));
            }
            if fetch.may_decrypt() {
                endpoints.insert(Self::Kms(fetch.key_region().unwrap_or_else(|| home.clone())));
            }
        }
        endpoints
    }

    fn service(&self) -> Service {
        match self {
            Self::Bucket(_) => Service::S3,
            Self::Store(store, _) => Service::from(*store),
            Self::Kms(_) => Service::Kms,
        }
    }

    async fn probe(&self, cx: &CheckContext<'_>, instance: &Instance) -> Result<Probe> {
        let aws = &instance.aws;
        match self {
            Self::Bucket(bucket) => {
                cx.ask(&format!("S3, asked for the bucket {bucket},"), aws.probe_bucket(bucket))
                    .await
            }
            Self::Store(store, region) => {
                let peer = format!("{} in {region}", self.service());
                cx.ask(&peer, aws.probe_store(*store, region)).await
            }
            Self::Kms(region) => cx.ask(&format!("KMS in {region}"), aws.probe_kms(region)).await,
        }
    }

    fn finding(&self, probe: &Result<Probe>, instance: &Instance) -> Finding {
        let mut finding = match self {
            Self::Bucket(bucket) => probe_finding(Check::S3, probe).of(bucket),
            Self::Store(store, region) => probe_finding(check_of(*store), probe).of(region),
            Self::Kms(region) => probe_finding(Check::Kms, probe).of(region),
        };
        let is_unreachable =
            matches!(finding.reason, Some(Reason::DnsFailed | Reason::ConnectFailed));
        if is_unreachable && self.has_needless_dualstack_name(instance) {
            finding.remedy = DUALSTACK_REMEDY.into();
        }
        finding
    }

    /// An instance with an IPv4 address can use the service's ordinary name.
    fn has_needless_dualstack_name(&self, instance: &Instance) -> bool {
        instance.options.dualstack == Some(true)
            && instance.options.endpoint(self.service()).is_none()
            && instance.identity.ipv4.is_some()
    }
}

pub async fn check(cx: &CheckContext<'_>, instance: Option<&Instance>) -> Examination {
    let Some(instance) = instance else {
        return Examination { findings: skipped_for_imds(cx), ..Examination::default() };
    };
    let endpoints = Endpoint::all(cx, instance.aws.region());
    let (credentials, answers, assets) = tokio::join!(
        instance::credentials(cx, instance),
        join_all(endpoints.iter().map(|endpoint| endpoint.probe(cx, instance))),
        assets::check(cx, &instance.aws)
    );

    let mut findings = vec![credentials];
    let mut probes = Vec::from_iter(instance.imds_probe.clone());
    for (endpoint, answer) in endpoints.iter().zip(answers) {
        findings.push(endpoint.finding(&answer, instance));
        probes.extend(answer.ok());
    }
    // A failure that stops nothing is only a warning: a set that turns out to hold plain files needs
    // no KMS, and local files need no credentials.
    let mut relied_on = assets.prerequisites_of_failed;
    for from in cx.config.certificate.fetched_tokens() {
        relied_on.extend(prerequisites(Fetch { from, is_set: false }));
    }
    for finding in &mut findings {
        if finding.state == CheckState::Failed && !relied_on.contains(&finding.check) {
            finding.state = CheckState::Warning;
        }
    }
    findings.extend(assets.findings);
    Examination { findings, probes, ..Examination::default() }
}

/// Without IMDS there is no region, and so no endpoint to ask.
fn skipped_for_imds(cx: &CheckContext) -> Vec<Finding> {
    let mut checks: BTreeSet<Check> = Fetch::all(cx.config).flat_map(services_used_by).collect();
    checks.insert(Check::InstanceProfile);
    if !cx.config.assets.is_empty() {
        checks.insert(Check::Assets);
    }
    checks.into_iter().map(|check| check.skipped_for(Check::Imds)).collect()
}

/// The checks that must pass before `fetch` can work.
pub fn prerequisites(fetch: Fetch) -> Vec<Check> {
    let mut checks = services_used_by(fetch);
    if !checks.is_empty() {
        // Each request to AWS is signed with the instance's credentials and the time.
        checks.extend([Check::InstanceProfile, Check::Clock]);
    }
    checks
}

fn services_used_by(fetch: Fetch) -> Vec<Check> {
    let mut checks = Vec::new();
    if fetch.bucket().is_some() {
        checks.push(Check::S3);
    }
    if let Some((store, _region)) = fetch.store() {
        checks.push(check_of(store));
    }
    if fetch.may_decrypt() {
        checks.push(Check::Kms);
    }
    checks
}

fn check_of(store: Store) -> Check {
    match store {
        Store::Parameters => Check::Ssm,
        Store::Secrets => Check::SecretsManager,
    }
}

/// The finding for a probe of DNS, TCP and TLS.
pub fn probe_finding(check: Check, probe: &Result<Probe>) -> Finding {
    match probe {
        Ok(probe) => check.ok(format!("{} answers", probe.host)),
        Err(problem) if problem.reason == Reason::ClockSkew => {
            check.finds(CheckState::Failed, problem.clone()).needs([Check::Clock])
        }
        Err(problem) => check.finds(CheckState::Failed, problem.clone()),
    }
}
