//! Runs the AWS SDK on our transport, and keeps the raw outcome for the error message.

use std::sync::{Arc, Mutex};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use nodekeeper_core::Result;
use url::Url;

use crate::transport::{Reply, Request, Transport, host_of};
use crate::{Service, lock};

/// The HTTP client for one SDK operation.
#[derive(Clone)]
pub(super) struct SdkHttpClient {
    transport: Arc<Transport>,
    service: Service,
    limit: usize,
    /// Where to connect, whatever host the request names and is signed for.
    pub destination: Option<Url>,
    seen: Arc<Mutex<Option<Exchange>>>,
}

pub(super) struct Exchange {
    pub host: String,
    pub reply: Result<Reply>,
}

impl SdkHttpClient {
    pub fn new(transport: Arc<Transport>, service: Service, limit: usize) -> Self {
        Self { transport, service, limit, destination: None, seen: Arc::default() }
    }

    /// None if the SDK gave up before it sent anything.
    pub fn take(&self) -> Option<Exchange> {
        lock(&self.seen).take()
    }

    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let (mut head, body) = request.try_into_http1x()?.into_parts();
        let mut url = head.uri.to_string().parse()?;
        if let Some((destination, named)) = self.destination.clone().zip(head.uri.authority()) {
            head.headers.insert(http::header::HOST, named.as_str().parse()?);
            url = destination;
        }
        let host = host_of(&url);
        let request = Request {
            headers: head.headers,
            body: body.bytes().unwrap_or_default().to_vec(),
            ..Request::new(self.service, head.method, url, self.limit)
        };
        let reply = self.transport.send(request).await;
        let response = reply.as_ref().map_err(Clone::clone).map(|reply| {
            let mut response = http::Response::new(SdkBody::from(reply.body.clone()));
            *response.status_mut() = reply.status;
            *response.headers_mut() = reply.headers.clone();
            response
        });
        *lock(&self.seen) = Some(Exchange { host, reply });
        Ok(response?.try_into()?)
    }
}

impl std::fmt::Debug for SdkHttpClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SdkHttpClient({})", self.service)
    }
}

impl HttpConnector for SdkHttpClient {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = self.clone().exchange(request);
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}

impl HttpClient for SdkHttpClient {
    fn http_connector(
        &self,
        _: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

/// A client of the SDK crate `$sdk` for one [`Call`](super::call::Call). The two crates have
/// builders that are alike and share no trait.
macro_rules! config {
    ($sdk:ident, $call:expr) => {{
        let super::call::Call { target, credentials, http_client } = $call;
        let mut builder = $sdk::Config::builder()
            .behavior_version($sdk::config::BehaviorVersion::latest())
            .region($sdk::config::Region::new(target.region.to_string()))
            .use_fips(target.fips)
            .use_dual_stack(target.dualstack)
            .credentials_provider(credentials)
            .identity_cache($sdk::config::IdentityCache::no_cache())
            .retry_config($sdk::config::retry::RetryConfig::disabled())
            .timeout_config($sdk::config::timeout::TimeoutConfig::disabled())
            .stalled_stream_protection($sdk::config::StalledStreamProtectionConfig::disabled())
            .disable_clock_skew_correction(true)
            .http_client(http_client);
        builder.set_endpoint_url(target.custom);
        builder
    }};
}
pub(super) use config;
