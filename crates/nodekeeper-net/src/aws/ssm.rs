//! Parameter Store. A whole account may call it about 40 times a second, so reads are batched.

use std::time::Duration;

use nodekeeper_core::config::{Store, StoreName};
use nodekeeper_core::identity::Region;
use nodekeeper_core::paging::PageRetries;
use nodekeeper_core::{Problem, Reason, Result, Secret, backoff};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use zeroize::Zeroizing;

use super::refusal::Refusal;
use super::store::{StoreCall, explain_kms};
use super::{Aws, OnStall, paging};
use crate::{limits, lock};

const GET: &str = "AmazonSSM.GetParameters";
const GET_BY_PATH: &str = "AmazonSSM.GetParametersByPath";
/// The most that one call returns.
const BATCH_SIZE: usize = 10;
/// How long a read waits for others to join it.
const LINGER: Duration = Duration::from_millis(20);
/// Throttling is routine when a fleet boots, so a call is repeated before it counts as failed.
const THROTTLED_RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// These may be the fault of one name, and fail its whole batch.
const BLAMES_A_NAME: [Reason; 4] = [
    Reason::ParameterAccessDenied,
    Reason::ParameterNotFound,
    Reason::KmsAccessDenied,
    Reason::KmsKeyUnusable,
];

/// A read of one parameter that waits for its batch.
pub(super) struct QueuedRead {
    name: String,
    /// Dropping it unanswered has the reader ask by itself.
    answer: oneshot::Sender<Result<Secret>>,
}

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
    /// Reads one parameter: its latest value, or the version or label in `selector`.
    pub async fn parameter(&self, name: &StoreName, selector: Option<&str>) -> Result<Secret> {
        let mut outcome = self.read_parameter(name, selector).await;
        if let Err(problem) = &mut outcome
            && problem.reason == Reason::ParameterNotFound
            && name.is_arn()
        {
            problem.remedy = ARN_NOT_FOUND_REMEDY.into();
        }
        outcome
    }

    async fn read_parameter(&self, name: &StoreName, selector: Option<&str>) -> Result<Secret> {
        let region = name.region().unwrap_or(self.region());
        // A reply names neither a selector nor an ARN as it was asked, so these join no batch.
        if let Some(selector) = selector {
            return self.read_alone(region, &format!("{}:{selector}", name.as_str())).await;
        }
        if name.is_arn() {
            return self.read_alone(region, name.as_str()).await;
        }
        match self.enqueue(name.as_str()).await {
            Ok(outcome) => outcome,
            Err(_unanswered) => self.read_alone(region, name.as_str()).await,
        }
    }

    /// Adds a read to the queue. The first one starts the task that sends them all.
    fn enqueue(&self, name: &str) -> oneshot::Receiver<Result<Secret>> {
        let (answer, receiver) = oneshot::channel();
        let mut queue = lock(&self.0.queued_parameters);
        queue.push(QueuedRead { name: name.to_owned(), answer });
        if queue.len() == 1 {
            tokio::spawn(self.clone().send_queue());
        }
        receiver
    }

    /// Waits for more reads to join the queue, and then sends them in batches.
    async fn send_queue(self) {
        tokio::time::sleep(LINGER).await;
        let mut queue = std::mem::take(&mut *lock(&self.0.queued_parameters));
        while !queue.is_empty() {
            let batch = queue.split_off(queue.len().saturating_sub(BATCH_SIZE));
            tokio::spawn(self.clone().read_batch(batch));
        }
    }

    /// Answers the reads in `batch` with one call. If one name may have failed that call, they are
    /// left unanswered, so that each reader asks by itself and only the right one fails.
    async fn read_batch(self, batch: Vec<QueuedRead>) {
        let mut names: Vec<_> = batch.iter().map(|read| read.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let outcome = self.get_parameters(self.region(), &names).await;
        if let Err(problem) = &outcome
            && BLAMES_A_NAME.contains(&problem.reason)
            && names.len() > 1
        {
            return;
        }
        for QueuedRead { name, answer } in batch {
            let value = match &outcome {
                Ok(found) => value_of(&name, found).ok_or_else(|| not_found(self.region(), &name)),
                Err(problem) => Err(problem.clone()),
            };
            // The reader may have been cancelled.
            let _ = answer.send(value);
        }
    }

    async fn read_alone(&self, region: &Region, name: &str) -> Result<Secret> {
        let found = self.get_parameters(region, &[name]).await?;
        found.first().map(Parameter::secret).ok_or_else(|| not_found(region, name))
    }

    /// Returns those of the parameters in `names` that exist.
    async fn get_parameters(&self, region: &Region, names: &[&str]) -> Result<Vec<Parameter>> {
        let body = json!({ "Names": names, "WithDecryption": true });
        let what = names.join(", ");
        let page = repeat_if_throttled(|| self.page(region, GET, body.clone(), &what)).await?;
        Ok(page.parameters)
    }

    /// Each parameter below `path`, by its whole name. It stops as soon as it has more than `limit`.
    pub async fn parameters_by_path(
        &self,
        path: &str,
        limit: usize,
        on_stall: OnStall<'_>,
    ) -> Result<Vec<(String, Secret)>> {
        let path = format!("/{}", path.trim_matches('/'));
        let mut found = Vec::new();
        let mut token: Option<String> = None;
        let mut retries = PageRetries::default();
        for _ in 0..limits::MAX_PARAMETER_PAGES {
            let request = || self.page_of_path(&path, token.as_deref());
            let page = match token {
                None => repeat_if_throttled(request).await?,
                Some(_) => paging::next_page(&mut retries, on_stall, request).await?,
            };
            found.extend(page.parameters.iter().map(|one| (one.name.clone(), one.secret())));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() || found.len() > limit {
                return Ok(found);
            }
        }
        let message = format!(
            "the parameters below {path} take more than {} pages",
            limits::MAX_PARAMETER_PAGES
        );
        Err(Problem::new(Reason::LimitExceeded, message, "name a narrower path"))
    }

    async fn page_of_path(&self, path: &str, token: Option<&str>) -> Result<Page> {
        let mut body = json!({ "Path": path, "Recursive": true, "WithDecryption": true });
        if let Some(token) = token {
            body["NextToken"] = token.into();
        }
        self.page(self.region(), GET_BY_PATH, body, path).await
    }

    /// Makes the call `target`. `what` names the parameters in a message.
    async fn page(
        &self,
        region: &Region,
        target: &'static str,
        body: Value,
        what: &str,
    ) -> Result<Page> {
        let call = StoreCall {
            store: Store::Parameters,
            region,
            target,
            body,
            explain: &|refusal| {
                explain_kms(refusal, what).or_else(|| explain(refusal, target, what))
            },
        };
        self.call_store(&call).await
    }
}

async fn repeat_if_throttled<F: Future<Output = Result<Page>>>(
    request: impl Fn() -> F,
) -> Result<Page> {
    for attempt in 0..THROTTLED_RETRIES {
        match request().await {
            Err(problem) if is_worth_repeating(&problem) => {
                let pause = backoff::delay(FIRST_PAUSE, Duration::MAX, attempt, fastrand::f64());
                tokio::time::sleep(pause).await;
            }
            outcome => return outcome,
        }
    }
    request().await
}

/// A pause that the server names is left to the caller's backoff.
fn is_worth_repeating(problem: &Problem) -> bool {
    problem.reason == Reason::Throttled && problem.retry_after.is_none()
}

/// Finds the value of `name`. Parameter Store takes `a` and `/a` for the same parameter.
fn value_of(name: &str, parameters: &[Parameter]) -> Option<Secret> {
    let name = name.trim_start_matches('/');
    let found = parameters.iter().find(|parameter| parameter.name.trim_start_matches('/') == name);
    found.map(Parameter::secret)
}

const NOT_FOUND_REMEDY: &str =
    "give the name of a parameter that exists; one in another region or account needs its ARN";
const ARN_NOT_FOUND_REMEDY: &str = "give the ARN that `aws ssm describe-parameters` prints, and only a \
                                    version or label that the parameter has";

fn not_found(region: &Region, name: &str) -> Problem {
    let message = format!("Parameter Store in {region} does not have {name}");
    Problem::new(Reason::ParameterNotFound, message, NOT_FOUND_REMEDY)
}

fn explain(refusal: &Refusal, target: &str, what: &str) -> Option<Problem> {
    let peer = &refusal.reply.peer;
    let quote = refusal.quote();
    match refusal.error.kind() {
        "AccessDenied" => {
            let action = target.replace("AmazonSSM.", "ssm:");
            Some(Problem::new(
                Reason::ParameterAccessDenied,
                format!("{peer} denied {action} on {what} to {} ({quote})", refusal.signer),
                "give the role the policy from `nodekeeper config requirements`",
            ))
        }
        "ParameterNotFound"
        | "ParameterVersionNotFound"
        | "ParameterVersionLabelNotFound"
        | "Validation" => {
            let message = format!("{peer} does not have {what} ({quote})");
            Some(Problem::new(Reason::ParameterNotFound, message, NOT_FOUND_REMEDY))
        }
        _ => None,
    }
}
