//! KMS `Decrypt`, in the region that holds the key.

use std::collections::BTreeMap;

use aws_sdk_kms::primitives::Blob;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result, Secret, text};

use super::call::{ClientParts, Operation, SdkFuture};
use super::endpoints::AwsService;
use super::refusal::{AwsError, Refusal};
use super::{Aws, sdk};
use crate::limits;

impl Aws {
    /// Decrypts `ciphertext`. `key_id` pins the key, and an ARN also picks the region. For a
    /// multi-Region key the local replica is asked first, since a closed VPC reaches no other.
    pub async fn decrypt(
        &self,
        ciphertext: &[u8],
        context: &BTreeMap<String, String>,
        key_id: Option<&str>,
    ) -> Result<Secret> {
        let local = self.region();
        let remote_key = key_id.and_then(KeyArn::parse).filter(|arn| arn.region != *local);
        let Some(arn) = remote_key else {
            return self.decrypt_in(local, ciphertext, context, key_id).await;
        };
        let Some(replica) = arn.replica_in(local) else {
            return self.decrypt_in(&arn.region, ciphertext, context, key_id).await;
        };
        let replica_reason = match self.decrypt_in(local, ciphertext, context, Some(&replica)).await
        {
            Err(problem) if REPLICA_UNUSABLE.contains(&problem.reason) => problem.reason,
            outcome => return outcome,
        };
        self.decrypt_in(&arn.region, ciphertext, context, key_id).await.map_err(|mut problem| {
            problem.message += &format!("; its replica in {local} gave {replica_reason}");
            problem
        })
    }

    async fn decrypt_in(
        &self,
        region: &Region,
        ciphertext: &[u8],
        context: &BTreeMap<String, String>,
        key_id: Option<&str>,
    ) -> Result<Secret> {
        let operation = Operation {
            service: AwsService::Kms,
            limit: limits::MAX_KMS_REPLY,
            run: &|parts| send_decrypt(parts, ciphertext, context, key_id),
            explain: &|refusal| explain(refusal, context, key_id),
        };
        self.call(&operation, region).await.map_err(|failure| failure.problem)
    }
}

fn send_decrypt(
    parts: ClientParts,
    ciphertext: &[u8],
    context: &BTreeMap<String, String>,
    key_id: Option<&str>,
) -> SdkFuture<Secret> {
    let client = aws_sdk_kms::Client::from_conf(sdk::config!(aws_sdk_kms, parts).build());
    let mut request =
        client.decrypt().ciphertext_blob(Blob::new(ciphertext)).set_key_id(key_id.map(Into::into));
    for (key, value) in context {
        request = request.encryption_context(key, value);
    }
    Box::pin(async move {
        match request.send().await?.plaintext.map(Blob::into_inner) {
            Some(plaintext) if !plaintext.is_empty() => Ok(Secret::new(plaintext)),
            // KMS encrypts nothing shorter than a byte, so an empty answer is a broken one.
            _ => Err(AwsError::default()),
        }
    })
}

/// After these, the region of a multi-Region key's ARN may still decrypt what its replica did not.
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

    /// Returns the ARN that this key's replica has in `region`, if it is a multi-Region key.
    fn replica_in(&self, region: &Region) -> Option<String> {
        let Self { partition, account, resource, .. } = self;
        if !resource.starts_with("key/mrk-") {
            return None;
        }
        Some(format!("arn:{partition}:kms:{region}:{account}:{resource}"))
    }
}

fn explain(
    refusal: &Refusal,
    context: &BTreeMap<String, String>,
    key_id: Option<&str>,
) -> Option<Problem> {
    let Refusal { reply, error, signer } = refusal;
    let peer = &reply.peer;
    let key = match key_id {
        Some(id) => format!("the key {}", text::one_line(id, 200)),
        None => "the ciphertext's key".into(),
    };
    let problem = match error.kind() {
        "AccessDenied" => Problem::new(
            Reason::KmsAccessDenied,
            format!("{peer} denied kms:Decrypt on {key} to {signer} ({})", refusal.quote()),
            "allow kms:Decrypt in the role's policy, the key policy and any VPC endpoint policy; \
             for a key in another region, set key_id to its ARN",
        ),
        "InvalidCiphertext" => invalid_ciphertext(refusal, context),
        "IncorrectKey" => Problem::new(
            Reason::KmsWrongKey,
            format!("{peer} says that the ciphertext was not made with {key}"),
            "set key_id to the key that the file was encrypted with",
        ),
        "NotFound" | "InvalidArn" => Problem::new(
            Reason::KmsKeyUnusable,
            format!("{peer} does not have {key} ({})", refusal.quote()),
            "set key_id to the key's whole ARN",
        ),
        "Disabled" | "KMSInvalidState" | "InvalidKeyUsage" => Problem::new(
            Reason::KmsKeyUnusable,
            format!("{peer} cannot use {key} ({})", refusal.quote()),
            "enable the key or cancel its deletion; it must be a symmetric encryption key",
        ),
        "Validation" => Problem::new(
            Reason::KmsInvalidCiphertext,
            format!("{peer} found the request malformed ({})", error.code),
            "check key_id, and that the file is a KMS ciphertext of 1 to 6,144 bytes",
        ),
        _ => return None,
    };
    Some(problem)
}

fn invalid_ciphertext(refusal: &Refusal, context: &BTreeMap<String, String>) -> Problem {
    let names = context.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let sent =
        if names.is_empty() { "none was sent".into() } else { format!("its keys were: {names}") };
    Problem::new(
        Reason::KmsInvalidCiphertext,
        format!(
            "{} rejected the ciphertext: the likely cause is a wrong encryption context ({sent}), \
             or else a damaged file",
            refusal.reply.peer
        ),
        "set context to exactly the pairs that were used to encrypt",
    )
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
