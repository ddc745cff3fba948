//! IMDS, S3 and KMS; and STS and EC2, which only the approver calls.

mod call;
mod credentials;
mod ec2;
mod endpoints;
mod imds;
mod kms;
mod options;
mod query;
mod s3;
mod sdk;
mod sts;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::Method;
use nodekeeper_core::Result;
use nodekeeper_core::identity::Region;
use url::Url;

use self::endpoints::{AwsService, ServiceEndpoint};
pub use self::imds::Imds;
pub use self::options::Options;
pub use self::s3::{Listed, Object};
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
        Self(Arc::new(Shared {
            options: options.clone(),
            region: options.region.clone().unwrap_or(instance_region.clone()),
            instance_region,
            imds: imds.clone(),
            credentials: credentials::Source::new(imds, env),
            transport: Arc::new(Transport::new(tls, Proxies::from_variables(env))),
            counters,
            bucket_regions: Mutex::default(),
        }))
    }

    /// The region that S3 and KMS are called in, unless a bucket or key is elsewhere.
    pub fn region(&self) -> &Region {
        &self.0.region
    }

    /// Whether keys from the environment are used, in place of the instance's role.
    pub fn has_static_credentials(&self) -> bool {
        matches!(self.0.credentials, credentials::Source::Environment(_))
    }

    /// One request without credentials, to the very host that requests for `bucket` go to. Any
    /// HTTP status will do.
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
        let host = host_of(&url);
        let request = Request::new(service, Method::HEAD, url, limits::MAX_ERROR_REPLY);
        let outcome = self.0.transport.send(request).await;
        self.0.counters.record(service, &host, outcome.as_ref().err());
        outcome.map(Reply::into_probe)
    }
}
