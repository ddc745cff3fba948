//! AWS's JSON protocol, as Parameter Store and Secrets Manager speak it.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use http::{HeaderValue, Method, header};
use nodekeeper_core::config::Store;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Aws;
use super::call::{Fault, Refusal};
use super::endpoints::{AwsService, ServiceEndpoint};
use super::signature::sign;
use crate::limits;
use crate::transport::{Reply, Request, host_of};

pub(super) struct StoreCall<'a> {
    pub store: Store,
    pub region: &'a Region,
    /// The value of `X-Amz-Target`.
    pub target: &'static str,
    pub body: Value,
    pub explain: &'a (dyn Fn(&Refusal) -> Option<Problem> + Sync),
}

impl Aws {
    pub(super) async fn call_store<T: DeserializeOwned>(&self, call: &StoreCall<'_>) -> Result<T> {
        self.0.credentials.authorize(|keys| self.call_store_with(call, keys)).await
    }

    async fn call_store_with<T: DeserializeOwned>(
        &self,
        call: &StoreCall<'_>,
        keys: Credentials,
    ) -> Result<T> {
        let endpoint =
            ServiceEndpoint::new(&self.0.options, AwsService::Store(call.store), call.region);
        let (service, url) = (call.store.into(), endpoint.url(None).await?);
        let mut request = Request::new(service, Method::POST, url, limits::MAX_STORE_REPLY);
        request
            .headers
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.1"));
        request.headers.insert("x-amz-target", HeaderValue::from_static(call.target));
        request.body = call.body.to_string().into_bytes();
        sign(&mut request, keys.clone(), call.region, SystemTime::now())?;
        let host = host_of(&request.url);
        let outcome = self.0.transport.send(request).await.and_then(|reply| {
            // The parser's own error is dropped: it may quote a value.
            let answer = serde_json::from_slice(&reply.body).ok().filter(|_| reply.status == 200);
            answer.ok_or_else(|| {
                let (fault, signer) = (fault(&reply).without(&keys), self.0.credentials.describe());
                Refusal { reply: &reply, fault, signer }.into_failure(call.explain).problem
            })
        });
        self.0.counters.record(service, &host, outcome.as_ref().err());
        outcome
    }
}

fn fault(reply: &Reply) -> Fault {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    // For example `com.amazonaws.ssm#InvalidKeyId`.
    let code = body["__type"].as_str().and_then(|name| name.rsplit('#').next());
    let code =
        code.filter(|code| code.len() <= 60 && code.bytes().all(|b| b.is_ascii_alphanumeric()));
    let message = body["message"].as_str().or(body["Message"].as_str());
    Fault { code: code.unwrap_or_default().into(), message: message.unwrap_or_default().into() }
}

/// The store calls KMS in the caller's name, and passes its refusal on.
pub(super) fn key_refusal(refusal: &Refusal, what: &str) -> Option<Problem> {
    let Refusal { reply, fault, signer } = refusal;
    let names_kms = ["kms:Decrypt", "Access to KMS", "Service: AWSKMS", "Service: Kms"]
        .iter()
        .any(|words| fault.message.contains(words));
    let (reason, remedy) = match fault.code.trim_end_matches("Exception") {
        "AccessDenied" if names_kms => {
            (Reason::KmsAccessDenied, "allow kms:Decrypt in the role's policy and in that key's")
        }
        "DecryptionFailure" | "InvalidKeyId" => {
            (Reason::KmsKeyUnusable, "enable its KMS key, and allow kms:Decrypt on it")
        }
        _ => return None,
    };
    let message =
        format!("{} cannot decrypt {what} for {signer} ({})", reply.peer, refusal.quote());
    Some(Problem::new(reason, message, remedy))
}
