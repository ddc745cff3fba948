//! Credentials from aws-config: profiles, `credential_process`, web identity and `assume_role`.
//!
//! Its calls to STS go through our transport, and it reaches IMDS only through our own client.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{self, ProvideCredentials};
use aws_smithy_async::time::SystemTimeSource;
use nodekeeper_core::identity::{InstanceId, Region};
use nodekeeper_core::instance_identity::arn::IamArn;
use nodekeeper_core::{Problem, Reason, Result, text};
use tokio::sync::Semaphore;
use tracing::instrument::WithSubscriber;

use super::call::Refusal;
use super::chain::{self, unavailable};
use super::credentials::{MAX_AGE, MIN_AGE, REFRESH_AHEAD, Source, is_well_formed};
use super::sdk::{Exchange, SdkHttpClient};
use super::{Imds, Options, query};
use crate::single_flight::SingleFlight;
use crate::transport::Transport;
use crate::{Counters, Service, limits, lock};

const CHAIN: &str = "the identity from the default chain";
const MAX_LOADS: usize = 8;
const END_THE_PROCESS: &str =
    "if the profile has a credential_process, end it, and run it under `timeout 25`";

/// What it takes to call STS.
pub(super) struct Sts {
    pub options: Options,
    pub region: Region,
    pub transport: Arc<Transport>,
    pub counters: Counters,
}

pub(super) struct Providers {
    /// `None` for the default chain.
    base: Option<Source>,
    imds: Imds,
    sts: Sts,
    /// With the time at which they were loaded.
    loaded: SingleFlight<(Credentials, SystemTime)>,
    /// Which link of the default chain last gave keys.
    whose: Mutex<&'static str>,
    loads: Arc<Semaphore>,
}

impl Providers {
    pub fn new(base: Option<Source>, imds: Imds, sts: Sts) -> Self {
        let (whose, loads) = (Mutex::new(CHAIN), Arc::new(Semaphore::new(MAX_LOADS)));
        Self { base, imds, sts, loaded: SingleFlight::default(), whose, loads }
    }

    pub fn describe(&self) -> &'static str {
        let role = self.sts.options.assume_role.as_ref();
        role.map_or_else(|| self.describe_base(), |_| "the role in aws.assume_role")
    }

    fn describe_base(&self) -> &'static str {
        self.base.as_ref().map_or_else(|| *lock(&self.whose), Source::describe)
    }

    pub async fn other_than(
        self: &Arc<Self>,
        rejected: Option<&Credentials>,
    ) -> Result<Credentials> {
        let is_usable = |keys: &Credentials, margin| {
            Some(keys) != rejected
                && keys.expiry().is_none_or(|end| SystemTime::now() + margin < end)
        };
        let fresh = |(keys, loaded): &(Credentials, SystemTime)| {
            let age = loaded.elapsed().unwrap_or(Duration::MAX);
            let lasts =
                is_usable(keys, REFRESH_AHEAD) && (keys.expiry().is_some() || age < MAX_AGE);
            lasts || (age < MIN_AGE && is_usable(keys, Duration::ZERO))
        };
        let fetch = async |before: Option<(Credentials, SystemTime)>| {
            // A session that is still in date outlasts an outage of STS.
            let before = before.map(|(keys, _)| keys);
            let before =
                before.filter(|keys| keys.expiry().is_some() && is_usable(keys, Duration::ZERO));
            Ok((self.load_in_time().await.or_else(|why| before.ok_or(why))?, SystemTime::now()))
        };
        Ok(self.loaded.get(fresh, fetch).await?.0)
    }

    async fn load_in_time(self: &Arc<Self>) -> Result<Credentials> {
        // aws-config cannot end a credential_process, so the ones that hang are counted.
        let place = Arc::clone(&self.loads).try_acquire_owned().map_err(|_| {
            unavailable(&format!("{MAX_LOADS} earlier attempts have yet to end"), END_THE_PROCESS)
        })?;
        let load = Arc::clone(self).load();
        let task = tokio::spawn(async move { (load.await, place).0 });
        let outcome = tokio::time::timeout(limits::CREDENTIALS_TIMEOUT, task).await;
        let waited = text::span(limits::CREDENTIALS_TIMEOUT);
        let late = || unavailable(&format!("it gave no answer in {waited}"), END_THE_PROCESS);
        outcome.ok().and_then(|ended| ended.ok()).ok_or_else(late)?
    }

    /// Boxed, since it calls [`Source`], which calls this.
    fn load(
        self: Arc<Self>,
    ) -> std::pin::Pin<Box<dyn Future<Output = Result<Credentials>> + Send>> {
        Box::pin(async move {
            let keys = match &self.base {
                Some(base) => base.current().await?,
                None => self.default_chain().await?,
            };
            match &self.sts.options.assume_role {
                Some(role) => self.assume(role, keys).await,
                None => Ok(keys),
            }
        })
    }

    /// The providers are made anew each time, so that they read their files again.
    async fn default_chain(&self) -> Result<Credentials> {
        let (options, mut client) = (&self.sts.options, self.client());
        // A provider cannot be told an endpoint.
        client.destination.clone_from(&options.sts);
        let config = ProviderConfig::without_region()
            .with_region(Some(aws_config::Region::new(self.sts.region.to_string())))
            .with_use_fips(options.fips.filter(|_| options.sts.is_none()))
            .with_use_dual_stack(options.dualstack.filter(|_| options.sts.is_none()))
            .with_retry_config(RetryConfig::disabled())
            .with_http_client(client.clone());
        let chain = async {
            let (keys, whose) = chain::resolve(&config, &self.imds).await?;
            *lock(&self.whose) = whose;
            Ok(keys)
        };
        let keys = self.finish(chain, &client, CHAIN).await?;
        if is_well_formed(&keys) {
            return Ok(keys);
        }
        let why = format!(
            "the keys of {} are empty, or not one word of ASCII each",
            self.describe_base()
        );
        Err(unavailable(&why, "check the profile, or what its credential_process prints"))
    }

    async fn assume(&self, role: &IamArn, keys: Credentials) -> Result<Credentials> {
        let (options, client) = (&self.sts.options, self.client());
        let variant = |wanted| options.sts.is_none() && wanted == Some(true);
        let mut config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(aws_config::Region::new(self.sts.region.to_string()))
            .use_fips(variant(options.fips))
            .use_dual_stack(variant(options.dualstack))
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .time_source(SystemTimeSource::new())
            .http_client(client.clone());
        config.set_endpoint_url(options.sts.as_ref().map(ToString::to_string));
        // For CloudTrail. It is never the bare ID, which the approver would take for an instance.
        let id =
            self.imds.get("meta-data/instance-id", |id| Ok(id.trim().parse::<InstanceId>().ok()));
        let session = id
            .await
            .ok()
            .flatten()
            .flatten()
            .map_or("nodekeeper".into(), |id| format!("nodekeeper-{id}"));
        let provider = AssumeRoleProvider::builder(role.to_string())
            .session_name(session)
            .configure(&config.build());
        let assume = async { provider.build_from_provider(keys).await.provide_credentials().await };
        self.finish(assume, &client, self.describe_base()).await
    }

    fn client(&self) -> SdkHttpClient {
        SdkHttpClient::new(self.sts.transport.clone(), Service::Sts, limits::MAX_STS_REPLY)
    }

    async fn finish(
        &self,
        load: impl Future<Output = provider::Result>,
        client: &SdkHttpClient,
        signer: &'static str,
    ) -> Result<Credentials> {
        // aws-config's own trace events show keys and command lines.
        let outcome = load.with_subscriber(tracing::Dispatch::none()).await;
        let Some(Exchange { host, reply }) = client.take() else {
            return outcome.map_err(|error| chain::explain(&error));
        };
        let outcome = outcome.or_else(|_| {
            let reply = reply?;
            let refusal = Refusal { reply: &reply, fault: query::fault(&reply), signer };
            Err(refusal.into_failure(&explain).problem)
        });
        self.sts.counters.record(Service::Sts, &host, outcome.as_ref().err());
        outcome
    }
}

/// Only a denial's words are repeated. The others may quote a token.
fn explain(refusal: &Refusal) -> Option<Problem> {
    let (words, remedy) = match refusal.fault.code.trim_end_matches("Exception") {
        "AccessDenied" => (
            refusal.quote(),
            "allow it sts:AssumeRole on that role, and name it in the role's trust policy",
        ),
        "InvalidIdentityToken" | "IDPRejectedClaim" | "ValidationError" => {
            (refusal.sign(), "check the role's ARN, and any web identity token and its provider")
        }
        "RegionDisabled" => (refusal.sign(), "activate STS in this region, in the role's account"),
        _ => return None,
    };
    let message =
        format!("{} does not let {} assume the role ({words})", refusal.reply.peer, refusal.signer);
    Some(Problem::new(Reason::AssumeRoleDenied, message, remedy))
}
