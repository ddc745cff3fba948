//! From the bytes of a source to content that is fit to install.

use std::path::Path;

use nodekeeper_core::assets::ledger::{Certificates, Validity};
use nodekeeper_core::assets::names::{self, Promise};
use nodekeeper_core::assets::replacement::{self, Holding};
use nodekeeper_core::assets::{MAX_FILE_BYTES, wrapping};
use nodekeeper_core::config::Encrypted;
use nodekeeper_core::reason::Cure;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::ciphertext::Ciphertext;
use nodekeeper_crypto::envelope::Envelope;
use nodekeeper_crypto::pki::{Certificate, Contents};
use nodekeeper_net::aws::Aws;

pub async fn decrypt(aws: &Aws, from: &Encrypted, stored: Secret) -> Result<Secret> {
    let ciphertext = Ciphertext::read(stored.expose(), MAX_FILE_BYTES)?;
    drop(stored);
    match ciphertext {
        Ciphertext::Kms(blob) => aws.decrypt(&blob, &from.context, from.key_id.as_deref()).await,
        Ciphertext::Envelope(envelope) => envelope.open(&data_key(aws, from, &envelope).await?),
    }
}

async fn data_key(aws: &Aws, from: &Encrypted, envelope: &Envelope) -> Result<Secret> {
    envelope.require_context(&from.context)?;
    let wrapped = envelope.data_keys();
    let arns: Vec<_> = wrapped.iter().map(|key| key.key_arn.as_str()).collect();
    let mut first_refusal = None;
    for (position, key_id) in wrapping::choose(&arns, from.key_id.as_deref(), aws.region())? {
        match aws.decrypt(&wrapped[position].blob, envelope.context(), Some(&key_id)).await {
            // Another key may be allowed, but no key helps while KMS is out of reach.
            Err(refusal) if refusal.reason.cure() == Cure::Operator => {
                first_refusal.get_or_insert(refusal);
            }
            outcome => return outcome,
        }
    }
    // Were there no key at all, the empty one would fail the message's commitment.
    first_refusal.map_or(Ok(Secret::default()), Err)
}

/// The certificates in content bound for `path`, and its key's fingerprint. Content is held to
/// being PEM if its name or its first line says so; a manifest that only embeds some is not.
pub fn examine(path: &Path, content: &[u8]) -> Result<(Option<Certificates>, Option<String>)> {
    let promise = names::promise(path);
    if promise.is_none() && !Contents::starts_as_pem(content) {
        return Ok((None, None));
    }
    let der = || {
        let certificate = Certificate::from_der(content).ok()?;
        Some(Contents { certificates: vec![certificate], key: None })
    };
    let contents = Contents::read(content)?.or_else(der);
    let Contents { certificates, key } = match (contents, promise) {
        (Some(contents), _) => contents,
        (None, Some(Promise::Key)) if !content.trim_ascii().is_empty() => return Ok((None, None)),
        (None, _) => {
            let found = if content.is_empty() { "it is empty" } else { "it holds no PEM block" };
            return Err(Problem::new(
                Reason::PemInvalid,
                format!("{found}, so it is not installed as {}", path.display()),
                "publish the right file; if it is ciphertext, end its name in .enc or set \
                 decrypt = true",
            ));
        }
    };
    let validities = certificates.iter().map(|one| Validity {
        key: one.key_fingerprint(),
        is_ca: one.is_ca(),
        not_before: one.not_before(),
        not_after: one.not_after(),
    });
    Ok((Certificates::of(&validities.collect::<Vec<_>>()), key.map(|key| key.fingerprint())))
}

/// Refuses content that is worse than `old`, which is at `path` now.
pub fn check_replacement(path: &Path, old: &Secret, new: &Secret, now: Time) -> Result<()> {
    replacement::check(path, holding(path, old.expose()), holding(path, new.expose()), now)
}

/// Goes by the blocks' labels too, since a key with a passphrase or of a rare kind is still a key.
/// Broken PEM holds nothing.
fn holding(path: &Path, content: &[u8]) -> Holding {
    let is_pem = names::promise(path).is_some() || Contents::starts_as_pem(content);
    let Ok((certificates, _)) = examine(path, content) else { return Holding::default() };
    let has = |label: &[u8]| is_pem && content.windows(label.len()).any(|part| part == label);
    Holding {
        certificate: certificates.is_some() || has(b"CERTIFICATE-----"),
        key: has(b"PRIVATE KEY-----"),
        usable_until: certificates.map(|all| all.usable_until),
    }
}
