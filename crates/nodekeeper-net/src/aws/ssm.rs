//! Parameter Store. A whole account may call it about 40 times a second, so reads are batched.

use std::time::Duration;

use nodekeeper_core::config::{Store, StoreName};
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result, Secret, backoff};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use zeroize::Zeroizing;

use super::Aws;
use super::call::Refusal;
use super::store::{StoreCall, key_refusal};
use crate::{limits, lock};

/// The most that one call returns.
const BATCH: usize = 10;
/// How long a read waits for others to join it.
const LINGER: Duration = Duration::from_millis(20);
/// A throttled call is repeated in place, or a long path would never be read to its end.
const THROTTLED_RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// These may be the fault of one name, and fail its whole batch.
const BLAMES_A_NAME: [Reason; 4] = [
    Reason::ParameterAccessDenied,
    Reason::ParameterNotFound,
    Reason::KmsAccessDenied,
    Reason::KmsKeyUnusable,
];

pub(super) type Wanted = (String, oneshot::Sender<Result<Secret>>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    parameters: Vec<Parameter>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parameter {
    name: String,
    value: Zeroizing<String>,
}

impl Parameter {
    fn secret(&self) -> Secret {
        Secret::new(self.value.as_bytes().to_vec())
    }
}

impl Aws {
    pub async fn parameter(&self, name: &StoreName, selector: Option<&str>) -> Result<Secret> {
        // A reply names neither a selector nor an ARN as it was asked, so these go alone.
        if selector.is_some() || name.region().is_some() {
            let whole = [name.as_str()].into_iter().chain(selector).collect::<Vec<_>>().join(":");
            return self.one_parameter(name.region().unwrap_or(self.region()), &whole).await;
        }
        let (sender, answer) = oneshot::channel();
        let is_first = {
            let mut wanted = lock(&self.0.wanted_parameters);
            wanted.push((name.as_str().into(), sender));
            wanted.len() == 1
        };
        if is_first {
            tokio::spawn(self.clone().read_wanted());
        }
        match answer.await {
            Ok(outcome) => outcome,
            Err(_) => self.one_parameter(self.region(), name.as_str()).await,
        }
    }

    async fn read_wanted(self) {
        tokio::time::sleep(LINGER).await;
        let mut wanted = std::mem::take(&mut *lock(&self.0.wanted_parameters));
        while !wanted.is_empty() {
            tokio::spawn(
                self.clone().read_batch(wanted.split_off(wanted.len().saturating_sub(BATCH))),
            );
        }
    }

    /// Whoever gets no answer asks alone.
    async fn read_batch(self, batch: Vec<Wanted>) {
        let mut names: Vec<_> = batch.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let outcome = self.parameters(self.region(), &names).await;
        if names.len() > 1 && outcome.as_ref().is_err_and(|why| BLAMES_A_NAME.contains(&why.reason))
        {
            return;
        }
        for (name, sender) in batch {
            let own = outcome.as_ref().map_err(Problem::clone).and_then(|found| {
                let is_own = |one: &&Parameter| {
                    one.name.trim_start_matches('/') == name.trim_start_matches('/')
                };
                found
                    .iter()
                    .find(is_own)
                    .map(Parameter::secret)
                    .ok_or_else(|| not_found(self.region(), &name))
            });
            let _ = sender.send(own);
        }
    }

    async fn one_parameter(&self, region: &Region, name: &str) -> Result<Secret> {
        let found = self.parameters(region, &[name]).await?;
        found.first().map(Parameter::secret).ok_or_else(|| not_found(region, name))
    }

    async fn parameters(&self, region: &Region, names: &[&str]) -> Result<Vec<Parameter>> {
        let body = json!({ "Names": names, "WithDecryption": true });
        Ok(self.page(region, "AmazonSSM.GetParameters", body, &names.join(", ")).await?.parameters)
    }

    /// Each parameter below `path`, by its whole name. It stops as soon as it has more than `limit`.
    pub async fn parameters_by_path(
        &self,
        path: &str,
        limit: usize,
    ) -> Result<Vec<(String, Secret)>> {
        let path = format!("/{}", path.trim_matches('/'));
        let mut body = json!({ "Path": path, "Recursive": true, "WithDecryption": true });
        let mut found = Vec::new();
        for _ in 0..limits::MAX_PARAMETER_PAGES {
            let page = self
                .page(self.region(), "AmazonSSM.GetParametersByPath", body.clone(), &path)
                .await?;
            found.extend(page.parameters.iter().map(|one| (one.name.clone(), one.secret())));
            match page.next_token.filter(|token| !token.is_empty() && found.len() <= limit) {
                Some(token) => body["NextToken"] = token.into(),
                None => return Ok(found),
            }
        }
        let message = format!(
            "the parameters below {path} take more than {} pages",
            limits::MAX_PARAMETER_PAGES
        );
        Err(Problem::new(Reason::LimitExceeded, message, "name a narrower path"))
    }

    async fn page(
        &self,
        region: &Region,
        target: &'static str,
        body: Value,
        what: &str,
    ) -> Result<Page> {
        let explain = |refusal: &Refusal| {
            key_refusal(refusal, what).or_else(|| explain(refusal, target, what))
        };
        let call = StoreCall { store: Store::Parameters, region, target, body, explain: &explain };
        for attempt in 0..THROTTLED_RETRIES {
            match self.call_store(&call).await {
                Err(why) if why.reason == Reason::Throttled && why.retry_after.is_none() => {}
                outcome => return outcome,
            }
            tokio::time::sleep(backoff::delay(
                FIRST_PAUSE,
                Duration::MAX,
                attempt,
                fastrand::f64(),
            ))
            .await;
        }
        self.call_store(&call).await
    }
}

const CORRECT: &str =
    "create it, or correct the source; one in another region or account needs its ARN";

fn not_found(region: &Region, name: &str) -> Problem {
    let message = format!("Parameter Store in {region} does not have {name}");
    Problem::new(Reason::ParameterNotFound, message, CORRECT)
}

fn explain(refusal: &Refusal, target: &str, what: &str) -> Option<Problem> {
    let (peer, signer, words) = (&refusal.reply.peer, refusal.signer, refusal.quote());
    let (reason, message, remedy) = match refusal.fault.code.trim_end_matches("Exception") {
        "AccessDenied" => (
            Reason::ParameterAccessDenied,
            format!(
                "{peer} denied {} on {what} to {signer} ({words})",
                target.replace("AmazonSSM.", "ssm:")
            ),
            "allow it in the role's policy and in any VPC endpoint policy; `nodekeeper config requirements` prints the first",
        ),
        "ParameterNotFound"
        | "ParameterVersionNotFound"
        | "ParameterVersionLabelNotFound"
        | "Validation" => {
            (Reason::ParameterNotFound, format!("{peer} does not have {what} ({words})"), CORRECT)
        }
        _ => return None,
    };
    Some(Problem::new(reason, message, remedy))
}
