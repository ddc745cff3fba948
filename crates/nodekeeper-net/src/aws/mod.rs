//! IMDS, S3 and KMS. No other AWS service is ever called.

mod call;
mod credentials;
mod endpoints;
mod imds;
mod kms;
mod options;
mod s3;
mod sdk;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::Method;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result};
use url::Url;

use self::endpoints::Place;
pub use self::imds::Imds;
pub use self::options::Options;
pub use self::s3::{Listed, Object};
pub use crate::Probe;
use crate::transport::{Proxies, Reply, Request, Tls, Transport, host_of};
use crate::{Counters, Service, Variables, limits};

/// S3 and KMS. Clones share connections and credentials.
#[derive(Clone)]
pub struct Aws(Arc<Shared>);

struct Shared {
    options: Options,
    region: Region,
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
            region: options.region.clone().unwrap_or(instance_region),
            credentials: credentials::Source::new(imds.clone(), env),
            imds,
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

    /// Works out the service's address without asking anyone.
    pub async fn endpoint(&self, service: Service) -> Result<Url> {
        match service {
            Service::S3 | Service::Kms => {
                Place::new(&self.0.options, service, self.region()).url(None).await
            }
            Service::Imds => Ok(self.0.imds.first_endpoint().clone()),
            Service::Kubernetes => Err(Problem::new(
                Reason::ConfigInvalid,
                "the API server has no AWS endpoint",
                "name it in the kubeconfig or in cluster.server",
            )),
        }
    }

    /// One request without credentials. Any HTTP status will do.
    pub async fn probe(&self, service: Service) -> Result<Probe> {
        match service {
            Service::Imds => self.0.imds.probe().await,
            _ => self.probe_url(service, self.endpoint(service).await?).await,
        }
    }

    /// Like [`probe`](Self::probe), at the very host that requests for `bucket` go to.
    pub async fn probe_bucket(&self, bucket: &str) -> Result<Probe> {
        let place = Place::new(&self.0.options, Service::S3, &self.region_of(bucket));
        self.probe_url(Service::S3, place.url(Some(bucket)).await?).await
    }

    /// Like [`probe`](Self::probe), for the KMS of any region.
    pub async fn probe_kms(&self, region: &Region) -> Result<Probe> {
        let place = Place::new(&self.0.options, Service::Kms, region);
        self.probe_url(Service::Kms, place.url(None).await?).await
    }

    async fn probe_url(&self, service: Service, url: Url) -> Result<Probe> {
        let host = host_of(&url);
        let request = Request::new(service, Method::HEAD, url, limits::MAX_ERROR_REPLY);
        let outcome = self.0.transport.send(request).await;
        self.0.counters.record(service, &host, outcome.as_ref().err());
        outcome.map(Reply::into_probe)
    }
}
