//! Error replies from AWS, and the words for those that all services have in common.

use std::time::Duration;

use aws_credential_types::Credentials;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use http::StatusCode;
use nodekeeper_core::{Problem, Reason, text};

use crate::transport::{Peer, Reply};

/// AWS allows five minutes; this leaves room for the time a reply takes.
const SUSPECT_SKEW: time::Duration = time::Duration::minutes(4);

/// Gives the problem for a refusal that only one service has, or `None` for any other.
pub(super) type Explain<'a> = &'a (dyn Fn(&Refusal) -> Option<Problem> + Sync);

/// The code and message of an error reply. Both are empty if the reply was not AWS's.
#[derive(Default)]
pub(super) struct AwsError {
    pub code: String,
    pub message: String,
}

impl<E: ProvideErrorMetadata> From<E> for AwsError {
    fn from(error: E) -> Self {
        let code = error.code().filter(|code| is_code(code)).unwrap_or_default();
        Self {
            code: text::one_line(code, 60),
            message: error.message().unwrap_or_default().to_owned(),
        }
    }
}

/// Whether `text` has only the characters of an error code. The dot is for S3, which passes an
/// SSE-KMS error on as `KMS.DisabledException`.
pub(super) fn is_code(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
}

impl AwsError {
    /// Returns the code without the ending `Exception`, which only some services add.
    pub fn kind(&self) -> &str {
        self.code.strip_suffix("Exception").unwrap_or(&self.code)
    }

    /// Takes the secrets of `credentials` out of the message, in which AWS may quote the request.
    pub fn redacted(mut self, credentials: &Credentials) -> Self {
        let token = credentials.session_token().unwrap_or_default();
        for secret in [token, credentials.secret_access_key()] {
            // Anything shorter is no real secret, and would match ordinary words.
            if secret.len() >= 8 {
                self.message = self.message.replace(secret, "<secret>");
            }
        }
        self
    }
}

/// A reply that the operation could not use.
pub(super) struct Refusal<'a> {
    pub reply: &'a Reply,
    pub error: AwsError,
    /// Whose credentials signed the request.
    pub signer: &'static str,
}

impl Refusal<'_> {
    /// Returns the problem to report. `explain` is asked about errors that not all services share.
    pub fn problem(&self, explain: Explain) -> Problem {
        let problem = self.common().or_else(|| explain(self)).unwrap_or_else(|| self.unknown());
        let reply = self.reply;
        let request_id = reply.header("x-amz-request-id").or(reply.header("x-amzn-requestid"));
        Problem { retry_after: reply.retry_after(), ..problem.with_request_id(request_id) }
    }

    /// Returns the error's code, such as `AccessDenied`, or `HTTP 403` if the reply had none.
    pub fn code_or_status(&self) -> String {
        match self.error.code.as_str() {
            "" => format!("HTTP {}", self.reply.status.as_u16()),
            code => code.to_owned(),
        }
    }

    /// Returns the code and AWS's own message. Do not use it for a signature error, whose message
    /// quotes the request.
    pub fn quote(&self) -> String {
        let code = self.code_or_status();
        match self.error.message.trim() {
            "" => code,
            message => format!("{code}: {}", text::one_line(message, 450)),
        }
    }

    /// Explains the errors that mean the same from every service.
    fn common(&self) -> Option<Problem> {
        let peer = &self.reply.peer;
        let code = &self.error.code;
        let problem = match self.error.kind() {
            "RequestTimeTooSkewed" | "RequestExpired" => self.clock_skew(),
            "InvalidSignature" | "SignatureDoesNotMatch" | "IncompleteSignature" => {
                self.bad_signature()
            }
            "ExpiredToken"
            | "TokenRefreshRequired"
            | "InvalidToken"
            | "InvalidAccessKeyId"
            | "UnrecognizedClient"
            | "InvalidClientTokenId" => {
                self.credentials_rejected("check that the role or key still exists and is in date")
            }
            "SlowDown" | "Throttling" | "TooManyRequests" | "RequestLimitExceeded" => {
                peer.throttled(code)
            }
            "RequestTimeout" | "DependencyTimeout" | "KeyUnavailable" | "KMSInternal" => {
                let message = format!("{peer} could not serve the request ({code})");
                Problem { message, ..peer.unexpected(StatusCode::SERVICE_UNAVAILABLE) }
            }
            _ => return None,
        };
        Some(problem)
    }

    /// Some services give a wrong clock the same code as a wrong key.
    fn bad_signature(&self) -> Problem {
        let message = &self.error.message;
        let blames_time = message.starts_with("Signature expired")
            || message.starts_with("Signature not yet current");
        let is_skewed = self.reply.clock_skew().is_some_and(|skew| skew.abs() > SUSPECT_SKEW);
        if blames_time || is_skewed {
            return self.clock_skew();
        }
        self.credentials_rejected(
            "correct any AWS keys in the environment, which `systemctl cat nodekeeper` shows",
        )
    }

    fn credentials_rejected(&self, remedy: &str) -> Problem {
        let Self { reply, error, signer } = self;
        let message =
            format!("{} rejected the credentials of {signer} ({})", reply.peer, error.code);
        Problem::new(Reason::CredentialsRejected, message, remedy)
    }

    /// Gives the skew in whole minutes, so that the message does not change with each attempt.
    fn clock_skew(&self) -> Problem {
        let gap = match self.reply.clock_skew() {
            Some(skew) if skew.whole_minutes() != 0 => {
                let minutes = (skew.whole_seconds().unsigned_abs() + 30) / 60;
                let side = if skew.is_positive() { "ahead of" } else { "behind" };
                format!("about {} {side}", text::span(Duration::from_secs(minutes * 60)))
            }
            _ => "too far from".into(),
        };
        let peer = &self.reply.peer;
        let message = format!("{peer} refused the request: this node's clock is {gap} AWS's");
        Problem::new(Reason::ClockSkew, message, Peer::SET_CLOCK)
    }

    /// Goes by the HTTP status, for an error whose code says nothing to us.
    fn unknown(&self) -> Problem {
        let Reply { peer, status, .. } = self.reply;
        if status.is_success() {
            return peer.bad_reply("sent a reply that cannot be understood");
        }
        let mut problem = peer.unexpected(*status);
        if !self.error.code.is_empty() {
            problem.message += &format!(" ({})", self.error.code);
        }
        problem
    }
}
