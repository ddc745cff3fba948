//! IMDS, and the AWS services that the agent and the approver call.

mod call;
mod chain;
mod credentials;
mod ec2;
mod endpoints;
mod imds;
mod kms;
mod options;
mod paging;
mod providers;
mod query;
mod refusal;
mod s3;
mod sdk;
mod secrets_manager;
mod signature;
mod ssm;
mod store;
mod sts;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::Method;
use nodekeeper_core::Result;
use nodekeeper_core::config::Store;
use nodekeeper_core::identity::Region;
use url::Url;

use self::endpoints::{AwsService, ServiceEndpoint};
pub use self::imds::Imds;
pub use self::options::Options;
pub use self::paging::OnStall;
pub use self::s3::{Creation, Listed, Object};
pub use crate::Probe;
use crate::transport::{Proxies, Reply, Request, Tls, Transport, host_of};
use crate::{Counters, Service, Variables, limits};

/// Clones share connections and credentials.
#[derive(Clone)]
pub struct Aws(Arc<Shared>);

struct Shared {
    options: Options,
    region: Region,
    instance_region: Region,
    imds: Imds,
    credentials: credentials::Source,
    transport: Arc<Transport>,
    counters: Counters,
    /// The buckets that turned out to be in another region.
    bucket_regions: Mutex<BTreeMap<String, Region>>,
    /// The reads of single parameters that wait to be sent together.
    queued_parameters: Mutex<Vec<ssm::QueuedRead>>,
}

impl Aws {
    pub fn new(options: &Options, imds: Imds, instance_region: Region, counters: Counters) -> Self {
        Self::with_variables(options, imds, instance_region, counters, &crate::env)
    }

    pub(crate) fn with_variables(
        options: &Options,
        imds: Imds,
        instance_region: Region,
        counters: Counters,
        env: Variables,
    ) -> Self {
        let tls = Tls { bundle: options.ca_bundle.clone(), ..Tls::default() };
        let transport = Arc::new(Transport::new(tls, Proxies::from_variables(env)));
        let region = options.region.clone().unwrap_or(instance_region.clone());
        let sts = providers::Sts {
            options: options.clone(),
            region: region.clone(),
            transport: transport.clone(),
            counters: counters.clone(),
        };
        Self(Arc::new(Shared {
            options: options.clone(),
            region,
            instance_region,
            imds: imds.clone(),
            credentials: credentials::Source::new(imds.clone(), env).with_providers(imds, sts),
            transport,
            counters,
            bucket_regions: Mutex::default(),
            queued_parameters: Mutex::default(),
        }))
    }

    /// The region that is called, unless a bucket or an ARN is elsewhere.
    pub fn region(&self) -> &Region {
        &self.0.region
    }

    /// The region whose STS and EC2 are called.
    pub fn instance_region(&self) -> &Region {
        &self.0.instance_region
    }

    pub fn imds(&self) -> &Imds {
        &self.0.imds
    }

    /// Whether keys from the environment are used, in place of the instance's role.
    pub fn has_static_credentials(&self) -> bool {
        matches!(self.0.credentials, credentials::Source::Environment(_))
    }

    /// Loads the credentials and says whose they are. Returns `None` unless the configuration asks
    /// for the default chain or an assumed role.
    pub async fn check_providers(&self) -> Option<Result<&'static str>> {
        let source = &self.0.credentials;
        if !matches!(source, credentials::Source::Providers(_)) {
            return None;
        }
        Some(source.current().await.map(|_| source.describe()))
    }

    /// Like [`probe_bucket`](Self::probe_bucket), for Parameter Store or Secrets Manager.
    pub async fn probe_store(&self, store: Store, region: &Region) -> Result<Probe> {
        let target = ServiceEndpoint::new(&self.0.options, AwsService::Store(store), region);
        self.probe_url(store.into(), target.url(None).await?).await
    }

    /// Checks that the host which serves `bucket` can be reached, with one request that has no
    /// credentials. Any HTTP status will do.
    pub async fn probe_bucket(&self, bucket: &str) -> Result<Probe> {
        let target = ServiceEndpoint::new(&self.0.options, AwsService::S3, &self.region_of(bucket));
        self.probe_url(Service::S3, target.url(Some(bucket)).await?).await
    }

    /// Like [`probe_bucket`](Self::probe_bucket), for the KMS of any region.
    pub async fn probe_kms(&self, region: &Region) -> Result<Probe> {
        let target = ServiceEndpoint::new(&self.0.options, AwsService::Kms, region);
        self.probe_url(Service::Kms, target.url(None).await?).await
    }

    async fn probe_url(&self, service: Service, url: Url) -> Result<Probe> {
        let request = Request::new(service, Method::HEAD, url, limits::MAX_ERROR_REPLY);
        self.send(request, |reply| Ok(reply.probe())).await
    }

    /// Sends a request that goes through no SDK crate, has `interpret` read the reply, and counts
    /// the outcome.
    async fn send<T>(
        &self,
        request: Request,
        interpret: impl FnOnce(&Reply) -> Result<T>,
    ) -> Result<T> {
        let service = request.service;
        let host = host_of(&request.url);
        let outcome = self.0.transport.send(request).await.and_then(|reply| {
            self.0.counters.record_date(service, &reply.headers);
            interpret(&reply)
        });
        self.0.counters.record(service, &host, outcome.as_ref().err());
        outcome
    }
}
