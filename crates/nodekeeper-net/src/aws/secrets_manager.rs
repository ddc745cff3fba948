//! Secrets Manager's `GetSecretValue`. Its quota of 10,000 calls a second needs no batches.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_core::config::{SecretPin, Store, StoreName};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::Aws;
use super::call::Refusal;
use super::store::{StoreCall, key_refusal};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fields {
    secret_string: Option<String>,
    secret_binary: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
struct Content(Secret);

impl TryFrom<Fields> for Content {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, &'static str> {
        let binary = || BASE64_STANDARD.decode(Zeroizing::new(fields.secret_binary?)).ok();
        let bytes = fields.secret_string.map(String::into_bytes).or_else(binary);
        bytes.map(Secret::new).map(Self).ok_or("no value")
    }
}

impl Aws {
    pub async fn secret(&self, name: &StoreName, pin: Option<&SecretPin>) -> Result<Secret> {
        let mut body = json!({ "SecretId": name.as_str() });
        let mut what = format!("the secret {}", name.as_str());
        if let Some(pin) = pin {
            let (field, kind, value) = match pin {
                SecretPin::Version(id) => ("VersionId", "version", id),
                SecretPin::Stage(stage) => ("VersionStage", "stage", stage),
            };
            (body[field], what) = (value.as_str().into(), format!("{kind} {value} of {what}"));
        }
        let call = StoreCall {
            store: Store::Secrets,
            region: name.region().unwrap_or(self.region()),
            target: "secretsmanager.GetSecretValue",
            body,
            explain: &|refusal| key_refusal(refusal, &what).or_else(|| explain(refusal, &what)),
        };
        self.call_store(&call).await.map(|Content(secret)| secret)
    }
}

fn explain(refusal: &Refusal, what: &str) -> Option<Problem> {
    let (peer, signer, words) = (&refusal.reply.peer, refusal.signer, refusal.quote());
    let (reason, message, remedy) = match refusal.fault.code.trim_end_matches("Exception") {
        "AccessDenied" => (
            Reason::SecretAccessDenied,
            format!("{peer} denied secretsmanager:GetSecretValue on {what} to {signer} ({words})"),
            "allow it in the role's policy and in any policy of the secret or the VPC endpoint; `nodekeeper config requirements` prints the first",
        ),
        "ResourceNotFound" | "InvalidParameter" | "Validation" => (
            Reason::SecretNotFound,
            format!("{peer} does not have {what} ({words})"),
            "create it, or correct the source; one in another region or account needs its ARN",
        ),
        "InvalidRequest" => (
            Reason::SecretNotFound,
            format!("{peer} does not serve {what} ({words})"),
            "if it is marked for deletion, run `aws secretsmanager restore-secret`",
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message, remedy))
}
