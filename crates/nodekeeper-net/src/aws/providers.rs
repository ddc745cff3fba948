//! Credentials from aws-config: profiles, `credential_process`, web identity and `assume_role`.
//!
//! Its calls to STS go through our transport, and it reaches IMDS only through our own client.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, future};
use aws_smithy_async::time::SystemTimeSource;
use nodekeeper_core::identity::{InstanceId, Region};
use nodekeeper_core::instance_identity::arn::IamArn;
use nodekeeper_core::{Problem, Reason, Result, text};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;

use super::call::Refusal;
use super::credentials::{MAX_AGE, MIN_AGE, REFRESH_AHEAD, Source};
use super::sdk::{Exchange, SdkHttpClient};
use super::{Imds, Options, query};
use crate::single_flight::SingleFlight;
use crate::transport::Transport;
use crate::{Counters, Service, limits};

const CHAIN: &str = "the identity from the default chain";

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
    /// A load that has timed out is awaited again, so that stuck processes do not pile up.
    loading: Mutex<Option<JoinHandle<Result<Credentials>>>>,
}

impl Providers {
    pub fn new(base: Option<Source>, imds: Imds, sts: Sts) -> Self {
        Self { base, imds, sts, loaded: SingleFlight::default(), loading: Mutex::default() }
    }

    pub fn describe(&self) -> &'static str {
        self.sts.options.assume_role.as_ref().map_or(CHAIN, |_| "the role in aws.assume_role")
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
        let mut loading = self.loading.lock().await;
        // What ended while nobody waited may be long out of date.
        loading.take_if(|task| task.is_finished());
        let task = loading.get_or_insert_with(|| tokio::spawn(Arc::clone(self).load()));
        let waited = text::span(limits::CREDENTIALS_TIMEOUT);
        let outcome = tokio::time::timeout(limits::CREDENTIALS_TIMEOUT, task).await;
        let outcome =
            outcome.map_err(|_| unavailable(&format!("it gave no answer in {waited}")))?;
        *loading = None;
        outcome.map_err(|_| unavailable("it was interrupted"))?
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
        let role = InstanceRole(self.imds.clone());
        let chain = async {
            let profile = ProfileFileCredentialsProvider::builder()
                .configure(&config)
                .with_custom_provider("Ec2InstanceMetadata", role.clone())
                .build();
            match (profile.provide_credentials().await, crate::env("AWS_PROFILE")) {
                // The SDK would go on to the instance's role, and hide the mistake.
                (Err(CredentialsError::CredentialsNotLoaded(_)), Some(name)) => {
                    let why = format!("no file gives the profile {} any", text::quoted(&name));
                    return Err(CredentialsError::invalid_configuration(why));
                }
                (Err(CredentialsError::CredentialsNotLoaded(_)), None) => {}
                (outcome, _) => return outcome,
            }
            let web = WebIdentityTokenCredentialsProvider::builder().configure(&config).build();
            match web.provide_credentials().await {
                Err(CredentialsError::CredentialsNotLoaded(_)) => role.provide_credentials().await,
                outcome => outcome,
            }
        };
        self.finish(chain, &client, CHAIN).await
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
        self.finish(assume, &client, self.base.as_ref().map_or(CHAIN, Source::describe)).await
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
            return outcome.map_err(|error| without_sts(&error));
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

#[derive(Clone)]
struct InstanceRole(Imds);

impl std::fmt::Debug for InstanceRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("InstanceRole")
    }
}

impl ProvideCredentials for InstanceRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            Source::Role(self.0.clone()).current().await.map_err(CredentialsError::provider_error)
        })
    }
}

fn without_sts(error: &CredentialsError) -> Problem {
    let causes: Vec<&(dyn Error + 'static)> =
        std::iter::successors(error.source(), |cause| (*cause).source()).collect();
    if let Some(own) = causes.iter().find_map(|cause| cause.downcast_ref::<Problem>()) {
        return own.clone();
    }
    let words = causes.last().map(ToString::to_string).unwrap_or_default();
    // What a credential_process has printed may be a secret.
    unavailable(&text::one_line(words.split(". Stderr:").next().unwrap_or_default(), 300))
}

fn unavailable(why: &str) -> Problem {
    Problem::new(
        Reason::CredentialsUnavailable,
        format!("the default chain has no credentials: {why}"),
        "check AWS_PROFILE and the other AWS_ variables; the service sees no home directory, so name its files in AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE",
    )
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
