//! One signed request through an SDK crate, and the refusals that all services have in common.

use std::borrow::Borrow;

use aws_credential_types::Credentials;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result, text};
use tracing::instrument::WithSubscriber;

use super::Aws;
use super::endpoints::{AwsService, ServiceEndpoint};
use super::sdk::{Exchange, SdkHttpClient};
use crate::transport::{Peer, Reply};

/// AWS allows five minutes; this leaves room for the time a reply takes.
const SUSPECT_SKEW: time::Duration = time::Duration::minutes(4);

/// What an operation needs to build its SDK client.
pub(super) struct Call {
    pub target: ServiceEndpoint,
    pub credentials: Credentials,
    pub http_client: SdkHttpClient,
}

/// The code and message of an SDK error. Both are empty if the reply was not AWS's.
#[derive(Default)]
pub(super) struct Fault {
    pub code: String,
    pub message: String,
}

impl<E: ProvideErrorMetadata> From<E> for Fault {
    fn from(error: E) -> Self {
        // S3 passes an SSE-KMS error on as `KMS.DisabledException`.
        let code =
            error.code().filter(|c| c.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.'));
        Self {
            code: text::one_line(code.unwrap_or_default(), 60),
            message: error.message().unwrap_or_default().to_owned(),
        }
    }
}

impl Fault {
    /// AWS may quote the request.
    pub fn without(mut self, credentials: &Credentials) -> Self {
        let secrets =
            credentials.session_token().into_iter().chain([credentials.secret_access_key()]);
        for secret in secrets.filter(|secret| secret.len() >= 8) {
            self.message = self.message.replace(secret, "<secret>");
        }
        self
    }
}

/// A reply that the operation could not use.
pub(super) struct Refusal<'a> {
    pub reply: &'a Reply,
    pub fault: Fault,
    /// Whose credentials signed the request.
    pub signer: &'static str,
}

pub(super) struct Failure {
    pub problem: Problem,
    /// Where S3 says that the bucket is, unchecked.
    pub bucket_region: Option<String>,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, bucket_region: None }
    }
}

impl Borrow<Problem> for Failure {
    fn borrow(&self) -> &Problem {
        &self.problem
    }
}

pub(super) type Operation<T> = std::pin::Pin<Box<dyn Future<Output = Result<T, Fault>> + Send>>;

/// One kind of request: how to make it, and how to read the refusals that are its own.
pub(super) struct Action<'a, T> {
    pub service: AwsService,
    pub limit: usize,
    pub run: &'a (dyn Fn(Call) -> Operation<T> + Sync),
    pub explain: &'a (dyn Fn(&Refusal) -> Option<Problem> + Sync),
}

impl Aws {
    pub(super) async fn call<T>(
        &self,
        action: &Action<'_, T>,
        region: &Region,
    ) -> Result<T, Failure> {
        self.0.credentials.authorize(|keys| self.call_with(action, region, keys)).await
    }

    async fn call_with<T>(
        &self,
        action: &Action<'_, T>,
        region: &Region,
        credentials: Credentials,
    ) -> Result<T, Failure> {
        let Action { service, limit, run, explain } = *action;
        let target = ServiceEndpoint::new(&self.0.options, service, region);
        let http_client = SdkHttpClient::new(self.0.transport.clone(), service.service(), limit);
        let call = Call {
            target: target.clone(),
            credentials: credentials.clone(),
            http_client: http_client.clone(),
        };
        // The SDK's own trace events show headers and bodies.
        let outcome = run(call).with_subscriber(tracing::Dispatch::none()).await;
        let Some(Exchange { host, reply }) = http_client.take() else {
            return Err(target.url(None).await.err().unwrap_or_else(|| target.unsendable()).into());
        };
        let outcome = outcome.map_err(|fault| match reply {
            Err(problem) => Failure::from(problem),
            Ok(reply) => Refusal {
                reply: &reply,
                fault: fault.without(&credentials),
                signer: self.0.credentials.describe(),
            }
            .into_failure(explain),
        });
        self.0.counters.record(
            service.service(),
            &host,
            outcome.as_ref().err().map(|f| &f.problem),
        );
        outcome
    }
}

impl Refusal<'_> {
    pub fn into_failure(self, explain: &dyn Fn(&Refusal) -> Option<Problem>) -> Failure {
        let reply = self.reply;
        let problem = self.common().or_else(|| explain(&self)).unwrap_or_else(|| self.other());
        let id = reply.header("x-amz-request-id").or(reply.header("x-amzn-requestid"));
        Failure {
            problem: Problem { retry_after: reply.retry_after(), ..problem.with_request_id(id) },
            bucket_region: reply.header("x-amz-bucket-region").map(str::to_owned),
        }
    }

    /// `AccessDenied`, or `HTTP 403` if the reply had no code.
    pub fn sign(&self) -> String {
        match self.fault.code.as_str() {
            "" => format!("HTTP {}", self.reply.status.as_u16()),
            code => code.to_owned(),
        }
    }

    /// The sign and AWS's own words. Not for signature errors, whose words quote the request.
    pub fn quote(&self) -> String {
        match self.fault.message.trim() {
            "" => self.sign(),
            words => format!("{}: {}", self.sign(), text::one_line(words, 450)),
        }
    }

    fn common(&self) -> Option<Problem> {
        let Self { reply, fault: Fault { code, message }, signer } = self;
        let peer = &reply.peer;
        let rejected = |remedy| {
            let message = format!("{peer} rejected the credentials of {signer} ({code})");
            Problem::new(Reason::CredentialsRejected, message, remedy)
        };
        Some(match code.strip_suffix("Exception").unwrap_or(code) {
            "RequestTimeTooSkewed" | "RequestExpired" => self.skewed(),
            "InvalidSignature" | "SignatureDoesNotMatch" | "IncompleteSignature" => {
                let untimely = ["Signature expired", "Signature not yet current"];
                if untimely.iter().any(|words| message.starts_with(words))
                    || reply.clock_skew().is_some_and(|skew| skew.abs() > SUSPECT_SKEW)
                {
                    return Some(self.skewed());
                }
                rejected(
                    "check any keys in the environment, that a configured endpoint is in the \
                     region being called, and that no proxy rewrites requests",
                )
            }
            "ExpiredToken"
            | "TokenRefreshRequired"
            | "InvalidToken"
            | "InvalidAccessKeyId"
            | "UnrecognizedClient"
            | "InvalidClientTokenId" => rejected(
                "check that the role or key still exists and is in date, and that this region is \
                 enabled for its account",
            ),
            "SlowDown" | "Throttling" | "TooManyRequests" | "RequestLimitExceeded" => {
                peer.throttled(code)
            }
            "RequestTimeout" | "DependencyTimeout" | "KeyUnavailable" | "KMSInternal" => {
                let message = format!("{peer} could not serve the request ({code})");
                Problem { message, ..peer.unexpected(http::StatusCode::SERVICE_UNAVAILABLE) }
            }
            _ => return None,
        })
    }

    /// In whole minutes, so that the message does not change with each attempt.
    fn skewed(&self) -> Problem {
        let gap = match self.reply.clock_skew().filter(|skew| skew.whole_minutes() != 0) {
            Some(skew) => {
                let minutes = (skew.whole_seconds().unsigned_abs() + 30) / 60;
                let side = if skew.is_positive() { "ahead of" } else { "behind" };
                format!("about {} {side}", text::span(std::time::Duration::from_secs(minutes * 60)))
            }
            None => "too far from".into(),
        };
        let peer = &self.reply.peer;
        let message = format!("{peer} refused the request: this node's clock is {gap} AWS's");
        Problem::new(Reason::ClockSkew, message, Peer::SET_CLOCK)
    }

    fn other(&self) -> Problem {
        let Reply { peer, status, .. } = self.reply;
        if status.is_success() {
            return peer.bad_reply("sent a reply that cannot be understood");
        }
        let mut problem = peer.unexpected(*status);
        if !self.fault.code.is_empty() {
            problem.message += &format!(" ({})", self.fault.code);
        }
        problem
    }
}
