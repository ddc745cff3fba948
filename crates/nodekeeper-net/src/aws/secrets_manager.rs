//! Secrets Manager's `GetSecretValue`. Its quota of 10,000 calls a second needs no batches.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeeper_core::config::{SecretPin, Store, StoreName};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::Aws;
use super::refusal::Refusal;
use super::store::{StoreCall, explain_kms};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fields {
    secret_string: Option<String>,
    secret_binary: Option<String>,
}

/// A secret's value. A reply that has none fails to parse, and so counts as a bad reply.
#[derive(Deserialize)]
#[serde(try_from = "Fields")]
struct Content(Secret);

impl TryFrom<Fields> for Content {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, &'static str> {
        if let Some(text) = fields.secret_string {
            return Ok(Self(Secret::new(text)));
        }
        let encoded = Zeroizing::new(fields.secret_binary.ok_or("no value")?);
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| "not base64")?;
        Ok(Self(Secret::new(bytes)))
    }
}

impl Aws {
    /// Reads a secret: its current value, or the version or stage that `pin` names.
    pub async fn secret(&self, name: &StoreName, pin: Option<&SecretPin>) -> Result<Secret> {
        let mut body = json!({ "SecretId": name.as_str() });
        let mut what = format!("the secret {}", name.as_str());
        match pin {
            Some(SecretPin::Version(id)) => {
                body["VersionId"] = json!(id);
                what = format!("version {id} of {what}");
            }
            Some(SecretPin::Stage(stage)) => {
                body["VersionStage"] = json!(stage);
                what = format!("stage {stage} of {what}");
            }
            None => {}
        }
        let call = StoreCall {
            store: Store::Secrets,
            region: name.region().unwrap_or(self.region()),
            target: "secretsmanager.GetSecretValue",
            body,
            explain: &|refusal| {
                explain_kms(refusal, &what).or_else(|| explain(refusal, name, &what))
            },
        };
        let Content(secret) = self.call_store(&call).await?;
        Ok(secret)
    }
}

fn explain(refusal: &Refusal, name: &StoreName, what: &str) -> Option<Problem> {
    let peer = &refusal.reply.peer;
    let signer = refusal.signer;
    let quote = refusal.quote();
    let problem = match refusal.error.kind() {
        "AccessDenied" => Problem::new(
            Reason::SecretAccessDenied,
            format!("{peer} denied secretsmanager:GetSecretValue on {what} to {signer} ({quote})"),
            denial_remedy(name),
        ),
        "ResourceNotFound" | "InvalidParameter" | "Validation" => Problem::new(
            Reason::SecretNotFound,
            format!("{peer} does not have {what} ({quote})"),
            not_found_remedy(name),
        ),
        "InvalidRequest" => Problem::new(
            Reason::SecretNotFound,
            format!("{peer} does not serve {what} ({quote})"),
            "if it is marked for deletion, run `aws secretsmanager restore-secret`",
        ),
        _ => return None,
    };
    Some(problem)
}

/// Secrets Manager ends each ARN with a hyphen and six characters. It may not find a secret by an
/// ARN without them, and that ARN can look whole: `etcd-client` has such an ending of its own.
const WHOLE_ARN: &str = "the whole ARN, with its six-character suffix, as `aws secretsmanager \
                         describe-secret` prints it";

fn not_found_remedy(name: &StoreName) -> String {
    if name.is_arn() {
        format!("give {WHOLE_ARN}, and only a version or stage that it lists")
    } else {
        "give the name of a secret that exists; one in another region or account needs its ARN"
            .into()
    }
}

/// A policy that names the whole ARN does not match a partial one, so that is denied too.
fn denial_remedy(name: &StoreName) -> String {
    const ALLOW: &str = "give the role the policy from `nodekeeper config requirements`";
    if name.is_arn() {
        format!("put the whole ARN, with its six-character suffix, in the source, and {ALLOW}")
    } else {
        ALLOW.into()
    }
}
