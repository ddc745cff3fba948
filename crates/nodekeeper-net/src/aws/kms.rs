//! KMS `Decrypt`, in the region that holds the key.

use std::collections::BTreeMap;

use aws_sdk_kms::primitives::Blob;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result, Secret, text};

use super::call::{Action, Fault, Operation, Refusal};
use super::endpoints::AwsService;
use super::{Aws, sdk};
use crate::limits;

impl Aws {
    /// `key_id` pins the key, and an ARN also picks the region. For a multi-Region key the local
    /// replica is asked first, since a closed VPC reaches no other.
    pub async fn decrypt(
        &self,
        ciphertext: &[u8],
        context: &BTreeMap<String, String>,
        key_id: Option<&str>,
    ) -> Result<Secret> {
        let local = self.region();
        let Some(arn) = key_id.and_then(KeyArn::parse).filter(|arn| arn.region != *local) else {
            return self.decrypt_in(local, ciphertext, context, key_id).await;
        };
        let Some(replica) = arn.replica_in(local) else {
            return self.decrypt_in(&arn.region, ciphertext, context, key_id).await;
        };
        let near = match self.decrypt_in(local, ciphertext, context, Some(&replica)).await {
            Err(problem) if REPLICA_UNUSABLE.contains(&problem.reason) => problem,
            outcome => return outcome,
        };
        self.decrypt_in(&arn.region, ciphertext, context, key_id).await.map_err(|far| {
            let message = format!("{}; its replica in {local} gave {}", far.message, near.reason);
            Problem { message, ..far }
        })
    }

    async fn decrypt_in(
        &self,
        region: &Region,
        ciphertext: &[u8],
        context: &BTreeMap<String, String>,
        key_id: Option<&str>,
    ) -> Result<Secret> {
        let run = |call| -> Operation<Secret> {
            let client = aws_sdk_kms::Client::from_conf(sdk::config!(aws_sdk_kms, call).build());
            let pairs = (!context.is_empty()).then(|| context.clone().into_iter().collect());
            let request = client.decrypt().ciphertext_blob(Blob::new(ciphertext));
            let request = request.set_encryption_context(pairs).set_key_id(key_id.map(Into::into));
            Box::pin(async move {
                let plaintext = request.send().await?.plaintext.map(Blob::into_inner);
                // KMS encrypts nothing shorter than a byte, so an empty answer is a broken one.
                plaintext.filter(|p| !p.is_empty()).map(Secret::new).ok_or_else(Fault::default)
            })
        };
        let explain = |refusal: &Refusal| explain(refusal, context, key_id);
        let limit = limits::MAX_KMS_REPLY;
        let action = Action { service: AwsService::Kms, limit, run: &run, explain: &explain };
        self.call(&action, region).await.map_err(|failure| failure.problem)
    }
}

const REPLICA_UNUSABLE: [Reason; 3] =
    [Reason::KmsKeyUnusable, Reason::KmsAccessDenied, Reason::KmsWrongKey];

/// `arn:<partition>:kms:<region>:<account>:<resource>`.
struct KeyArn<'a> {
    partition: &'a str,
    region: Region,
    account: &'a str,
    resource: &'a str,
}

impl<'a> KeyArn<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", partition, "kms", region, account, resource] => {
                Some(Self { partition, region: region.parse().ok()?, account, resource })
            }
            _ => None,
        }
    }

    fn replica_in(&self, region: &Region) -> Option<String> {
        let Self { partition, account, resource, .. } = self;
        let replicated = resource.starts_with("key/mrk-");
        replicated.then(|| format!("arn:{partition}:kms:{region}:{account}:{resource}"))
    }
}

fn explain(
    refusal: &Refusal,
    context: &BTreeMap<String, String>,
    key_id: Option<&str>,
) -> Option<Problem> {
    let Refusal { reply, fault, signer } = refusal;
    let peer = &reply.peer;
    let key = match key_id {
        Some(id) => format!("the key {}", text::one_line(id, 200)),
        None => "the ciphertext's key".into(),
    };
    let (reason, message, remedy) = match fault.code.trim_end_matches("Exception") {
        "AccessDenied" => (
            Reason::KmsAccessDenied,
            format!("{peer} denied kms:Decrypt on {key} to {signer} ({})", refusal.quote()),
            "allow kms:Decrypt in the role's policy, the key policy and any VPC endpoint policy; \
             for a key in another region, set key_id to its ARN",
        ),
        "InvalidCiphertext" => {
            let names = context.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let sent = match names.as_str() {
                "" => "none was sent".into(),
                names => format!("its keys were: {names}"),
            };
            (
                Reason::KmsInvalidCiphertext,
                format!(
                    "{peer} rejected the ciphertext: the likely cause is a wrong encryption \
                     context ({sent}), or else a damaged file"
                ),
                "set context to exactly the pairs that were used to encrypt, or encrypt it again",
            )
        }
        "IncorrectKey" => (
            Reason::KmsWrongKey,
            format!("{peer} says that the ciphertext was not made with {key}"),
            "correct key_id, or encrypt the file again with that key",
        ),
        "NotFound" | "InvalidArn" => (
            Reason::KmsKeyUnusable,
            format!("{peer} does not have {key} ({})", refusal.quote()),
            "check key_id; for a key in another region or account, give its whole ARN",
        ),
        "Disabled" | "KMSInvalidState" | "InvalidKeyUsage" => (
            Reason::KmsKeyUnusable,
            format!("{peer} cannot use {key} ({})", refusal.quote()),
            "enable the key or cancel its deletion; it must be a symmetric encryption key",
        ),
        "Validation" => (
            Reason::KmsInvalidCiphertext,
            format!("{peer} found the request malformed ({})", fault.code),
            "check key_id, and that the file is a KMS ciphertext of 1 to 6,144 bytes",
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_arn_picks_a_region() {
        let region = |id| KeyArn::parse(id).map(|arn| arn.region.to_string());
        assert_eq!(region("arn:aws-cn:kms:cn-north-1:1:alias/a:b").as_deref(), Some("cn-north-1"));
        for id in ["alias/a", "arn:aws:kms:a.example/-b-1:1:key/a", "arn:aws:s3:eu-west-1:1:a"] {
            assert_eq!(region(id), None);
        }
    }

    #[test]
    fn only_a_multi_region_key_has_a_local_replica() {
        let replica = |id| KeyArn::parse(id)?.replica_in(&"eu-west-1".parse().ok()?);
        let local = replica("arn:aws:kms:us-east-1:1:key/mrk-ab");
        assert_eq!(local.as_deref(), Some("arn:aws:kms:eu-west-1:1:key/mrk-ab"));
        assert_eq!(replica("arn:aws:kms:us-east-1:1:key/ab"), None);
    }
}
